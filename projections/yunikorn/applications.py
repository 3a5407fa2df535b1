"""Applications, their pods and nodes as YuniKorn's REST API shows them."""

from collections import Counter
from collections.abc import Iterable

from playhead.aggregates.application import Application, Placeholder, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import REJECTED, RUNNING
from playhead.aggregates.node import Node
from playhead.aggregates.pod_state import PENDING
from playhead.common.quantities import Resources
from playhead.events.base import SECOND, Labels
from playhead.events.gangs import GangPhase
from playhead.projections.wait_reasons import get_wait_reason
from playhead.projections.yunikorn.values import (
    NANOSECONDS,
    NO_PRIORITY,
    PARTITION,
    Json,
    compute_percentages,
    convert_resource_names,
    convert_state_change,
    get_yunikorn_state,
    omit_empty_fields,
    render_amounts,
    render_capacity,
)
from playhead.scheduling.applications.gang_lifecycle import TIMEOUT_REASON
from playhead.scheduling.reasons import UNSCHEDULABLE

NEVER_STARTED = -62135596800000  # Go's zero time, in milliseconds


def render_application(cluster: Cluster, app: Application) -> Json:
    pending_pods = [pod for pod in app.pods.values() if pod.state is PENDING]
    allocated_pods = [pod for pod in app.pods.values() if pod.node is not None]
    log = _render_state_log(app)
    started = next((change["time"] // 10**6 for change in log if change["applicationState"] == RUNNING), None)
    reservations = [cluster.reservations[pod.id] for pod in pending_pods if pod.id in cluster.reservations]
    submission = app.submitted_event.submission
    return {
        "applicationID": app.id,
        "partition": PARTITION,
        "queueName": app.queue_path or submission.queue,
        "resourceHistory": {},
        **omit_empty_fields(
            usedResource=render_amounts(cluster, sum(pod.shape.vector for pod in allocated_pods)),
            pendingResource=render_amounts(cluster, sum(pod.shape.vector for pod in pending_pods)),
            submissionTime=app.submitted_at * NANOSECONDS,
            finishedTime=app.has_ended and app.history[-1].timestamp * NANOSECONDS,
            requests=[_render_ask(cluster, pod) for pod in pending_pods],
            allocations=[
                *map(_render_allocation, allocated_pods),
                *map(_render_placeholder, app.placeholders.values()),
            ],
            applicationState=get_yunikorn_state(app),
            user=submission.user,
            groups=submission.groups,
            rejectedMessage=app.state is REJECTED and app.message,
            stateLog=log,
            placeholderData=_render_task_groups(app, allocated_pods),
            hasReserved=bool(reservations),
            reservations=[
                f"{name}|{reservation.pod}" for reservation in reservations for name, _ in reservation.rooms
            ],
            maxRequestPriority=max((pod.shape.spec.priority for pod in pending_pods), default=NO_PRIORITY),
            startTime=started or NEVER_STARTED,
        ),
    }


def group_reservations_by_node(cluster: Cluster) -> dict[str, list[str]]:
    by_node: dict[str, list[str]] = {}
    for key, reservation in cluster.reservations.items():
        app = cluster.pods[key].app
        for name, _ in reservation.rooms:
            by_node.setdefault(name, []).append(f"{app.id if app else ''}|{key}")
    return by_node


def render_node(cluster: Cluster, node: Node, reservations: list[str]) -> Json:
    labels = node.spec.labels if node.spec else {}
    foreign = [pod for pod in node.pods.values() if pod.app is None]
    occupied = sum(pod.shape.vector for pod in foreign)
    capacity, used = render_capacity(cluster, node.capacity), render_amounts(cluster, node.used)
    allocated = render_amounts(cluster, node.used - occupied)
    own_allocations = (_render_allocation(pod) for pod in node.pods.values() if pod.app is not None)
    return {
        "nodeID": node.name,
        "schedulable": node.spec is not None and not node.spec.cordoned,
        "isReserved": bool(reservations),
        **omit_empty_fields(
            hostName=node.name,
            attributes=labels,
            capacity=capacity,
            allocated=allocated,
            occupied=render_amounts(cluster, occupied),
            available={name: amount - used.get(name, 0) for name, amount in capacity.items()},
            utilized=allocated and compute_percentages(allocated, capacity),
            allocations=[*own_allocations, *map(_render_placeholder, node.placeholders.values())],
            foreignAllocations=[_render_foreign_allocation(pod) for pod in foreign],
            reservations=reservations,
        ),
    }


def render_requests(consumer: Pod | Placeholder) -> Resources:
    return convert_resource_names(consumer.shape.spec.requests) | {"pods": 1}


def _render_state_log(app: Application) -> list[Json]:
    """YuniKorn reports Starting as Running, and New is not logged."""
    log, last = [], "New"
    for change in app.history:
        if (state := convert_state_change(change)) != last:
            log.append({"time": change.timestamp * NANOSECONDS, "applicationState": state})
            last = state
    return log


def _render_task_groups(app: Application, allocated_pods: Iterable[Pod]) -> list[Json]:
    if app.gang is None:
        return []
    replaced, is_released = _count_replacements(app, allocated_pods)
    placeholder_counts = Counter(placeholder.member for placeholder in app.placeholders.values())
    return [
        omit_empty_fields(
            taskGroupName=group.name,
            count=group.members,
            minResource=convert_resource_names(group.shape.requests) | {"pods": 1},
            replaced=min(replaced[group.name], group.members),
            timedout=is_released
            and max(group.members - replaced[group.name] - placeholder_counts[group.name], 0),
        )
        for group in app.gang.groups
    ]


def _count_replacements(app: Application, allocated_pods: Iterable[Pod]) -> tuple[Counter[str], bool]:
    """Return the replaced placeholders by task group, and whether a member with none counts as timed out.

    YuniKorn counts every placeholder that ends without a replacement as timed out, placed or not.
    """
    if app.replaced_counts is not None:
        return Counter(app.replaced_counts), app.gang_phase not in (GangPhase.GATHERING, GangPhase.ADOPTED)
    # The gang was adopted, or reserved in a format 1 log, so no replacement was recorded.
    if any(change.reason == TIMEOUT_REASON for change in app.history):
        return Counter(), True
    return Counter(pod.submitted_event.task_group for pod in allocated_pods), False


def _is_originator(pod: Pod) -> bool:
    if (app := pod.app) is None:
        return False
    if app.originator_event_number:
        return pod.event_number == app.originator_event_number
    # Format 1 did not keep it, so it is known only while no pod has ended.
    return app.submitted_pod_count == len(app.pods) and pod is next(iter(app.pods.values()))


def _render_tags(namespace: str, name: str, labels: Labels) -> Labels:
    tags = {f"kubernetes.io/label/{key}": value for key, value in labels.items()}
    return tags | {"kubernetes.io/meta/namespace": namespace, "kubernetes.io/meta/podName": name}


def _render_pod(pod: Pod) -> Json:
    tags = _render_tags(pod.namespace, pod.name, pod.labels)
    tags["creationTime"] = str(pod.submitted_at // SECOND)
    return {
        "allocationKey": pod.id,
        "allocationTags": tags,
        "resource": render_requests(pod),
        "priority": str(pod.shape.spec.priority),
        **omit_empty_fields(
            applicationId=pod.app and pod.app.id,
            taskGroupName=pod.submitted_event.task_group,
            originator=_is_originator(pod),
        ),
    }


def _render_ask(cluster: Cluster, pod: Pod) -> Json:
    ask = _render_pod(pod) | omit_empty_fields(requestTime=pod.submitted_at * NANOSECONDS)
    if wait_reason := get_wait_reason(cluster, pod):
        ask["allocationLog"] = [
            {"message": wait_reason.message, "lastOccurrence": cluster.now * NANOSECONDS, "count": 1}
        ]
        ask |= omit_empty_fields(
            schedulingAttempted=True,
            triggeredScaleUp=wait_reason.reason == UNSCHEDULABLE,
            triggeredPreemption=wait_reason.reason == "WaitingForPreemption",
        )
    return ask


def _render_allocation(pod: Pod) -> Json:
    return _render_pod(pod) | omit_empty_fields(
        requestTime=pod.submitted_at * NANOSECONDS,
        allocationTime=pod.submitted_at * NANOSECONDS,  # YuniKorn gives the pod's creation here too
        allocationDelay=(pod.allocated_at - pod.submitted_at) * NANOSECONDS,
        nodeId=pod.node,
        preempted=pod.preemption is not None,
        placeholderUsed=pod.placeholder_used,
    )


def _render_foreign_allocation(pod: Pod) -> Json:
    return _render_pod(pod) | omit_empty_fields(
        allocationTime=pod.submitted_at * NANOSECONDS, nodeId=pod.node
    )


def _render_placeholder(placeholder: Placeholder) -> Json:
    name = f"hold-{placeholder.event_number}"
    return {
        "allocationKey": name,
        "allocationTags": _render_tags(
            placeholder.app.submitted_event.submission.namespace, name, placeholder.labels
        ),
        "resource": render_requests(placeholder),
        "priority": str(placeholder.shape.spec.priority),
        "nodeId": placeholder.node,
        "applicationId": placeholder.app.id,
        "placeholder": True,
        "taskGroupName": placeholder.member,
    }
