"""Reserves a gang's capacity: all at once, or partially if no conflicting gang has a partial reservation."""

from __future__ import annotations

from collections.abc import Hashable
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from playhead.aggregates.application import Application
from playhead.aggregates.resources import Demand, Vector, cap_amounts
from playhead.aggregates.wait_scope import get_gang_wait_key
from playhead.events.base import SECOND
from playhead.events.gangs import Gang, GangPhase, GangPhaseChanged, PooledRoomChanged, RoomHeld
from playhead.scheduling.applications import gang_lifecycle, lifecycle
from playhead.scheduling.cache.node_sets import CandidateNodeSet
from playhead.scheduling.cache.quota import ResourceLimit
from playhead.scheduling.cache.wait_condition import WaitCondition
from playhead.scheduling.gangs import displacement
from playhead.scheduling.gangs.demand import GangDemand, compute_gang_demand, find_member_in_backoff
from playhead.scheduling.gangs.feasibility import (
    can_fit_beside_foreign_pods,
    can_time_out,
    get_oversized_reason,
)
from playhead.scheduling.gangs.placeholders import release_placeholder
from playhead.scheduling.gangs.placement import GangPlan, find_complete_plan, plan_gang_placement
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.queue.ordering import EquivalenceClass
from playhead.scheduling.starvation import StarvationGuard

NODE_CAPACITY = WaitCondition()
_TAKEOVER_BACKOFF = 60 * SECOND


class ConflictSet(WaitCondition):
    """The node sets and limits that a gang needs. Gangs with equal attributes share one instance."""

    def __init__(
        self,
        gang_reserver: GangReserver,
        node_sets: frozenset[CandidateNodeSet],
        resource_limits: tuple[ResourceLimit, ...],
        blocked_by: WaitCondition | None,
    ) -> None:
        self._gang_reserver = gang_reserver
        self.node_sets = node_sets
        self.resource_limits = resource_limits
        self.blocked_by = blocked_by  # a limit, NODE_CAPACITY, or None if only pods are missing

    def overlaps_with(self, other: ConflictSet) -> bool:
        if self.blocked_by in other.resource_limits or other.blocked_by in self.resource_limits:
            return True
        on_nodes = NODE_CAPACITY in (self.blocked_by, other.blocked_by)
        return on_nodes and any(
            np.any(a.allowed & b.allowed) for a in self.node_sets for b in other.node_sets
        )

    def get_available_vectors(self) -> list[Vector] | None:
        """While a conflicting gang is partially reserved, requeue only gangs that may fit entirely."""
        if self._gang_reserver.find_conflicting_gang(self) is None:
            return None
        indexes = self._gang_reserver.indexes
        # Reservations can exceed the free capacity.
        available = indexes.nodes.total_free + indexes.reservations.total
        for resource_limit in self.resource_limits:
            available = cap_amounts(available, resource_limit.headroom, resource_limit.mask)
        return [available]


class GangReserver:
    def __init__(self, indexes: Indexes) -> None:
        self.indexes = indexes
        self._journal = indexes.journal
        self.partial: dict[Application, ConflictSet] = {}  # partially reserved gangs, oldest first
        self.starvation = StarvationGuard(indexes, self)
        self._conflict_sets: WeakValueDictionary[Hashable, ConflictSet] = WeakValueDictionary()
        self._cluster_too_small = WaitCondition()
        # Never notified: retried first, or on a pod change.
        self._partially_reserved = WaitCondition()
        self._gated: set[Application] = set()  # their timeout starts when the gates are removed
        # A storage or pod change triggers a retry.
        self._watched_conditions: dict[Application, WaitCondition] = {}
        self._last_generations = (-1, -1)
        # Of the gangs whose attempt has timed out, or whose takeover reserved nothing.
        self._next_attempt_at: WeakKeyDictionary[Application, int] = WeakKeyDictionary()

    def find_conflicting_gang(
        self, conflict_set: ConflictSet, excluded_app: Application | None = None
    ) -> Application | None:
        """Return the first other partially reserved gang that overlaps `conflict_set`, or None.

        Skip gangs after `excluded_app` that have a preemption in progress, or their evictions would be
        wasted.
        """
        is_later = False
        for app, other in self.partial.items():
            if app is excluded_app:
                is_later = True
            elif conflict_set.overlaps_with(other) and not (
                is_later and self.indexes.quotas.get_tracker(app).nominated
            ):
                return app
        return None

    def remove_gang(self, app: Application) -> None:
        self._gated.discard(app)
        self._stop_watching(app)
        if self.partial.pop(app, None):
            self.indexes.capacity_generation += 1

    def _stop_watching(self, app: Application) -> None:
        if wait_condition := self._watched_conditions.pop(app, None):
            wait_condition.stop_watching()

    def retry_partial_gangs(self) -> None:
        """Retry the partially reserved gangs first, if capacity has increased or nodes have changed."""
        indexes, scheduling_queue = self.indexes, self.indexes.scheduling_queue
        previous, self._last_generations = (
            self._last_generations,
            (indexes.capacity_generation, indexes.nodes.version),
        )
        if previous == self._last_generations:
            return
        for app in list(self.partial):
            if equivalence_class := scheduling_queue.equivalence_classes.get(get_gang_wait_key(app)):
                self.schedule_gang(equivalence_class, app)
        scheduling_queue.notify_capacity_increased(list(self._conflict_sets.values()))
        if previous[1] != indexes.nodes.version:
            scheduling_queue.notify_capacity_increased([self._cluster_too_small])

    @property
    def has_pending_changes(self) -> bool:
        return self._last_generations != (self.indexes.capacity_generation, self.indexes.nodes.version)

    def schedule_gang(self, equivalence_class: EquivalenceClass, app: Application) -> None:
        if app.gang is None:
            return
        indexes, gang = self.indexes, app.gang
        gang_demand = compute_gang_demand(indexes, app, gang)
        if gang.strict and gang_demand.missing_pod_count:
            # No timeout would release a reservation for pods that are never created.
            self._wait_for_pod_change(equivalence_class, app, gang_demand)
            return
        if gang.strict and (pod := find_member_in_backoff(indexes, gang_demand)):
            indexes.timers.set_timer(pod.retry_at, pod)
            self._wait_for_pod_change(equivalence_class, app, gang_demand)
            return
        with (
            indexes.reservations.ignore_application(app),
            indexes.nominations.ignore_lower_priority(equivalence_class.priority),
        ):
            plan = plan_gang_placement(indexes, app, gang_demand)
            if plan.demand is not None and not gang_demand.missing_pod_count:
                plan = find_complete_plan(indexes, app, gang, gang_demand) or plan
        if plan.demand is None and not gang_demand.missing_pod_count:
            if not self._reserve_for_bypassed(app, plan):
                self._complete_gang(app, gang, plan)
            return
        if any(batch.shape.spec.gates for batch in gang_demand.batches):
            self._wait_for_pod_change(equivalence_class, app, gang_demand)
            self._gated.add(app)
            return
        total_demand = self._compute_total_demand(gang_demand)
        equivalence_class.starving = None
        timeout_start = indexes.cluster.now if app in self._gated else app.gang_since
        self._gated.discard(app)
        if oversized_reason := get_oversized_reason(indexes, app, gang):
            self._release_partial_reservation(app)
            deadline = app.gang_deadline or timeout_start + gang_lifecycle.get_gang_timeout(
                self._journal, gang
            )
            self._set_deadline(app, deadline if can_time_out(indexes, app, gang, oversized_reason) else 0)
            indexes.scheduling_queue.mark_unschedulable(
                equivalence_class, self._cluster_too_small, total_demand
            )
            return
        if gang.strict and plan.filtered and not indexes.quotas.get_tracker(app).nominated:
            # Reserving capacity would not help, and no timeout would release it.
            self._release_partial_reservation(app)
            self._set_deadline(app, 0)
            indexes.scheduling_queue.mark_unschedulable(
                equivalence_class,
                indexes.node_filter.build_wait_condition(*plan.filtered),
                plan.filtered[0].shape,
            )
            return
        conflict_set = self.get_conflict_set(app, gang_demand, plan)
        if has_choice := _has_choice_of_members(app, gang, gang_demand):
            total_demand = Demand(indexes.cluster.resource_registry, {})  # other members may need less
        while (
            (conflicting_gang := self.find_conflicting_gang(conflict_set, app))
            and app in self.partial
            and self._is_before(app, conflicting_gang)
        ):
            self._displace_gang(conflicting_gang)
        if conflicting_gang and self._take_over_reservation(
            equivalence_class, app, gang_demand, conflicting_gang
        ):
            return
        # A preemptor's reservation covers all its members.
        if not indexes.quotas.get_tracker(app).nominated and (
            conflicting_gang
            or self._must_fit_entirely(app, bool(plan.placements or plan.unassigned_resources))
        ):
            self._release_partial_reservation(app)
            self._set_deadline(app, 0)
            indexes.scheduling_queue.mark_unschedulable(equivalence_class, conflict_set, total_demand)
            return
        if indexes.quotas.get_tracker(app).nominated and plan.unplaced and len(gang_demand.batches) > 1:
            plan.placements = []  # a small member would take capacity nominated for a large one
        if self._reserve_for_bypassed(app, plan):
            return
        had_partial_reservation = bool(app.placeholders or app.unassigned_resources)
        self.commit_plan(app, plan)
        self._stop_watching(app)
        if self._has_partial_reservation(app):
            self.partial[app] = conflict_set
            if not (app.placeholders or app.unassigned_resources):
                self._set_deadline(app, 0)
            elif not had_partial_reservation and (gang.timeout or not gang.strict):
                self._set_deadline(
                    app, indexes.cluster.now + gang_lifecycle.get_gang_timeout(self._journal, gang)
                )
            if plan.placements:  # capacity that is reserved as it is freed requeues no class
                indexes.scheduling_queue.requeue_higher_priorities(equivalence_class.priority)
            if plan.unplaced and indexes.node_filter.has_dynamic_filters:
                self._watched_conditions[app] = indexes.node_filter.build_wait_condition(*plan.unplaced[:2])
                if plan.placements and len(gang_demand.batches) > 1:
                    indexes.capacity_generation += 1  # a later placeholder may satisfy its affinity or spread
            wait_condition: WaitCondition = self._partially_reserved
        else:
            self.remove_gang(app)  # its placeholders may have been released
            self._set_deadline(app, 0)
            wait_condition = plan.limit or (
                indexes.node_filter.build_wait_condition(*plan.unplaced[:2])
                if plan.unplaced
                else self._partially_reserved
            )
            if has_choice:
                wait_condition, plan.demand = conflict_set, total_demand
        if plan.unplaced and not conflicting_gang:
            equivalence_class.starving = (plan.unplaced[0], plan.unplaced[2])
            # Or the next gang would bypass it in this cycle.
            self.starvation.track_classes([equivalence_class], [])
        indexes.scheduling_queue.mark_unschedulable(
            equivalence_class, wait_condition, plan.demand or total_demand
        )

    def _compute_total_demand(self, gang_demand: GangDemand) -> Demand:
        registry = self.indexes.cluster.resource_registry
        return Demand(registry, registry.unpack_vector(gang_demand.vector + gang_demand.unassigned_resources))

    def _wait_for_pod_change(
        self, equivalence_class: EquivalenceClass, app: Application, gang_demand: GangDemand
    ) -> None:
        equivalence_class.starving = None
        self._release_partial_reservation(app)
        self._set_deadline(app, 0)
        self.indexes.scheduling_queue.mark_unschedulable(
            equivalence_class, self._partially_reserved, self._compute_total_demand(gang_demand)
        )

    def _take_over_reservation(
        self,
        equivalence_class: EquivalenceClass,
        app: Application,
        gang_demand: GangDemand,
        other: Application,
    ) -> bool:
        """If `app` outranks `other`, release its reservation and schedule `app`. Return whether it did."""
        indexes, now = self.indexes, self.indexes.cluster.now
        if (
            not displacement.is_outranked(indexes, other, equivalence_class.priority)
            or now < self._next_attempt_at.get(app, 0)
            or not displacement.can_use_reservation(indexes, app, gang_demand, other)
            or self._must_fit_entirely(app, would_reserve=True)
        ):
            return False
        self._displace_gang(other)
        indexes.sync_nodes(list(self._journal.changed_nodes))
        indexes.sync_app(other)
        self.schedule_gang(equivalence_class, app)
        if equivalence_class.wait_condition is not None and not app.placeholders:
            self._next_attempt_at[app] = now + _TAKEOVER_BACKOFF  # or both gangs would alternate indefinitely
        return True

    def _must_fit_entirely(self, app: Application, would_reserve: bool) -> bool:
        """No timeout releases a Strict gang's reservation, so it keeps none that may never be completed."""
        if app.gang is None or not app.gang.strict:
            return False
        if self.indexes.cluster.now < self._next_attempt_at.get(app, 0):
            return True
        return (would_reserve or app in self.partial) and not can_fit_beside_foreign_pods(
            self.indexes, app, app.gang
        )

    def end_expired_attempt(self, app: Application, gang: Gang) -> None:
        """Release a Strict gang's reservation at its deadline. It makes no other for as long again."""
        now = self.indexes.cluster.now
        if not (gang.strict and 0 < app.gang_deadline <= now):
            return
        next_deadline = now + gang_lifecycle.get_gang_timeout(self._journal, gang)
        if self.indexes.quotas.get_tracker(app).nominated:  # its victims are still terminating
            self._set_deadline(app, next_deadline)
            return
        self._release_partial_reservation(app)
        self._set_deadline(app, 0)
        self._next_attempt_at[app] = next_deadline

    def _reserve_for_bypassed(self, app: Application, plan: GangPlan) -> bool:
        """Return whether a node of `plan` was just reserved for an older pod or gang. If so, plan again."""
        if (
            not self.starvation.equivalence_classes
            or app in self.partial
            or self.indexes.reservations.list_for_application(app)
        ):
            return False
        first = min(
            app.pods.values(), key=lambda pod: (-pod.shape.spec.priority, pod.event_number), default=None
        )
        return first is not None and bool(
            sum(
                self.starvation.try_reserve_for_starving_pod(first, member.shape, node_info)
                for _, member, _, node_info in plan.placements
            )
        )

    def _has_partial_reservation(self, app: Application) -> bool:
        if app.placeholders or app.unassigned_resources:
            return True
        return any(
            not reservation.event.for_preemption
            for reservation in self.indexes.reservations.list_for_application(app)
        )

    def can_reserve_partially(self, app: Application, gang: Gang) -> bool:
        gang_demand = compute_gang_demand(self.indexes, app, gang)
        # As if blocked by node capacity.
        conflict_set = self.get_conflict_set(app, gang_demand, GangPlan(limit=self.indexes.cluster_headroom))
        return not (
            get_oversized_reason(self.indexes, app, gang) or self.find_conflicting_gang(conflict_set, app)
        )

    def commit_plan(self, app: Application, plan: GangPlan, allocate: bool = False) -> None:
        """Record `plan` as placeholders. With `allocate`, members that have a pod are allocated directly."""
        indexes, journal = self.indexes, self._journal
        groups = app.gang.groups if app.gang else ()
        group_indexes = {group.name: index for index, group in enumerate(groups)}
        for name, member, pod, node_info in plan.placements:
            # Pods with claims get placeholders, so that their volumes are assigned one pod at a time.
            if allocate and pod is not None and not pod.shape.spec.claims:
                indexes.record_allocation(pod, node_info)
            else:
                shape = member.shape if pod else journal.intern_shape(member.shape.spec)
                labels, index = (member.labels, None) if pod else ({}, group_indexes[name])
                journal.record_event(RoomHeld(app.id, name, shape.id, node_info.name, labels, index))
                indexes.nodes.update_node(node_info)
        if plan.unassigned_resources != app.unassigned_resources:
            journal.record_event(
                PooledRoomChanged(
                    app.id, indexes.cluster.resource_registry.unpack_vector(plan.unassigned_resources)
                )
            )
        indexes.reservations.consume_entries(app, [node_info.name for *_, node_info in plan.placements])
        indexes.sync_app(app)

    def _complete_gang(self, app: Application, gang: Gang, plan: GangPlan) -> None:
        indexes, journal = self.indexes, self._journal
        indexes.scheduling_queue.remove_app(app)
        indexes.reservations.drop_for_application(app)
        self.remove_gang(app)
        for placeholder in plan.released:
            release_placeholder(indexes, placeholder)
        self.commit_plan(app, plan, allocate=True)
        if app.placeholders or app.unassigned_resources:
            deadline = indexes.cluster.now + gang_lifecycle.get_gang_timeout(journal, gang)
            journal.record_event(GangPhaseChanged(app.id, GangPhase.WHOLE, deadline))
        else:
            journal.record_event(GangPhaseChanged(app.id, GangPhase.SPENT))
        journal.changed_apps[app] = None
        if app.pending_pod_count:
            journal.changed_pods.update(dict.fromkeys(app.pods.values()))

    def _release_partial_reservation(self, app: Application) -> None:
        self.indexes.reservations.drop_for_application(app)
        if app.placeholders or app.unassigned_resources:
            lifecycle.release_placeholders(self._journal, app)
        self.remove_gang(app)

    def _displace_gang(self, app: Application) -> None:
        self._release_partial_reservation(app)
        self._journal.changed_apps[app] = None  # requeues it, even if it had only reserved nodes

    def _set_deadline(self, app: Application, deadline: int) -> None:
        if deadline != app.gang_deadline:
            self._journal.record_event(GangPhaseChanged(app.id, GangPhase.GATHERING, deadline))
            self.indexes.sync_app(app)
            if 0 < deadline <= self.indexes.cluster.now:
                self._journal.changed_apps[app] = None

    def _is_before(self, app: Application, other: Application) -> bool:
        order = list(self.partial)
        return order.index(app) < order.index(other)

    def get_conflict_set(self, app: Application, gang_demand: GangDemand, plan: GangPlan) -> ConflictSet:
        indexes = self.indexes
        shapes = {
            *(batch.shape for batch in gang_demand.batches),
            *(placeholder.shape for placeholder in app.placeholders.values()),
        }
        blocked_by = NODE_CAPACITY if plan.unplaced or plan.limit is indexes.cluster_headroom else plan.limit
        key = (
            frozenset(map(indexes.node_sets.get_node_set, shapes)),
            indexes.quotas.get_tracker(app).resource_limits,
            blocked_by,
        )
        conflict_set = self._conflict_sets.get(key)
        if conflict_set is None:
            conflict_set = self._conflict_sets[key] = ConflictSet(self, *key)
        return conflict_set

    def register_partial_gang(self, app: Application, gang: Gang) -> None:
        """Register `app` in `partial` if it has a partial reservation, as after a restart."""
        if app not in self.partial and self._has_partial_reservation(app):
            self.partial[app] = self.get_conflict_set(
                app, compute_gang_demand(self.indexes, app, gang), GangPlan()
            )
            self.indexes.capacity_generation += 1


def _has_choice_of_members(app: Application, gang: Gang, gang_demand: GangDemand) -> bool:
    return (
        not gang.groups
        and app.pending_pod_count > sum(len(batch.members) for batch in gang_demand.batches)
        and len({pod.shape for pod in app.pods.values()}) > 1
    )
