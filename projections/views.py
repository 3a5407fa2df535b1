"""The rows that queries return. Amounts are formatted as quantities, as in producer events."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import msgspec

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.node import UNLIMITED_PODS
from playhead.aggregates.pod_state import PENDING, PodState
from playhead.common.quantities import Resources, format_amount
from playhead.events.applications import AppState
from playhead.events.base import Labels
from playhead.events.pods import Outcome
from playhead.events.shapes import Taint
from playhead.projections.reservations import (
    Reservation,
    ReservationReason,
    collect_reservations,
    group_nominated_by_node,
    group_nominated_by_queue,
    sum_placeholders,
    sum_reserved_by_queue,
    sum_resources,
)
from playhead.projections.wait_reasons import get_wait_reason
from playhead.scheduling.reasons import WaitReason

Quantities = dict[str, str]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FAILURE_STATES = frozenset({AppState.FAILING, AppState.FAILED, AppState.REJECTED})
_format_amount = lru_cache(maxsize=4096)(format_amount)


class RowFilter(msgspec.Struct, frozen=True):
    """An empty field matches all rows. `queue` includes its descendants."""

    name: str = ""
    namespace: str = ""
    app: str = ""
    queue: str = ""
    node: str = ""
    state: str = ""


NO_FILTER = RowFilter()


class AppRow(msgspec.Struct, frozen=True):
    id: str
    queue: str | None
    state: AppState
    reason: str | None  # why it failed, or else why its first waiting pod waits
    message: str | None
    namespace: str
    user: str
    pending: int
    running: int
    ended: int
    used: Quantities
    submitted_at: datetime


class PodRow(msgspec.Struct, frozen=True):
    id: str
    name: str
    namespace: str
    app: str | None  # None for another scheduler's pod
    queue: str | None
    state: PodState
    node: str | None
    reason: str | None
    message: str | None
    outcome: Outcome | None
    requests: Quantities
    priority: int
    labels: Labels
    submitted_at: datetime
    allocated_at: datetime | None
    ended_at: datetime | None


class NodeRow(msgspec.Struct, frozen=True):
    name: str
    state: str  # Schedulable or Cordoned
    pods: int
    capacity: Quantities
    used: Quantities
    labels: Labels
    taints: tuple[Taint, ...]
    allocated: Quantities  # the part of `used` that pods request
    reserved: Quantities  # the part of `used` that gangs reserve
    nominated: Quantities  # by starvation and preemption reservations; not part of `used`


class QueueRow(msgspec.Struct, frozen=True):
    """Counts and amounts include the queues below."""

    name: str
    state: str  # Active or Draining
    leaf: bool
    apps: int
    pending: int
    running: int
    used: Quantities
    guaranteed: Quantities
    max: Quantities
    allocated: Quantities  # this field and the next two are as in NodeRow
    reserved: Quantities
    nominated: Quantities


class ReservationRow(msgspec.Struct, frozen=True):
    app: str
    pod: str | None  # the pod's id; None if the whole gang owns the reservation
    pod_name: str | None
    namespace: str
    reason: ReservationReason
    queue: str | None
    priority: int
    nodes: list[str]
    resources: Quantities
    since: datetime
    deadline: datetime | None


@lru_cache(maxsize=1024)
def convert_to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def is_in_queue_subtree(path: str, queue: str) -> bool:
    """Return True if `path` is `queue` or a descendant of it. `queue` may omit `root.`."""
    path, queue = f"{path}.", f"{queue.lower()}."
    return path.startswith(queue if queue.startswith("root.") else f"root.{queue}")


def list_apps(cluster: Cluster, row_filter: RowFilter = NO_FILTER) -> Iterator[AppRow]:
    """Return rows in submission order, including ended ones that have not been purged."""
    return (
        build_app_row(cluster, app)
        for app in filter_apps(cluster, list(cluster.all_apps.values()), row_filter)
    )


def filter_apps(
    cluster: Cluster, apps: Sequence[Application], row_filter: RowFilter
) -> Sequence[Application]:
    for name in filter(None, (row_filter.name, row_filter.app)):
        apps = [app for app in apps if app.submitted_event.app == name]
    if row_filter.node:
        apps_on_node = (
            {pod.app for pod in node.pods.values()} if (node := cluster.nodes.get(row_filter.node)) else set()
        )
        apps = [app for app in apps if app in apps_on_node]
    if state := row_filter.state.capitalize():
        apps = [app for app in apps if app.state == state]
    if namespace := row_filter.namespace:
        apps = [app for app in apps if app.submitted_event.submission.namespace == namespace]
    if row_filter.queue:
        paths = {
            path for path in {app.queue_path for app in apps} if is_in_queue_subtree(path, row_filter.queue)
        }
        apps = [app for app in apps if app.queue_path in paths] if paths else []
    return apps


def build_app_row(cluster: Cluster, app: Application) -> AppRow:
    submission = app.submitted_event.submission
    reason, message = _get_app_reason(cluster, app) or (None, None)
    return AppRow(
        id=app.id,
        queue=app.queue_path or None,
        state=app.state,
        reason=reason,
        message=message,
        namespace=submission.namespace,
        user=submission.user,
        pending=app.pending_pod_count,
        running=_count_running_pods(app),
        ended=app.submitted_pod_count - len(app.pods),
        used=_format_usage(cluster, app.used),
        submitted_at=convert_to_datetime(app.submitted_at),
    )


def list_pods(cluster: Cluster, row_filter: RowFilter = NO_FILTER) -> Iterator[PodRow]:
    """Return rows in submission order, including ended ones that have not been purged."""
    matches = filter_pods([*cluster.ended_pods, *cluster.pods.values()], row_filter)
    return (build_pod_row(cluster, pod) for pod in sorted(matches, key=lambda pod: pod.event_number))


def filter_pods(pods: Sequence[Pod], row_filter: RowFilter) -> Sequence[Pod]:
    """Uses one comprehension per filter for speed, since a page may scan every pod."""
    if node := row_filter.node:
        pods = [pod for pod in pods if pod.node == node]
    if name := row_filter.name:
        suffixes = {name, *(name[i + 1 :] for i, character in enumerate(name) if character == "/")}
        pods = [pod for pod in pods if pod.id in suffixes or pod.submitted_event.name in suffixes]
        pods = [pod for pod in pods if name in (pod.id, pod.name, f"{pod.namespace}/{pod.name}")]
    if row_filter.state:
        state = next(
            (candidate for candidate in STATES["pods"] if candidate.lower() == row_filter.state.lower()), ""
        )
        pods = [pod for pod in pods if pod.state == state or pod.outcome == state]
    if app := row_filter.app:
        pods = [pod for pod in pods if pod.app is not None and pod.app.submitted_event.app == app]
    if namespace := row_filter.namespace:
        pods = [pod for pod in pods if pod.submitted_event.namespace == namespace]
    if row_filter.queue:
        paths = {pod.app.queue_path for pod in pods if pod.app is not None}
        paths = {path for path in paths if is_in_queue_subtree(path, row_filter.queue)}
        pods = [pod for pod in pods if pod.app is not None and pod.app.queue_path in paths] if paths else []
    return pods


def build_pod_row(cluster: Cluster, pod: Pod) -> PodRow:
    reason, message = get_wait_reason(cluster, pod) or (None, None)
    return PodRow(
        id=pod.id,
        name=pod.name,
        namespace=pod.namespace,
        app=pod.app.id if pod.app else None,
        queue=(pod.app.queue_path or None) if pod.app else None,
        state=pod.state,
        node=pod.node,
        reason=reason,
        message=message,
        outcome=pod.outcome,
        requests=_format_quantities(pod.shape.spec.requests),
        priority=pod.shape.spec.priority,
        labels=pod.labels,
        submitted_at=convert_to_datetime(pod.submitted_at),
        allocated_at=convert_to_datetime(pod.allocated_at) if pod.node else None,
        ended_at=convert_to_datetime(pod.ended_at) if pod.outcome else None,
    )


def list_nodes(cluster: Cluster, row_filter: RowFilter = NO_FILTER, after: str = "") -> Iterator[NodeRow]:
    nominated = group_nominated_by_node(cluster)
    for name in sorted(cluster.nodes):
        node = cluster.nodes[name]
        if name > after and (spec := node.spec) and row_filter.name in ("", name):
            state = "Cordoned" if spec.cordoned else "Schedulable"
            if row_filter.state.capitalize() in ("", state):
                capacity = {k: v for k, v in spec.capacity.items() if (k, v) != ("pods", UNLIMITED_PODS)}
                used, reserved = _format_usage(cluster, node.used), sum_placeholders(node.placeholders)
                yield NodeRow(
                    name,
                    state,
                    len(node.pods),
                    _format_quantities(capacity),
                    used,
                    spec.labels,
                    spec.taints,
                    allocated=_format_usage(cluster, node.used - reserved) if reserved else dict(used),
                    reserved=_format_usage(cluster, reserved),
                    nominated=_format_requests(sum_resources(nominated[name])),
                )


def list_queues(cluster: Cluster, row_filter: RowFilter = NO_FILTER) -> Iterator[QueueRow]:
    """Yield rows in depth-first order."""
    counts = {path: [0, 0, 0] for path in cluster.queues}
    apps_by_queue: defaultdict[str, list[Application]] = defaultdict(list)
    for app in cluster.all_apps.values():
        if app.ancestors:
            apps_by_queue[app.queue_path].append(app)
    for queue_apps in apps_by_queue.values():
        pending, running = (
            sum(app.pending_pod_count for app in queue_apps),
            sum(map(_count_running_pods, queue_apps)),
        )
        for queue in queue_apps[0].ancestors:
            count = counts[queue.path]
            count[:] = count[0] + len(queue_apps), count[1] + pending, count[2] + running
    reserved, nominated = sum_reserved_by_queue(cluster), group_nominated_by_queue(cluster)
    for path in sorted(cluster.queues, key=lambda path: path.split(".")):
        queue = cluster.queues[path]
        state = "Draining" if queue.draining else "Active"
        if is_in_queue_subtree(path, row_filter.name or "root") and row_filter.state.capitalize() in (
            "",
            state,
        ):
            quota, (app_count, pending, running) = queue.spec.quota, counts[path]
            limits = _format_quantities(quota.guaranteed), _format_quantities(quota.max)
            yield QueueRow(
                path,
                state,
                queue.spec.leaf,
                app_count,
                pending,
                running,
                _format_usage(cluster, queue.used),
                *limits,
                allocated=_format_usage(cluster, queue.used - reserved[path]),
                reserved=_format_usage(cluster, reserved[path]),
                nominated=_format_requests(sum_resources(nominated[path])),
            )


def list_reservations(cluster: Cluster, row_filter: RowFilter = NO_FILTER) -> Iterator[ReservationRow]:
    """Return rows in the submission order of their applications."""
    matches = filter_reservations(collect_reservations(cluster), row_filter)
    return (build_reservation_row(cluster, reservation) for reservation in matches)


def filter_reservations(reservations: Iterable[Reservation], row_filter: RowFilter) -> Iterator[Reservation]:
    """`row_filter.name` matches the owning application or pod."""
    for reservation in reservations:
        app, pod = reservation.app, reservation.pod
        if (
            (row_filter.name in ("", app.id) or (pod and filter_pods([pod], RowFilter(row_filter.name))))
            and row_filter.app in ("", app.id)
            and row_filter.namespace in ("", _get_reservation_namespace(reservation))
            and (not row_filter.queue or is_in_queue_subtree(app.queue_path, row_filter.queue))
            and (not row_filter.node or row_filter.node in reservation.collect_nodes())
        ):
            yield reservation


def build_reservation_row(cluster: Cluster, reservation: Reservation) -> ReservationRow:
    app, pod, deadline = reservation.app, reservation.pod, reservation.deadline
    return ReservationRow(
        app=app.id,
        pod=pod.id if pod else None,
        pod_name=pod.name if pod else None,
        namespace=_get_reservation_namespace(reservation),
        reason=reservation.reason,
        queue=app.queue_path or None,
        priority=reservation.compute_priority(),
        nodes=sorted(reservation.collect_nodes()),
        resources=_format_requests(reservation.compute_resources(cluster)),
        since=convert_to_datetime(reservation.since),
        deadline=convert_to_datetime(deadline) if deadline else None,
    )


Row = AppRow | PodRow | NodeRow | QueueRow | ReservationRow
VIEWS: dict[str, Callable[[Cluster, RowFilter], Iterator[Row]]] = {
    "apps": list_apps,
    "pods": list_pods,
    "nodes": list_nodes,
    "queues": list_queues,
    "reservations": list_reservations,
}
ROWS: dict[str, type[Row]] = {
    "apps": AppRow,
    "pods": PodRow,
    "nodes": NodeRow,
    "queues": QueueRow,
    "reservations": ReservationRow,
}
STATES: dict[str, tuple[str, ...]] = {
    "apps": tuple(AppState),
    "pods": (*PodState, "Succeeded", "Deleted", "NodeLost", "Preempted"),
    "nodes": ("Schedulable", "Cordoned"),
    "queues": ("Active", "Draining"),
}


def _get_app_reason(cluster: Cluster, app: Application) -> WaitReason | None:
    if app.reason:
        return WaitReason(app.reason, app.message)
    if not app.pending_pod_count:
        return None
    return next((get_wait_reason(cluster, pod) for pod in app.pods.values() if pod.state is PENDING), None)


def _count_running_pods(app: Application) -> int:
    if app.state not in _FAILURE_STATES:  # only then can a pod be neither pending nor on a node
        return len(app.pods) - app.pending_pod_count
    return sum(pod.node is not None for pod in app.pods.values())


def _get_reservation_namespace(reservation: Reservation) -> str:
    pod = reservation.pod
    return pod.namespace if pod else reservation.app.submitted_event.submission.namespace


def _format_usage(cluster: Cluster, vector: int) -> Quantities:
    return _format_requests(cluster.resource_registry.unpack_vector(vector)) if vector else {}


def _format_requests(resources: Resources) -> Quantities:
    """Omit the pod count."""
    quantities = _format_quantities(resources)
    quantities.pop("pods", None)
    return quantities


def _format_quantities(resources: Resources) -> Quantities:
    return {name: _format_amount(name, resources[name]) for name in sorted(resources)}
