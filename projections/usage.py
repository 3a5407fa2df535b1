"""Resource-hours over a period: the resources charged to applications, integrated over time."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import datetime
from itertools import takewhile
from typing import Any, Literal

import msgspec

from playhead.aggregates.application import Application
from playhead.aggregates.clock_step import get_clock_step
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.resources import Vector, unpack_vector
from playhead.common.errors import BadInput
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import (
    apply_commit,
    pause_garbage_collection,
    read_first_and_last_commit,
    rebuild_state_at,
)
from playhead.events import applications, gangs
from playhead.events.base import SECOND
from playhead.events.commit import Commit
from playhead.events.subjects import APP_EVENTS, POD_EVENTS
from playhead.projections.views import convert_to_datetime

GroupBy = Literal["queue", "user", "app"]
Hours = dict[str, float]

_HOUR = 3600 * SECOND
_UNITS = {"core-hours": 1000, "GiB-hours": 2**30, "unit-hours": 1}
_GROUP_NAME_GETTERS: dict[GroupBy, Callable[[Application], str]] = {
    "queue": lambda app: app.queue_path,
    "user": lambda app: app.submitted_event.submission.user,
    "app": lambda app: app.submitted_event.app,
}
# The events that may change an application's usage. Accruing before any other event costs only time.
_POD_EVENTS = POD_EVENTS - APP_EVENTS
_APP_EVENTS = APP_EVENTS - {
    applications.ApplicationSubmitted,
    applications.ApplicationPlaced,
    applications.ApplicationStateChanged,
    applications.ApplicationWithdrawn,
    gangs.GangDeclared,
    gangs.GangPhaseChanged,
}


class UsageRow(msgspec.Struct, frozen=True):
    name: str
    used: Hours  # by pods, from allocation until they end
    held: Hours  # reserved for gangs and not yet allocated; not part of `used`


class Usage(msgspec.Struct, frozen=True):
    by: GroupBy
    start: datetime
    end: datetime
    units: dict[str, str]  # of each resource in the rows
    rows: list[UsageRow]  # by name; a queue's row excludes its descendants
    total: UsageRow


def get_unit(resource: str) -> str:
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return "GiB-hours"
    return "core-hours" if resource == "cpu" else "unit-hours"


def compute_usage(log: Log, by: GroupBy, start: int | None, end: int) -> Usage:
    """`start` and `end` are in microseconds. `start` is clamped to the time of the first record."""
    first_record, _ = read_first_and_last_commit(log)
    if start is not None and end < start:
        raise BadInput(f"the period ends at {_format_time(end)}, before it starts at {_format_time(start)}")
    if end < first_record.timestamp:
        raise BadInput(
            f"the period ends before {log.location} begins, at {_format_time(first_record.timestamp)}"
        )
    start = max(start or 0, first_record.timestamp)
    cluster = rebuild_state_at(log, time=start)
    meter = _UsageMeter(cluster, _GROUP_NAME_GETTERS[by], start)
    with pause_garbage_collection():
        for commit in log.read_commits(after=cluster.version):
            if commit.epoch != cluster.epoch and (step := get_clock_step(commit)):
                meter.skip_period(max(commit.timestamp - step, start), min(commit.timestamp, end))
            if commit.timestamp >= end:
                break
            if commit.originator_version != cluster.version + 1:
                raise BadInput(f"{log.location} was pruned while it was being read; retry the query")
            meter.accrue_before_commit(commit)
            apply_commit(cluster, commit, log)
    for app in cluster.all_apps.values():
        meter.accrue_usage(app, end)
    rows, total = meter.build_rows()
    units = {name: get_unit(name) for name in sorted(total.used | total.held)}
    return Usage(by, convert_to_datetime(start), convert_to_datetime(end), units, rows, total)


class _UsageMeter:
    """Accumulates integers and converts to hours last, so that periods add up exactly."""

    def __init__(self, cluster: Cluster, get_group_name: Callable[[Application], str], start: int) -> None:
        self._cluster = cluster
        self._get_group_name = get_group_name
        self._start = start
        self._accrued_until: dict[Application, int] = {}
        # The sum of an application's placeholders, and the event number up to which it is computed.
        self._placeholder_sums: dict[Application, tuple[Vector, int]] = {}
        # Duration by group name, generation and vector. Amount times duration would overflow a field.
        self._used: Counter[tuple[str, int, Vector]] = Counter()
        self._reserved: Counter[tuple[str, int, Vector]] = Counter()
        self._field_names = [cluster.resource_registry.names]  # by generation

    def accrue_before_commit(self, commit: Commit) -> None:
        live_pods, apps = self._cluster.pods, self._cluster.apps
        affected_apps, released = set(), []
        event: Any
        for event in commit.events:
            event_type = type(event)
            if event_type in _POD_EVENTS:
                if pod := live_pods.get(event.pod):
                    affected_apps.add(pod.app)
            elif event_type in _APP_EVENTS:
                affected_apps.add(app := apps.get(event.app))
                if (
                    event_type is gangs.HoldReleased
                    and app
                    and (placeholder := app.placeholders.get(event.hold))
                ):
                    released.append(placeholder)
        for app in affected_apps:
            if app is not None:
                self.accrue_usage(app, commit.timestamp)
        for placeholder in released:
            total, counted_event_number = self._placeholder_sums.pop(placeholder.app)
            if total := total - placeholder.shape.vector:
                self._placeholder_sums[placeholder.app] = total, counted_event_number
        if len(self._accrued_until) > 2 * len(self._cluster.all_apps):
            self._accrued_until = {
                app: time for app, time in self._accrued_until.items() if not app.is_terminated
            }

    def skip_period(self, start: int, end: int) -> None:
        """Charge nothing from `start` to `end`."""
        if start >= end:
            return
        for app in self._cluster.all_apps.values():
            self.accrue_usage(app, start)
            self._accrued_until[app] = end

    def accrue_usage(self, app: Application, now: int) -> None:
        """Accrue the usage of `app` from its previous accrual until `now`."""
        if self._cluster.resource_registry.names is not self._field_names[-1]:
            self._field_names.append(self._cluster.resource_registry.names)
            self._placeholder_sums.clear()
        duration = now - self._accrued_until.get(app, max(app.submitted_at, self._start))
        self._accrued_until[app] = now
        reserved = (
            app.unassigned_resources + self._sum_placeholders(app)
            if app.placeholders
            else app.unassigned_resources
        )
        if duration and app.used:
            name, generation = self._get_group_name(app), len(self._field_names) - 1
            self._used[name, generation, app.used - reserved] += duration
            if reserved:
                self._reserved[name, generation, reserved] += duration

    def _sum_placeholders(self, app: Application) -> Vector:
        """Add only new placeholders to the cached sum, since a large gang may change in every commit."""
        total, counted_event_number = self._placeholder_sums.get(app, (0, 0))
        new_placeholders = takewhile(
            lambda placeholder: placeholder.event_number > counted_event_number,
            reversed(app.placeholders.values()),
        )
        total += sum(placeholder.shape.vector for placeholder in new_placeholders)
        self._placeholder_sums[app] = total, self._cluster.position
        return total

    def build_rows(self) -> tuple[list[UsageRow], UsageRow]:
        (used, total_used), (reserved, total_reserved) = (
            self._sum_resource_time(self._used),
            self._sum_resource_time(self._reserved),
        )
        rows = [
            UsageRow(name, _convert_to_hours(used[name]), _convert_to_hours(reserved[name]))
            for name in sorted(used | reserved)
        ]
        return rows, UsageRow("", _convert_to_hours(total_used), _convert_to_hours(total_reserved))

    def _sum_resource_time(
        self, durations: Counter[tuple[str, int, Vector]]
    ) -> tuple[defaultdict[str, Counter[str]], Counter[str]]:
        sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
        total: Counter[str] = Counter()
        for (name, generation, vector), duration in durations.items():
            for resource, amount in unpack_vector(vector, self._field_names[generation]).items():
                sums[name][resource] += amount * duration
                total[resource] += amount * duration
        return sums, total


def _convert_to_hours(sums: Counter[str]) -> Hours:
    return {name: sums[name] / (_UNITS[get_unit(name)] * _HOUR) for name in sorted(sums)}


def _format_time(time: int) -> str:
    return convert_to_datetime(time).isoformat().replace("+00:00", "Z") if time >= 0 else "a time before 1970"
