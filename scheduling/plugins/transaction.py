"""Applies tentative placements and removals to the indexes, and rolls them back."""

from collections.abc import Hashable

from playhead.aggregates.application import Placeholder, Pod
from playhead.scheduling.cache.node_table import NodeInfo, NodeTable
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.plugins.node_filter import NodeFilter, build_placeholder_member, build_pod_member


class Transaction:
    """Tentative changes to the indexes, rolled back when the `with` block exits."""

    def __init__(self, node_filter: NodeFilter, node_table: NodeTable) -> None:
        self._node_filter = node_filter
        self._node_table = node_table
        self._operations: list[tuple[Hashable, Member, NodeInfo, int]] = []
        self._assumed_members: list[tuple[Hashable, Member]] = []

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, *_: object) -> None:
        self.roll_back_to(0)
        while self._assumed_members:
            self._node_filter.set_member_node(*self._assumed_members.pop(), None, tentative=True)

    def assume_volumes(self, member: Member, node: str) -> None:
        """Count only the volumes of `member`, whose capacity on `node` is already reserved."""
        if member.shape.spec.claims and (node_info := self._node_table.by_name.get(node)):
            self._assumed_members.append((object(), member))
            self._node_filter.assume_volumes(*self._assumed_members[-1], node_info)

    def assume_nominated_member(self, member: Member, node: str) -> None:
        """Count `member`, whose capacity on `node` is already reserved, in the pod counts and volumes."""
        if node in self._node_table.by_name:
            self._assumed_members.append((object(), member))
            self._node_filter.set_member_node(*self._assumed_members[-1], node, tentative=True)

    @property
    def depth(self) -> int:
        return len(self._operations)

    def roll_back_to(self, depth: int) -> None:
        while len(self._operations) > depth:
            self.undo_last_operation()

    def add_member(self, member: Member, node_info: NodeInfo) -> None:
        self._operations.append((object(), member, node_info, 1))
        self._apply_operation(*self._operations[-1])

    def remove_occupant(self, occupant: Pod | Placeholder, node_info: NodeInfo) -> None:
        member = (
            build_pod_member(occupant) if isinstance(occupant, Pod) else build_placeholder_member(occupant)
        )
        self._operations.append((occupant, member, node_info, -1))
        self._apply_operation(*self._operations[-1])

    def undo_last_operation(self) -> None:
        key, member, node_info, sign = self._operations.pop()
        self._apply_operation(key, member, node_info, -sign)

    def _apply_operation(self, key: Hashable, member: Member, node_info: NodeInfo, sign: int) -> None:
        self._node_table.reserve_tentatively(node_info, sign * member.shape.vector)
        if self._node_filter.has_dynamic_filters:
            self._node_filter.set_member_node(
                key, member, node_info.name if sign > 0 else None, tentative=True
            )
