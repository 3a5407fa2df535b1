"""The resources that other schedulers' pods use on each node."""

from collections.abc import Iterable

from playhead.aggregates.resources import Vector, get_amount
from playhead.scheduling.cache.node_table import Amounts, NodeTable


class ForeignUsage:
    """Updated lazily, since only waiting gangs read it."""

    def __init__(self, node_table: NodeTable) -> None:
        self._node_table = node_table
        self._by_node: dict[str, Vector] = {}
        self._stale_nodes: set[str] = set()
        self._columns: dict[int, Amounts] = {}
        self._node_table_version = -1
        self._total: Vector = 0

    def invalidate_nodes(self, node_names: Iterable[str]) -> None:
        self._stale_nodes.update(node_names)
        if len(self._stale_nodes) > 2 * len(self._node_table.by_name):  # deleted nodes must not accumulate
            self.refresh_usage()

    def refresh_usage(self) -> bool:
        """Recompute the invalidated nodes. Return whether the usage of any has changed."""
        has_changed = False
        while self._stale_nodes:
            node_info = self._node_table.by_name.get(name := self._stale_nodes.pop())
            pods = node_info.node.pods.values() if node_info else ()
            used = sum(pod.shape.vector for pod in pods if pod.app is None)
            if change := used - self._by_node.pop(name, 0):
                has_changed, self._total = True, self._total + change
            if used:
                self._by_node[name] = used
        if has_changed or self._node_table_version != self._node_table.version:
            self._columns, self._node_table_version = {}, self._node_table.version
        return has_changed

    def get_total(self) -> Vector:
        self.refresh_usage()
        return self._total

    def get_remaining_column(self, resource_index: int) -> Amounts:
        """Return each node's capacity minus the usage. The caller must not modify it."""
        self.refresh_usage()
        if resource_index not in self._columns:
            column = self._columns[resource_index] = self._node_table.get_capacity_column(
                resource_index
            ).copy()
            for name, used in self._by_node.items():
                row = self._node_table.by_name[name].index
                column[row] = max(0, int(column[row]) - get_amount(used, resource_index))
        return self._columns[resource_index]
