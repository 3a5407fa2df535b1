"""Creates a bound pause pod for each placeholder of a fully reserved gang, so that other schedulers and
autoscalers see the reserved capacity. The log counts the placeholder, and never records the pod.
"""

import heapq
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from playhead.aggregates.application import Placeholder
from playhead.aggregates.cluster import Cluster
from playhead.common.backoff import compute_backoff
from playhead.events.base import SECOND
from playhead.events.commit import Commit
from playhead.events.gangs import GangPhase, GangPhaseChanged, HoldReleased, RoomHeld
from playhead.events.subjects import POD_EVENTS
from playhead.kube.api.operations import (
    CreatePausePod,
    DeletePausePod,
    NamespacedName,
    ObservedPausePod,
    PausePodTemplate,
    PausePodWrite,
    WriteResponse,
)
from playhead.kube.controllers.pause_pod_reconciler import (
    MAX_IN_FLIGHT,
    GroupPrefix,
    PausePodReconciler,
    build_group_prefix,
    build_pod_name,
    filter_selected_labels,
)
from playhead.kube.controllers.placeholder_limits import (
    QuotaHeadroom,
    compute_pause_pod_counts,
    limit_gang_demand,
)

CREATE_DELAY = 2 * SECOND
_MAX_RECREATE_DELAY = 60 * SECOND
_GANG_EVENTS = frozenset({GangPhaseChanged, RoomHeld, HoldReleased})


class _PlaceholderGroup(msgspec.Struct):
    """Placeholders of one gang, member name and shape. A copy, since the state runs ahead of the log."""

    template: PausePodTemplate
    prefix: GroupPrefix
    nodes: list[tuple[int, str]]  # the event number and node of each placeholder, oldest first


class BoundPausePodController(PausePodReconciler):
    """If `enabled` is False, it only deletes the pods of earlier terms."""

    def __init__(self, cluster: Cluster, headroom: QuotaHeadroom, enabled: bool) -> None:
        super().__init__()
        # Nodes that may have a pause pod without a placeholder. The kubelet still counts such a pod, and
        # could reject a new one, so nothing is bound to these nodes. Valid after `take_writes`.
        self.blocked_nodes: dict[str, set[NamespacedName]] = {}
        self._cluster, self._headroom, self._enabled = cluster, headroom, enabled
        self._groups: dict[str, list[_PlaceholderGroup]] = {}  # by application
        self._app_by_owner: dict[str, str] = {}
        self._selected: dict[GroupPrefix, list[tuple[int, str]]] = {}  # `nodes`, after the limits
        self._active_apps: set[str] = set()
        self._surplus_nodes: dict[NamespacedName, str] = {}  # the inverse of `blocked_nodes`
        self._unconfirmed_nodes: dict[NamespacedName, str] = {}  # creation was sent but is not observed
        self._create_times: dict[NamespacedName, tuple[int, int]] = {}  # earliest time, and attempt count
        self._create_heap: list[tuple[int, NamespacedName]] = []
        self._awaiting_node: set[NamespacedName] = set()  # creations on `blocked_nodes`
        for app in cluster.apps.values():
            if enabled and app.placeholders:
                self._refresh_groups(app.id)

    def apply_commits(self, commits: Iterable[Commit]) -> None:
        """Call after each cycle, once `commits` are stored and before the next cycle begins."""
        if not self._enabled:
            return
        apps: dict[str, None] = {}
        app_by_owner = self._app_by_owner
        event: Any
        for commit in commits:
            for event in commit.events:
                if type(event) in _GANG_EVENTS:
                    apps[event.app] = None
                elif app_by_owner and type(event) in POD_EVENTS and event.pod in app_by_owner:
                    apps[app_by_owner[event.pod]] = None
        for app in apps:
            self._refresh_groups(app)

    def on_quotas_changed(self, namespaces: Collection[str]) -> None:
        self._has_stale_counts |= any(groups[0].prefix[0] in namespaces for groups in self._groups.values())

    def clear_observed_pods(self) -> None:
        super().clear_observed_pods()
        for name in list(self._surplus_nodes):
            self._update_blocked_nodes(name)

    def on_pod_observed(self, name: NamespacedName, observed: ObservedPausePod) -> None:
        self._unconfirmed_nodes.pop(name, None)
        super().on_pod_observed(name, observed)

    def take_writes(self, now: int, max_in_flight: int = MAX_IN_FLIGHT) -> list[PausePodWrite]:
        while self._create_heap and self._create_heap[0][0] <= now:
            self._dirty[heapq.heappop(self._create_heap)[1]] = None
        writes = super().take_writes(now, max_in_flight)
        for write in writes:
            if isinstance(write, CreatePausePod):
                self._unconfirmed_nodes[write.pod] = write.template.node
                # Without a backoff, a pod that the kubelet rejects would be recreated in a loop.
                attempt_count = self._create_times[write.pod][1]
                delay = compute_backoff(attempt_count, CREATE_DELAY, _MAX_RECREATE_DELAY)
                self._create_times[write.pod] = now + delay, attempt_count + 1
        return writes

    def get_next_retry_time(self) -> int | None:
        retry_at = super().get_next_retry_time()
        if self._create_heap and (retry_at is None or self._create_heap[0][0] < retry_at):
            return self._create_heap[0][0]
        return retry_at

    def handle_response(self, write: PausePodWrite, response: WriteResponse, now: int) -> None:
        super().handle_response(write, response, now)
        if isinstance(write, CreatePausePod):
            is_absent = response.is_rejected and response.status < 500
        else:
            is_absent = response.ok or response.is_conflict
        if is_absent:
            self._unconfirmed_nodes.pop(write.pod, None)
        self._update_blocked_nodes(write.pod)

    def _mark_dirty(self, name: NamespacedName) -> None:
        super()._mark_dirty(name)
        self._update_blocked_nodes(name)

    def _update_blocked_nodes(self, name: NamespacedName) -> None:
        desired, observed = self._desired.get(name), self._observed.get(name)
        if observed is None:
            node = self._unconfirmed_nodes.get(name, "")
        else:
            node = "" if observed.has_ended else observed.placeholder_node
        if previous_node := self._surplus_nodes.pop(name, ""):
            self.blocked_nodes[previous_node].remove(name)
            if not self.blocked_nodes[previous_node]:
                del self.blocked_nodes[previous_node]
                self._dirty.update(dict.fromkeys(sorted(self._awaiting_node)))
                self._awaiting_node.clear()
        if node and (desired is None or desired.node != node):
            self._surplus_nodes[name] = node
            self.blocked_nodes.setdefault(node, set()).add(name)
            self._dirty[name] = None
            self._dirty.move_to_end(name, last=False)  # bindings wait for this deletion

    def _select_write(self, name: NamespacedName, now: int) -> PausePodWrite | None:
        desired, observed = self._desired.get(name), self._observed.get(name)
        if observed is not None:
            is_surplus = observed.has_ended or name in self._surplus_nodes
            return DeletePausePod(name, observed) if is_surplus and not observed.terminating else None
        if node := self._surplus_nodes.get(name):  # not observed, so its UID is unknown
            return DeletePausePod(name, ObservedPausePod("", "", placeholder_node=node))
        if desired is None:
            return None
        create_at, _ = self._create_times.setdefault(name, (now + CREATE_DELAY, 0))
        if create_at > now:
            heapq.heappush(self._create_heap, (create_at, name))
        elif desired.node in self.blocked_nodes:
            self._awaiting_node.add(name)
        else:
            return CreatePausePod(name, None, desired)
        return None

    def _refresh_groups(self, app_id: str) -> None:
        if previous := self._groups.pop(app_id, None):
            self._app_by_owner.pop(previous[0].template.owner_uid, None)
            self._has_stale_counts = True
        app = self._cluster.apps.get(app_id)
        if app is None or app.gang_phase is not GangPhase.WHOLE or not (app.placeholders and app.pods):
            return
        owner = next(iter(app.pods.values()))

        def build_group(placeholder: Placeholder) -> _PlaceholderGroup:
            shape, labels = placeholder.shape.spec, placeholder.labels
            if placeholder.member in app.pods:  # the labels are a pod's, not a task group's
                labels = filter_selected_labels(shape, labels)
            template = PausePodTemplate(
                app_id, placeholder.member, owner.namespace, owner.name, owner.id, shape, labels
            )
            namespace, prefix = build_group_prefix(template)
            return _PlaceholderGroup(template, (namespace, f"{prefix}-bound"), [])

        groups: dict[tuple[str, int], _PlaceholderGroup] = {}
        for event_number, placeholder in app.placeholders.items():
            if (key := (placeholder.member, placeholder.shape.id)) not in groups:
                groups[key] = build_group(placeholder)
            groups[key].nodes.append((event_number, placeholder.node))
        self._groups[app_id], self._app_by_owner[owner.id] = list(groups.values()), app_id
        self._has_stale_counts = True

    def _update_counts(self) -> None:
        demand = {
            app: limit_gang_demand([(group.template, len(group.nodes)) for group in groups])
            for app, groups in self._groups.items()
        }
        rows = list(compute_pause_pod_counts(demand, self._headroom, self._active_apps))
        self._active_apps, self._has_stale_counts = {app for app, _, _ in rows}, False
        previous, self._selected = self._selected, {}
        for app, index, count in rows:
            template = demand[app][index][0]  # `demand` omits groups whose share is 0
            group = next(group for group in self._groups[app][index:] if group.template is template)
            # Members replace the oldest placeholders first, so the newest are selected.
            nodes = self._selected[group.prefix] = group.nodes[-count:]
            if nodes != (previous_nodes := previous.pop(group.prefix, [])):
                self._remove_desired_pods(group.prefix, set(previous_nodes).difference(nodes))
                for event_number, node in sorted(set(nodes).difference(previous_nodes)):
                    name = build_pod_name(group.prefix, event_number)
                    self._desired[name] = msgspec.structs.replace(template, node=node)
                    self._mark_dirty(name)
        for prefix, nodes in previous.items():
            self._remove_desired_pods(prefix, nodes)

    def _remove_desired_pods(self, prefix: GroupPrefix, nodes: Iterable[tuple[int, str]]) -> None:
        for event_number, _ in sorted(nodes):
            name = build_pod_name(prefix, event_number)
            del self._desired[name]
            self._create_times.pop(name, None)
            self._mark_dirty(name)
