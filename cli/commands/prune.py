import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

import click

from playhead.cli.options.common import add_log_option, add_option, add_output_option
from playhead.cli.render.output import show_commit_progress, write_fields, write_json
from playhead.common.errors import BadInput, PlayheadError
from playhead.common.escaping import escape_unprintable

if TYPE_CHECKING:
    from playhead.replay.maintenance.prune import PruneResult
    from playhead.replay.maintenance.size_limit import SizeLimit

_MAX_INTERVAL_SECONDS = 365 * 86400


@click.command()
@add_log_option
@add_option(
    "--keep", metavar="DURATION", help="Keep at least so much history: 90m, 12h, 30d, 4w, or 0 for none."
)
@add_option("--before", metavar="POINT", help="Drop only what is before this event number or ISO 8601 time.")
@add_option(
    "--max-size",
    metavar="SIZE",
    help="Drop only what keeps a SQLite log under this size: 10Gi, or 60% of its file system.",
)
@add_option("--every", metavar="DURATION", help="Repeat at this interval until stopped, also after an error.")
@add_output_option
def prune(
    location: str, keep: str | None, before: str | None, max_size: str | None, every: str | None, output: str
) -> None:
    """Append a checkpoint, and drop the history before the newest checkpoint that is old enough."""
    from playhead.eventlog.factory import open_log
    from playhead.events.base import SECOND
    from playhead.replay.maintenance.prune import compute_retention_cutoff, prune_log

    if [keep, before, max_size].count(None) != 2:
        raise click.UsageError("give exactly one of --keep, --before and --max-size")
    size_limit = None if max_size is None else _parse_size_limit(max_size.strip())

    def prune_once() -> None:
        event, seconds = inf, inf
        keep_seconds = 0 if keep is None else _parse_keep_seconds(keep.strip())
        if before is not None:
            event, seconds = _parse_before_bounds(before.strip())
        with (
            open_log(location) as log,
            show_commit_progress("Replaying", log.read_last_version()) as report_progress,
        ):
            if keep_seconds:
                seconds = compute_retention_cutoff(log, keep_seconds)
            if size_limit:
                pruned = size_limit.enforce_limit(log, report_progress)
            else:
                pruned = prune_log(
                    log,
                    lambda checkpoint: checkpoint.event <= event and checkpoint.time < seconds * SECOND,
                    report_progress,
                )
        if pruned or every is None:
            _write_result(pruned, output)

    if every is None:
        prune_once()
    else:
        _repeat_until_stopped(prune_once, _parse_interval(every))


def _repeat_until_stopped(action: Callable[[], None], interval_seconds: float) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # process 1 of a container has no default handler
    while True:
        try:
            action()
        except PlayheadError as error:
            click.echo(
                f"Error: {escape_unprintable(str(error))}; retrying in {interval_seconds:g} s", err=True
            )
        sys.stdout.flush()
        time.sleep(interval_seconds)


def _parse_interval(text: str) -> float:
    from playhead.replay.log_position import parse_duration

    seconds = parse_duration(text)
    if not seconds or seconds > _MAX_INTERVAL_SECONDS:
        raise click.UsageError("--every is a duration above 0 and at most 365d, such as 1m or 1d")
    return seconds


def _parse_size_limit(text: str) -> "SizeLimit":
    from playhead.common.quantities import parse_amount
    from playhead.replay.maintenance.size_limit import SizeLimit

    with suppress(BadInput):
        amount, is_percentage = parse_amount("memory", text.removesuffix("%")), text.endswith("%")
        # A bare 60, or 500m for 500Mi, would drop all history.
        if 1 <= amount <= 100 if is_percentage else amount >= 2**16:
            return SizeLimit(amount, is_percentage)
    raise click.UsageError("--max-size is a quantity of at least 64Ki, such as 10Gi, or from 1% to 100%")


def _write_result(pruned: "PruneResult | None", output: str) -> None:
    if output == "json":
        write_json(pruned)
        return
    if pruned is None:
        write_fields({"Dropped": "nothing: the log is under half of --max-size"})
        return
    dropped = f"{pruned.dropped_events:,} events in {pruned.dropped_records:,} records"
    write_fields(
        {
            "Checkpoint": f"at event {pruned.checkpoint:,}",
            "Dropped": dropped if pruned.dropped_events else "nothing: no later checkpoint is old enough",
            "First event": f"{pruned.first_event:,}",
        }
    )


def _parse_keep_seconds(text: str) -> float:
    from playhead.replay.log_position import parse_duration

    seconds = 0 if text == "0" else parse_duration(text)
    if seconds is None:
        raise click.UsageError("--keep is a number and one of s, m, h, d and w, such as 30d, or 0")
    return seconds


def _parse_before_bounds(text: str) -> tuple[float, float]:
    """Parse --before as upper bounds on the event number and the time in seconds. One is infinite."""
    from playhead.events.base import SECOND
    from playhead.replay.log_position import parse_log_position

    with suppress(BadInput):
        point = parse_log_position(text)
        if point.event is not None:
            return point.event, inf
        if point.time is not None:
            return inf, point.time / SECOND
    raise click.UsageError("--before is an event number, or a time such as 2027-01-31T12:00Z")
