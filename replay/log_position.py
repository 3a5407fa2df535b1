"""Parses log positions, and resolves them to an event number, a timestamp or a state."""

import re
import time
from bisect import bisect_left
from datetime import UTC, datetime, timedelta

import msgspec

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import (
    OnCommit,
    apply_commits_until,
    build_gap_error,
    check_position_in_range,
    pause_garbage_collection,
    read_first_and_last_commit,
    rebuild_state,
    rebuild_state_at,
)
from playhead.events.base import SECOND
from playhead.events.commit import Commit
from playhead.projections.event_stream import read_log_header
from playhead.projections.views import convert_to_datetime

_SECONDS_BY_UNIT = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for name in names.split()
}
_DURATION_PATTERN = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_SECONDS_BY_UNIT)})(?![a-z]) ?", re.ASCII)
_EVENT_NUMBER_PATTERN = re.compile(r"(?:event )?#?(\d{1,18}|\d{1,3}(?:,\d{3}){1,5})", re.ASCII)
_ACCEPTED_FORMATS = "an event number, a time such as 2027-01-31T12:00Z, `2h ago` or `now`"


class LogPosition(msgspec.Struct, frozen=True):
    """At most one field is set; none means now. `time` and `ago` are in microseconds."""

    event: int | None = None
    time: int | None = None
    ago: int | None = None


NOW = LogPosition()


def parse_duration(text: str) -> float | None:
    """Parse `text`, such as `90m`, `1h30m` or `2 days`, to seconds. Return None if it is invalid."""
    text = text.strip()
    if not text or _DURATION_PATTERN.sub("", text):
        return None
    return sum(float(amount) * _SECONDS_BY_UNIT[unit] for amount, unit in _DURATION_PATTERN.findall(text))


def parse_log_position(text: str) -> LogPosition:
    """A time with no offset is UTC, like all output; a date alone means 00:00 on that day."""
    normalized_text = " ".join(text.lower().split())
    if normalized_text == "now":
        return NOW
    if match := _EVENT_NUMBER_PATTERN.fullmatch(normalized_text):
        return LogPosition(event=int(match[1].replace(",", "")))
    duration_text = re.sub(r"^an? ", "1 ", re.sub(r",? and |, ", " ", normalized_text.removesuffix("ago")))
    if normalized_text.endswith("ago") and (seconds := parse_duration(duration_text)) is not None:
        return LogPosition(ago=round(seconds * SECOND))
    try:
        parsed_time = datetime.fromisoformat(
            re.sub(r" (?=\d:)", " 0", normalized_text.removesuffix(" utc")).upper()
        )
        parsed_time = parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadInput(f"{text[:60]!r} is not {_ACCEPTED_FORMATS}") from None
    return LogPosition(time=(parsed_time - convert_to_datetime(0)) // timedelta(microseconds=1))


def load_state_at(log: Log, position: LogPosition | None) -> Cluster:
    """Return a new state. If `position` is an event number, it may be mid-commit and cannot be advanced."""
    if position is None or position == NOW:
        return rebuild_state(log)
    if position.event is not None:
        return rebuild_state_at(log, event=position.event)
    return rebuild_state_at(log, time=resolve_timestamp(log, position))


def replay_to_position(log: Log, position: LogPosition | None, on_commit: OnCommit) -> Cluster:
    """Like `load_state_at`, but replay from the first record and ignore snapshots."""
    if position is None:
        return rebuild_state(log, on_commit, snapshots=False)
    check_position_in_range(
        log, position.event, resolve_timestamp(log, position) if position.event is None else None
    )
    last_event, cluster = resolve_event_number(log, position), Cluster.create_empty()
    with pause_garbage_collection():
        apply_commits_until(cluster, log, last_event, on_commit=on_commit)
    return cluster


def advance_to_commit_end(log: Log, cluster: Cluster) -> Cluster:
    """Return `cluster`, or the state at the end of its commit: a scheduler cannot start mid-commit."""
    record = log.read_record(cluster.version)
    while record and record.more:
        record = log.read_record(record.originator_version + 1)
    return rebuild_state_at(log, event=record.last) if record and record.last != cluster.position else cluster


def resolve_timestamp(log: Log, position: LogPosition | None) -> int:
    """The current time is the system clock's, or in a simulation the last commit's timestamp."""
    position = position or NOW
    if position.time is not None:
        return position.time
    if position.event is not None:
        return _find_record_by_event(log, position.event).timestamp
    last_timestamp = read_first_and_last_commit(log)[1].timestamp
    is_simulation = (
        opening_event := read_log_header(log)
    ) is not None and opening_event.source == "simulation"
    return (last_timestamp if is_simulation else max(last_timestamp, time.time_ns() // 1000)) - (
        position.ago or 0
    )


def resolve_event_number(log: Log, position: LogPosition | None) -> int:
    """Return the number of the last event at or before `position`, or 0 if there is none."""
    if position is not None and position.event is not None:
        _find_record_by_event(log, position.event)
        return position.event
    first_record, last_record = read_first_and_last_commit(log)
    timestamp = resolve_timestamp(log, position)
    versions = range(first_record.originator_version, last_record.originator_version + 1)
    record_count = bisect_left(
        versions, True, key=lambda version: _read_record(log, version).timestamp > timestamp
    )
    return _read_record(log, versions[record_count - 1]).last if record_count else first_record.first - 1


def resolve_event_range(
    log: Log, start: LogPosition | None, end: LogPosition | None, at: LogPosition | None
) -> tuple[int, int | None]:
    """Return the exclusive lower and inclusive upper event numbers. Only `at` must exist in the log."""
    after, upper_bounds = 0, [resolve_event_number(log, at)] if at else []
    if start and start.event is None:
        after = resolve_event_number(log, LogPosition(time=resolve_timestamp(log, start) - 1))
    elif start and start.event:
        after = start.event - 1
    if end:
        upper_bounds.append(resolve_event_number(log, end) if end.event is None else end.event)
    return after, min(upper_bounds, default=None)


def _find_record_by_event(log: Log, event_number: int) -> Commit:
    first_record, last_record = read_first_and_last_commit(log)
    if event_number > last_record.last or (event_number < first_record.first and first_record.first > 1):
        problem = "is not in" if event_number > last_record.last else "has been pruned from"
        event_range = f"{first_record.first} to {last_record.last}"
        raise BadInput(f"event {event_number} {problem} {log.location}, which has events {event_range}")
    versions = range(first_record.originator_version, last_record.originator_version + 1)
    return _read_record(
        log, versions[bisect_left(versions, event_number, key=lambda v: _read_record(log, v).last)]
    )


def _read_record(log: Log, version: int) -> Commit:
    if (record := log.read_record(version)) is None:
        raise build_gap_error(log, version - 1, version + 1)
    return record
