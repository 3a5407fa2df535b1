"""Queries shared by the CLI and the REST API."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import read_first_commit
from playhead.events.base import get_tag
from playhead.events.cluster import Source
from playhead.events.commit import AnyEvent
from playhead.projections.event_stream import Entry
from playhead.projections.usage import GroupBy, Usage, compute_usage
from playhead.projections.views import convert_to_datetime
from playhead.replay.log_position import LogPosition, resolve_event_number, resolve_timestamp


class UsageReport(Usage, frozen=True):
    event: int  # the number of the last event in the period
    last_event_at: datetime  # of the whole log


class EventPosition(msgspec.Struct, frozen=True):
    event: int
    time: datetime


class LogSummary(msgspec.Struct, frozen=True):
    event: int  # the number of the last event applied to the state
    time: datetime | None
    source: Source | None
    first: EventPosition | None
    last: EventPosition | None
    refused_config: str | None  # the validation error of the latest queue configuration


def build_usage_report(
    log: Log, by: GroupBy, start: LogPosition | None, end: LogPosition | None
) -> UsageReport:
    start_time, now = resolve_timestamp(log, start) if start else None, resolve_timestamp(log, None)
    if start_time is not None and start_time > now:
        raise BadInput(f"--from is after the end of {log.location}, at {convert_to_datetime(now):%F %T} UTC")
    end_time = min(resolve_timestamp(log, end), now)
    event_number, last_record = (
        resolve_event_number(log, LogPosition(time=end_time)),
        log.read_record(log.read_last_version()),
    )
    report = compute_usage(log, by, start_time, end_time)
    return UsageReport(
        **msgspec.structs.asdict(report),
        event=event_number,
        last_event_at=convert_to_datetime(last_record.timestamp if last_record else now),
    )


def summarize_state(cluster: Cluster) -> LogSummary:
    """Leave `first` and `last` as None; `add_log_bounds` sets them."""
    config_error = cluster.rejected_config.cause if cluster.rejected_config else None
    time = convert_to_datetime(cluster.now) if cluster.position else None
    return LogSummary(cluster.position, time, cluster.source, None, None, config_error)


def add_log_bounds(summary: LogSummary, log: Log) -> LogSummary:
    first_record, last_record = read_first_commit(log), log.read_record(log.read_last_version())
    if first_record is None or last_record is None:
        return summary
    first, last = (
        EventPosition(first_record.first, convert_to_datetime(first_record.timestamp)),
        EventPosition(last_record.last, convert_to_datetime(last_record.timestamp)),
    )
    return msgspec.structs.replace(summary, first=first, last=last)


def parse_event_types(options: Iterable[str]) -> tuple[type, ...]:
    types_by_tag = {get_tag(event_type).lower(): event_type for event_type in AnyEvent.__args__}
    names = [name.strip() for text in options for name in text.split(",") if name.strip()]
    for name in names:
        if name.lower() not in types_by_tag:
            from difflib import get_close_matches  # slow to import

            keys = get_close_matches(name.lower(), types_by_tag) or list(types_by_tag)
            suggestions = ", ".join(get_tag(types_by_tag[key]) for key in keys)
            raise BadInput(f"unknown event type {name!r}; try {suggestions}")
    return tuple(types_by_tag[name.lower()] for name in names)


def flatten_entry(entry: Entry[Any]) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(entry.event)
    fields.pop("time", None)  # ApplicationStateChanged duplicates the commit's timestamp
    return {"number": entry.number, "time": entry.time, **fields}
