"""Free capacity by node, as packed integers for single lookups and as arrays for scans."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.node import Node
from playhead.aggregates.resources import FIELD_MASK, FIELD_WIDTH, Demand, Vector, get_amount, get_guard_mask
from playhead.common.quantities import MAX_AMOUNT
from playhead.events.nodes import NodeSpec
from playhead.scheduling.cache.label_index import LabelIndex, Mask

Amounts = NDArray[np.int64]

# A node's key is its weighted usage, with its rank by name in the low bits. The lowest key is tried first.
RANK_BITS = 24
RANK_MASK = (1 << RANK_BITS) - 1
FULL_USAGE = 1 << 30


class NodeInfo:
    """A node's row. `reserved_resources` covers reservations, nominations and tentative placements."""

    __slots__ = ("free", "index", "key", "name", "node", "rank", "reserved_resources", "spec", "weights")

    def __init__(self, index: int, node: Node, spec: NodeSpec) -> None:
        self.index = index
        self.name = node.name
        self.node = node
        self.spec = spec
        self.reserved_resources: Vector = 0
        self.free: Vector = 0
        self.weights: list[tuple[int, float]] = []
        self.rank = self.key = 0


class NodeTable:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        config = cluster.config
        self._is_binpacking = config is not None and config.node_order == "binpacking"
        self._weights = (config and config.node_weights) or {"cpu": 1.0, "memory": 1.0}
        self.by_name: dict[str, NodeInfo] = {}
        self.by_index: dict[int, NodeInfo] = {}
        self.by_rank: list[NodeInfo] = []
        self.labels = LabelIndex()
        self.version = 0  # incremented when a node is added or removed, or its spec changes
        self.total_free: Vector = 0
        self.freed: dict[NodeInfo, None] = {}  # nodes that may fit a pod that they did not fit before
        self.promoted: list[NodeInfo] = []  # nodes whose key decreased or whose free capacity increased
        self.keys: Amounts = np.zeros(self.labels.size, np.int64)
        self._free: dict[int, Amounts] = {}
        self._capacity: dict[int, Amounts] = {}
        self._stale: dict[int, NodeInfo] = {}
        self._unused_indexes: list[int] = []
        self._guards = 0  # guard bits of every resource that a node has

    def sync_nodes(self, node_names: list[str]) -> None:
        """Add, update or remove the rows of `node_names` to match the cluster state."""
        node_list_changed = False
        for name in node_names:
            node, node_info = self._cluster.nodes.get(name), self.by_name.get(name)
            if node_info is not None and (node is not node_info.node or node_info.node.spec is None):
                self._remove_node(node_info)
                node_info, node_list_changed = None, True
            if node is None or node.spec is None:
                continue
            if node_info is None:
                index = self._unused_indexes.pop() if self._unused_indexes else len(self.by_index)
                node_info = self.by_name[name] = self.by_index[index] = NodeInfo(index, node, node.spec)
                self._index_node_spec(node_info)
                node_list_changed = True
            elif node_info.spec is not node.spec:
                self.labels.remove_node(node_info.index, node_info.name, node_info.spec)
                node_info.spec = node.spec
                self._index_node_spec(node_info)
            self.update_node(node_info)
        if node_list_changed:
            self._rank_nodes()

    def update_node(self, node_info: NodeInfo, tentative: Vector = 0) -> None:
        """Recompute `node_info.free` and `node_info.key`.

        If a resource increased, excluding `tentative`, add the node to `freed`. Each increase is reported
        once.
        """
        node, guard = node_info.node, self._guards
        used = node.used + node_info.reserved_resources
        free = node.capacity - used
        change = free - node_info.free
        if (guard - change - tentative) & guard != guard:
            self.freed[node_info] = None
            self.promoted.append(node_info)
        self.total_free += change
        node_info.free = free
        usage = 0.5
        for shift, weight in node_info.weights:
            usage += (used >> shift & FIELD_MASK) * weight
        key = int(usage) << RANK_BITS | node_info.rank
        if key < node_info.key:
            self.promoted.append(node_info)
        node_info.key = key
        self._stale[node_info.index] = node_info

    def reserve_tentatively(self, node_info: NodeInfo, vector: Vector) -> None:
        """Add `vector` to `reserved_resources`. A negative `vector` requeues no pending pod."""
        node_info.reserved_resources += vector
        self.update_node(node_info, tentative=vector)
        self.promoted.append(node_info)

    def get_free_column(self, resource_index: int) -> Amounts:
        self._flush_stale_rows()
        column = self._free.get(resource_index)
        return np.zeros(self.labels.size, np.int64) if column is None else column

    def get_capacity_column(self, resource_index: int) -> Amounts:
        column = self._capacity.get(resource_index)
        return np.zeros(self.labels.size, np.int64) if column is None else column

    def filter_by_free_resources(self, demand: Demand, node_mask: Mask) -> Mask:
        for resource_index, requested in demand.amounts:
            node_mask = node_mask & (self.get_free_column(resource_index) >= requested)
        return node_mask

    def filter_by_capacity(self, demand: Demand, node_mask: Mask) -> Mask:
        for resource_index, requested in demand.amounts:
            node_mask = node_mask & (self.get_capacity_column(resource_index) >= requested)
        return node_mask

    def sort_by_shortfall(self, demand: Demand, node_mask: Mask) -> Iterator[NodeInfo]:
        """Order the nodes in `node_mask` by the summed fractions of `demand` that they lack, then by name."""
        rows = np.flatnonzero(node_mask)
        shortfall = sum(
            np.maximum(1 - self.get_free_column(resource_index)[rows] / requested, 0)
            for resource_index, requested in demand.amounts
        )
        order = np.argsort(
            (np.minimum(shortfall, 1000) * 2**20).astype(np.int64) << RANK_BITS | self.keys[rows] & RANK_MASK
        )
        return (self.by_index[int(row)] for row in rows[order])

    def select_first_node(self, node_mask: Mask) -> NodeInfo | None:
        self._flush_stale_rows()
        index = int(np.where(node_mask, self.keys, MAX_AMOUNT + 1).argmin())
        return self.by_index[index] if node_mask[index] else None

    def _flush_stale_rows(self) -> None:
        if not self._stale:
            return
        for index, node_info in self._stale.items():
            self.keys[index] = max(-MAX_AMOUNT, min(node_info.key, MAX_AMOUNT))
            for resource_index, column in self._free.items():
                column[index] = max(get_amount(node_info.free, resource_index), -MAX_AMOUNT)
        self._stale.clear()

    def _index_node_spec(self, node_info: NodeInfo) -> None:
        self.labels.add_node(node_info.index, node_info.name, node_info.spec)
        self._grow_arrays()
        resource_registry = self._cluster.resource_registry
        for name in ("pods", *node_info.spec.capacity):
            if resource_registry.get_index(name) not in self._capacity:
                for columns in (self._capacity, self._free):
                    columns[resource_registry.get_index(name)] = np.zeros(self.labels.size, np.int64)
        self._guards = get_guard_mask(len(resource_registry.names))
        for resource_index, column in self._capacity.items():
            column[node_info.index] = get_amount(node_info.node.capacity, resource_index)
        sizes = {name: size for name in self._weights if (size := node_info.spec.capacity.get(name))}
        scale = (-FULL_USAGE if self._is_binpacking else FULL_USAGE) / (
            sum(self._weights[n] for n in sizes) or 1
        )
        node_info.weights = [
            (resource_registry.get_index(n) * FIELD_WIDTH, scale * self._weights[n] / size)
            for n, size in sizes.items()
        ]
        self.freed[node_info] = None
        self.version += 1

    def _grow_arrays(self) -> None:
        if padding := self.labels.size - len(self.keys):
            self.keys = np.pad(self.keys, (0, padding))
            for columns in (self._capacity, self._free):
                columns.update(
                    {
                        resource_index: np.pad(column, (0, padding))
                        for resource_index, column in columns.items()
                    }
                )

    def _remove_node(self, node_info: NodeInfo) -> None:
        self.labels.remove_node(node_info.index, node_info.name, node_info.spec)
        del self.by_name[node_info.name], self.by_index[node_info.index]
        self._unused_indexes.append(node_info.index)
        self._stale.pop(node_info.index, None)
        self.freed.pop(node_info, None)
        self.total_free -= node_info.free
        self.version += 1

    def _rank_nodes(self) -> None:
        self.by_rank = [self.by_name[name] for name in sorted(self.by_name)]
        for rank, node_info in enumerate(self.by_rank):
            node_info.rank, node_info.key = rank, node_info.key & ~RANK_MASK | rank
        indexes = [node_info.index for node_info in self.by_rank]
        self.keys[indexes] = self.keys[indexes] & ~RANK_MASK | np.arange(len(indexes))
