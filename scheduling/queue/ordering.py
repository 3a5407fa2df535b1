"""Scheduling order: queues by priority and share, applications by the leaf's policy, then pods by age.

An `AskGroup` is one application's pending pods of one shape and scope. An `EquivalenceClass` is all such
groups in one leaf queue. What blocks its first pod blocks all, so it is marked unschedulable as a unit.
"""

from __future__ import annotations

from collections import Counter, OrderedDict

from playhead.aggregates.application import Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.queue import Queue
from playhead.aggregates.resources import FIELD_MASK, FIELD_WIDTH, Demand, Vector, get_amount
from playhead.aggregates.state import WaitKey
from playhead.aggregates.wait_scope import PodScope
from playhead.scheduling.cache.node_sets import CandidateNodeSet
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.cache.quota import QuotaTracker
from playhead.scheduling.cache.wait_condition import WaitCondition
from playhead.scheduling.queue.heap import HeapEntry, HeapItem, LazyHeap
from playhead.scheduling.queue.unschedulable import UnschedulableSet

_INT32 = 2**31


class AskGroup(HeapItem):
    """The group of a reserving gang represents the entire gang, and has no `pods`."""

    __slots__ = ("equivalence_class", "key", "pods", "quota_tracker")

    def __init__(
        self,
        quota_tracker: QuotaTracker,
        equivalence_class: EquivalenceClass,
        key: tuple[int, PodScope | None],
    ) -> None:
        self.key = key  # the shape id and the pod scope
        self.entry = None
        self.quota_tracker = quota_tracker
        self.equivalence_class = equivalence_class
        self.pods: OrderedDict[Pod, None] = OrderedDict()


class EquivalenceClass(HeapItem):
    __slots__ = (
        "ask_groups",
        "demand",
        "key",
        "leaf",
        "node_set",
        "sort_key",
        "starving",
        "unschedulable_set",
        "wait_condition",
    )

    def __init__(
        self,
        key: WaitKey,
        leaf: QueueSortNode,
        priority: int,
        demand: Demand,
        node_set: CandidateNodeSet | None,
    ) -> None:
        self.entry = None
        self.priority = priority
        self.key = key
        self.leaf = leaf
        self.demand = demand  # requeued only when this fits `wait_condition`
        self.node_set = node_set  # None for a gang
        self.ask_groups: LazyHeap[AskGroup] = LazyHeap()
        self.sort_key: HeapEntry = ()  # the sort key of its first ask group
        self.wait_condition: WaitCondition | None = None  # set while it is unschedulable
        self.unschedulable_set: UnschedulableSet[EquivalenceClass] | None = None
        self.starving: tuple[Member, int] | None = None  # a member that fits no node, and the count


class QueueSortNode(HeapItem):
    """A queue in the ordering tree. It is in its parent's heap while any class below it is active."""

    __slots__ = (
        "_priority_counts",
        "_scales",
        "children",
        "is_fair",
        "parent",
        "policy",
        "queue",
        "requeue_candidates",
    )

    def __init__(self, cluster: Cluster, queue: Queue, parent: QueueSortNode | None) -> None:
        self.entry = None
        self.priority = 0
        self.queue = queue
        self.parent = parent
        self.policy = queue.spec.policy
        self.is_fair = self.policy.order == "fair"
        self.children: LazyHeap[QueueSortNode | EquivalenceClass] = LazyHeap()
        # The sets that may contain classes that now fit.
        self.requeue_candidates: dict[UnschedulableSet[EquivalenceClass], None] = {}
        # Unless priority sorts first, the first child may not have the highest priority.
        self._priority_counts: Counter[int] | None = None if self.policy.priority_first else Counter()
        self.update_scales(cluster)

    def update_scales(self, cluster: Cluster) -> None:
        """Recompute the share denominators: the guarantee, else the nearest max, else cluster capacity."""
        quotas = [self.queue.spec.quota.guaranteed, *(queue.spec.quota.max for queue in self.queue.ancestors)]
        self._scales = []
        for resource_index, name in enumerate(cluster.resource_registry.names):
            size = next(
                (quota[name] for quota in quotas if name in quota),
                get_amount(cluster.capacity, resource_index),
            )
            if size or any(name in quota for quota in quotas):
                self._scales.append((resource_index * FIELD_WIDTH, 1 / (size or 1)))

    def compute_share(self, used: Vector) -> float:
        share = 0.0
        for shift, scale in self._scales:
            resource_share = (used >> shift & FIELD_MASK) * scale
            if resource_share > share:
                share = resource_share
        return share

    def put_child(self, child: QueueSortNode | EquivalenceClass, priority: int, entry: HeapEntry) -> None:
        if self._priority_counts is not None:
            self.remove_child(child)
            self._priority_counts[priority] += 1
        child.priority = priority
        self.children.put_item(child, entry)

    def remove_child(self, child: QueueSortNode | EquivalenceClass) -> None:
        if self._priority_counts is not None and child.entry is not None:
            self._priority_counts -= Counter([child.priority])
        child.entry = None

    def update_position(self) -> None:
        """Update the heap entries of this node and its ancestors after its children or usage changed."""
        sort_node = self
        while (parent := sort_node.parent) is not None:
            first = sort_node.children.peek_first()
            if first is None:
                parent.remove_child(sort_node)
            else:
                policy, queue = sort_node.policy, sort_node.queue
                priority = (
                    first.priority if sort_node._priority_counts is None else max(sort_node._priority_counts)
                )
                if policy.priority_fence:
                    priority = policy.priority_offset
                elif policy.priority_offset:
                    priority = max(-_INT32, min(priority + policy.priority_offset, _INT32 - 1))
                share = sort_node.compute_share(queue.used)
                if parent._priority_counts is None:
                    sort_node.priority = priority
                    parent.children.put_item(sort_node, (-priority, share, queue.path, sort_node))
                else:
                    parent.put_child(sort_node, priority, (share, -priority, queue.path, sort_node))
            sort_node = parent
