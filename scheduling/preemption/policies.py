"""Preemption policies: which pods a preemptor may evict."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple, Protocol

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.queue import Queue
from playhead.aggregates.resources import Vector, get_amount
from playhead.events.queues import RECOVERY_QUEUE
from playhead.scheduling.preemption.protection import Protection, ProtectionRule


class ProjectedUsage:
    """Each queue's usage after terminating pods have ended and preemptors are allocated."""

    def __init__(self, cluster: Cluster) -> None:
        self._resource_registry = cluster.resource_registry
        self._deltas: Counter[Queue] = Counter()
        self.stuck_terminating: Counter[Queue] = Counter()  # counted against a max only

    def add_usage(self, app: Application, vector: Vector) -> None:
        for queue in app.ancestors:
            self._deltas[queue] += vector

    def get_usage(self, queue: Queue, name: str, additional: Vector = 0) -> int:
        return get_amount(
            queue.used + self._deltas[queue] + additional, self._resource_registry.get_index(name)
        )

    def list_requested_names(self, names: Iterable[str], vector: Vector) -> list[str]:
        return [name for name in names if get_amount(vector, self._resource_registry.get_index(name))]

    def compute_excess(self, queue: Queue, name: str, additional: Vector) -> int:
        return max(
            0,
            self.get_usage(queue, name, additional + self.stuck_terminating[queue])
            - queue.spec.quota.max[name],
        )

    def compute_max_shortfall(self, app: Application, additional: Vector) -> Vector:
        """Return the largest amounts by which `additional` exceeds the max of a queue of `app`."""
        excess: dict[str, int] = {}
        for queue in app.ancestors:
            for name in self.list_requested_names(queue.spec.quota.max, additional):
                excess[name] = max(excess.get(name, 0), self.compute_excess(queue, name, additional))
        return self._resource_registry.pack_resources(excess)

    def exceeds_max(self, queue: Queue, additional: Vector) -> bool:
        return any(
            self.compute_excess(queue, name, additional)
            for name in self.list_requested_names(queue.spec.quota.max, additional)
        )

    def keeps_guarantee(self, queue: Queue, vector: Vector, shortfall: Vector, is_borrowing: bool) -> bool:
        """Whether `queue` keeps every guarantee that it has reached after evicting `vector`.

        It must have reached the guarantee of one resource in `shortfall`, or of all of them if the preemptor
        `is_borrowing`. Otherwise a replacement could preempt back.
        """
        guaranteed = queue.spec.quota.guaranteed
        names = self.list_requested_names(guaranteed, vector)
        if not names:
            return True
        reached = {name for name in names if self.get_usage(queue, name) >= guaranteed[name]}
        contended = self.list_requested_names(names, shortfall)
        if reached.isdisjoint(contended or names) or (is_borrowing and not reached.issuperset(contended)):
            return False
        return all(self.get_usage(queue, name, -vector) >= guaranteed[name] for name in reached)


class PreemptionKind(Enum):
    """Each value is the template of the clause that ends a victim's message."""

    DAEMON_SET = "a DaemonSet pod needs this node"
    GUARANTEE = "queue {queue_path} is under its guarantee"
    PRIORITY = (
        "the preemptor has a higher priority ({priority}), and its queue has preemption.priority enabled"
    )
    QUOTA = "queue {queue_path} is above its max"


class PreemptionReason(NamedTuple):
    """What entitles a preemptor to evict pods."""

    kind: PreemptionKind
    queue_path: str = ""
    priority: int = 0

    def format_message(self) -> str:
        return self.kind.value.format(queue_path=self.queue_path, priority=self.priority)


class PreemptionPolicy(Protocol):
    @property
    def reason(self) -> PreemptionReason: ...

    def allows_victim(self, pod: Pod, app: Application) -> bool: ...

    def get_protection(self, app: Application) -> Protection:
        """Return the rule that protects a pod of `app` for which `allows_victim` is False."""

    def get_protected_queues(self, app: Application) -> Sequence[Queue]:
        """Return the queues that must keep their guarantee when a pod of `app` is evicted."""


def get_reclaimable_names(policy: PreemptionPolicy) -> Sequence[str]:
    """Return the only resources that justify an eviction under `policy`. Empty if any resource does."""
    return policy.reclaimable_names if isinstance(policy, GuaranteePolicy) else ()


def is_reclaimable(
    policy: PreemptionPolicy, projected_usage: ProjectedUsage, vector: Vector, shortfall: Vector
) -> bool:
    """Whether `policy` may evict a pod that uses `vector` for a resource in `shortfall`."""
    names = get_reclaimable_names(policy)
    return not names or bool(
        projected_usage.list_requested_names(projected_usage.list_requested_names(names, shortfall), vector)
    )


def find_violated_guarantee(
    policy: PreemptionPolicy,
    projected_usage: ProjectedUsage,
    app: Application,
    vector: Vector,
    shortfall: Vector,
) -> Queue | None:
    """Return the queue whose guarantee forbids evicting `vector` of `app` for `shortfall`, or None."""
    is_borrowing = bool(get_reclaimable_names(policy))
    for queue in policy.get_protected_queues(app):
        if not projected_usage.keeps_guarantee(queue, vector, shortfall, is_borrowing):
            return queue
    return None


def could_preempt(
    policy: PreemptionPolicy,
    projected_usage: ProjectedUsage,
    pod: Pod,
    app: Application,
    vector: Vector,
    shortfall: Vector,
) -> bool:
    """Whether the pending `pod` could be evicted for `shortfall` if it were running and used `vector`."""
    if not policy.allows_victim(pod, app) or not is_reclaimable(policy, projected_usage, vector, shortfall):
        return False
    projected_usage.add_usage(app, vector)
    is_preemptible = find_violated_guarantee(policy, projected_usage, app, vector, shortfall) is None
    projected_usage.add_usage(app, -vector)
    return is_preemptible


class DaemonSetPolicy(NamedTuple):
    priority: int

    @property
    def reason(self) -> PreemptionReason:
        return PreemptionReason(PreemptionKind.DAEMON_SET)

    def allows_victim(self, pod: Pod, app: Application) -> bool:
        return pod.shape.spec.priority <= self.priority

    def get_protection(self, app: Application) -> Protection:
        return Protection(ProtectionRule.HIGHER_PRIORITY)

    def get_protected_queues(self, app: Application) -> Sequence[Queue]:
        return ()


class PriorityPolicy(NamedTuple):
    preemptor: Application
    priority: int

    @property
    def reason(self) -> PreemptionReason:
        return PreemptionReason(PreemptionKind.PRIORITY, priority=self.priority)

    def allows_victim(self, pod: Pod, app: Application) -> bool:
        same_queue = app.ancestors[0] is self.preemptor.ancestors[0]
        return same_queue and app is not self.preemptor and pod.shape.spec.priority < self.priority

    def get_protection(self, app: Application) -> Protection:
        if app.ancestors[0] is not self.preemptor.ancestors[0]:
            return Protection(ProtectionRule.OTHER_QUEUE, self.preemptor.queue_path)
        if app is self.preemptor:
            return Protection(ProtectionRule.SAME_APPLICATION)
        return Protection(ProtectionRule.EQUAL_OR_HIGHER_PRIORITY)

    def get_protected_queues(self, app: Application) -> Sequence[Queue]:
        return ()


class QuotaPolicy(NamedTuple):
    queue: Queue

    @property
    def reason(self) -> PreemptionReason:
        return PreemptionReason(PreemptionKind.QUOTA, self.queue.path)

    def allows_victim(self, pod: Pod, app: Application) -> bool:
        return self.queue in app.ancestors

    def get_protection(self, app: Application) -> Protection:
        return Protection(ProtectionRule.OTHER_QUEUE, self.queue.path)

    def get_protected_queues(self, app: Application) -> Sequence[Queue]:
        return app.ancestors[: app.ancestors.index(self.queue) + 1]


class GuaranteePolicy:
    def __init__(
        self,
        preemptor: Application,
        priority: int,
        guaranteed_queue: Queue,
        fence: Queue,
        reclaimable_names: Sequence[str],
    ) -> None:
        # The resources within their guarantee, if the preemptor exceeds that of another. Otherwise empty.
        self.reclaimable_names = reclaimable_names
        self.reason = PreemptionReason(PreemptionKind.GUARANTEE, guaranteed_queue.path)
        self._ancestors = preemptor.ancestors
        self._priority = priority
        self._guaranteed_queue = guaranteed_queue
        self._fence = fence
        self._max_priorities: dict[Queue, float] = {}

    @classmethod
    def list_eligible(
        cls, projected_usage: ProjectedUsage, app: Application, priority: int, requested: Vector
    ) -> "list[GuaranteePolicy]":
        """Return a policy for each queue whose guarantee covers a resource in `requested`.

        Each resource is judged by the nearest queue of `app` that guarantees it.
        """
        judged_names: set[str] = set()
        covered: dict[Queue, list[str]] = {}
        is_borrowing = False
        for queue in app.ancestors:
            guaranteed = queue.spec.quota.guaranteed
            for name in projected_usage.list_requested_names(guaranteed, requested):
                if name in judged_names:
                    continue
                judged_names.add(name)
                if projected_usage.get_usage(queue, name, requested) > guaranteed[name]:
                    is_borrowing = True
                else:
                    covered.setdefault(queue, []).append(name)
            if covered and not is_borrowing:
                break
        if not covered:
            return []
        fences = (
            queue
            for queue in app.ancestors
            if queue.spec.policy.preemption == "fence" or projected_usage.exceeds_max(queue, requested)
        )
        fence = next(fences, app.ancestors[-1])
        return [
            cls(app, priority, queue, fence, names if is_borrowing else ())
            for queue, names in covered.items()
            if queue not in fence.ancestors
        ]

    def allows_victim(self, pod: Pod, app: Application) -> bool:
        return pod.shape.spec.priority <= self.get_max_victim_priority(app.ancestors[0])

    def get_protection(self, app: Application) -> Protection:
        return self._find_queue_protection(app.ancestors[0]) or Protection(ProtectionRule.HIGHER_PRIORITY)

    def get_protected_queues(self, app: Application) -> Sequence[Queue]:
        return [queue for queue in app.ancestors if queue not in self._ancestors]

    def get_max_victim_priority(self, leaf: Queue) -> float:
        """Return the highest priority that a victim in `leaf` may have."""
        if leaf not in self._max_priorities:
            self._max_priorities[leaf] = self._compute_max_victim_priority(leaf)
        return self._max_priorities[leaf]

    def _find_queue_protection(self, leaf: Queue) -> Protection | None:
        """Return the rule that protects the pods in `leaf` at any priority, or None."""
        if self._guaranteed_queue in leaf.ancestors:
            return Protection(ProtectionRule.SAME_GUARANTEE, self._guaranteed_queue.path)
        if leaf.spec.policy.preemption == "disabled" or leaf.path == RECOVERY_QUEUE:
            return Protection(ProtectionRule.PREEMPTION_DISABLED, leaf.path)
        if self._fence in leaf.ancestors:
            return None
        if self._fence.spec.policy.preemption == "fence":
            return Protection(ProtectionRule.OUTSIDE_FENCE, self._fence.path)
        return Protection(ProtectionRule.OUTSIDE_FULL_QUEUE, self._fence.path)

    def _compute_max_victim_priority(self, leaf: Queue) -> float:
        if self._find_queue_protection(leaf):
            return float("-inf")
        priority = self._priority
        for queue in self._ancestors:
            if queue not in leaf.ancestors:
                policy = queue.spec.policy
                priority = policy.priority_offset + (0 if policy.priority_fence else priority)
        for queue in reversed(leaf.ancestors):
            if queue not in self._ancestors:
                policy = queue.spec.policy
                if policy.priority_fence:
                    return float("inf" if policy.priority_offset <= priority else "-inf")
                priority -= policy.priority_offset
        return priority
