"""Loads a checkpoint into an empty state, and recomputes the usage and indexes that it does not store."""

from copy import copy

import msgspec

from playhead.aggregates.application import Application, Placeholder, Pod
from playhead.aggregates.checkpoint import Checkpoint, SavedApp, SavedPod
from playhead.aggregates.pod_state import ON_NODE, PENDING
from playhead.aggregates.repack import repack_if_stale
from playhead.aggregates.state import ClusterState, Nomination
from playhead.common.errors import CorruptHistory
from playhead.events.queues import ROOT


def load_checkpoint_text(cluster: ClusterState, text: str) -> None:
    """Replace the state with the JSON checkpoint `text`. `position` and `epoch` keep their values."""
    try:
        saved = msgspec.json.decode(text, type=Checkpoint)
    except msgspec.DecodeError as error:
        raise CorruptHistory(f"the checkpoint cannot be decoded: {error}") from None
    restored = ClusterState()
    load_checkpoint(restored, saved)
    vars(cluster).update(vars(restored), position=cluster.position, epoch=cluster.epoch)


def load_checkpoint(cluster: ClusterState, saved: Checkpoint) -> None:
    """`cluster` must be empty."""
    cluster.format, cluster.position = saved.format, saved.position
    cluster.now, cluster.leader = saved.now, saved.leader
    cluster.source, cluster.identity, cluster.settings = saved.source, saved.identity, saved.settings
    cluster.config, cluster.rejected_config = saved.config, saved.rejected_config
    cluster.config_source = saved.config_source
    cluster.inbox_position, cluster.inbox_fingerprint = saved.inbox_position, saved.inbox_fingerprint
    cluster.max_lost_event = saved.max_lost_event
    cluster.producers = {producer.name: producer.seq_ranges for producer in saved.producers}
    cluster.namespaces, cluster.budgets = dict(saved.namespaces), dict(saved.budgets)
    cluster.storage, cluster.device_resources = dict(saved.storage), saved.device_resources
    cluster.succeeded_members = {app: dict(members) for app, members in saved.succeeded_members.items()}
    for digests in saved.record_digests:
        cluster.record_digests.add_runs(digests.producer, digests.runs)
    cluster.reservations = {reservation.pod: reservation for reservation in saved.reservations}
    cluster.waits = {(wait.queue, wait.shape, wait.scope): wait for wait in saved.waits}
    cluster.failures = {entry.owner: (entry.count, entry.last_failed_at) for entry in saved.failures}
    for shape in saved.shapes:
        cluster.shapes.define_shape(shape.id, shape.spec)
    cluster.shapes.last_id = saved.last_shape_id
    cluster.shapes.set_format(saved.format)
    cluster.shapes.restore_keys(saved.selected_keys)
    for event in saved.nominations:
        cluster.nominations[event.pod] = Nomination(event, cluster.shapes.acquire_shape(event.shape))
    for name, node_spec in saved.nodes.items():
        cluster.get_or_create_node(name).set_spec(node_spec, cluster.resource_registry)
    cluster.capacity = sum(node.capacity for node in cluster.nodes.values())
    for saved_queue in saved.queues:
        spec, queues = saved_queue.spec, cluster.queues
        queue = queues.root if spec.path == ROOT else queues.add_queue(spec, saved_queue.configured)
        queue.set_spec(spec)
        queue.draining, queue.quota_preemption_at = saved_queue.draining, saved_queue.quota_preemption_at
    _load_apps_and_pods(cluster, saved)
    repack_if_stale(cluster)


def _load_apps_and_pods(cluster: ClusterState, saved: Checkpoint) -> None:
    terminated = set(saved.terminated_apps)
    cluster.all_apps = all_apps = {
        app.event_number: _load_app(cluster, app, is_terminated=app.event_number in terminated)
        for app in saved.apps
    }
    cluster.apps = {all_apps[event_number].id: all_apps[event_number] for event_number in saved.latest_apps}
    cluster.terminated_apps.extend(all_apps[event_number] for event_number in saved.terminated_apps)
    apps = all_apps | {
        app.event_number: _load_app(cluster, app, is_terminated=True) for app in saved.purged_apps
    }
    cluster.ended_pods.extend(_load_pod(cluster, pod, apps) for pod in saved.ended_pods)
    for saved_pod in saved.pods:
        _register_pod(cluster, _load_pod(cluster, saved_pod, apps))


def _load_pod(cluster: ClusterState, saved: SavedPod, apps: dict[int, Application]) -> Pod:
    event = saved.submitted_event
    # Positional: msgspec matches keywords in quadratic time, which would double the cost.
    return Pod(
        event.pod,
        event,
        saved.event_number,
        saved.submitted_at,
        cluster.shapes.acquire_shape(event.shape),
        apps.get(saved.app),
        saved.state,
        saved.node,
        saved.allocation_event_number,
        saved.allocated_at,
        saved.ended_at,
        saved.outcome,
        saved.revocation_count,
        saved.revocation_cause,
        saved.retry_at,
        saved.preemption,
        saved.assigned_claims,
        saved.placeholder_released,
        saved.placeholder_used,
    )


def _register_pod(cluster: ClusterState, pod: Pod) -> None:
    cluster.pods[pod.id] = pod
    is_on_node = pod.state in ON_NODE
    if is_on_node and pod.node is not None:
        node = cluster.get_or_create_node(pod.node)
        node.pods[pod.id] = pod
        node.used += pod.shape.vector
        if pod.is_terminating:
            cluster.terminating_pods[pod] = None
    if (app := pod.app) is not None:
        app.pods[pod.id] = pod
        if is_on_node:
            app.add_usage(pod.shape.vector)
        elif pod.state is PENDING:
            app.pending_pod_count += 1


def _load_app(cluster: ClusterState, saved: SavedApp, is_terminated: bool) -> Application:
    app = Application.create_from_event(saved.submitted_event, saved.event_number, saved.submitted_at)
    app.history = list(saved.history)
    if app.history:
        change = app.history[-1]
        app.version, app.state, app.deadline = change.originator_version, change.state, change.deadline
        app.reason, app.message = change.reason, change.message
    app.queue_path, app.rule, app.withdrawn = saved.queue, saved.rule, saved.withdrawn
    app.terminated_at, app.submitted_pod_count = saved.terminated_at, saved.submitted_pod_count
    app.allocation_count, app.succeeded_pod_count = saved.allocation_count, saved.succeeded_pod_count
    app.gang, app.gang_phase, app.gang_deadline = saved.gang, saved.gang_phase, saved.gang_deadline
    app.gang_since = saved.gang_since
    app.originator_event_number = saved.originator_event_number
    app.replaced_counts = copy(saved.replaced_counts)
    if saved.gang and not is_terminated:
        cluster.shapes.set_gang(app.event_number, saved.gang)
    if saved.queue and not is_terminated:
        app.ancestors = cluster.queues[saved.queue].ancestors
        app.ancestors[0].application_count += 1
    for entry in saved.placeholders:
        shape, node = cluster.shapes.acquire_shape(entry.shape_id), cluster.get_or_create_node(entry.node)
        placeholder = Placeholder(entry.event_number, app, entry.member, shape, entry.node, entry.labels)
        app.placeholders[entry.event_number] = node.placeholders[entry.event_number] = placeholder
        node.used += shape.vector
        app.add_usage(shape.vector)
    for shared in saved.shared_labels:
        for event_number in shared.event_numbers:
            app.placeholders[event_number].labels = shared.labels
    if saved.unassigned_resources:
        app.unassigned_resources = cluster.resource_registry.pack_resources_exactly(
            saved.unassigned_resources
        )
        app.add_usage(app.unassigned_resources)
    return app
