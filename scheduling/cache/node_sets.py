"""Node selection. Shapes with equal node rules and resource names share a `CandidateNodeSet`."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from heapq import heappop, heappush, heapreplace
from weakref import WeakValueDictionary

import numpy as np

from playhead.aggregates.resources import FIELD_WIDTH, Demand, Vector, get_guard_mask
from playhead.aggregates.shapes import KnownShape
from playhead.events.shapes import NodeRules
from playhead.scheduling.cache.label_index import Mask, Scores, select_top_scoring_nodes
from playhead.scheduling.cache.node_table import RANK_MASK, NodeInfo, NodeTable
from playhead.scheduling.cache.wait_condition import WaitCondition

_MAX_HEAPS = 8  # each node update costs one push per heap, so only the most used node sets get one
_MAX_FREED_NODES_SCANNED = 128
_MAX_CACHED_MISSES = 32
_MAX_IDLE_NODE_SETS = 256  # in addition to those in use
_NO_RULES = NodeRules()


class CandidateNodeSet(WaitCondition):
    def __init__(self, node_sets: NodeSetCache, shape: KnownShape) -> None:
        self._node_sets = node_sets
        self._node_table = node_sets.node_table
        self.rules = shape.spec.nodes or _NO_RULES
        self._is_never_schedulable = bool(shape.spec.gates or shape.spec.unsupported)
        self._resource_mask = shape.mask
        self._unit_request_bias = get_guard_mask(shape.mask.bit_length() // FIELD_WIDTH) - (
            shape.mask >> FIELD_WIDTH - 1
        )
        self._version = -1
        self._allowed: Mask = self._node_table.labels.present
        self.scores: list[Scores] = []  # this and `top_scoring_nodes` are recomputed with `allowed`
        self.top_scoring_nodes: Mask = self._allowed
        self._scan_count = 0
        self.heap: list[int] | None = None
        self.freed: dict[NodeInfo, None] = {}
        self.cached_misses: list[Demand] = []  # demands that fit no node since free capacity last increased

    @property
    def allowed(self) -> Mask:
        node_table = self._node_table
        if self._version != node_table.version:
            self._version, self._scan_count = node_table.version, 0
            self._allowed = node_table.labels.match_node_rules(self.rules) & (not self._is_never_schedulable)
            self.scores = node_table.labels.compute_scores(self.rules)
            self.top_scoring_nodes = select_top_scoring_nodes(self._allowed, self.scores)
        return self._allowed

    def get_available_vectors(self) -> list[Vector]:
        return [node_info.free for node_info in self.freed]

    def can_fit(self, demand: Demand) -> bool:
        if len(self.freed) > _MAX_FREED_NODES_SCANNED:
            return self.select_node(demand) is not None
        bias, mask = demand.bias, demand.mask
        return any((node_info.free + bias) & mask == mask for node_info in self.freed)

    def select_node(self, demand: Demand) -> NodeInfo | None:
        """Return the first node, in the configured order, of the top-scoring nodes that fit `demand`."""
        node_table, node_sets = self._node_table, self._node_sets
        if node_table.promoted or node_sets.version != node_table.version:
            node_sets.sync_heaps()
        heap = self.heap
        while heap:
            key = heap[0]
            node_info = node_table.by_rank[key & RANK_MASK]
            if node_info.key > key:
                heapreplace(heap, node_info.key)
            elif node_info.key < key:
                heappop(heap)  # a stale entry: the node was pushed again when its key decreased
            elif (node_info.free + demand.bias) & demand.mask == demand.mask:
                return node_info
            elif (node_info.free + self._unit_request_bias) & self._resource_mask != self._resource_mask:
                heappop(heap)  # a resource is exhausted; pushed again when capacity is freed
            else:
                break
        else:
            if heap is not None and not self.scores:
                return None
        return self._scan_nodes(demand)

    def _scan_nodes(self, demand: Demand) -> NodeInfo | None:
        node_table, allowed = self._node_table, self.allowed
        if any(missed.fits_capacity(demand.vector) for missed in self.cached_misses):
            return None
        self._scan_count += 1
        if self.heap is None and self._scan_count > 16 + len(node_table.by_rank) // 16:
            self._scan_count = 0
            top_scoring_indexes = np.flatnonzero(self.top_scoring_nodes).tolist()
            self._node_sets.assign_heap(
                self, sorted(node_table.by_index[index].key for index in top_scoring_indexes)
            )
        node_info = node_table.select_first_node(
            select_top_scoring_nodes(node_table.filter_by_free_resources(demand, allowed), self.scores)
        )
        if node_info is None:
            smaller = (missed for missed in self.cached_misses if not demand.fits_capacity(missed.vector))
            self.cached_misses = [demand, *smaller][:_MAX_CACHED_MISSES]
            self._node_sets.with_cached_misses[self] = None
        return node_info


class NodeSetCache:
    def __init__(self, node_table: NodeTable) -> None:
        self.node_table = node_table
        self.version = node_table.version
        self._by_rules: WeakValueDictionary[Hashable, CandidateNodeSet] = WeakValueDictionary()
        self._recent: deque[CandidateNodeSet] = deque(maxlen=_MAX_IDLE_NODE_SETS)
        self._with_heap: list[CandidateNodeSet] = []
        self.with_cached_misses: dict[CandidateNodeSet, None] = {}

    def get_node_set(self, shape: KnownShape) -> CandidateNodeSet:
        spec = shape.spec
        key = (spec.nodes, shape.mask, bool(spec.gates or spec.unsupported))
        node_set = self._by_rules.get(key)
        if node_set is None:
            node_set = self._by_rules[key] = CandidateNodeSet(self, shape)
            self._recent.append(node_set)
        return node_set

    def assign_heap(self, node_set: CandidateNodeSet, heap: list[int]) -> None:
        if len(self._with_heap) == _MAX_HEAPS:
            self._with_heap.pop(0).heap = None
        node_set.heap = heap
        self._with_heap.append(node_set)

    def sync_heaps(self) -> None:
        """Push the promoted nodes. A heap detects an increased key lazily, but not a decreased one."""
        node_table = self.node_table
        while self.with_cached_misses:
            self.with_cached_misses.popitem()[0].cached_misses = []
        for node_set in self._with_heap:
            heap = node_set.heap
            if (
                heap is None
                or self.version != node_table.version
                or len(heap) > 4 * len(node_table.by_rank) + 64
            ):
                node_set.heap = None
                continue
            for node_info in node_table.promoted:
                if node_set.top_scoring_nodes[node_info.index]:
                    heappush(heap, node_info.key)
        self._with_heap = [node_set for node_set in self._with_heap if node_set.heap is not None]
        self.version = node_table.version
        node_table.promoted.clear()
