"""Creates an unbound pause pod for each gang member that has no pod, so that autoscalers see all demand.

The controller compares the desired pause pods with the observed ones, and stores nothing.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.wait_scope import get_gang_wait_key, parse_scope
from playhead.events import gangs, queues
from playhead.events.base import Labels
from playhead.events.commit import Commit
from playhead.events.shapes import Shape
from playhead.events.subjects import get_event_subjects
from playhead.kube.api.operations import (
    CreatePausePod,
    DeletePausePod,
    MarkPausePodUnschedulable,
    NamespacedName,
    PausePodTemplate,
    PausePodWrite,
)
from playhead.kube.controllers.min_resources import split_resources
from playhead.kube.controllers.pause_pod_reconciler import (
    GroupPrefix,
    PausePodReconciler,
    build_group_prefix,
    build_pod_name,
    filter_selected_labels,
)
from playhead.kube.controllers.placeholder_limits import (
    GroupDemand,
    QuotaHeadroom,
    compute_pause_pod_counts,
    limit_gang_demand,
)
from playhead.scheduling.reasons import UNSCHEDULABLE

_MIN_RESOURCES_GROUP = "minResources"
# These can start a wait for nodes. During the wait, every event about the gang or its pods is relevant.
_GANG_EVENTS = frozenset({gangs.GangDeclared, gangs.GangPhaseChanged})
_WAIT_EVENTS = frozenset({queues.WaitExplained, queues.WaitEnded})


class PausePodController(PausePodReconciler):
    def __init__(self, cluster: Cluster, headroom: QuotaHeadroom | None = None) -> None:
        super().__init__()
        self._cluster = cluster
        self._headroom = {} if headroom is None else headroom
        # By application: gangs that wait for nodes and lack pods.
        self._demand: dict[str, list[GroupDemand]] = {}
        self._prefixes: dict[str, list[GroupPrefix]] = {}  # one for each group in `_demand`
        self._counts: dict[GroupPrefix, int] = {}  # the desired pause pod counts, after the limits
        self._active_apps: set[str] = set()  # applications with an entry in `_counts`
        self._pods_by_app: dict[str, list[str]] = {}  # for the gangs that wait for nodes
        self._app_by_pod: dict[str, str] = {}
        for app in cluster.apps.values():
            if app.gang_phase is gangs.GangPhase.GATHERING:
                self._refresh_demand(app.id)

    def apply_commits(self, commits: Iterable[Commit]) -> None:
        """Call after each cycle, once `commits` are stored and before the next cycle begins."""
        apps: dict[str, None] = {}
        event: Any
        for commit in commits:
            for event in commit.events:
                kind = type(event)
                if kind in _GANG_EVENTS:
                    apps[event.app] = None
                elif kind in _WAIT_EVENTS and (scope := parse_scope(event.scope)) and scope.gang is not None:
                    apps[scope.gang] = None
                elif self._pods_by_app:
                    subjects = get_event_subjects(event)
                    if (app := subjects.app or self._app_by_pod.get(subjects.pod, "")) in self._pods_by_app:
                        apps[app] = None
        for app in apps:
            self._refresh_demand(app)

    def on_quotas_changed(self, namespaces: Collection[str]) -> None:
        self._has_stale_counts |= any(prefixes[0][0] in namespaces for prefixes in self._prefixes.values())

    def _select_write(self, name: NamespacedName, now: int) -> PausePodWrite | None:
        desired, observed = self._desired.get(name), self._observed.get(name)
        if observed is None:
            return CreatePausePod(name, None, desired) if desired else None
        if observed.terminating:
            return None
        if desired is None or observed.is_bound_or_ended:
            return DeletePausePod(name, observed)
        return None if observed.is_unschedulable else MarkPausePodUnschedulable(name, observed, desired, now)

    def _refresh_demand(self, app_id: str) -> None:
        app, demand = self._cluster.apps.get(app_id), []
        for uid in self._pods_by_app.pop(app_id, ()):
            self._app_by_pod.pop(uid, None)
        if app is not None and _is_waiting_for_nodes(self._cluster, app):
            self._pods_by_app[app_id] = list(app.pods)
            self._app_by_pod.update(dict.fromkeys(app.pods, app_id))
            demand = limit_gang_demand(list(_compute_missing_members(app)))
        if demand == self._demand.get(app_id, []):
            return
        self._has_stale_counts = True
        if demand:
            self._demand[app_id] = demand
            self._prefixes[app_id] = [build_group_prefix(template) for template, _ in demand]
        else:
            del self._demand[app_id], self._prefixes[app_id]

    def _update_counts(self) -> None:
        rows = list(compute_pause_pod_counts(self._demand, self._headroom, self._active_apps))
        previous = self._counts
        self._counts = {self._prefixes[app][group]: count for app, group, count in rows}
        self._active_apps, self._has_stale_counts = {app for app, _, _ in rows}, False
        for prefix, count in previous.items():  # deletions first, so that the total stays within its limit
            for index in range(self._counts.get(prefix, 0), count):
                del self._desired[build_pod_name(prefix, index)]
                self._dirty[build_pod_name(prefix, index)] = None
        for app, group, count in rows:
            prefix = self._prefixes[app][group]
            for index in range(previous.get(prefix, 0), count):
                self._desired[build_pod_name(prefix, index)] = self._demand[app][group][0]
                self._dirty[build_pod_name(prefix, index)] = None


def _is_waiting_for_nodes(cluster: Cluster, app: Application) -> bool:
    if app.gang_phase is not gangs.GangPhase.GATHERING or app.has_ended or not app.pods:
        return False
    wait = cluster.waits.get(get_gang_wait_key(app))
    return wait is not None and wait.reason == UNSCHEDULABLE


def _compute_missing_members(app: Application) -> Iterator[tuple[PausePodTemplate, int]]:
    """Yield a template and the number of members without a pod, for each task group of `app`."""
    gang, members = app.gang, app.pods.values()
    assert gang is not None
    owner = next(iter(members))

    def build_template(group: str, shape: Shape, labels: Labels) -> PausePodTemplate:
        return PausePodTemplate(app.id, group, owner.namespace, owner.name, owner.id, shape, labels)

    pod_counts = Counter(pod.submitted_event.task_group for pod in members)
    for group in gang.groups:
        yield (
            build_template(group.name, group.shape, group.labels),
            max(0, group.members - pod_counts[group.name]),
        )
    if gang.groups:
        return
    # Use the most common shape. A tie goes to the later one, since a launcher precedes its workers.
    shape_counts = Counter(pod.shape for pod in reversed(members))
    shape = shape_counts.most_common(1)[0][0]
    if (count := gang.min_members - app.succeeded_pod_count - len(members)) > 0:
        example_pod = next(pod for pod in members if pod.shape is shape)
        yield build_template("", shape.spec, filter_selected_labels(shape.spec, example_pod.labels)), count
        shape_counts[shape] += count
    remaining = Counter(gang.min_resources)
    for member_shape, count in shape_counts.items():
        remaining.subtract({name: amount * count for name, amount in member_shape.spec.requests.items()})
    # No inter-pod rules: the number of these pods is arbitrary, so anti-affinity would add nodes.
    for requests, count in split_resources(+remaining, shape.spec.requests):
        yield build_template(_MIN_RESOURCES_GROUP, Shape(requests, nodes=shape.spec.nodes), {}), count
