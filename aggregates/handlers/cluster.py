"""Handlers for events about the log, the inbox and cluster-wide objects."""

from playhead.aggregates.clock_step import shift_times
from playhead.aggregates.handlers.base import HandlerTable, V, set_lru_entry
from playhead.aggregates.restore import load_checkpoint_text
from playhead.aggregates.state import ClusterState
from playhead.events.base import Event
from playhead.events.checkpoints import CheckpointSaved
from playhead.events.cluster import (
    BudgetChanged,
    DeviceResourcesChanged,
    EndedForgotten,
    FormatUpgraded,
    InboxRead,
    LogOpened,
    NamespaceChanged,
    ObservationRefused,
    RecordRefused,
    SettingsChanged,
    TermStarted,
)
from playhead.events.storage import StorageChanged
from playhead.events.store import InboxRecordsLost, LogRecordsLost

MAX_PRODUCERS = 10_000


def _apply_log_opened(cluster: ClusterState, event: LogOpened) -> None:
    cluster.source, cluster.identity, cluster.format = event.source, event.identity, event.format
    cluster.shapes.set_format(event.format)


def _apply_format_upgraded(cluster: ClusterState, event: FormatUpgraded) -> None:
    cluster.format = event.format
    cluster.shapes.set_format(event.format)


def _apply_checkpoint_saved(cluster: ClusterState, event: CheckpointSaved) -> None:
    if cluster.source is None:
        cluster.checkpoint_parts.append(event.text)
        if event.part == event.parts:
            load_checkpoint_text(cluster, "".join(cluster.checkpoint_parts))


def _apply_term_started(cluster: ClusterState, event: TermStarted) -> None:
    cluster.leader = event.leader
    if event.clock_step:
        shift_times(cluster, event.clock_step)


def _apply_settings_changed(cluster: ClusterState, event: SettingsChanged) -> None:
    cluster.settings = event.settings


def _apply_namespace_changed(cluster: ClusterState, event: NamespaceChanged) -> None:
    _set_or_delete_spec(cluster.namespaces, event.namespace, event.spec)


def _apply_budget_changed(cluster: ClusterState, event: BudgetChanged) -> None:
    _set_or_delete_spec(cluster.budgets, event.budget, event.spec)


def _apply_device_resources_changed(cluster: ClusterState, event: DeviceResourcesChanged) -> None:
    cluster.device_resources = event.resources


def _apply_storage_changed(cluster: ClusterState, event: StorageChanged) -> None:
    _set_or_delete_spec(cluster.storage, event.key, event.spec)


def _set_or_delete_spec(specs: dict[str, V], key: str, spec: V | None) -> None:
    if spec is None:
        del specs[key]
    else:
        specs[key] = spec


def _apply_inbox_read(cluster: ClusterState, event: InboxRead) -> None:
    cluster.inbox_position, cluster.inbox_fingerprint = event.position, event.fingerprint
    for producer, seq_ranges in event.seen.items():
        set_lru_entry(cluster.producers, producer, seq_ranges, MAX_PRODUCERS)
        cluster.record_digests.add_runs(producer, event.digests.get(producer, ()))
        cluster.record_digests.evict_producers(cluster.producers)


def _apply_inbox_records_lost(cluster: ClusterState, event: InboxRecordsLost) -> None:
    cluster.inbox_position, cluster.inbox_fingerprint = event.position, event.fingerprint


def _apply_log_records_lost(cluster: ClusterState, event: LogRecordsLost) -> None:
    cluster.max_lost_event = max(cluster.max_lost_event, event.acknowledged_event)


def _ignore_event(cluster: ClusterState, event: Event) -> None:
    """`event` is recorded for readers of the log, and changes no state."""


def _purge_ended_objects(cluster: ClusterState, event: EndedForgotten) -> None:
    for _ in range(event.pods):
        cluster.shapes.release_shape(cluster.ended_pods.popleft().shape)
    for _ in range(event.apps):
        app = cluster.all_apps.pop(cluster.terminated_apps.popleft().event_number)
        if cluster.apps.get(app.id) is app:
            del cluster.apps[app.id]


HANDLERS: HandlerTable = {
    LogOpened: _apply_log_opened,
    FormatUpgraded: _apply_format_upgraded,
    CheckpointSaved: _apply_checkpoint_saved,
    TermStarted: _apply_term_started,
    SettingsChanged: _apply_settings_changed,
    NamespaceChanged: _apply_namespace_changed,
    BudgetChanged: _apply_budget_changed,
    DeviceResourcesChanged: _apply_device_resources_changed,
    StorageChanged: _apply_storage_changed,
    InboxRead: _apply_inbox_read,
    InboxRecordsLost: _apply_inbox_records_lost,
    LogRecordsLost: _apply_log_records_lost,
    RecordRefused: _ignore_event,
    ObservationRefused: _ignore_event,
    EndedForgotten: _purge_ended_objects,
}
