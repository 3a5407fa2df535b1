"""Recomputes with the scheduler's filters why a pod is pending, and suggests remediations."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import PENDING
from playhead.aggregates.resources import Demand, Vector, clamp_negative_amounts, get_amount
from playhead.aggregates.wait_scope import get_wait_key
from playhead.common.formatting import format_count, format_list
from playhead.common.quantities import Resources, format_amount, format_resources
from playhead.events.gangs import Gang, GangPhase
from playhead.events.shapes import NodeRules
from playhead.projections.wait_reasons import get_wait_reason
from playhead.replay.why.queue_position import find_queue_position
from playhead.replay.why.schema import Blocked, Holder, NodeReservation, Obstacle, Remedy, Shortfall
from playhead.scheduling import wait_messages
from playhead.scheduling.applications.gang_lifecycle import count_missing_members
from playhead.scheduling.cache.label_index import Mask
from playhead.scheduling.cache.node_table import NodeInfo
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.cache.quota import ApplicationCountLimit, ResourceLimit
from playhead.scheduling.gangs.demand import GangDemand, compute_gang_demand, iterate_members_with_pvcs
from playhead.scheduling.gangs.wait_reason import get_gang_wait_reason
from playhead.scheduling.plugins.node_filter import build_pod_member
from playhead.scheduling.plugins.transaction import Transaction
from playhead.scheduling.reasons import WaitReason, get_pre_enqueue_rejection
from playhead.scheduling.reservations.index import Reservation
from playhead.scheduling.scheduler import Scheduler

_MAX_CONSUMERS = 5
_MAX_EQUIVALENCE_CLASSES = 3
_MAX_CANDIDATE_NODES = 20
_MAX_UNCORDON_SUGGESTIONS = 5


class Diagnoser:
    """Queries a scheduler that runs on `cluster` and mutates it. No commit is stored."""

    def __init__(self, cluster: Cluster) -> None:
        if cluster.source == "shadow":  # diagnose as if Playhead were the active scheduler
            cluster.source = "kubernetes"
        self.cluster, self.scheduler = cluster, Scheduler(cluster)
        self.scheduler.begin_cycle(cluster.now)
        self._incomplete_gang: Application | None = None  # its members cannot finish without the others
        self._indexes, self._allocator, self._gangs = self.scheduler.get_reconciled_components()

    def run_due_cycles(self) -> None:
        """Run scheduling cycles until none is due at the current time."""
        scheduler, now = self.scheduler, self.cluster.now
        scheduler.finish_cycle()
        while (deadline := scheduler.get_next_deadline()) is not None and deadline <= now:
            scheduler.run_cycle(now)
        scheduler.begin_cycle(now)
        self._indexes, self._allocator, self._gangs = scheduler.get_reconciled_components()

    def diagnose_application(self, app: Application, selected_pods: list[Pod] | None = None) -> list[Blocked]:
        """Diagnose the largest equivalence classes of `selected_pods`, by default all pods of `app`."""
        pending_pods = [pod for pod in selected_pods or app.pods.values() if pod.state is PENDING]
        missing_count = count_missing_members(app, app.gang) if app.gang else 0
        self._incomplete_gang = app if missing_count else None
        if app.gang and app.gang_phase is GangPhase.GATHERING and app.ancestors and not app.has_ended:
            return [self._diagnose_gang(app, app.gang, len(pending_pods))]
        pods_by_wait_key: defaultdict[object, list[Pod]] = defaultdict(list)
        for pod in pending_pods:
            pods_by_wait_key[get_wait_key(self.cluster, pod)].append(pod)
        largest_classes = sorted(pods_by_wait_key.values(), key=len, reverse=True)[:_MAX_EQUIVALENCE_CLASSES]
        diagnoses = [self._diagnose_pod(app, pods[0], len(pods)) for pods in largest_classes]
        if not missing_count:
            return diagnoses
        suffix = f"The running gang is {format_count(missing_count, 'member')} below its minimum."
        return [replace(blocked, message=f"{blocked.message} {suffix}") for blocked in diagnoses]

    def _diagnose_pod(self, app: Application, pod: Pod, pod_count: int) -> Blocked:
        indexes, member = self._indexes, build_pod_member(pod)
        reservation = indexes.reservations.by_pod.get(pod.id)
        is_transient = (reservation and reservation.event.for_preemption) or pod.retry_at > self.cluster.now
        reason = (
            get_wait_reason(self.cluster, pod) if is_transient or app.has_ended or not app.ancestors else None
        )
        if (
            reason := reason
            or get_pre_enqueue_rejection(pod.shape)
            or wait_messages.get_volume_wait_reason(indexes, member)
        ):
            return Blocked(pod.name, pod_count, *reason)
        own_reservations = [reservation] if reservation else []
        position = find_queue_position(indexes.scheduling_queue, app, pod)
        with indexes.reservations.ignore_reservations(own_reservations):
            node_set, demand = indexes.node_sets.get_node_set(pod.shape), indexes.compute_net_demand(pod)
            obstacles = self._diagnose_limits(app, demand, "the pod", pod_count)
            node_info = indexes.node_filter.select_node(member, node_set)
            if node_info is None:
                obstacles.append(self._diagnose_nodes(member, "the pod", 1, own_reservations))
            reason = self._allocator.get_pod_wait_reason(pod, indexes.quotas.get_tracker(app), node_set)
        if reason is None:
            node_suffix = f" on node {node_info.name}" if node_info else ""
            reason = WaitReason("Fits", f"The pod is within every quota and fits{node_suffix}.")
        return Blocked(pod.name, pod_count, *reason, obstacles, self._count_competing_pods(app), *position)

    def _diagnose_gang(self, app: Application, gang: Gang, pod_count: int) -> Blocked:
        indexes, registry = self._indexes, self.cluster.resource_registry
        reason = get_gang_wait_reason(self._gangs.reserver, app, gang)
        reason = reason or WaitReason("Fits", "All gang members are within every quota and fit on the nodes.")
        gang_demand = compute_gang_demand(indexes, app, gang)
        remaining = gang_demand.vector + gang_demand.unassigned_resources - app.unassigned_resources
        remaining_demand = Demand(registry, registry.unpack_vector(clamp_negative_amounts(remaining)))
        if reason.reason == "WaitingForPreemption":
            return Blocked(None, pod_count, *reason)
        with indexes.reservations.ignore_application(app):
            obstacles = self._diagnose_limits(app, remaining_demand, "the rest of the gang", 1)
            node_obstacles = self._diagnose_unplaced_members(app, gang_demand, packed=False)
            may_fit_packed = node_obstacles and len(gang_demand.batches) > 1
            if may_fit_packed and not self._diagnose_unplaced_members(app, gang_demand, packed=True):
                node_obstacles = []
        position = find_queue_position(indexes.scheduling_queue, app, app)
        return Blocked(
            None, pod_count, *reason, obstacles + node_obstacles, self._count_competing_pods(app), *position
        )

    def _diagnose_unplaced_members(
        self, app: Application, gang_demand: GangDemand, packed: bool
    ) -> list[Obstacle]:
        """Return an Obstacle for each member shape that does not fit on the nodes, ignoring quotas."""
        node_filter, unplaced = self._indexes.node_filter, []
        select_node = node_filter.select_fullest_node if packed else node_filter.select_node
        with Transaction(node_filter, self._indexes.nodes) as transaction:
            if self.cluster.shapes.has_claims:
                for member_with_pvcs in iterate_members_with_pvcs(app):
                    transaction.assume_volumes(*member_with_pvcs)
            for shape, node_set, placements in gang_demand.batches:
                if get_pre_enqueue_rejection(shape):
                    continue
                for placed_count, (_, member, _) in enumerate(placements):
                    node_info = select_node(member, node_set)
                    if node_info is None:
                        unplaced.append((member, len(placements) - placed_count))
                        break
                    transaction.add_member(member, node_info)
            return [
                self._diagnose_nodes(
                    member,
                    "a member with other requests or constraints" if index else "its next member",
                    member_count,
                    self._indexes.reservations.list_for_application(app),
                    len(unplaced) == 1,
                )
                for index, (member, member_count) in enumerate(unplaced)
            ]

    def _count_competing_pods(self, app: Application) -> int:
        other_apps = (
            other for other in self.cluster.apps.values() if other.pending_pod_count and other is not app
        )
        pods = (
            pod for other in other_apps if other.queue_path == app.queue_path for pod in other.pods.values()
        )
        counts_by_shape = Counter(pod.shape for pod in pods if pod.state is PENDING)
        return sum(
            pod_count for shape, pod_count in counts_by_shape.items() if not get_pre_enqueue_rejection(shape)
        )

    def _diagnose_limits(
        self, app: Application, demand: Demand, subject: str, pod_count: int
    ) -> list[Obstacle]:
        indexes = self._indexes
        quota_tracker, cluster_limit = indexes.quotas.get_tracker(app), indexes.cluster_headroom
        obstacles = [
            self._diagnose_resource_limit(
                resource_limit, quota_tracker.resource_limits, demand, subject, pod_count
            )
            for resource_limit in quota_tracker.resource_limits
            if not demand.fits_capacity(resource_limit.headroom, resource_limit.mask)
        ]
        if not app.has_started:
            for limit in quota_tracker.count_limits:
                if len(limit.applications) >= limit.max and app not in limit.applications:
                    obstacles.append(self._diagnose_application_limit(limit, demand))
        if cluster_limit.mask and not demand.fits_capacity(cluster_limit.headroom, cluster_limit.mask):
            unassigned_by_app = {
                other: other.unassigned_resources
                for other in self.cluster.apps.values()
                if other.unassigned_resources
            }
            shortfall = self._compute_shortfall(demand, cluster_limit.headroom, cluster_limit.mask)
            remedy = Remedy(
                "AddNode",
                f"add nodes with a total of {format_resources(shortfall)}",
                _format_quantities(shortfall),
            )
            message = wait_messages.build_limit_reason(indexes, cluster_limit, demand, subject).message
            obstacles.append(
                Obstacle(
                    cluster_limit.subject,
                    message,
                    [],
                    *self._find_top_consumers(unassigned_by_app.items(), shortfall),
                    [remedy],
                )
            )
        return obstacles

    def _diagnose_resource_limit(
        self,
        limit: ResourceLimit,
        resource_limits: Iterable[ResourceLimit],
        demand: Demand,
        subject: str,
        pod_count: int,
    ) -> Obstacle:
        resource_registry = self.cluster.resource_registry
        shortfall = self._compute_shortfall(demand, limit.headroom, limit.mask)
        requested = resource_registry.unpack_vector(demand.vector)
        required_max = {name: limit.max[name] + missing_amount for name, missing_amount in shortfall.items()}
        shortfalls, nominated_vector = [], self._indexes.reservations.compute_nominated(limit)
        for name, new_max in required_max.items():
            nominated = get_amount(nominated_vector, resource_registry.get_index(name))
            used = new_max - requested[name] - nominated
            amounts = (limit.max[name], used, requested[name], new_max, nominated)
            shortfalls.append(Shortfall(name, *(format_amount(name, value) for value in amounts)))
        text = f"raise the max of {limit.subject} to {format_resources(required_max)}"
        if pod_count > 1:
            total_demand = Demand(
                resource_registry, resource_registry.unpack_vector(demand.vector * pod_count)
            )
            total_shortfall = self._compute_shortfall(total_demand, limit.headroom, limit.mask)
            total_required_max = {
                name: limit.max[name] + missing_amount for name, missing_amount in total_shortfall.items()
            }
            other_limits = [
                other.subject
                for other in resource_limits
                if other is not limit and not total_demand.fits_capacity(other.headroom, other.mask)
            ]
            other_limits_suffix = f", with {format_list(other_limits)} raised too" if other_limits else ""
            text += (
                f" ({format_resources(total_required_max)} for all {pod_count:,} pods{other_limits_suffix})"
            )
        apps = [
            quota_tracker.app
            for quota_tracker in self._indexes.quotas.trackers.values()
            if limit in quota_tracker.resource_limits
        ]
        remedies = [Remedy("RaiseLimit", text, _format_quantities(required_max))]
        remedies += self._suggest_pods_to_wait_for(
            (pod for app in apps for pod in app.pods.values() if pod.node), shortfall
        )
        message = wait_messages.build_limit_reason(self._indexes, limit, demand, subject).message
        consumers = self._find_top_consumers(((app, app.used) for app in apps), shortfall)
        return Obstacle(limit.subject, message, shortfalls, *consumers, remedies)

    def _diagnose_application_limit(self, limit: ApplicationCountLimit, demand: Demand) -> Obstacle:
        apps, required_max = list(limit.applications), str(len(limit.applications) + 1)
        names = [app.id for app in apps[: len(apps) - limit.max + 1]]
        if limit.only_starting:
            remedies = [Remedy("ApplicationsEnd", f"wait until {format_list(names)} is Running", names=names)]
        else:
            raise_text = f"raise maxapplications of {limit.subject} to {required_max}"
            wait_text = (
                f"wait for {format_count(len(names), 'application')} to finish, such as {format_list(names)}"
            )
            remedies = [
                Remedy("RaiseLimit", raise_text, {"applications": required_max}),
                Remedy("ApplicationsEnd", wait_text, names=names),
            ]
        shortfall = Shortfall("applications", str(limit.max), str(len(apps)), "1", required_max)
        consumers = self._find_top_consumers(((app, app.used) for app in apps), {"pods": 1})
        message = wait_messages.build_limit_reason(self._indexes, limit, demand).message
        return Obstacle(limit.subject, message, [shortfall], *consumers, remedies)

    def _diagnose_nodes(
        self,
        member: Member,
        subject: str,
        member_count: int,
        own_reservations: list[Reservation],
        is_only_request: bool = True,
    ) -> Obstacle:
        indexes, table, shape = self._indexes, self._indexes.nodes, member.shape
        requests = {name: value for name, value in shape.spec.requests.items() if value}
        requests_suffix = f" with at least {format_resources(requests)}" if requests else ""
        text = (
            f"add a node{requests_suffix}"
            if member_count == 1
            else f"add node capacity for {member_count:,} gang members, each{requests_suffix}"
        )
        if shape.spec.nodes or shape.spec.peers or shape.spec.claims:
            text += ", satisfying its node selector, affinity and volume constraints"
        remedies = [Remedy("AddNode", text, _format_quantities(requests))]
        # With several requests, their remedies would each count the same node's resources.
        is_only_request = is_only_request and member_count == 1
        remedies += self._suggest_uncordon(member) if is_only_request else []
        message = wait_messages.build_no_node_reason(indexes, member, subject).message
        feasible_mask = table.filter_by_capacity(shape, indexes.node_filter.compute_permitted_mask(member))
        details = []
        if reserved := self._find_reserved_node(member, feasible_mask, own_reservations):
            details = [self._describe_reservation(reservation, reserved[0]) for reservation in reserved[1]]
        nodes_by_shortfall = table.sort_by_shortfall(shape, feasible_mask)
        node_infos = list(islice(nodes_by_shortfall, _MAX_CANDIDATE_NODES))
        if not node_infos:
            return Obstacle("the nodes", message, [], [], 0, remedies)
        candidates = [
            (
                info,
                self._suggest_pods_to_wait_for(
                    info.node.pods.values(), self._compute_shortfall(shape, info.free), info.name
                ),
            )
            for info in node_infos
        ]
        node_info, wait_remedies = min(
            candidates, key=lambda candidate: len(candidate[1][0].names) if candidate[1] else float("inf")
        )
        shortfall = self._compute_shortfall(shape, node_info.free)
        allocations = [(pod.app, pod.shape.vector) for pod in node_info.node.pods.values()]
        allocations += [
            (placeholder.app, placeholder.shape.vector)
            for placeholder in node_info.node.placeholders.values()
        ]
        consumers = self._find_top_consumers(allocations, shortfall, node_info.name)
        return Obstacle(
            f"node {node_info.name}",
            message,
            [],
            *consumers,
            remedies + wait_remedies * is_only_request,
            details,
        )

    def _find_reserved_node(
        self, member: Member, feasible_mask: Mask, own_reservations: list[Reservation]
    ) -> tuple[NodeInfo, list[Reservation]] | None:
        """Return a node that would fit `member` without other pods' reservations, and those reservations."""
        by_node: defaultdict[NodeInfo, dict[str, Reservation]] = defaultdict(dict)
        reserved: Counter[NodeInfo] = Counter()
        for pod_id, reservation in self._indexes.reservations.by_pod.items():
            if reservation not in own_reservations:
                for node_info, vector in reservation.entries:
                    by_node[node_info][pod_id] = reservation
                    reserved[node_info] += vector
        for node_info, vector in reserved.items():
            if feasible_mask[node_info.index] and member.shape.fits_capacity(node_info.free + vector):
                return node_info, list(by_node[node_info].values())
        return None

    def _describe_reservation(self, reservation: Reservation, node_info: NodeInfo) -> NodeReservation:
        registry = self.cluster.resource_registry
        reserved: Counter[NodeInfo] = Counter()
        for other_node_info, vector in reservation.entries:
            reserved[other_node_info] += vector
        waits_for = []
        for other_node_info, vector in reserved.items():
            node, demand = other_node_info.node, Demand(registry, registry.unpack_vector(vector))
            shortfall = self._compute_shortfall(demand, node.capacity - node.used)
            for remedy in self._suggest_pods_to_wait_for(node.pods.values(), shortfall):
                waits_for += remedy.names
        amounts = registry.unpack_vector(reserved[node_info])
        amounts.pop("pods", None)
        name = self.cluster.pods[reservation.event.pod].name
        return NodeReservation(
            node_info.name, name, reservation.quota_tracker.app.id, _format_quantities(amounts), waits_for
        )

    def _suggest_uncordon(self, member: Member) -> list[Remedy]:
        """Suggest the cordoned nodes that pass every other filter for `member`."""
        table, rules = self._indexes.nodes, member.shape.spec.nodes or NodeRules()
        allowed = table.labels.match_node_rules(rules, cordons=False)
        for filter_result in self._indexes.node_filter.run_dynamic_filters(member):
            allowed = allowed & filter_result.mask
        rows = table.filter_by_free_resources(member.shape, allowed).nonzero()[0]
        names = sorted(table.by_index[int(row)].name for row in rows)[:_MAX_UNCORDON_SUGGESTIONS]
        node_text = f"node {names[0]}" if len(names) == 1 else f"one of the nodes {', '.join(names)}"
        return [Remedy("Uncordon", f"uncordon {node_text}", names=names)] if names else []

    def _compute_shortfall(self, demand: Demand, available: Vector, mask: int = -1) -> Resources:
        resource_registry = self.cluster.resource_registry
        differences = {
            resource_registry.names[resource_index]: requested - get_amount(available, resource_index)
            for resource_index, requested in demand.amounts
        }
        return {
            name: value
            for name, value in differences.items()
            if value > 0 and resource_registry.build_mask({name: 1}) & mask
        }

    def _compute_shortfall_share(self, vector: Vector, shortfall: Resources) -> float:
        return sum(
            get_amount(vector, self.cluster.resource_registry.get_index(name)) / missing_amount
            for name, missing_amount in shortfall.items()
        )

    def _find_top_consumers(
        self, allocations: Iterable[tuple[Application | None, Vector]], shortfall: Resources, node: str = ""
    ) -> tuple[list[Holder], int]:
        totals: Counter[Application | None] = Counter()
        for app, vector in allocations:
            totals[app] += vector
        shares = {
            app: share
            for app, vector in totals.items()
            if (share := self._compute_shortfall_share(vector, shortfall))
        }
        consumers = []
        for app in sorted(shares, key=lambda app: -shares[app])[:_MAX_CONSUMERS]:
            used = self.cluster.resource_registry.unpack_vector(totals[app])
            pods_in_scope = self.cluster.nodes[node].pods if node else app.pods if app else {}
            pod_count = sum(pod.app is app and pod.node is not None for pod in pods_in_scope.values())
            amounts = _format_quantities(
                {name: used[name] for name in shortfall if name in used and name != "pods"}
            )
            if app is None:
                consumers.append(Holder(None, None, None, pod_count, amounts))
            else:
                consumers.append(
                    Holder(app.id, app.queue_path, app.submitted_event.submission.user, pod_count, amounts)
                )
        return consumers, len(shares) - len(consumers)

    def _suggest_pods_to_wait_for(
        self, pods: Iterable[Pod], shortfall: Resources, node: str = ""
    ) -> list[Remedy]:
        """Select `pods` whose requests cover `shortfall`: terminating first, then largest, then oldest."""
        running_pods = [
            pod
            for pod in pods
            if pod.app is None or pod.app is not self._incomplete_gang or pod.is_terminating
        ]
        remaining, names = dict(shortfall), []
        shares = {
            shape: self._compute_shortfall_share(shape.vector, shortfall)
            for shape in {pod.shape for pod in running_pods}
        }
        for pod in sorted(
            running_pods,
            key=lambda pod: (not pod.is_terminating, -shares[pod.shape], pod.allocation_event_number),
        ):
            released = self.cluster.resource_registry.unpack_vector(pod.shape.vector)
            if any(name in released for name in remaining):
                names.append(pod.name)
                remaining = {
                    name: difference
                    for name, missing_amount in remaining.items()
                    if (difference := missing_amount - released.get(name, 0)) > 0
                }
                if not remaining:
                    text = f"wait for {format_list(names)} to finish{f' on node {node}' if node else ''}"
                    return [Remedy("PodsEnd", text, names=names)]
        return []


def _format_quantities(resources: Resources) -> dict[str, str]:
    return {name: format_amount(name, value) for name, value in resources.items()}
