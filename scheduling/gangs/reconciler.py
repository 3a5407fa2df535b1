"""Reconciles gangs after their pods, nodes or phases have changed."""

from collections import defaultdict
from collections.abc import Iterable

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.pod_state import BOUND
from playhead.aggregates.resources import Demand
from playhead.aggregates.wait_scope import get_gang_wait_key
from playhead.events.gangs import Gang, GangPhase, GangPhaseChanged
from playhead.scheduling.applications import gang_lifecycle, lifecycle
from playhead.scheduling.gangs import placeholders
from playhead.scheduling.gangs.demand import compute_gang_demand, find_undersized_placeholders
from playhead.scheduling.gangs.placement import plan_gang_placement
from playhead.scheduling.gangs.reserving import GangReserver
from playhead.scheduling.indexes import Indexes


class GangReconciler:
    def __init__(self, indexes: Indexes) -> None:
        self._indexes = indexes
        self.reserver = GangReserver(indexes)
        self._displaced: dict[Application, None] = {}
        self.below_minimum: dict[Application, None] = {}  # running gangs with pending replacements

    def check_nodes(self, names: Iterable[str]) -> None:
        if self.reserver.partial and self._indexes.foreign_usage.refresh_usage():
            self._indexes.capacity_generation += 1  # a partial reservation may no longer be completable
        for name in names:
            node = self._indexes.cluster.nodes.get(name)
            if node is not None and node.placeholders:
                self._displaced |= dict.fromkeys(
                    placeholders.release_invalid_placeholders(self._indexes, node)
                )

    def reconcile_gangs(self, apps: Iterable[Application], pods: Iterable[Pod]) -> None:
        gangs = [(app, app.gang) for app in apps if app.gang is not None]
        if not gangs:
            return
        changed: defaultdict[Application | None, list[Pod]] = defaultdict(list)
        for pod in pods:
            changed[pod.app].append(pod)
        for app, gang in gangs:
            if app.pending_pod_count and gang_lifecycle.count_missing_members(app, gang):
                self.below_minimum[app] = None
                self._indexes.capacity_generation += 1  # triggers the allocation of its replacements
            else:
                self.below_minimum.pop(app, None)
            if not app.ancestors and not app.has_ended:
                continue
            if app.gang_phase is GangPhase.GATHERING:
                self._enqueue_reserving_gang(app, gang)
                continue
            self.reserver.remove_gang(app)
            if (
                get_gang_wait_key(app) in self._indexes.scheduling_queue.equivalence_classes
                and app in self._indexes.scheduling_queue.ask_groups
            ):
                self._indexes.reservations.drop_for_application(app)
                self._indexes.reindex_application(app)
            if app.gang_phase in (GangPhase.WHOLE, GangPhase.ADOPTED):
                self._allocate_members(app, gang, changed[app])
            self._displaced.pop(app, None)

    def _enqueue_reserving_gang(self, app: Application, gang: Gang) -> None:
        indexes, scheduling_queue = self._indexes, self._indexes.scheduling_queue
        self._displaced.pop(app, None)
        self.reserver.end_expired_attempt(app, gang)
        if app.placeholders:
            placeholders.release_surplus_placeholders(indexes, app, gang)
            for placeholder in find_undersized_placeholders(app, gang):
                placeholders.release_placeholder(indexes, placeholder)
        self.reserver.register_partial_gang(app, gang)
        priority = max((pod.shape.spec.priority for pod in app.pods.values()), default=0)
        equivalence_class = scheduling_queue.equivalence_classes.get(get_gang_wait_key(app))
        if (
            equivalence_class is None
            or equivalence_class.priority != priority
            or app not in scheduling_queue.ask_groups
        ):
            scheduling_queue.remove_app(app)
            scheduling_queue.add_gang(app, priority, Demand(indexes.cluster.resource_registry, {}))
        else:
            scheduling_queue.requeue_class(equivalence_class)

    def _allocate_members(self, app: Application, gang: Gang, changed: list[Pod]) -> None:
        indexes, journal = self._indexes, self._indexes.journal
        newly_placed: set[Pod | None] = set()
        if app.gang_phase is GangPhase.ADOPTED or app in self._displaced:
            indexes.sync_nodes(list(journal.changed_nodes))
            indexes.sync_app(app)
            gang_demand = compute_gang_demand(indexes, app, gang)
            plan = plan_gang_placement(indexes, app, gang_demand)
            if plan.demand is not None and not app.has_pod_on_node:
                journal.record_event(GangPhaseChanged(app.id, GangPhase.GATHERING, app.gang_deadline))
                journal.changed_apps[app] = None
                return
            self.reserver.commit_plan(app, plan)
            newly_placed = {pod for _, _, pod, _ in plan.placements}
            if app.gang_phase is GangPhase.ADOPTED:
                journal.record_event(GangPhaseChanged(app.id, GangPhase.WHOLE, app.gang_deadline))
            changed = [pod for pod in app.pods.values() if pod.node is None]
        placeholders.replace_placeholders(
            indexes, app, [pod for pod in changed if not pod.placeholder_released or pod in newly_placed]
        )
        if app.placeholders and (not gang.groups or any(pod.state is BOUND for pod in changed)):
            placeholders.release_surplus_placeholders(indexes, app, gang)
        if not app.placeholders and not app.unassigned_resources:
            lifecycle.release_gang(journal, app)
