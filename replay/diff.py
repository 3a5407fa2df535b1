"""Compares the states at two log positions."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput
from playhead.common.quantities import format_amount
from playhead.eventlog.log import Log
from playhead.events.applications import ApplicationPlaced, ApplicationStateChanged, ApplicationSubmitted
from playhead.events.commit import AnyEvent
from playhead.events.nodes import NodeAdded
from playhead.events.pods import PodSubmitted
from playhead.events.queues import QueueCreated, QueuesConfigured
from playhead.projections import views
from playhead.replay.log_position import LogPosition, load_state_at
from playhead.replay.queries import EventPosition

ChangeKind = Literal["added", "removed", "changed", "transient"]  # transient: added, then removed
Fields = dict[str, Any]

_QUANTITY_FIELDS = ("max", "guaranteed")
_POD_DERIVED_FIELDS = ("pending", "running", "used")


class FieldChange(msgspec.Struct, frozen=True):
    field: str
    before: Any  # None if the field was unset
    after: Any


class ObjectChange(msgspec.Struct, frozen=True):
    name: str
    change: ChangeKind
    fields: list[FieldChange] = []


class Diff(msgspec.Struct, frozen=True):
    start: EventPosition
    end: EventPosition
    configuration: list[ObjectChange]  # `settings`, `partition`, and each configured queue by its path
    nodes: list[ObjectChange]
    queues: list[ObjectChange]
    apps: list[ObjectChange]  # in submission order; a reused id has one entry per application


def compute_diff(log: Log, start: LogPosition, end: LogPosition) -> Diff:
    before, after = load_state_at(log, start), load_state_at(log, end)
    if after.position < before.position:
        raise BadInput(
            f"the first point (event {before.position}) is after the second (event {after.position}); "
            "specify the earlier one first"
        )
    interval = _IntervalChanges(before)
    for event_number, event in _read_events(log, before, after.position):
        interval.apply_event(event_number, event)
    return Diff(
        EventPosition(before.position, views.convert_to_datetime(before.now)),
        EventPosition(after.position, views.convert_to_datetime(after.now)),
        _compare_objects(_get_configuration_fields(before), _get_configuration_fields(after), set()),
        _compare_objects(
            _get_fields_by_name(views.list_nodes(before)),
            _get_fields_by_name(views.list_nodes(after)),
            interval.added_nodes,
        ),
        _compare_objects(
            _get_fields_by_name(views.list_queues(before)),
            _get_fields_by_name(views.list_queues(after)),
            interval.added_queues,
        ),
        list(_compute_app_changes(before, after, interval)),
    )


class _IntervalChanges:
    """Collects what neither state contains: transient objects and purged applications."""

    def __init__(self, before: Cluster) -> None:
        self.added_nodes: set[str] = set()
        self.added_queues: set[str] = set()
        self.app_fields: dict[int, Fields] = {}  # by application number
        self.app_ids = {app_number: app.id for app_number, app in before.all_apps.items()}
        self.new_pod_counts: Counter[int] = Counter()
        self._app_numbers = {app_id: app.event_number for app_id, app in before.apps.items()}

    def apply_event(self, event_number: int, event: AnyEvent) -> None:
        if type(event) is PodSubmitted:
            if event.app is not None:
                self.new_pod_counts[self._app_numbers[event.app]] += 1
        elif type(event) is ApplicationStateChanged:
            self._get_app_fields(event.originator_id).update(state=event.state.value, reason=event.reason)
        elif type(event) is ApplicationPlaced:
            self._get_app_fields(event.app)["queue"] = event.queue
        elif type(event) is ApplicationSubmitted:
            self._app_numbers[event.app], self.app_ids[event_number] = event_number, event.app
            self.app_fields[event_number] = {"state": "New"}
        elif type(event) is NodeAdded:
            self.added_nodes.add(event.node)
        elif type(event) is QueueCreated:
            self.added_queues.add(event.spec.path)
        elif type(event) is QueuesConfigured:
            self.added_queues.update(spec.path for spec in event.config.queues)

    def _get_app_fields(self, app_id: str) -> Fields:
        return self.app_fields.setdefault(self._app_numbers[app_id], {})


def _read_events(log: Log, before: Cluster, last_event: int) -> Iterator[tuple[int, AnyEvent]]:
    for commit in log.read_commits(after=max(before.version - 1, 0)):  # `before` may be mid-record
        for event_number, event in enumerate(commit.events, commit.first):
            if event_number > last_event:
                return
            if event_number > before.position:
                yield event_number, event


def _compute_app_changes(
    before: Cluster, after: Cluster, interval: _IntervalChanges
) -> Iterator[ObjectChange]:
    old_apps, new_apps = _get_fields_by_app(before), _get_fields_by_app(after)
    for app_number, app_id in interval.app_ids.items():
        old_fields, app = old_apps.get(app_number, {}), after.all_apps.get(app_number)
        if app is not None:
            new_fields = new_apps[app_number]
        else:  # purged, so it has no pods
            new_fields = {
                key: value
                for key, value in old_fields.items()
                if key.partition(".")[0] not in _POD_DERIVED_FIELDS
            }
            new_fields |= interval.app_fields.get(app_number, {})
        fields = _compare_fields(old_fields, {key: value for key, value in new_fields.items() if value})
        if pod_count := interval.new_pod_counts[app_number]:
            fields.append(FieldChange("new_pods", None, pod_count))
        if app_number not in old_apps:
            yield ObjectChange(app_id, "added" if app and not app.is_terminated else "transient", fields)
        elif fields:
            yield ObjectChange(app_id, "changed", fields)


def _get_fields_by_app(cluster: Cluster) -> dict[int, Fields]:
    apps = {}
    for app_number, row in zip(cluster.all_apps, views.list_apps(cluster), strict=True):
        fields: Fields = {"state": row.state.value, "queue": row.queue, "reason": row.reason}
        fields |= {"pending": row.pending, "running": row.running, **dict(_flatten_value(row.used, "used"))}
        apps[app_number] = {key: value for key, value in fields.items() if value}
    return apps


def _get_fields_by_name(rows: Iterator[views.NodeRow] | Iterator[views.QueueRow]) -> dict[str, Fields]:
    """The breakdown of usage is omitted, since it would repeat each change of `used`."""
    return {row.name: _get_struct_fields(row, "name", "allocated", "reserved", "nominated") for row in rows}


def _get_configuration_fields(cluster: Cluster) -> dict[str, Fields]:
    sections = {"settings": _get_struct_fields(cluster.settings)}
    if config := cluster.config:
        sections["partition"] = _get_struct_fields(config, "queues", "checksum")
        sections |= {spec.path: _get_struct_fields(spec, "path") for spec in config.queues}
    if cluster.rejected_config:
        sections["refused configuration"] = {"cause": cluster.rejected_config.cause}
    return sections


def _get_struct_fields(value: msgspec.Struct, *excluded_fields: str) -> Fields:
    return dict(
        _flatten_value(
            {k: v for k, v in msgspec.structs.asdict(value).items() if k not in excluded_fields}, ""
        )
    )


def _flatten_value(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield each scalar in `value` with its dotted path. A tuple of strings is one scalar."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        for key, item in value.items():
            is_amount = isinstance(item, int) and path.rpartition(".")[2] in _QUANTITY_FIELDS
            yield from _flatten_value(
                format_amount(key, item) if is_amount else item, f"{path}.{key}".lstrip(".")
            )
    elif isinstance(value, tuple) and not (value and isinstance(value[0], str)):
        for index, item in enumerate(value):
            yield from _flatten_value(item, f"{path}[{index}]")
    elif value is not None:
        yield path, value


def _compare_objects(
    old: dict[str, Fields], new: dict[str, Fields], added_names: set[str]
) -> list[ObjectChange]:
    changes = []
    for name in sorted(old.keys() | new.keys() | added_names):
        fields = _compare_fields(old.get(name, {}), new.get(name, {}))
        if name not in old:
            changes.append(ObjectChange(name, "added" if name in new else "transient", fields))
        elif fields:
            changes.append(ObjectChange(name, "changed" if name in new else "removed", fields))
    return changes


def _compare_fields(old: Fields, new: Fields) -> list[FieldChange]:
    if old == new:
        return []
    return [FieldChange(key, old.get(key), new.get(key)) for key in new | old if old.get(key) != new.get(key)]
