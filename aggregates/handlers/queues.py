"""Handlers for events about queues and wait reasons."""

from msgspec.structs import replace

from playhead.aggregates.handlers.base import HandlerTable
from playhead.aggregates.state import ClusterState
from playhead.events import queues


def _apply_queues_configured(cluster: ClusterState, event: queues.QueuesConfigured) -> None:
    cluster.config, cluster.rejected_config = event.config, None
    cluster.config_source = event.source
    cluster.queues.apply_config(event.config)


def _set_rejected_config(cluster: ClusterState, event: queues.ConfigRefused) -> None:
    cluster.rejected_config = event


def _apply_queue_created(cluster: ClusterState, event: queues.QueueCreated) -> None:
    cluster.queues.add_queue(event.spec, configured=False)


def _apply_queue_quota_changed(cluster: ClusterState, event: queues.QueueQuotaChanged) -> None:
    queue = cluster.queues[event.queue]
    queue.set_spec(replace(queue.spec, quota=event.quota))


def _apply_queue_over_max(cluster: ClusterState, event: queues.QueueOverMax) -> None:
    cluster.queues[event.queue].quota_preemption_at = event.trim_at


def _apply_queue_removed(cluster: ClusterState, event: queues.QueueRemoved) -> None:
    cluster.queues.remove_queue(event.queue)


def _apply_wait_explained(cluster: ClusterState, event: queues.WaitExplained) -> None:
    cluster.waits[event.queue, event.shape, event.scope] = event


def _apply_wait_ended(cluster: ClusterState, event: queues.WaitEnded) -> None:
    del cluster.waits[event.queue, event.shape, event.scope]


HANDLERS: HandlerTable = {
    queues.QueuesConfigured: _apply_queues_configured,
    queues.ConfigRefused: _set_rejected_config,
    queues.QueueCreated: _apply_queue_created,
    queues.QueueQuotaChanged: _apply_queue_quota_changed,
    queues.QueueOverMax: _apply_queue_over_max,
    queues.QueueRemoved: _apply_queue_removed,
    queues.WaitExplained: _apply_wait_explained,
    queues.WaitEnded: _apply_wait_ended,
}
