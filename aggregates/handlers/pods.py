"""Handlers for events about pods and their shapes."""

from msgspec.structs import replace

from playhead.aggregates.application import Pod
from playhead.aggregates.handlers.applications import terminate_application
from playhead.aggregates.handlers.base import HandlerTable
from playhead.aggregates.handlers.succeeded_members import count_succeeded_pod, discard_earlier_attempt
from playhead.aggregates.lifecycle import FINAL_STATES
from playhead.aggregates.node import Node
from playhead.aggregates.pod_state import (
    ALLOCATED,
    BOUND,
    FINISHED,
    ON_NODE,
    PENDING,
    POD_FAILED,
    RECALLED,
    PodState,
)
from playhead.aggregates.state import ClusterState
from playhead.common.errors import CorruptHistory
from playhead.events import pods
from playhead.events.base import Event
from playhead.events.gangs import GangPhase
from playhead.events.storage import ClaimAssigned


def _apply_shape_defined(cluster: ClusterState, event: pods.ShapeDefined) -> None:
    cluster.shapes.define_shape(event.shape, event.spec)


def _apply_pod_submitted(cluster: ClusterState, event: pods.PodSubmitted) -> None:
    pod_id = event.pod
    if pod_id in cluster.pods:
        raise CorruptHistory(f"pod {pod_id} is submitted twice")
    app = None if event.app is None else cluster.apps[event.app]
    shape = cluster.shapes.by_id[event.shape]
    shape.reference_count += 1  # `acquire_shape`, inlined for the speed of replay
    pod = cluster.pods[pod_id] = Pod(pod_id, event, cluster.position, cluster.now, shape, app)
    if app is not None:
        app.pods[pod_id] = pod
        app.pending_pod_count += 1
        if not app.submitted_pod_count and cluster.format >= 2:
            app.originator_event_number = pod.event_number
        app.submitted_pod_count += 1
        if app.succeeded_pod_count:
            discard_earlier_attempt(cluster, app, pod)


def _apply_pod_changed(cluster: ClusterState, event: pods.PodChanged) -> None:
    pod = cluster.pods[event.pod]
    previous_shape, pod.shape = pod.shape, cluster.shapes.acquire_shape(event.shape)
    pod.submitted_event = replace(
        pod.submitted_event, shape=event.shape, labels=event.labels, terminating=event.terminating
    )
    if pod.node is not None:
        if pod.is_terminating:
            cluster.terminating_pods[pod] = None
        delta = pod.shape.vector - previous_shape.vector
        cluster.nodes[pod.node].used += delta
        if pod.app is not None:
            pod.app.add_usage(delta)
    cluster.shapes.release_shape(previous_shape)


def _apply_pod_allocated(cluster: ClusterState, event: pods.PodAllocated) -> None:
    pod = cluster.pods[event.pod]
    if pod.state is not PENDING:
        raise _build_pod_state_error(pod, event)
    _add_pod_to_node(cluster, pod, cluster.nodes[event.node], ALLOCATED)


def _apply_pod_bound(cluster: ClusterState, event: pods.PodBound) -> None:
    pod = cluster.pods[event.pod]
    if pod.state is POD_FAILED:
        raise _build_pod_state_error(pod, event)
    if pod.node == event.node:
        pod.state = BOUND
        return
    if pod.node is not None:
        _undo_allocation(cluster, pod, pod.node)
    _add_pod_to_node(cluster, pod, cluster.get_or_create_node(event.node), BOUND)
    if pod.is_terminating:
        cluster.terminating_pods[pod] = None


def _revoke_allocation(cluster: ClusterState, event: pods.AllocationRecalled) -> None:
    pod = cluster.pods[event.pod]
    if pod.state is not ALLOCATED:
        raise _build_pod_state_error(pod, event)
    pod.state, pod.revocation_cause = RECALLED, event.cause
    pod.revocation_count += 1


def _apply_allocation_released(cluster: ClusterState, event: pods.AllocationReleased) -> None:
    pod = cluster.pods[event.pod]
    if pod.state is not RECALLED or pod.node is None:
        raise _build_pod_state_error(pod, event)
    _undo_allocation(cluster, pod, pod.node)
    pod.retry_at, pod.placeholder_used = event.retry_at, False
    pod.placeholder_released = pod.app is not None and pod.app.gang_phase is GangPhase.WHOLE


def _apply_pod_failed(cluster: ClusterState, event: pods.PodFailed) -> None:
    pod = cluster.pods[event.pod]
    if pod.state is not PENDING or pod.app is None:
        raise _build_pod_state_error(pod, event)
    pod.state = POD_FAILED
    pod.app.pending_pod_count -= 1
    cluster.reservations.pop(pod.id, None)


def _apply_pod_finished(cluster: ClusterState, event: pods.PodFinished) -> None:
    pod = cluster.pods.pop(event.pod)
    state, app = pod.state, pod.app
    if state in ON_NODE and pod.node is not None:
        _remove_pod_from_node(cluster, pod, pod.node)
    elif state is PENDING and app is not None:
        app.pending_pod_count -= 1
        cluster.reservations.pop(pod.id, None)
    pod.state = POD_FAILED if state is POD_FAILED else FINISHED
    if app is None:
        cluster.shapes.release_shape(pod.shape)
        return
    pod.ended_at, pod.outcome = cluster.now, event.outcome
    cluster.ended_pods.append(pod)
    del app.pods[pod.id]
    if event.outcome == "Succeeded":
        count_succeeded_pod(cluster, app, pod)
    if not app.pods and app.state in FINAL_STATES:
        terminate_application(cluster, app)


def _apply_pod_preempted(cluster: ClusterState, event: pods.PodPreempted) -> None:
    pod = cluster.pods[event.pod]
    if pod.state not in ON_NODE:
        raise _build_pod_state_error(pod, event)
    pod.preemption = event
    cluster.terminating_pods[pod] = None


def _apply_claim_assigned(cluster: ClusterState, event: ClaimAssigned) -> None:
    cluster.pods[event.pod].assigned_claims += (event,)


def _add_pod_to_node(cluster: ClusterState, pod: Pod, node: Node, state: PodState) -> None:
    pod.state = state
    pod.node = node.name
    pod.allocation_event_number = cluster.position
    pod.allocated_at = cluster.now
    vector = pod.shape.vector
    node.pods[pod.id] = pod
    node.used += vector
    if (app := pod.app) is not None:
        app.pending_pod_count -= 1
        app.allocation_count += 1
        app.add_usage(vector)
        if cluster.reservations:
            cluster.reservations.pop(pod.id, None)


def _remove_pod_from_node(cluster: ClusterState, pod: Pod, node_name: str) -> None:
    node, vector = cluster.nodes[node_name], pod.shape.vector
    del node.pods[pod.id]
    node.used -= vector
    if cluster.terminating_pods:
        cluster.terminating_pods.pop(pod, None)
    if node.spec is None:
        cluster.remove_node_if_unused(node)
    if pod.app is not None:
        pod.app.add_usage(-vector)


def _undo_allocation(cluster: ClusterState, pod: Pod, node_name: str) -> None:
    """Return `pod` to Pending, because its binding to `node_name` did not happen."""
    _remove_pod_from_node(cluster, pod, node_name)
    pod.state, pod.node, pod.allocated_at, pod.assigned_claims = PENDING, None, 0, ()
    if pod.app is not None:
        pod.app.pending_pod_count += 1
        pod.app.allocation_count -= 1


def _build_pod_state_error(pod: Pod, event: Event) -> CorruptHistory:
    return CorruptHistory(f"{type(event).__name__} is invalid for pod {pod.id} in state {pod.state}")


HANDLERS: HandlerTable = {
    pods.ShapeDefined: _apply_shape_defined,
    pods.PodSubmitted: _apply_pod_submitted,
    pods.PodChanged: _apply_pod_changed,
    pods.PodAllocated: _apply_pod_allocated,
    pods.PodBound: _apply_pod_bound,
    pods.AllocationRecalled: _revoke_allocation,
    pods.AllocationReleased: _apply_allocation_released,
    pods.PodFailed: _apply_pod_failed,
    pods.PodFinished: _apply_pod_finished,
    pods.PodPreempted: _apply_pod_preempted,
    ClaimAssigned: _apply_claim_assigned,
}
