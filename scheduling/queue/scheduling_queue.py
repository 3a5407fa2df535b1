"""All pending pods, in ask groups and equivalence classes. A class is active or unschedulable."""

from collections.abc import Iterable

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.queue import Queue
from playhead.aggregates.resources import Demand
from playhead.aggregates.state import WaitKey
from playhead.aggregates.wait_scope import PodScope, build_wait_key, get_gang_wait_key, get_pod_scope
from playhead.scheduling.cache.node_sets import CandidateNodeSet, NodeSetCache
from playhead.scheduling.cache.quota import QuotaIndex
from playhead.scheduling.cache.wait_condition import WaitCondition
from playhead.scheduling.queue.heap import HeapEntry
from playhead.scheduling.queue.ordering import AskGroup, EquivalenceClass, QueueSortNode
from playhead.scheduling.queue.unschedulable import UnschedulableSet

# In a fair queue, an application with many ask groups is re-ranked only if its share changed by 5%.
_MANY_ASK_GROUPS = 32
_SHARE_STEP = 0.05


class SchedulingQueue:
    def __init__(self, cluster: Cluster, node_sets: NodeSetCache, quotas: QuotaIndex) -> None:
        self._cluster = cluster
        self._node_sets = node_sets
        self._quotas = quotas
        self._sort_nodes: dict[Queue, QueueSortNode] = {}
        self._root = self._get_sort_node(cluster.queues.root)
        self.equivalence_classes: dict[WaitKey, EquivalenceClass] = {}
        self.ask_groups: dict[Application, dict[tuple[int, PodScope | None], AskGroup]] = {}
        self.enqueued: dict[Pod, AskGroup] = {}
        self.unschedulable_sets: dict[
            WaitCondition, dict[QueueSortNode, UnschedulableSet[EquivalenceClass]]
        ] = {}
        self.newly_unschedulable: dict[EquivalenceClass, None] = {}
        self._unindexed_conditions: dict[WaitCondition, bool] = {}  # value: whether it was notified since
        self.created_classes: list[EquivalenceClass] = []
        self.removed_classes: list[EquivalenceClass] = []
        self._dirty_leaves: dict[QueueSortNode, None] = {}  # leaves that await `update_position`
        self._ranked_shares: dict[Application, float] = {}
        self._notified_node_sets: dict[CandidateNodeSet, None] = {}
        self._sorted_keys = cluster.shapes.selected_keys
        self._keys = frozenset(self._sorted_keys)  # the label keys that are part of a pod's scope

    # Adding and removing pods

    def add_pod(self, pod: Pod, app: Application) -> None:
        shape = pod.shape
        scope = get_pod_scope(self._keys, pod) if self._keys else None
        ask_groups = self.ask_groups.get(app)
        ask_group = ask_groups.get((shape.id, scope)) if ask_groups else None
        if ask_group is not None:
            ask_group.pods[pod] = None
        else:
            key = build_wait_key(app, shape.id, scope)
            equivalence_class = self.equivalence_classes.get(key) or self._create_class(
                key, app, shape.spec.priority, shape, self._node_sets.get_node_set(shape)
            )
            ask_group = self._create_ask_group(app, (shape.id, scope), equivalence_class)
            ask_group.pods[pod] = None
            self._rank_ask_group(ask_group)
        self.enqueued[pod] = ask_group

    def add_gang(self, app: Application, priority: int, demand: Demand) -> EquivalenceClass:
        equivalence_class = self._create_class(get_gang_wait_key(app), app, priority, demand, None)
        self._rank_ask_group(self._create_ask_group(app, (0, None), equivalence_class))
        return equivalence_class

    def remove_pod(self, pod: Pod) -> None:
        ask_group = self.enqueued.pop(pod, None)
        if ask_group is not None:
            del ask_group.pods[pod]
            if not ask_group.pods:
                self._remove_ask_group(ask_group)

    def remove_app(self, app: Application) -> None:
        for ask_group in list(self.ask_groups.get(app, {}).values()):
            for pod in ask_group.pods:
                del self.enqueued[pod]
            self._remove_ask_group(ask_group)

    def has_stale_scope(self, app: Application) -> bool:
        """Whether the scope of `app` has changed since its pods were enqueued."""
        for ask_group in self.ask_groups.get(app, {}).values():
            return bool(ask_group.pods) and ask_group.equivalence_class.key != build_wait_key(
                app, *ask_group.key
            )
        return False

    @property
    def has_stale_keys(self) -> bool:
        return self._sorted_keys is not self._cluster.shapes.selected_keys

    def update_keys(self) -> list[Application]:
        """Adopt the selected label keys. Returns the applications with a pod whose scope that changes."""
        self._sorted_keys = self._cluster.shapes.selected_keys
        previous, self._keys = self._keys, frozenset(self._sorted_keys)
        changed = previous ^ self._keys
        ask_groups = (
            ask_group for pod, ask_group in self.enqueued.items() if not changed.isdisjoint(pod.labels)
        )
        return list(dict.fromkeys(ask_group.quota_tracker.app for ask_group in ask_groups))

    def _get_sort_node(self, queue: Queue) -> QueueSortNode:
        if queue not in self._sort_nodes:
            parent = self._get_sort_node(queue.parent) if queue.parent else None
            self._sort_nodes[queue] = QueueSortNode(self._cluster, queue, parent)
        return self._sort_nodes[queue]

    def _create_class(
        self, key: WaitKey, app: Application, priority: int, demand: Demand, node_set: CandidateNodeSet | None
    ) -> EquivalenceClass:
        equivalence_class = self.equivalence_classes[key] = EquivalenceClass(
            key, self._get_sort_node(app.ancestors[0]), priority, demand, node_set
        )
        self.created_classes.append(equivalence_class)
        return equivalence_class

    def _create_ask_group(
        self, app: Application, group_key: tuple[int, PodScope | None], equivalence_class: EquivalenceClass
    ) -> AskGroup:
        ask_group = self.ask_groups.setdefault(app, {})[group_key] = AskGroup(
            self._quotas.get_tracker(app), equivalence_class, group_key
        )
        return ask_group

    def _remove_ask_group(self, ask_group: AskGroup) -> None:
        app = ask_group.quota_tracker.app
        del self.ask_groups[app][ask_group.key]
        if not self.ask_groups[app]:
            del self.ask_groups[app]
            self._ranked_shares.pop(app, None)
        ask_group.entry = None
        self._rank_class(ask_group.equivalence_class)

    # Ordering

    def peek_ask_group(self) -> AskGroup | None:
        while self._dirty_leaves:
            leaf = self._dirty_leaves.popitem()[0]
            if leaf.requeue_candidates:
                self._requeue_next_classes(leaf)
            leaf.update_position()
        child = self._root.children.peek_first()
        while isinstance(child, QueueSortNode):
            child = child.children.peek_first()
        return None if child is None else child.ask_groups.peek_first()

    def on_pod_allocated(self, ask_group: AskGroup, pod: Pod) -> None:
        """Remove the allocated `pod` from `ask_group`, and re-rank its application."""
        leaf, app = ask_group.equivalence_class.leaf, ask_group.quota_tracker.app
        del self.enqueued[pod], ask_group.pods[pod]
        self._dirty_leaves[leaf] = None
        if not ask_group.pods:
            self._remove_ask_group(ask_group)
        elif len(self.ask_groups[app]) > 1:
            self._rank_ask_group(ask_group)
        if leaf.is_fair:
            self.on_usage_changed(app, leaf.queue)

    def on_usage_changed(self, app: Application, queue: Queue) -> None:
        leaf = self._get_sort_node(queue)
        self._dirty_leaves[leaf] = None
        if leaf.is_fair and (ask_groups := self.ask_groups.get(app)):
            if len(ask_groups) > _MANY_ASK_GROUPS:
                share = leaf.compute_share(app.used)
                if abs(share - self._ranked_shares.get(app, 0.0)) <= share * _SHARE_STEP:
                    return
                self._ranked_shares[app] = share
            for ask_group in ask_groups.values():
                self._rank_ask_group(ask_group)

    def update_scales(self) -> None:
        """Recompute every queue's share after the cluster's capacity changed."""
        for sort_node in self._sort_nodes.values():
            sort_node.update_scales(self._cluster)
            if sort_node.entry is not None:
                self._dirty_leaves[sort_node] = None

    def remove_queue(self, queue: Queue) -> None:
        self._sort_nodes.pop(queue, None)

    def _rank_ask_group(self, ask_group: AskGroup) -> None:
        equivalence_class, app = ask_group.equivalence_class, ask_group.quota_tracker.app
        leaf, oldest_event_number = (
            equivalence_class.leaf,
            next(iter(ask_group.pods)).event_number if ask_group.pods else 0,
        )
        share = leaf.compute_share(app.used) if leaf.is_fair else 0.0
        entry: HeapEntry
        if leaf.policy.priority_first:
            entry = (-equivalence_class.priority, share, app.event_number, oldest_event_number, ask_group)
        elif leaf.is_fair:
            entry = (share, -equivalence_class.priority, app.event_number, oldest_event_number, ask_group)
        else:
            entry = (0, app.event_number, -equivalence_class.priority, oldest_event_number, ask_group)
        equivalence_class.ask_groups.put_item(ask_group, entry)
        self._rank_class(equivalence_class)

    def _rank_class(self, equivalence_class: EquivalenceClass) -> None:
        first = equivalence_class.ask_groups.peek_first()
        if first is None or first.entry is None:
            self._clear_wait_condition(equivalence_class)
            equivalence_class.leaf.remove_child(equivalence_class)
            self._dirty_leaves[equivalence_class.leaf] = None
            del self.equivalence_classes[equivalence_class.key]
            self.removed_classes.append(equivalence_class)
        elif (sort_key := first.entry[:-1]) != equivalence_class.sort_key:
            equivalence_class.sort_key = sort_key
            if equivalence_class.unschedulable_set is not None:
                equivalence_class.unschedulable_set.remove_class(equivalence_class)
                equivalence_class.unschedulable_set.add_class(equivalence_class)
                if equivalence_class.unschedulable_set in equivalence_class.leaf.requeue_candidates:
                    equivalence_class.unschedulable_set.reset_candidates()
                    self._dirty_leaves[equivalence_class.leaf] = None
            elif equivalence_class.wait_condition is None:
                self._activate_class(equivalence_class)

    def _activate_class(self, equivalence_class: EquivalenceClass) -> None:
        equivalence_class.leaf.put_child(
            equivalence_class, equivalence_class.priority, (*equivalence_class.sort_key, equivalence_class)
        )
        self._dirty_leaves[equivalence_class.leaf] = None

    # Unschedulable classes

    def mark_unschedulable(
        self, equivalence_class: EquivalenceClass, wait_condition: WaitCondition, demand: Demand
    ) -> None:
        """Deactivate `equivalence_class`.

        Indexing it is deferred, so capacity that it just failed to use cannot requeue it.
        """
        self._clear_wait_condition(equivalence_class)
        equivalence_class.wait_condition, equivalence_class.demand = wait_condition, demand
        equivalence_class.leaf.remove_child(equivalence_class)
        self._dirty_leaves[equivalence_class.leaf] = None
        self.newly_unschedulable[equivalence_class] = None
        self._unindexed_conditions.setdefault(wait_condition, False)

    def index_unschedulable_classes(self) -> list[EquivalenceClass]:
        newly_unschedulable = list(self.newly_unschedulable)
        self.newly_unschedulable.clear()
        for equivalence_class in newly_unschedulable:
            if (wait_condition := equivalence_class.wait_condition) is not None:
                unschedulable_sets = self.unschedulable_sets.setdefault(wait_condition, {})
                equivalence_class.unschedulable_set = unschedulable_sets[equivalence_class.leaf] = (
                    unschedulable_sets.get(equivalence_class.leaf) or UnschedulableSet(wait_condition)
                )
                equivalence_class.unschedulable_set.add_class(equivalence_class)
        conditions, self._unindexed_conditions = self._unindexed_conditions, {}
        self.notify_capacity_increased(
            wait_condition for wait_condition, was_notified in conditions.items() if was_notified
        )
        return newly_unschedulable

    def requeue_class(self, equivalence_class: EquivalenceClass) -> None:
        self._clear_wait_condition(equivalence_class)
        self._activate_class(equivalence_class)

    def requeue_higher_priorities(self, priority: int) -> None:
        for equivalence_class in self.equivalence_classes.values():
            if equivalence_class.wait_condition is not None and equivalence_class.priority > priority:
                self.requeue_class(equivalence_class)

    def notify_capacity_increased(self, wait_conditions: Iterable[WaitCondition]) -> None:
        for wait_condition in wait_conditions:
            if wait_condition in self._unindexed_conditions:
                self._unindexed_conditions[wait_condition] = True
            for leaf, unschedulable_set in self.unschedulable_sets.get(wait_condition, {}).items():
                unschedulable_set.reset_candidates()
                leaf.requeue_candidates[unschedulable_set] = self._dirty_leaves[leaf] = None

    def notify_freed_nodes(self) -> None:
        freed = self._node_sets.node_table.freed
        for node_set in [
            wait_condition
            for wait_condition in self.unschedulable_sets
            if isinstance(wait_condition, CandidateNodeSet)
        ]:
            allowed = node_set.allowed
            if usable := {node_info: None for node_info in freed if allowed[node_info.index]}:
                node_set.freed |= usable
                self._notified_node_sets[node_set] = None
                self.notify_capacity_increased([node_set])
        freed.clear()

    def clear_freed_nodes(self) -> None:
        """Call when no class is active: the freed nodes then fit no unschedulable class."""
        for node_set in self._notified_node_sets:
            node_set.freed.clear()
        self._notified_node_sets.clear()

    def _requeue_next_classes(self, leaf: QueueSortNode) -> None:
        for unschedulable_set in list(leaf.requeue_candidates):
            if equivalence_class := unschedulable_set.find_next_to_requeue():
                self.requeue_class(equivalence_class)
            else:
                del leaf.requeue_candidates[unschedulable_set]
        self._dirty_leaves.pop(leaf, None)

    def _clear_wait_condition(self, equivalence_class: EquivalenceClass) -> None:
        if (unschedulable_set := equivalence_class.unschedulable_set) is not None:
            unschedulable_set.remove_class(equivalence_class)
            if not unschedulable_set.equivalence_classes:
                equivalence_class.leaf.requeue_candidates.pop(unschedulable_set, None)
                del self.unschedulable_sets[unschedulable_set.wait_condition][equivalence_class.leaf]
                if not self.unschedulable_sets[unschedulable_set.wait_condition]:
                    del self.unschedulable_sets[unschedulable_set.wait_condition]
        if equivalence_class.wait_condition is not None:
            equivalence_class.wait_condition.stop_watching()
        self.newly_unschedulable.pop(equivalence_class, None)
        equivalence_class.wait_condition = equivalence_class.unschedulable_set = None
