"""Allocates pending pods to nodes in queue order until no more fit."""

import sys
from contextlib import nullcontext
from functools import cache

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.lifecycle import RUNNING
from playhead.aggregates.pod_state import PENDING
from playhead.aggregates.resources import Demand, Vector, clamp_negative_amounts, has_any_increase
from playhead.aggregates.wait_scope import get_gang_wait_key
from playhead.events.gangs import PooledRoomChanged
from playhead.scheduling import wait_messages
from playhead.scheduling.applications import lifecycle
from playhead.scheduling.cache.node_sets import CandidateNodeSet
from playhead.scheduling.cache.node_table import NodeInfo
from playhead.scheduling.cache.quota import Limit, QuotaTracker, ResourceLimit
from playhead.scheduling.gangs.demand import compute_gang_demand
from playhead.scheduling.gangs.displacement import displace_placeholders
from playhead.scheduling.gangs.reconciler import GangReconciler
from playhead.scheduling.gangs.wait_reason import get_gang_wait_reason
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.plugins.device_resources import get_device_wait_reason
from playhead.scheduling.plugins.node_filter import build_pod_member
from playhead.scheduling.preemption.precedence import PreemptorPrecedence
from playhead.scheduling.queue.ordering import AskGroup, EquivalenceClass
from playhead.scheduling.reasons import WaitReason, get_pre_enqueue_rejection
from playhead.scheduling.reservations.index import Reservation

_REPAIR_PRIORITY = sys.maxsize  # a replacement member outranks every partial reservation


class Allocator:
    def __init__(
        self, indexes: Indexes, gang_reconciler: GangReconciler, precedence: PreemptorPrecedence
    ) -> None:
        self._indexes = indexes
        self._gang_reserver = gang_reconciler.reserver
        self._gangs_below_minimum = gang_reconciler.below_minimum
        self._precedence = precedence

    def allocate_pending_pods(self, attempts_left: int) -> bool:
        """Make up to `attempts_left` scheduling attempts. Return whether more work remains.

        A preemption ends the pass, since its changes must be reconciled.
        """
        indexes, precedence = self._indexes, self._precedence
        scheduling_queue = indexes.scheduling_queue
        precedence.begin_allocation()
        # Even if no pod uses a node set, or `nodes.promoted` would grow without bound.
        indexes.node_sets.sync_heaps()
        if indexes.has_pending_changes:
            self._retry_reservations()
            if precedence.has_preempted:
                return True
            indexes.requeue_unschedulable()
        if self._gang_reserver.has_pending_changes:
            for app in list(self._gangs_below_minimum):
                self._allocate_replacements(app)
        if precedence.equivalence_classes and self._gang_reserver.has_pending_changes:
            for app in list(self._gang_reserver.partial):
                while self._yield_gang_to_preemptor(app):
                    if precedence.has_preempted:
                        return True
        self._gang_reserver.retry_partial_gangs()
        while attempts_left > 0 and not precedence.has_preempted:
            attempts_left -= 1
            ask_group = scheduling_queue.peek_ask_group()
            if ask_group is None:
                scheduling_queue.clear_freed_nodes()
                return False
            self._schedule_ask_group(ask_group, bool(precedence.equivalence_classes))
            if ask_group.equivalence_class.node_set is None:
                attempts_left -= len(ask_group.quota_tracker.app.pods)
        return True

    def _schedule_ask_group(self, ask_group: AskGroup, may_yield: bool) -> None:
        """Make one attempt for the first pod of `ask_group`, or for its gang."""
        indexes, starvation = self._indexes, self._gang_reserver.starvation
        equivalence_class, quota_tracker = ask_group.equivalence_class, ask_group.quota_tracker
        node_filter, node_set = indexes.node_filter, equivalence_class.node_set
        if node_set is None:
            if not (may_yield and self._yield_gang_to_preemptor(quota_tracker.app)):
                self._gang_reserver.schedule_gang(equivalence_class, quota_tracker.app)
            return
        pod = next(iter(ask_group.pods))
        if (quota_tracker.has_limits or indexes.cluster_headroom.mask) and (
            limit := self._find_exceeded_limit(pod, quota_tracker)
        ):
            if self._displace_partial_gang(ask_group, pod, equivalence_class.priority):
                return
            equivalence_class.starving = None
            indexes.scheduling_queue.mark_unschedulable(
                equivalence_class, limit, indexes.compute_net_demand(pod)
            )
            return
        node_info = (
            node_filter.select_node(build_pod_member(pod), node_set)
            if node_filter.has_dynamic_filters
            else node_set.select_node(pod.shape)
        )
        if node_info is None and indexes.nominations.nodes:
            with indexes.nominations.ignore_lower_priority(equivalence_class.priority):
                node_info = node_filter.select_node(build_pod_member(pod), node_set)
        if node_info is None:
            if not self._displace_partial_gang(ask_group, pod, equivalence_class.priority):
                self._handle_no_feasible_node(equivalence_class, pod, node_set)
        elif not (
            starvation.equivalence_classes
            and starvation.try_reserve_for_starving_pod(pod, pod.shape, node_info)
        ) and not (
            may_yield and self._yield_to_preemptor(pod, quota_tracker.app, pod.shape.vector, node_info)
        ):
            self.allocate_pod(ask_group, pod, node_info)

    def _yield_to_preemptor(
        self, pod: Pod, app: Application, vector: Vector, node_info: NodeInfo | None
    ) -> bool:
        """Allocate or preempt for a waiting class that could evict `pod`. Return whether there was one."""
        equivalence_class = self._precedence.find_preemptor_class(pod, app, vector, node_info)
        if equivalence_class is None or (ask_group := equivalence_class.ask_groups.peek_first()) is None:
            return False
        self._indexes.scheduling_queue.requeue_class(equivalence_class)
        self._schedule_ask_group(ask_group, may_yield=False)
        if equivalence_class.wait_condition is not None:
            self._precedence.preempt_for_class(equivalence_class)
        return True

    def _yield_gang_to_preemptor(self, app: Application) -> bool:
        pending = [pod for pod in app.pods.values() if pod.state is PENDING]
        return bool(pending) and self._yield_to_preemptor(
            pending[0], app, sum(pod.shape.vector for pod in pending), None
        )

    def _yield_reservation_to_preemptor(self, pod: Pod, reservation: Reservation) -> bool:
        app, node_info = reservation.quota_tracker.app, reservation.node_infos[0]
        if pod not in self._indexes.scheduling_queue.enqueued:
            return self._yield_gang_to_preemptor(app)
        return pod.shape.fits_capacity(
            node_info.node.capacity - node_info.node.used
        ) and self._yield_to_preemptor(pod, app, pod.shape.vector, node_info)

    def _displace_partial_gang(self, ask_group: AskGroup, pod: Pod, priority: int) -> bool:
        """Allocate `pod` on the placeholders of a gang below `priority`. Return whether it was allocated."""
        if not self._gang_reserver.partial:
            return False
        node_info = displace_placeholders(
            self._indexes, pod, ask_group.quota_tracker, priority, self._gang_reserver.partial
        )
        if node_info is not None:
            self.allocate_pod(ask_group, pod, node_info)
        return node_info is not None

    def _allocate_replacements(self, app: Application) -> None:
        """Allocate the members that a running gang lacks, ahead of the queue order."""
        indexes = self._indexes
        for _, node_set, members in compute_gang_demand(indexes, app, app.gang).batches if app.gang else ():
            for _, member, pod in members:
                if pod is None or (ask_group := indexes.scheduling_queue.enqueued.get(pod)) is None:
                    continue
                if not self._find_exceeded_limit(pod, ask_group.quota_tracker) and (
                    node_info := indexes.node_filter.select_node(member, node_set)
                ):
                    self.allocate_pod(ask_group, pod, node_info)
                elif not self._displace_partial_gang(ask_group, pod, _REPAIR_PRIORITY):
                    break
                indexes.journal.changed_apps[app] = None

    def allocate_pod(self, ask_group: AskGroup, pod: Pod, node_info: NodeInfo) -> None:
        indexes, quota_tracker = self._indexes, ask_group.quota_tracker
        app, journal = quota_tracker.app, indexes.journal
        indexes.record_allocation(pod, node_info)
        indexes.scheduling_queue.on_pod_allocated(ask_group, pod)
        if indexes.reservations.by_pod:
            indexes.reservations.sync_pod(pod.id)
        if app.unassigned_resources:
            remaining = indexes.cluster.resource_registry.unpack_vector(
                clamp_negative_amounts(app.unassigned_resources - pod.shape.vector)
            )
            journal.record_event(PooledRoomChanged(app.id, remaining))
            journal.changed_apps[app] = None
            indexes.sync_app(app)
        if app.state is not RUNNING:
            lifecycle.advance_application(journal, app)
            if quota_tracker.count_limits:
                indexes.sync_app(app)
        if quota_tracker.has_limits:
            quota_tracker.charge_usage()

    def _find_exceeded_limit(self, pod: Pod, quota_tracker: QuotaTracker) -> Limit | None:
        indexes = self._indexes
        if not indexes.cluster_headroom.mask:  # no gang has unassigned resources
            return quota_tracker.find_exceeded_limit(pod.shape)
        return indexes.find_exceeded_limit(quota_tracker, indexes.compute_net_demand(pod))

    def _handle_no_feasible_node(
        self, equivalence_class: EquivalenceClass, pod: Pod, node_set: CandidateNodeSet
    ) -> None:
        indexes, member = self._indexes, build_pod_member(pod)
        reservations = indexes.reservations
        if reservations.for_starvation:
            lower_priority = [
                other
                for pod_id, other in reservations.for_starvation.items()
                if indexes.cluster.pods[pod_id].shape.spec.priority < equivalence_class.priority
            ]
            with reservations.ignore_reservations(lower_priority):
                node_info = indexes.node_filter.select_node(member, node_set) if lower_priority else None
            if node_info is not None:
                for other in lower_priority:
                    if node_info in other.node_infos:
                        reservations.drop_reservation(other.event.pod)
                return
        equivalence_class.starving = (member, 1)
        indexes.scheduling_queue.mark_unschedulable(
            equivalence_class, indexes.node_filter.build_wait_condition(member, node_set), pod.shape
        )

    def _retry_reservations(self) -> None:
        indexes, reservations = self._indexes, self._indexes.reservations
        get_awaiting_pod_ids = cache(
            lambda: {pod.preemption.by for pod in indexes.cluster.terminating_pods if pod.preemption}
        )
        for pod_id, reservation in list(reservations.active.items()):
            if reservations.by_pod.get(pod_id) is not reservation:
                continue
            event, node_infos, app = reservation.event, reservation.node_infos, reservation.quota_tracker.app
            pod = indexes.cluster.pods[pod_id]
            ask_group, gang_class = (
                indexes.scheduling_queue.enqueued.get(pod),
                indexes.scheduling_queue.equivalence_classes.get(get_gang_wait_key(app)),
            )
            if [indexes.nodes.by_name.get(node) for node, _ in event.rooms] != node_infos or not (
                ask_group or gang_class
            ):
                reservations.drop_reservation(pod_id)
                continue
            if not event.for_preemption and not any(
                node_info in indexes.nodes.freed for node_info in node_infos
            ):
                continue
            if not event.for_preemption and self._precedence.equivalence_classes:
                while self._yield_reservation_to_preemptor(pod, reservation):
                    if self._precedence.has_preempted:
                        return
                if reservations.by_pod.get(pod_id) is not reservation:
                    continue
            if ask_group is not None:
                self._retry_reserved_pod(ask_group, pod, reservation)
            elif gang_class is not None:
                self._gang_reserver.schedule_gang(gang_class, app)
            if not event.for_preemption or pod_id not in reservations.by_pod:
                continue
            if not any(
                other.is_terminating for node_info in node_infos for other in node_info.node.pods.values()
            ):
                if pod_id not in get_awaiting_pod_ids() and not (
                    get_awaiting_pod_ids() and self._is_blocked_only_by_quota(reservation)
                ):
                    # Another pod took the capacity, so preempt again.
                    reservations.drop_reservation(pod_id)
            elif ask_group is not None and not pod.shape.fits_capacity(
                node_infos[0].node.capacity - node_infos[0].node.used
            ):
                reservations.deactivate_reservation(reservation)

    def _is_blocked_only_by_quota(self, reservation: Reservation) -> bool:
        """Whether the nodes fit `reservation`, but a quota is still charged for other preemptors' victims."""
        indexes, quota_tracker = self._indexes, reservation.quota_tracker
        if any(
            has_any_increase(node_info.node.capacity, node_info.node.used + resources)
            for node_info, resources in reservation.entries
        ):
            return False
        resource_registry = indexes.cluster.resource_registry
        demand = Demand(resource_registry, resource_registry.unpack_vector(reservation.nominated))
        with indexes.reservations.ignore_reservations([reservation]):
            return isinstance(indexes.find_exceeded_limit(quota_tracker, demand), ResourceLimit)

    def _retry_reserved_pod(self, ask_group: AskGroup, pod: Pod, reservation: Reservation) -> None:
        indexes, node_info = self._indexes, reservation.node_infos[0]
        node, nominations, priority = node_info.node, indexes.nominations, pod.shape.spec.priority
        if (
            not pod.shape.fits_capacity(node.capacity)
            or not indexes.node_sets.get_node_set(pod.shape).allowed[node_info.index]
        ):
            indexes.reservations.drop_reservation(pod.id)
        elif pod.shape.fits_capacity(
            node.capacity - node.used - nominations.get_blocking_resources(node_info, priority)
        ):
            with (
                indexes.reservations.ignore_reservations([reservation]),
                nominations.ignore_lower_priority(priority) if nominations.nodes else nullcontext(),
            ):
                limit = self._find_exceeded_limit(pod, ask_group.quota_tracker)
                is_permitted = (
                    limit is None
                    and indexes.node_filter.compute_permitted_mask(build_pod_member(pod))[node_info.index]
                )
            if is_permitted:
                self.allocate_pod(ask_group, pod, node_info)
            elif not reservation.event.for_preemption:
                indexes.reservations.drop_reservation(pod.id)

    def get_wait_reason(self, equivalence_class: EquivalenceClass) -> WaitReason | None:
        indexes, ask_group = self._indexes, equivalence_class.ask_groups.peek_first()
        if ask_group is None:
            return None
        app = ask_group.quota_tracker.app
        if equivalence_class.node_set is not None:
            reason = self.get_pod_wait_reason(
                next(iter(ask_group.pods)), ask_group.quota_tracker, equivalence_class.node_set
            )
        else:
            reason = get_gang_wait_reason(self._gang_reserver, app, app.gang) if app.gang else None
        if reason is None:
            indexes.scheduling_queue.requeue_class(equivalence_class)
        return reason

    def get_pod_wait_reason(
        self, pod: Pod, quota_tracker: QuotaTracker, node_set: CandidateNodeSet
    ) -> WaitReason | None:
        indexes, member = self._indexes, build_pod_member(pod)
        if reason := get_pre_enqueue_rejection(pod.shape) or wait_messages.get_volume_wait_reason(
            indexes, member
        ):
            return reason
        if reason := get_device_wait_reason(indexes.cluster, pod.shape):
            return reason
        limit = self._find_exceeded_limit(pod, quota_tracker)
        if limit is not None and limit is not indexes.cluster_headroom:
            return wait_messages.build_limit_reason(indexes, limit, indexes.compute_net_demand(pod))
        if indexes.node_filter.select_node(member, node_set) is None:
            return wait_messages.build_no_node_reason(indexes, member)
        return (
            wait_messages.build_limit_reason(indexes, limit, indexes.compute_net_demand(pod))
            if limit
            else None
        )
