"""Finds the waiting preemptor that must be attempted before a pod, because it could evict that pod."""

from collections import OrderedDict
from itertools import islice
from typing import NamedTuple

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.resources import Vector
from playhead.aggregates.shapes import KnownShape
from playhead.scheduling.cache.node_table import NodeInfo
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.preemption.planner import compute_resource_shortfall
from playhead.scheduling.preemption.policies import PreemptionPolicy, ProjectedUsage, could_preempt
from playhead.scheduling.preemption.preemptor import PreemptionManager, Preemptor, get_preemption_time
from playhead.scheduling.preemption.victims import is_daemon_pod
from playhead.scheduling.queue.ordering import EquivalenceClass

_MAX_CLASSES_PER_CYCLE = 32  # round-robin
_MAX_MISSES_PER_CYCLE = 256


class _Candidate(NamedTuple):
    equivalence_class: EquivalenceClass
    preemptor: Preemptor
    policies: list[PreemptionPolicy]
    is_due: bool  # until its preemption delay has passed, it has precedence only for free capacity


class PreemptorPrecedence:
    """Its work is bounded for each cycle. `VictimSet` protects the pods allocated past those bounds."""

    def __init__(self, indexes: Indexes, preemption: PreemptionManager) -> None:
        self._indexes = indexes
        self._preemption = preemption
        # The classes with a preemption policy, each with the earliest time of its next victim search.
        self.equivalence_classes: OrderedDict[EquivalenceClass, int] = OrderedDict()
        self._reset_cycle_state()

    def _reset_cycle_state(self) -> None:
        self.has_preempted = False
        self._candidates: list[_Candidate] | None = None
        self._usage: ProjectedUsage | None = None
        self._misses_left = _MAX_MISSES_PER_CYCLE

    def begin_allocation(self) -> None:
        """Track the new classes that need no further delay: DaemonSet pods, and old pods after a restart."""
        self._reset_cycle_state()
        created_classes, now = self._indexes.scheduling_queue.created_classes, self._indexes.cluster.now
        for equivalence_class in created_classes:
            if (ask_group := equivalence_class.ask_groups.peek_first()) is None:
                continue
            pod = next(iter(ask_group.pods or ask_group.quota_tracker.app.pods.values()), None)
            is_due = pod is not None and get_preemption_time(pod, equivalence_class) <= now
            if is_due and self._preemption.has_preemption_policy(ask_group):
                self.equivalence_classes[equivalence_class] = 0
                self.equivalence_classes.move_to_end(equivalence_class, last=False)
        created_classes.clear()

    def track_classes(
        self, newly_unschedulable: list[EquivalenceClass], removed_classes: list[EquivalenceClass]
    ) -> None:
        for equivalence_class in newly_unschedulable:
            ask_group = equivalence_class.ask_groups.peek_first()
            if ask_group is not None and self._preemption.has_preemption_policy(ask_group):
                self.equivalence_classes.setdefault(equivalence_class, 0)
        for equivalence_class in removed_classes:
            self.equivalence_classes.pop(equivalence_class, None)

    def find_preemptor_class(
        self, pod: Pod, app: Application, vector: Vector, node_info: NodeInfo | None
    ) -> EquivalenceClass | None:
        """Return a class that could evict `pod` once it uses `vector` on `node_info`, or None.

        For a gang, `pod` is any member and `node_info` is None.
        """
        if self._candidates is None:
            self._candidates = self._list_candidates()
        if self._misses_left <= 0 or is_daemon_pod(pod):
            return None
        for candidate in list(self._candidates):
            if not self._could_evict(candidate, pod, app, vector, node_info):
                continue
            # The allocations since `candidate` was built may have removed its pod or used its guarantee.
            current = self._build_candidate(candidate.equivalence_class)
            index = self._candidates.index(candidate)
            self._candidates[index : index + 1] = [current] if current else []
            if current and self._could_evict(current, pod, app, vector, node_info):
                return current.equivalence_class
        return None

    def preempt_for_class(self, equivalence_class: EquivalenceClass) -> None:
        """Search for victims unless that failed recently, and skip the class for the rest of the cycle."""
        candidates, now = self._candidates or [], self._indexes.cluster.now
        candidate = next(other for other in candidates if other.equivalence_class is equivalence_class)
        candidates.remove(candidate)
        if candidate.is_due and self.equivalence_classes[equivalence_class] <= now:
            self.has_preempted = self._preemption.attempt_preemption(equivalence_class)
            if not self.has_preempted:
                self.equivalence_classes[equivalence_class] = now + self._preemption.min_retry_delay

    def _list_candidates(self) -> list[_Candidate]:
        candidates = []
        for equivalence_class in list(islice(self.equivalence_classes, _MAX_CLASSES_PER_CYCLE)):
            self.equivalence_classes.move_to_end(equivalence_class)
            if candidate := self._build_candidate(equivalence_class):
                candidates.append(candidate)
        return sorted(candidates, key=lambda c: (-c.equivalence_class.priority, c.preemptor.pod.event_number))

    def _get_usage(self) -> ProjectedUsage:
        self._usage = self._usage or self._preemption.project_usage()
        return self._usage

    def _build_candidate(self, equivalence_class: EquivalenceClass) -> _Candidate | None:
        preemptor = next(self._preemption.iterate_preemptors(equivalence_class), None)
        if preemptor is None or not preemptor.pod.shape.spec.may_preempt:
            return None
        is_due = get_preemption_time(preemptor.pod, equivalence_class) <= self._indexes.cluster.now
        policies = self._preemption.list_policies(self._get_usage(), preemptor, equivalence_class.priority)
        return _Candidate(equivalence_class, preemptor, policies, is_due) if policies else None

    def _could_evict(
        self, candidate: _Candidate, pod: Pod, app: Application, vector: Vector, node_info: NodeInfo | None
    ) -> bool:
        preemptor, usage = candidate.preemptor, self._get_usage()
        for policy in candidate.policies:
            if not policy.allows_victim(pod, app):
                continue
            usage.add_usage(app, vector)
            shortfall = usage.compute_max_shortfall(preemptor.app, preemptor.requested)
            usage.add_usage(app, -vector)
            is_competing = bool(shortfall)
            for shape in {member.shape for member in preemptor.members}:
                if node_info is None or self._could_use_node(shape, node_info, policy, candidate.is_due):
                    is_competing = True
                    free = self._indexes.nodes.total_free if node_info is None else node_info.free
                    shortfall += compute_resource_shortfall(shape, free - vector)
            if is_competing and could_preempt(policy, usage, pod, app, vector, shortfall):
                return True
            self._misses_left -= 1
        return False

    def _could_use_node(
        self, shape: KnownShape, node_info: NodeInfo, policy: PreemptionPolicy, may_evict: bool
    ) -> bool:
        """Whether `shape` would fit `node_info`; if `may_evict`, without the victims that `policy` allows."""
        node = node_info.node
        if not self._indexes.node_sets.get_node_set(shape).allowed[node_info.index]:
            return False
        if not may_evict:
            return shape.fits_capacity(node_info.free)
        evictable = sum(
            pod.shape.vector
            for pod in node.pods.values()
            if pod.is_terminating or (pod.app and pod.app.ancestors and policy.allows_victim(pod, pod.app))
        )
        return shape.fits_capacity(node.capacity - node.used + evictable)
