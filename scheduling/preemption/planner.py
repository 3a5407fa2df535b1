"""Tentatively selects the victims whose eviction would make a preemptor fit."""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from heapq import heappop, heappush
from typing import Self

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.pod_state import ON_NODE
from playhead.aggregates.queue import Queue
from playhead.aggregates.resources import Vector, cap_amounts, clamp_negative_amounts
from playhead.aggregates.shapes import KnownShape
from playhead.events.gangs import GangPhase
from playhead.scheduling.cache.label_index import Mask
from playhead.scheduling.cache.node_table import NodeInfo
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.cache.quota import ResourceLimit
from playhead.scheduling.gangs.demand import iterate_members_with_pvcs
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.plugins.transaction import Transaction
from playhead.scheduling.preemption.policies import PreemptionPolicy, PriorityPolicy, ProjectedUsage
from playhead.scheduling.preemption.victims import MINIMUM_COST, VictimCost, VictimSet, VictimUnit
from playhead.scheduling.reservations.index import Reservation

_MAX_NODES_COMPARED = 32  # counting only nodes that have a victim set
_MAX_NODES_COMPARED_FOR_PREFERENCES = 256  # while the best set violates a budget or an opt-out
_MAX_REPRIEVE_STEPS = 4096
_SHORTLIST_THRESHOLD = 64  # running pods in a queue, above which quota victims come from a shortlist
_SHORTLIST_SIZE = 16  # pods per shape and leaf queue


def project_usage(indexes: Indexes, stuck_terminating: Container[Pod]) -> ProjectedUsage:
    """Return the queues' usage without the terminating pods, and with the nominated preemptors."""
    usage = ProjectedUsage(indexes.cluster)
    for pod in indexes.cluster.terminating_pods:
        if pod.app is not None:
            usage.add_usage(pod.app, -pod.shape.vector)
            if pod in stuck_terminating:
                usage.stuck_terminating.update(dict.fromkeys(pod.app.ancestors, pod.shape.vector))
    for reservation in indexes.reservations.by_pod.values():
        usage.add_usage(reservation.quota_tracker.app, reservation.nominated)
    return usage


def compute_resource_shortfall(shape: KnownShape, available: Vector) -> Vector:
    """Return the amounts by which the requests of `shape` exceed `available`."""
    return cap_amounts(clamp_negative_amounts(shape.vector - available), 0, ~shape.mask)


def find_candidate_nodes(indexes: Indexes, member: Member) -> Mask:
    """Return the nodes that pass every filter for `member` that no eviction can change."""
    mask = indexes.nodes.filter_by_capacity(
        member.shape, indexes.node_sets.get_node_set(member.shape).allowed
    )
    if member.shape.spec.claims:
        for filter_result in indexes.node_filter.volume_filter.filter_nodes(member):
            if not filter_result.counts:
                mask = mask & filter_result.mask
    return mask


class PreemptionPlanner:
    """Inside its `with` block the indexes exclude terminating pods and the selected victims."""

    def __init__(self, indexes: Indexes, stuck_terminating: Container[Pod] = ()) -> None:
        """The capacity of the `stuck_terminating` pods is treated as still in use."""
        self._indexes = indexes
        self._stuck_terminating = stuck_terminating
        self.projected_usage = project_usage(indexes, stuck_terminating)
        self._transaction = Transaction(indexes.node_filter, indexes.nodes)
        self.victims = VictimSet(indexes, self.projected_usage, self._transaction)
        self.planned_usage: Counter[ResourceLimit] = Counter()
        self._overridden_nodes: set[NodeInfo] = set()
        # By shape: the unvisited nodes, and a heap of the visited nodes by their last victim cost.
        self._searches: dict[
            KnownShape, tuple[Iterator[tuple[int, NodeInfo]], list[tuple[VictimCost, int, NodeInfo]]]
        ] = {}
        self._pods_by_kind: dict[Hashable, list[list[Pod]]] = {}  # see `_build_shortlist`

    def __enter__(self) -> Self:
        indexes = self._indexes
        for pod in indexes.cluster.terminating_pods:
            if pod not in self._stuck_terminating and (
                node_info := indexes.nodes.by_name.get(pod.node or "")
            ):
                self._transaction.remove_occupant(pod, node_info)
            if not pod.submitted_event.terminating:  # the budget's status does not include it yet
                self.victims.disruptions.update(self.victims.get_budgets(pod))
        for reservation in indexes.reservations.by_pod.values():
            for member, node in reservation.nominated_members:
                self._transaction.assume_nominated_member(member, node)
        return self

    def __exit__(self, *_: object) -> None:
        self._transaction.__exit__()

    def override_reservations(self, overridable: list[Reservation]) -> AbstractContextManager[None]:
        """Ignore the `overridable` reservations. The others count as running pods."""
        self._overridden_nodes = {
            node_info for reservation in overridable for node_info in reservation.node_infos
        }
        return self._indexes.reservations.ignore_reservations(overridable)

    def clear_search_cache(self) -> None:
        """Clear the cached node searches and shortlists before trying the next policy."""
        self._searches.clear()
        self._pods_by_kind.clear()

    def place_members(
        self, policy: PreemptionPolicy, app: Application, members: list[Member]
    ) -> list[NodeInfo] | None:
        """Return a node for each of `members` and add to `victims`, or return None and change nothing."""
        victims, transaction = self.victims, self._transaction
        savepoint, depth = len(victims.units), transaction.depth
        node_infos: list[NodeInfo] = []
        if self._indexes.cluster.shapes.has_claims:
            for member, node in iterate_members_with_pvcs(app):
                transaction.assume_volumes(member, node)
        for member in members:
            node_info = self._indexes.node_filter.select_node(
                member, self._indexes.node_sets.get_node_set(member.shape)
            )
            if (node_info := node_info or self._select_node_victims(policy, member)) is None:
                break
            transaction.add_member(member, node_info)
            node_infos.append(node_info)
        requested, node_victim_count = sum(member.shape.vector for member in members), len(victims.units)
        if (
            len(node_infos) == len(members)
            and all(self.select_quota_victims(policy, queue, requested) for queue in app.ancestors)
            and self._fits_cluster_headroom(app, members)
        ):
            if len(victims.units) > savepoint + 1 and (
                len(members) > 1 or len(victims.units) > node_victim_count
            ):
                node_infos = self._reprieve_unneeded_victims(app, members, node_infos, savepoint, depth)
            self.projected_usage.add_usage(app, requested)
            self.planned_usage.update(
                dict.fromkeys(self._indexes.quotas.get_tracker(app).resource_limits, requested)
            )
            return node_infos
        victims.drop_victims(savepoint)
        transaction.roll_back_to(depth)
        return None

    def _reprieve_unneeded_victims(
        self, app: Application, members: list[Member], node_infos: list[NodeInfo], savepoint: int, depth: int
    ) -> list[NodeInfo]:
        """Reprieve the victims that those selected for later members or for quota made unnecessary."""
        victims, transaction, node_filter = self.victims, self._transaction, self._indexes.node_filter
        requested, selected = sum(member.shape.vector for member in members), victims.units[savepoint:]

        def replace_victims(units: list[VictimUnit]) -> None:
            victims.drop_victims(savepoint)
            transaction.roll_back_to(depth)
            for unit in units:
                victims.add_victim(unit)

        def place_members_again() -> list[NodeInfo] | None:
            if any(self.projected_usage.exceeds_max(queue, requested) for queue in app.ancestors):
                return None
            new_nodes = []
            for member, previous_node in zip(members, node_infos, strict=True):
                still_fits = self._compute_shortfall(member, previous_node) is None
                node_info = (
                    previous_node
                    if still_fits
                    else node_filter.select_node(member, self._indexes.node_sets.get_node_set(member.shape))
                )
                if node_info is None:
                    return None
                transaction.add_member(member, node_info)
                new_nodes.append(node_info)
            return new_nodes if self._fits_cluster_headroom(app, members) else None

        for candidate in selected[: _MAX_REPRIEVE_STEPS // (len(members) + len(selected))]:
            others = [unit for unit in selected if unit is not candidate]
            if victims.can_reprieve(candidate, others):
                replace_victims(others)
                if new_nodes := place_members_again():
                    selected, node_infos = others, new_nodes
        replace_victims(selected)
        for member, node_info in zip(members, node_infos, strict=True):
            transaction.add_member(member, node_info)
        return node_infos

    def has_pending_release(self, node_info: NodeInfo) -> bool:
        """Whether `node_info` has terminating pods, selected victims or an overridden reservation."""
        evicted = self.victims.evicted
        return node_info in self._overridden_nodes or any(
            (pod.is_terminating and pod not in self._stuck_terminating) or pod in evicted
            for pod in node_info.node.pods.values()
        )

    def _fits_cluster_headroom(self, app: Application, members: list[Member]) -> bool:
        cluster_headroom = self._indexes.cluster_headroom
        # A reserving gang's unassigned resources are for its later pods.
        credit = 0 if app.gang_phase is GangPhase.GATHERING else app.unassigned_resources
        return all(
            m.shape.fits_capacity(cluster_headroom.headroom + credit + m.shape.vector, cluster_headroom.mask)
            for m in members
        )

    def select_quota_victims(self, policy: PreemptionPolicy, queue: Queue, requested: Vector | None) -> bool:
        """Select victims until `requested` fits the max of `queue`. With None, minimize the excess."""
        maximum, projected_usage = queue.spec.quota.max, self.projected_usage
        names = (
            list(maximum) if requested is None else projected_usage.list_requested_names(maximum, requested)
        )

        def compute_shortfall() -> Vector | None:
            excess = {name: projected_usage.compute_excess(queue, name, requested or 0) for name in names}
            return self._indexes.cluster.resource_registry.pack_resources(excess) or None

        if (shortfall := compute_shortfall()) is None:
            return True
        victims, savepoint = self.victims, len(self.victims.units)
        victims.shortfall = shortfall  # for the shortlist
        if requested is not None and victims.select_victims(
            policy, self._build_shortlist(policy, queue), compute_shortfall
        ):
            # The shortlist was not exhausted for any shape.
            if victims.compute_cost_since(savepoint) < VictimCost(pod_count=_SHORTLIST_SIZE):
                return True
            victims.roll_back_victims(savepoint)
        return victims.select_victims(
            policy, self._iterate_running_pods(queue), compute_shortfall, allow_partial=requested is None
        )

    def _build_shortlist(self, policy: PreemptionPolicy, queue: Queue) -> list[Pod]:
        """Return the newest minimum-cost pods of each shape and leaf, to avoid ranking all of `queue`."""
        # The preemptors of one attempt share candidates, except that none evicts its own application's pods.
        key = (
            queue,
            policy if isinstance(policy, PriorityPolicy) and policy.preemptor.used else policy.reason,
        )
        if key not in self._pods_by_kind:
            running = sorted(self._iterate_running_pods(queue), key=lambda pod: pod.event_number)
            kinds: defaultdict[Hashable, list[Pod]] = defaultdict(list)
            if len(running) > _SHORTLIST_THRESHOLD:
                for pod in running:
                    kinds[pod.shape, pod.app and pod.app.queue_path].append(pod)
            self._pods_by_kind[key] = list(kinds.values())
        shortlist = []
        for pods in self._pods_by_kind[key]:
            newest: list[Pod] = []
            while pods and len(newest) < _SHORTLIST_SIZE:
                if self.victims.has_minimum_cost(policy, pod := pods.pop()):
                    newest.append(pod)
            pods += reversed(newest)
            shortlist += newest
        return shortlist

    def _iterate_running_pods(self, queue: Queue) -> Iterator[Pod]:
        for app in self._indexes.quotas.trackers:
            if queue in app.ancestors:
                yield from (pod for pod in app.pods.values() if pod.state in ON_NODE)

    def _select_node_victims(self, policy: PreemptionPolicy, member: Member) -> NodeInfo | None:
        """Select the lowest-cost victim set for `member` among the compared nodes. Return its node."""
        victims, savepoint = self.victims, len(self.victims.units)
        if member.shape not in self._searches:
            candidates = find_candidate_nodes(self._indexes, member)
            self._searches[member.shape] = (
                enumerate(self._indexes.nodes.sort_by_shortfall(member.shape, candidates)),
                [],
            )
        unvisited, visited = self._searches[member.shape]
        while True:
            if not (visited and _is_search_complete(visited[0][0], len(visited))) and (
                found := next(unvisited, None)
            ):
                heappush(visited, (MINIMUM_COST, *found))  # a lower bound, until it is evaluated
            if not visited:
                return None
            expected, rank, node_info = heappop(visited)
            pods = sorted(
                (p for p in node_info.node.pods.values() if p not in victims.evicted),
                key=lambda p: p.event_number,
            )
            if victims.select_victims(policy, pods, partial(self._compute_shortfall, member, node_info)):
                cost = victims.compute_cost_since(savepoint)
                heappush(visited, (cost, rank, node_info))
                if cost <= expected:
                    return node_info
                victims.roll_back_victims(savepoint)

    def _compute_shortfall(self, member: Member, node_info: NodeInfo) -> Vector | None:
        shape = member.shape
        if not shape.fits_capacity(node_info.free):
            return compute_resource_shortfall(shape, node_info.free)
        node_filter = self._indexes.node_filter
        return (
            None
            if not node_filter.has_dynamic_filters
            or node_filter.compute_permitted_mask(member)[node_info.index]
            else 0
        )


def _is_search_complete(min_cost: VictimCost, visited_count: int) -> bool:
    if min_cost.budget_violations or min_cost.opted_out_pods:
        return visited_count >= _MAX_NODES_COMPARED_FOR_PREFERENCES
    return min_cost <= MINIMUM_COST or visited_count >= _MAX_NODES_COMPARED
