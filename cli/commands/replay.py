import time
from typing import TYPE_CHECKING

import click

from playhead.cli.options.common import add_at_option, add_log_option, add_output_option
from playhead.cli.render.output import show_commit_progress, write_fields, write_json

if TYPE_CHECKING:
    from playhead.replay.log_position import LogPosition


@click.command()
@add_log_option
@add_at_option
@add_output_option
def replay(location: str, at: "LogPosition | None", output: str) -> None:
    """Rebuild the state from the whole log, and print its digest."""
    from playhead.aggregates.checkpoint import compute_state_digest
    from playhead.eventlog.factory import open_log
    from playhead.replay.log_position import replay_to_position

    with (
        open_log(location) as log,
        show_commit_progress("Replaying", log.read_last_version()) as report_progress,
    ):
        first_record = log.read_record(log.read_first_version())
        started = time.perf_counter()
        cluster = replay_to_position(log, at, report_progress)
        seconds = time.perf_counter() - started
    event_count = cluster.position - first_record.first + 1 if first_record else 0
    record_count = cluster.version - first_record.originator_version + 1 if first_record else 0
    rate, state_digest = round(event_count / seconds), compute_state_digest(cluster)
    if output == "json":
        result = {"events": event_count, "records": record_count, "seconds": round(seconds, 6)}
        write_json({**result, "events_per_second": rate, "digest": state_digest})
    else:
        write_fields(
            {
                "Events": f"{event_count:,} in {record_count:,} records",
                "Rate": f"{rate:,} events a second ({seconds:.2f} s)",
                "Digest": state_digest,
            }
        )
