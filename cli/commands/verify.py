import click

from playhead.cli.options.common import add_log_option, add_output_option
from playhead.cli.render.output import show_commit_progress, write_fields, write_json, write_lines
from playhead.common.errors import PlayheadError


@click.command()
@add_log_option
@add_output_option
def verify(location: str, output: str) -> None:
    """Replay the whole log, and check its invariants, snapshots and checkpoints."""
    from playhead.eventlog.factory import open_log
    from playhead.replay.maintenance.verify import verify_log

    with (
        open_log(location) as log,
        show_commit_progress("Verifying", log.read_last_version()) as report_progress,
    ):
        result = verify_log(log, report_progress)
    if output == "json":
        write_json(result)
    else:
        outdated = f", {result.outdated_snapshots:,} outdated" if result.outdated_snapshots else ""
        write_fields(
            {
                "Events": f"{result.events:,}",
                "Snapshots": f"{result.snapshots:,}{outdated}",
                "Checkpoints": f"{result.checkpoints:,}",
                "Digest": result.digest or "-",
                "Faults": str(len(result.faults) or "none"),
            }
        )
        write_lines(f"  {violation}" for violation in result.faults)
    if result.faults:
        raise PlayheadError(f"{location} failed verification")
