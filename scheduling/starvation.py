"""Reserves nodes for a large pod or gang that later, smaller pods keep bypassing."""

from collections import OrderedDict
from itertools import islice
from typing import Protocol

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.pod_state import PENDING
from playhead.aggregates.shapes import KnownShape
from playhead.events.base import SECOND
from playhead.events.gangs import Gang
from playhead.events.pods import RoomReserved
from playhead.scheduling.cache.label_index import Mask
from playhead.scheduling.cache.node_table import NodeInfo
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.queue.ordering import EquivalenceClass

RESERVATION_DELAY = 2 * SECOND
RESERVATION_DELAY_WHEN_FULL = 30 * SECOND  # if the cluster's total free capacity is insufficient
FIRST_MOVE_DELAY = 60 * SECOND
_MAX_NODES_CHECKED = 256
_MAX_CLASSES_CHECKED = 8  # per allocation, round-robin


class PartialGangRegistry(Protocol):
    """A gang's reservation counts as partial: only one of a set of conflicting gangs may have one."""

    def can_reserve_partially(self, app: Application, gang: Gang) -> bool: ...

    def register_partial_gang(self, app: Application, gang: Gang) -> None: ...


class StarvationGuard:
    """Reserves only when a pod is about to be bypassed, so that equal pods keep their order."""

    def __init__(self, indexes: Indexes, partial_gangs: PartialGangRegistry) -> None:
        self._indexes = indexes
        self._partial_gangs = partial_gangs
        # Classes that fit no node.
        self.equivalence_classes: OrderedDict[EquivalenceClass, None] = OrderedDict()

    def track_classes(
        self, newly_unschedulable: list[EquivalenceClass], removed_classes: list[EquivalenceClass]
    ) -> None:
        self.equivalence_classes.update(
            (equivalence_class, None)
            for equivalence_class in newly_unschedulable
            if equivalence_class.starving
        )
        for equivalence_class in removed_classes:
            self.equivalence_classes.pop(equivalence_class, None)

    def try_reserve_for_starving_pod(self, pod: Pod, shape: KnownShape, node_info: NodeInfo) -> bool:
        """Return whether a node was reserved or a gang requeued. If so, `pod` must select a node again.

        `shape` is that of `pod`, or of another member of its gang.
        """
        for _ in range(min(len(self.equivalence_classes), _MAX_CLASSES_CHECKED)):
            equivalence_class = self.equivalence_classes.popitem(last=False)[0]
            if equivalence_class.starving is None or equivalence_class.wait_condition is None:
                continue
            self.equivalence_classes[equivalence_class] = None
            member, count = equivalence_class.starving
            if (
                equivalence_class.priority >= pod.shape.spec.priority
                and member.shape.fits_capacity(node_info.node.capacity)
                and not member.shape.fits_capacity(node_info.free, shape.mask)
                and self._try_reserve_node(equivalence_class, member, count, pod, node_info)
            ):
                return True
        return False

    def _try_reserve_node(
        self,
        equivalence_class: EquivalenceClass,
        member: Member,
        count: int,
        later_pod: Pod,
        node_info: NodeInfo,
    ) -> bool:
        indexes, now = self._indexes, self._indexes.cluster.now
        ask_group = equivalence_class.ask_groups.peek_first()
        if ask_group is None:
            return False
        pending = ask_group.pods or (
            pod for pod in ask_group.quota_tracker.app.pods.values() if pod.state is PENDING
        )
        # A reservation has its pod's priority, so a gang's is recorded for a pod of the gang's priority.
        pod = next((pod for pod in pending if pod.shape.spec.priority == equivalence_class.priority), None)
        if pod is None or pod.event_number > later_pod.event_number:
            return False
        is_cluster_full = not member.shape.fits_capacity(indexes.nodes.total_free)
        if now - pod.submitted_at < (RESERVATION_DELAY_WHEN_FULL if is_cluster_full else RESERVATION_DELAY):
            return False
        current = indexes.cluster.reservations.get(pod.id)
        entries, moves = (current.rooms, current.moves) if current else ((), 0)
        if ask_group.quota_tracker.nominated:
            return False
        if current and len(entries) >= count:
            # The reserved nodes are not draining, so move one entry. Each move doubles the delay of the next.
            if now - current.since < FIRST_MOVE_DELAY << moves:
                return False
            entries, moves = entries[1:], moves + 1
        if current is None and len(indexes.reservations.by_pod) >= max(1, len(indexes.nodes.by_name) // 2):
            return False
        if node_info.reserved_resources or ask_group.quota_tracker.find_exceeded_limit(member.shape):
            return False
        candidates = indexes.nodes.filter_by_capacity(
            member.shape, indexes.node_filter.compute_permitted_mask(member)
        )
        if not candidates[node_info.index]:
            return False
        app = ask_group.quota_tracker.app
        gang = app.gang if equivalence_class.node_set is None else None
        if gang and not current and not self._partial_gangs.can_reserve_partially(app, gang):
            # Nodes were deleted or a conflicting gang reserved since its last attempt.
            equivalence_class.starving = None
            indexes.scheduling_queue.requeue_class(equivalence_class)
            return True
        chosen = (
            node_info if current else self._find_smallest_shortfall_node(app, member, candidates) or node_info
        )
        # A gang with no placeholder has no timeout, so it would block other gangs indefinitely.
        if not _can_eventually_fit(
            app, member, chosen, foreign_pods_end=gang is None or bool(app.placeholders)
        ):
            return False
        if member.shape.fits_capacity(chosen.free):
            indexes.nodes.freed[chosen] = None  # it already fits, so no later release would trigger a retry
        indexes.reservations.put_reservation(
            RoomReserved(pod.id, (*entries, (chosen.name, member.shape.spec.requests)), now, moves)
        )
        if gang:
            self._partial_gangs.register_partial_gang(app, gang)
        return True

    def _find_smallest_shortfall_node(
        self, app: Application, member: Member, candidates: Mask
    ) -> NodeInfo | None:
        node_infos = islice(
            self._indexes.nodes.sort_by_shortfall(member.shape, candidates), _MAX_NODES_CHECKED
        )
        return next(
            (
                node_info
                for node_info in node_infos
                if not node_info.reserved_resources and _can_eventually_fit(app, member, node_info)
            ),
            None,
        )


def _can_eventually_fit(
    app: Application, member: Member, node_info: NodeInfo, foreign_pods_end: bool = False
) -> bool:
    """Whether `member` fits `node_info` if other gangs' placeholders and foreign pods never end."""
    node = node_info.node
    unavailable = sum(
        placeholder.shape.vector for placeholder in node.placeholders.values() if placeholder.app is not app
    )
    if not foreign_pods_end:
        unavailable += sum(pod.shape.vector for pod in node.pods.values() if pod.app is None)
    return member.shape.fits_capacity(node.capacity - unavailable)
