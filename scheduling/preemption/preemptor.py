"""Schedules and records preemption attempts. Nothing is evicted unless the preemptor will then fit."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.pod_state import PENDING, VICTIM_TIMEOUT
from playhead.aggregates.queue import Queue
from playhead.aggregates.resources import Demand, Vector
from playhead.aggregates.state import WaitKey
from playhead.common.backoff import compute_backoff
from playhead.events.base import SECOND
from playhead.events.gangs import GangPhase
from playhead.events.pods import PodPreempted, RoomReserved
from playhead.events.queues import QueueOverMax
from playhead.scheduling.applications.lifecycle import release_gang
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.gangs.demand import compute_gang_demand
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.plugins.node_filter import build_pod_member
from playhead.scheduling.preemption.diagnosis import explain_failed_preemption
from playhead.scheduling.preemption.planner import (
    PreemptionPlanner,
    compute_resource_shortfall,
    project_usage,
)
from playhead.scheduling.preemption.policies import (
    DaemonSetPolicy,
    GuaranteePolicy,
    PreemptionPolicy,
    PriorityPolicy,
    ProjectedUsage,
    QuotaPolicy,
    could_preempt,
    get_reclaimable_names,
)
from playhead.scheduling.preemption.victims import VictimUnit, is_daemon_pod
from playhead.scheduling.queue.ordering import AskGroup, EquivalenceClass
from playhead.scheduling.reasons import WaitReason
from playhead.scheduling.reservations.index import Reservation
from playhead.scheduling.timers import RetryTimers

_FIRST_RETRY = SECOND
_MAX_RETRY = 15 * SECOND
_RETRY_PER_CLASS = SECOND // 10
_MAX_CLASSES_PER_CYCLE = 4
_MAX_PREEMPTORS_PER_ATTEMPT = 500


class Preemptor(NamedTuple):
    """A pending pod, or a gang with its oldest pending pod."""

    pod: Pod
    app: Application
    members: list[Member]

    @property
    def requested(self) -> Vector:
        return sum(member.shape.vector for member in self.members)


def get_preemption_time(pod: Pod, equivalence_class: EquivalenceClass) -> int:
    """Return the earliest time at which the pending `pod` may preempt."""
    delay = 0 if is_daemon_pod(pod) else equivalence_class.leaf.policy.preemption_delay
    return pod.submitted_at + int(delay * SECOND)


def _get_policy_signature(policies: list[PreemptionPolicy]) -> object:
    return [(policy.reason, get_reclaimable_names(policy)) for policy in policies]


class PreemptionManager:
    def __init__(self, indexes: Indexes, on_outcome_changed: Callable[[EquivalenceClass], None]) -> None:
        self._indexes = indexes
        self._on_outcome_changed = on_outcome_changed
        self._cluster = cluster = indexes.cluster
        self._enabled = cluster.config is not None and cluster.config.preemption
        self._retries: RetryTimers[EquivalenceClass] = RetryTimers()
        self._failure_counts: dict[EquivalenceClass, int] = {}  # consecutive attempts with no decision
        self._stuck_terminating: set[Pod] = set()  # terminating for longer than `VICTIM_TIMEOUT`
        self._victim_deadline = self._find_earliest_victim_deadline()  # a lower bound
        # The classes whose last victim search failed, with that search's preemptor and policies.
        self._failed_searches: dict[EquivalenceClass, tuple[Preemptor, list[PreemptionPolicy]]] = {}
        # The last wait reason of each, without and with its diagnosis.
        self.diagnoses: dict[WaitKey, tuple[WaitReason, WaitReason]] = {}
        has_quota_preemption = cluster.config is not None and cluster.config.quota_preemption
        self._quota_preemption_queues = [
            queue
            for queue in cluster.queues.values()
            if (has_quota_preemption and queue.configured and queue.spec.policy.quota_preemption_delay)
            or queue.quota_preemption_at
        ]

    def get_next_deadline(self) -> int | None:
        times = [
            queue.quota_preemption_at
            for queue in self._quota_preemption_queues
            if queue.quota_preemption_at > self._cluster.now
        ]
        if self._victim_deadline is not None and self._cluster.reservations:
            times.append(self._victim_deadline)
        retry = self._retries.get_next_deadline(self._cluster.now)
        return min(times if retry is None else [*times, retry], default=None)

    def run_preemption(self, newly_unschedulable: list[EquivalenceClass], changed: bool) -> None:
        scheduling_queue, now = self._indexes.scheduling_queue, self._cluster.now
        for equivalence_class in scheduling_queue.removed_classes:
            self._retries.cancel_timer(equivalence_class)
            self._failure_counts.pop(equivalence_class, None)
            self._failed_searches.pop(equivalence_class, None)
            self.diagnoses.pop(equivalence_class.key, None)
        for equivalence_class in newly_unschedulable:
            if equivalence_class in self._failure_counts:  # it may have new pods or a new wait condition
                self._retries.set_timer(now + self._compute_retry_delay(equivalence_class), equivalence_class)
            elif (ask_group := equivalence_class.ask_groups.peek_first()) and self.has_preemption_policy(
                ask_group
            ):
                self._failure_counts[equivalence_class] = 0
                self._retries.set_timer(now, equivalence_class)
        if self._victim_deadline is not None and self._victim_deadline <= now:
            self._expire_overdue_reservations()
            self._victim_deadline = self._find_earliest_victim_deadline()
        for equivalence_class in self._retries.pop_due(now, changed, _MAX_CLASSES_PER_CYCLE):
            self.attempt_preemption(equivalence_class)
        for queue in self._quota_preemption_queues:
            self._enforce_queue_max(queue)

    def append_diagnosis(self, equivalence_class: EquivalenceClass, reason: WaitReason) -> WaitReason:
        """Return `reason`, followed by the cause if the last victim search of `equivalence_class` failed.

        The pods are counted again only when `reason` changes, or each pod that ends would cause an event.
        """
        cached = self.diagnoses.pop(equivalence_class.key, None)
        if equivalence_class not in self._failed_searches:
            return reason
        if cached is None or cached[0] != reason:
            (_, app, members), policies = self._failed_searches[equivalence_class]
            diagnosis = explain_failed_preemption(
                self._indexes, app, members, policies, self._stuck_terminating
            )
            cached = reason, reason._replace(message=f"{reason.message} {diagnosis}")
        self.diagnoses[equivalence_class.key] = cached
        return cached[1]

    def _find_earliest_victim_deadline(self) -> int | None:
        reservations = self._cluster.reservations.values()
        return min(
            (
                reservation.since + VICTIM_TIMEOUT
                for reservation in reservations
                if reservation.for_preemption
            ),
            default=None,
        )

    def _expire_overdue_reservations(self) -> None:
        cluster = self._cluster
        overdue = {
            pod: reservation
            for pod, reservation in cluster.reservations.items()
            if reservation.for_preemption and reservation.since + VICTIM_TIMEOUT <= cluster.now
        }
        if not overdue:
            return
        nodes = {node for reservation in overdue.values() for node, _ in reservation.rooms}
        self._stuck_terminating = {
            pod
            for pod in cluster.terminating_pods
            if pod in self._stuck_terminating
            or pod.node in nodes
            or (pod.preemption and pod.preemption.by in overdue)
        }
        for pod_id in overdue:
            self._indexes.reservations.drop_reservation(pod_id)
        for equivalence_class in self._failure_counts:
            self._retries.set_timer(cluster.now, equivalence_class)

    def has_preemption_policy(self, ask_group: AskGroup) -> bool:
        ancestors, pod = ask_group.quota_tracker.app.ancestors, next(iter(ask_group.pods), None)
        guaranteed = self._enabled and any(queue.spec.quota.guaranteed for queue in ancestors)
        if pod and (pod.shape.spec.gates or pod.shape.spec.unsupported):
            return False
        return guaranteed or ancestors[0].spec.policy.preempt_by_priority or bool(pod and is_daemon_pod(pod))

    @property
    def min_retry_delay(self) -> int:
        """Bounds the total rate of failed victim searches."""
        return max(_FIRST_RETRY, len(self._failure_counts) * _RETRY_PER_CLASS)

    def project_usage(self) -> ProjectedUsage:
        return project_usage(self._indexes, self._stuck_terminating)

    def attempt_preemption(self, equivalence_class: EquivalenceClass) -> bool:
        """Return whether capacity was nominated for a pod of `equivalence_class`."""
        indexes, now = self._indexes, self._cluster.now
        # Requeued; it is added again if it is still unschedulable.
        if equivalence_class.wait_condition is None:
            self._failure_counts.pop(equivalence_class, None)
            return False
        failure_count, eligible_at = self._failure_counts.setdefault(equivalence_class, 0), None
        decisions: list[tuple[Preemptor, PreemptionPolicy, list[VictimUnit], RoomReserved]] = []
        had_failed = self._failed_searches.pop(equivalence_class, None) is not None
        # Each attempt first removes all terminating pods tentatively, so the batch grows with their count.
        max_preemptors = max(_MAX_PREEMPTORS_PER_ATTEMPT, len(self._cluster.terminating_pods) // 8)
        preemptors = list(islice(self.iterate_preemptors(equivalence_class), max_preemptors))
        with PreemptionPlanner(indexes, self._stuck_terminating) as planner:
            first_policies = (
                self.list_policies(planner.projected_usage, preemptors[0], equivalence_class.priority)
                if preemptors
                else []
            )
            overridable = self._find_overridable_reservations(
                equivalence_class, planner.projected_usage, preemptors, first_policies
            )
            with planner.override_reservations(overridable):
                for preemptor in preemptors:
                    if (preemption_time := get_preemption_time(preemptor.pod, equivalence_class)) > now:
                        eligible_at = preemption_time
                        break
                    policies = self.list_policies(
                        planner.projected_usage, preemptor, equivalence_class.priority
                    )
                    signature = _get_policy_signature(policies)
                    if overridable and signature != _get_policy_signature(first_policies):
                        eligible_at = now  # this preemptor overrides different reservations
                        break
                    decision = self._plan_preemption(equivalence_class, planner, preemptor, policies)
                    if decision is None:
                        break
                    decisions.append(decision)
                    if (
                        indexes.quotas.get_tracker(preemptor.app).count_limits
                        and not preemptor.app.has_started
                    ):
                        # Evaluate the next once the count limit includes this one.
                        eligible_at = now + _FIRST_RETRY
                        break
        nominated_nodes = {node for *_, reservation in decisions for node, _ in reservation.rooms}
        for other in overridable:
            if any(node_info.name in nominated_nodes for node_info in other.node_infos):
                indexes.reservations.drop_reservation(other.event.pod)
        for preemptor, policy, units, reservation in decisions:
            subject = f"pod {preemptor.pod.namespace}/{preemptor.pod.name} of application {preemptor.app.id}"
            cause = policy.reason.format_message()
            message = f"Preempted by {subject} in queue {preemptor.app.queue_path}: {cause}."
            self._evict_victims(units, preemptor.pod.id, message)
            indexes.reservations.put_reservation(reservation)
            indexes.recheck_reservations = True
            self._victim_deadline = self._victim_deadline or now + VICTIM_TIMEOUT
        has_skipped_new_pod = planner.victims.has_skipped_new_pod
        if has_skipped_new_pod and not had_failed and not failure_count:
            self._failed_searches.pop(equivalence_class, None)  # inconclusive until the retry
        if had_failed != (equivalence_class in self._failed_searches) or (
            decisions and equivalence_class.node_set is None
        ):
            self._on_outcome_changed(equivalence_class)
        if len(decisions) == max_preemptors or eligible_at:
            self._retries.set_timer(eligible_at or now, equivalence_class)
            return bool(decisions)
        self._failure_counts[equivalence_class] = 0 if decisions else failure_count + 1
        retry_at = now + max(self._compute_retry_delay(equivalence_class), self.min_retry_delay)
        if has_skipped_new_pod:
            self._retries.set_timer(retry_at, equivalence_class)
        else:
            self._retries.set_timer_after_change(retry_at, equivalence_class)
        return bool(decisions)

    def _compute_retry_delay(self, equivalence_class: EquivalenceClass) -> int:
        return compute_backoff(self._failure_counts[equivalence_class], _FIRST_RETRY, _MAX_RETRY)

    def iterate_preemptors(self, equivalence_class: EquivalenceClass) -> Iterator[Preemptor]:
        indexes = self._indexes
        for ask_group in equivalence_class.ask_groups.iterate_in_order():
            app = ask_group.quota_tracker.app
            if equivalence_class.node_set is not None:
                pending = (pod for pod in ask_group.pods if not self._is_preempting(pod.id))
                yield from (Preemptor(pod, app, [build_pod_member(pod)]) for pod in pending)
            elif app.gang and not any(
                r.event.for_preemption for r in indexes.reservations.list_for_application(app)
            ):
                gang_demand = compute_gang_demand(indexes, app, app.gang)
                members = [member for batch in gang_demand.batches for _, member, _ in batch.members]
                pod = next((pod for pod in app.pods.values() if pod.state is PENDING), None)
                if (
                    pod
                    and members
                    and not gang_demand.missing_pod_count
                    and gang_demand.unassigned_resources <= app.unassigned_resources
                ):
                    yield Preemptor(pod, app, members)

    def _find_overridable_reservations(
        self,
        equivalence_class: EquivalenceClass,
        projected_usage: ProjectedUsage,
        preemptors: list[Preemptor],
        policies: list[PreemptionPolicy],
    ) -> list[Reservation]:
        """Return the starvation reservations of `preemptors`, of lower priorities and of possible victims."""
        own = {
            preemptor.pod if equivalence_class.node_set is not None else preemptor.app
            for preemptor in preemptors
        }

        def is_overridable(reservation: Reservation) -> bool:
            pod, app = self._cluster.pods[reservation.event.pod], reservation.quota_tracker.app
            if pod in own or app in own or pod.shape.spec.priority < equivalence_class.priority:
                return True
            resources = sum(vector for _, vector in reservation.entries)
            shortfall = sum(
                compute_resource_shortfall(preemptor.members[0].shape, node_info.free)
                for preemptor in preemptors[:1]
                for node_info in reservation.node_infos
            )
            return not is_daemon_pod(pod) and any(
                could_preempt(policy, projected_usage, pod, app, resources, shortfall) for policy in policies
            )

        return list(filter(is_overridable, self._indexes.reservations.for_starvation.values()))

    def _is_preempting(self, pod: str) -> bool:
        reservation = self._cluster.reservations.get(pod)
        return reservation is not None and reservation.for_preemption

    def _plan_preemption(
        self,
        equivalence_class: EquivalenceClass,
        planner: PreemptionPlanner,
        preemptor: Preemptor,
        policies: list[PreemptionPolicy],
    ) -> tuple[Preemptor, PreemptionPolicy, list[VictimUnit], RoomReserved] | None:
        indexes, (pod, app, members) = self._indexes, preemptor
        quota_tracker = indexes.quotas.get_tracker(app)
        if not pod.shape.spec.may_preempt or not quota_tracker.is_within_non_preemptible_limits(
            self._build_demand(preemptor.requested), planner.planned_usage
        ):
            return None
        planner.victims.preemptor_event_number = pod.event_number
        for policy in policies:
            savepoint = len(planner.victims.units)
            node_infos = planner.place_members(policy, app, members)
            if node_infos is not None:
                if len(planner.victims.units) == savepoint and not any(
                    map(planner.has_pending_release, node_infos)
                ):
                    return None  # it is not blocked by capacity
                self._failed_searches.pop(equivalence_class, None)
                entries = tuple(
                    (node_info.name, m.shape.spec.requests)
                    for node_info, m in zip(node_infos, members, strict=True)
                )
                reservation = RoomReserved(pod.id, entries, self._cluster.now, for_preemption=True)
                return preemptor, policy, planner.victims.units[savepoint:], reservation
            self._failed_searches[equivalence_class] = preemptor, policies
            planner.clear_search_cache()
        return None

    def _build_demand(self, vector: Vector) -> Demand:
        return Demand(self._cluster.resource_registry, self._cluster.resource_registry.unpack_vector(vector))

    def list_policies(
        self, projected_usage: ProjectedUsage, preemptor: Preemptor, priority: int
    ) -> list[PreemptionPolicy]:
        app, rules, requested = preemptor.app, preemptor.pod.shape.spec.nodes, preemptor.requested
        policies: list[PreemptionPolicy] = []
        pinned = rules is not None and any(term.names for term in rules.affinity or ())
        if (
            is_daemon_pod(preemptor.pod)
            and pinned
            and not any(projected_usage.exceeds_max(q, requested) for q in app.ancestors)
        ):
            policies.append(DaemonSetPolicy(priority))
        if self._enabled:
            policies += GuaranteePolicy.list_eligible(projected_usage, app, priority, requested)
        if app.ancestors[0].spec.policy.preempt_by_priority:
            policies.append(PriorityPolicy(app, priority))
        return policies

    def _evict_victims(self, units: list[VictimUnit], preemptor_id: str, message: str) -> None:
        for unit in units:
            gang_suffix = ""
            if len(unit.pods) > 1:
                gang_suffix = " Its entire gang is preempted, since it cannot run with fewer members."
            for pod in unit.pods:
                self._indexes.journal.record_event(PodPreempted(pod.id, preemptor_id, message + gang_suffix))
            if unit.app.gang and not unit.app.has_ended and not unit.app.has_pod_on_node:
                # Its replacements are scheduled as a gang.
                release_gang(self._indexes.journal, unit.app, GangPhase.IDLE)

    def _enforce_queue_max(self, queue: Queue) -> None:
        """Preempt once when `queue` has exceeded its max for `quota.preemption.delay`."""
        cluster, journal = self._cluster, self._indexes.journal
        if cluster.queues.get(queue.path) is not queue:
            return
        delay = (
            queue.spec.policy.quota_preemption_delay
            if cluster.config and cluster.config.quota_preemption
            else 0
        )
        used = cluster.resource_registry.unpack_vector(queue.used)
        if not delay or all(used.get(name, 0) <= maximum for name, maximum in queue.spec.quota.max.items()):
            if queue.quota_preemption_at:
                journal.record_event(QueueOverMax(queue.path, 0))
        elif not queue.quota_preemption_at:
            journal.record_event(QueueOverMax(queue.path, cluster.now + int(delay * SECOND)))
        elif 0 < queue.quota_preemption_at <= cluster.now:
            policy = QuotaPolicy(queue)
            with PreemptionPlanner(self._indexes) as planner:
                planner.select_quota_victims(policy, queue, None)
            message = f"Preempted because {policy.reason.format_message()}."
            self._evict_victims(planner.victims.units, "", message)
            journal.record_event(QueueOverMax(queue.path, -1))
