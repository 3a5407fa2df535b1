"""The scheduling cycle: record observations, reconcile, allocate, preempt, explain and commit."""

from collections.abc import Iterable
from typing import NamedTuple

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import NEW
from playhead.aggregates.queue import Queue
from playhead.common.errors import PlayheadError
from playhead.events.cluster import FormatUpgraded, LogOpened, SettingsChanged, Source, TermStarted
from playhead.events.commit import FORMAT, Commit
from playhead.events.queues import BUILT_IN_CONFIG, QueuesConfigured
from playhead.inputs.observations import Observation
from playhead.scheduling import retention
from playhead.scheduling.allocator import Allocator
from playhead.scheduling.applications import gang_lifecycle, lifecycle
from playhead.scheduling.applications.admission import admit_application, is_ready_for_admission
from playhead.scheduling.explainer import Explainer
from playhead.scheduling.gangs.reconciler import GangReconciler
from playhead.scheduling.indexes import Indexes, get_index_signature
from playhead.scheduling.ingest.observations import ObservationHandler
from playhead.scheduling.journal import Journal
from playhead.scheduling.plugins.node_filter import build_pod_member
from playhead.scheduling.preemption.precedence import PreemptorPrecedence
from playhead.scheduling.preemption.preemptor import PreemptionManager
from playhead.scheduling.queue.ordering import EquivalenceClass
from playhead.scheduling.reasons import WaitReason

ATTEMPTS_PER_CYCLE = 2000  # bounds the latency of new observations and of the first binding


class SchedulerComponents(NamedTuple):
    """The scheduler's internal components, valid until its next call."""

    indexes: Indexes
    allocator: Allocator
    gang_reconciler: GangReconciler


class Scheduler:
    """Owns `cluster` for one term. If a returned commit is not stored, both must be discarded."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.journal = Journal(cluster)
        self.apply_observations = ObservationHandler(self.journal).apply_observations
        self._has_work = True
        self._is_first_cycle = False  # of a term
        self._queues_to_check: dict[Queue, None] = {}

    def start_term(
        self, now: int, leader: str, source: Source, identity: str = "", clock_step: int = 0
    ) -> list[Commit]:
        cluster, journal = self.cluster, self.journal
        check_source(cluster, source, identity)
        journal.set_time(now)
        cluster.epoch += 1
        if cluster.source is None:
            journal.record_event(LogOpened(source, identity, FORMAT))
            journal.record_event(SettingsChanged(cluster.settings))
        elif cluster.format < FORMAT:
            journal.record_event(FormatUpgraded(FORMAT))
        journal.record_event(TermStarted(leader, clock_step))
        self._is_first_cycle = True
        return journal.build_commit()

    def run_cycle(self, now: int, observations: Iterable[Observation] = ()) -> list[Commit]:
        self.begin_cycle(now)
        self.apply_observations(observations)
        return self.finish_cycle()

    def begin_cycle(self, now: int) -> None:
        """`run_cycle` is `begin_cycle`, `apply_observations` and `finish_cycle`."""
        self.journal.set_time(now)
        has_observed_cluster = bool(self.cluster.nodes or self.cluster.shapes.last_id)
        self.journal.adopting, self._is_first_cycle = self._is_first_cycle or not has_observed_cluster, False
        if self.cluster.config is None:
            self.journal.record_event(QueuesConfigured(BUILT_IN_CONFIG))

    def finish_cycle(self, max_attempts: int = ATTEMPTS_PER_CYCLE) -> list[Commit]:
        journal = self.journal
        self._reconcile_changes()
        self._has_work = self._allocator.allocate_pending_pods(max_attempts)
        self._reconcile_changes()
        scheduling_queue = self._indexes.scheduling_queue
        newly_unschedulable = scheduling_queue.index_unschedulable_classes()
        self._gang_reconciler.reserver.starvation.track_classes(
            newly_unschedulable, scheduling_queue.removed_classes
        )
        self._precedence.track_classes(newly_unschedulable, scheduling_queue.removed_classes)
        changed = bool(journal.events)
        self._preemption.run_preemption(newly_unschedulable, changed)
        self._explainer.record_wait_reasons(newly_unschedulable, changed)
        for queue in self._queues_to_check:
            retention.remove_queue_if_empty(self._indexes, queue)
        self._queues_to_check.clear()
        retention.purge_ended(journal)
        has_pending_changes = (
            self._indexes.has_pending_changes
            or self._gang_reconciler.reserver.has_pending_changes
            or scheduling_queue.has_stale_keys
        )
        self._has_work = (
            self._has_work or has_pending_changes or scheduling_queue.peek_ask_group() is not None
        )
        return journal.build_commit()

    def get_reconciled_components(self) -> SchedulerComponents:
        """Reconcile the recorded changes without allocating, and return the components for queries."""
        self._reconcile_changes()
        return SchedulerComponents(self._indexes, self._allocator, self._gang_reconciler)

    def find_feasible_nodes(self, pod_id: str) -> frozenset[str]:
        """Return the names of the nodes that pass every filter for a pending pod. Quotas are ignored.

        Call between `apply_observations` and `finish_cycle`.
        """
        indexes = self.get_reconciled_components().indexes
        mask = indexes.node_filter.compute_feasible_mask(build_pod_member(self.cluster.pods[pod_id]))
        return frozenset(name for name, node_info in indexes.nodes.by_name.items() if mask[node_info.index])

    def get_next_deadline(self) -> int | None:
        """Return when the next cycle is due without new observations: now, while work remains."""
        if self._has_work:
            return self.cluster.now
        deadlines = (
            self._indexes.timers.get_next_deadline(),
            self._explainer.get_next_deadline(),
            self._preemption.get_next_deadline(),
            retention.get_purge_deadline(self.cluster),
        )
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    def _build_indexes(self) -> None:
        # Preemption diagnoses stay valid unless the configuration has changed.
        diagnoses = {} if self.journal.reconfigured else self._preemption.diagnoses
        self.journal.reconfigured = False
        self._indexes = Indexes(self.journal)
        self._gang_reconciler = GangReconciler(self._indexes)
        self._explainer = Explainer(self._indexes, self._get_wait_reason)
        self._preemption: PreemptionManager = PreemptionManager(
            self._indexes, self._explainer.schedule_refresh
        )
        self._precedence = PreemptorPrecedence(self._indexes, self._preemption)
        self._allocator = Allocator(self._indexes, self._gang_reconciler, self._precedence)
        self._preemption.diagnoses = {key: diagnoses[key] for key in diagnoses if key in self.cluster.waits}
        self._queues_to_check = dict.fromkeys(self.cluster.queues.values())

    def _get_wait_reason(self, equivalence_class: EquivalenceClass) -> WaitReason | None:
        reason = self._allocator.get_wait_reason(equivalence_class)
        return None if reason is None else self._preemption.append_diagnosis(equivalence_class, reason)

    def _reconcile_changes(self) -> None:
        """Record the transitions that the pending changes imply, and update the indexes."""
        journal = self.journal
        for app in [app for app in journal.changed_apps if app.state is NEW and is_ready_for_admission(app)]:
            admit_application(journal, app)
        if journal.reconfigured or self._indexes.signature != get_index_signature(self.cluster):
            self._build_indexes()
        if journal.changed_storage:
            self._indexes.node_filter.sync_storage(journal.changed_storage)
            journal.changed_storage = {}
        for subject in self._indexes.timers.pop_due(self.cluster.now):
            if isinstance(subject, Application):
                journal.changed_apps[subject] = None
            else:
                journal.mark_pod_changed(subject)
        while journal.changed_apps or journal.changed_nodes or journal.changed_pods:
            self._process_change_batch()
        if self._indexes.scheduling_queue.has_stale_keys:
            for app in self._indexes.scheduling_queue.update_keys():
                self._indexes.reindex_application(app)

    def _process_change_batch(self) -> None:
        journal, indexes = self.journal, self._indexes
        for app in list(journal.changed_apps):
            if app.gang is not None:
                gang_lifecycle.advance_gang_phase(journal, app, app.gang)
            lifecycle.advance_application(journal, app)
        nodes, apps, pods = journal.changed_nodes, journal.changed_apps, journal.changed_pods
        journal.changed_nodes, journal.changed_apps, journal.changed_pods = {}, {}, {}
        indexes.sync_nodes(list(nodes))
        if indexes.node_filter.has_dynamic_filters:
            for pod in pods:
                indexes.node_filter.sync_pod(pod)
        if indexes.reservations.by_pod:
            for pod in pods:
                indexes.reservations.sync_pod(pod.id)
                # Recheck even if another pod takes the victim's capacity immediately.
                indexes.recheck_reservations |= pod.is_terminating
        for app in apps:
            indexes.sync_app(app)
            if app.is_terminated and (queue := self.cluster.queues.get(app.queue_path)):
                self._queues_to_check[queue] = None
        self._gang_reconciler.check_nodes(nodes)
        self._gang_reconciler.reconcile_gangs(apps, pods)
        for pod in pods:
            indexes.sync_pod(pod)


def check_source(cluster: Cluster, source: Source, identity: str = "") -> None:
    if cluster.source is None or (cluster.source, cluster.identity) == (source, identity):
        return
    names = {"kubernetes": "a Kubernetes cluster", "producers": "producers", "simulation": "a simulation"}
    names["shadow"] = "a Kubernetes cluster that another scheduler runs (--shadow)"
    if {cluster.source, source} == {"kubernetes", "shadow"}:
        names["kubernetes"] = "a Kubernetes cluster that Playhead schedules"
    if cluster.source == source:
        raise PlayheadError(
            f"this log records another Kubernetes cluster (kube-system UID {cluster.identity}, "
            f"not {identity}); give each cluster its own log"
        )
    raise PlayheadError(f"this log records {names[cluster.source]}, not {names[source]}; use another log")
