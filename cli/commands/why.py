from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import click

from playhead.cli.options.common import (
    add_at_option,
    add_log_option,
    add_option,
    add_output_option,
    is_on_command_line,
)
from playhead.cli.options.files import load_queues, load_workload
from playhead.cli.options.server import add_server_option, create_http_client
from playhead.cli.render.output import show_progress, write_json, write_lines

if TYPE_CHECKING:
    from playhead.replay.log_position import LogPosition
    from playhead.replay.why.schema import DryRunResult, Why

EXIT_DOES_NOT_FIT = 3


@click.command()
@click.argument("name", metavar="[POD|APP]", required=False)
@click.option(
    "--file",
    "-f",
    "files",
    type=click.File("rb"),
    multiple=True,
    metavar="MANIFEST",
    help="Try this job, as Kubernetes YAML or producer events, without submitting it; - is stdin.",
)
@add_log_option
@add_server_option
@add_at_option
@add_option("--queues", metavar="FILE", help="With -f: try it under this queue file.")
@add_output_option
def why(
    name: str | None,
    files: tuple[BinaryIO, ...],
    location: str,
    url: str | None,
    at: "LogPosition | None",
    queues: str | None,
    output: str,
) -> None:
    """Show the timeline of a pod or application, why it is pending, and what would let it run.

    Give a name, NAMESPACE/NAME or a UID, after app/ or pod/ if it could be either. With -f, the exit status
    is 3 if the job would be rejected or would wait.
    """
    from playhead.cli.render.why import format_dry_run, format_explanation
    from playhead.replay.why.schema import Why

    if (name is None) == (not files):
        raise click.UsageError("give either the name of a pod or application, or -f MANIFEST")
    server = create_http_client(url)
    if name is None:
        if server:
            raise click.UsageError("-f tries a job on the log itself; give --log, not --server")
        dry_run = _simulate_submission(files, location, at, queues)
        _write_result(dry_run, format_dry_run(dry_run), output)
        click.get_current_context().exit(0 if dry_run.fits else EXIT_DOES_NOT_FIT)
    if is_on_command_line("queues"):
        raise click.UsageError("--queues goes with -f; `playhead whatif` tries it on work already submitted")
    result = server.get_json(f"why/{name}", Why, at=at) if server else _explain_from_log(name, location, at)
    _write_result(result, format_explanation(result), output)


def _explain_from_log(name: str, location: str, at: "LogPosition | None") -> "Why":
    from playhead.eventlog.factory import open_log
    from playhead.projections.history.index import History
    from playhead.replay.log_position import load_state_at, resolve_timestamp
    from playhead.replay.why.explain import explain_object

    with open_log(location) as log, History(log) as history:
        now, cluster = resolve_timestamp(log, at), load_state_at(log, at)
        with show_progress("Indexing history", log.read_last_version()) as report_progress:
            history.update_index(report_progress)
        return explain_object(cluster, log, name, now=now, history=history, private=True)


def _simulate_submission(
    files: tuple[BinaryIO, ...], location: str, at: "LogPosition | None", queues: str | None
) -> "DryRunResult":
    from playhead.eventlog.factory import open_log
    from playhead.replay.log_position import advance_to_commit_end, load_state_at
    from playhead.replay.why.dry_run import simulate_submission

    file = click.File("rb").convert(queues, None, click.get_current_context()) if queues else None
    config = load_queues(file).config if file else None  # type: ignore[arg-type]
    workload = load_workload(files)
    with open_log(location) as log:
        return simulate_submission(
            advance_to_commit_end(log, load_state_at(log, at)), workload.steps, config, private=True
        )


def _write_result(result: object, lines: Iterator[str], output: str) -> None:
    if output == "json":
        write_json(result)
    else:
        write_lines(lines)
