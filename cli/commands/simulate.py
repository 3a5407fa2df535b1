from datetime import timedelta
from typing import BinaryIO

import click

from playhead.cli.options.common import add_log_option, add_option, add_output_option
from playhead.cli.options.files import load_queues, load_workload
from playhead.cli.render.output import show_progress, write_fields, write_json, write_stderr
from playhead.common.errors import BadInput

_MAX_PRINTED_REJECTIONS = 10


def _parse_seconds(text: str) -> float:
    from playhead.inputs.producer.schema import MAX_SECONDS
    from playhead.replay.log_position import parse_duration

    try:
        seconds: float | None = float(text)
    except ValueError:
        seconds = parse_duration(text.lower())
    if seconds is None or not 0 <= seconds <= MAX_SECONDS:
        raise click.BadParameter(
            f"give seconds or a duration such as 1h30m, from 0 to {MAX_SECONDS:,} seconds"
        )
    return seconds


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.File("rb"))
@add_log_option
@add_option("--queues", type=click.File("rb"), metavar="FILE", help="A queue file or ConfigMap.")
@add_option(
    "--until", type=_parse_seconds, metavar="DURATION", help="Stop after so many seconds, or such as 1h30m."
)
@add_output_option
def simulate(
    files: tuple[BinaryIO, ...], location: str, queues: BinaryIO | None, until: float | None, output: str
) -> None:
    """Run the scheduler on a virtual clock.

    Each FILE holds producer events as JSON lines, Kubernetes YAML, or the output of `kubectl get -o json`;
    - is stdin. A log that already holds a simulation is continued.
    """
    from playhead.common.formatting import format_count
    from playhead.eventlog.factory import open_log
    from playhead.inputs.observations import ConfigObserved
    from playhead.projections.history.index import update_index_file
    from playhead.replay.simulation.recorder import record_simulation
    from playhead.replay.simulation.simulator import TimedInput

    loaded = load_queues(queues) if queues else None
    config_steps = [TimedInput(0, ConfigObserved(loaded.config, loaded.source))] if loaded else []
    workload = load_workload(files)
    if not workload.steps:
        raise BadInput("the input holds nothing to simulate")
    with show_progress("Simulating", None) as report_progress:
        summary = record_simulation(
            location,
            config_steps + workload.steps,
            until=until,
            on_commit=lambda run: report_progress(0, run.cluster.position),
        )
    with (
        open_log(location) as log,
        show_progress("Indexing history", log.read_last_version()) as report_progress,
    ):
        update_index_file(log, report_progress, rebuild=True)
    for rejection in summary.refused[:_MAX_PRINTED_REJECTIONS]:
        write_stderr(f"Refused {rejection}")
    if output == "json":
        write_json(summary)
        return
    elapsed = f"{timedelta(seconds=round(summary.seconds))}{'' if summary.finished else ', stopped early'}"
    refused = f", and {len(summary.refused):,} of the input refused" if summary.refused else ""
    pods = f"{summary.submitted:,} submitted, {summary.allocated:,} allocated, {summary.ended:,} ended"
    remaining = (
        f"{summary.running:,} running, {summary.waiting:,} waiting, {format_count(summary.nodes, 'node')}"
    )
    write_fields(
        {
            "Simulated": elapsed,
            "Events": f"{summary.events:,} written{refused}",
            "Pods": pods,
            "At the end": remaining,
            "Digest": summary.digest,
        }
    )
