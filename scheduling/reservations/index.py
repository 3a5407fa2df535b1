"""Applies the recorded reservations to the node table and, for preemption, to the quotas."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from playhead.aggregates.application import Application
from playhead.aggregates.pod_state import PENDING
from playhead.aggregates.resources import ONE_POD, Vector
from playhead.events.gangs import GangPhase
from playhead.events.pods import ReservationDropped, RoomReserved
from playhead.scheduling.cache.node_table import NodeInfo, NodeTable
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.cache.quota import Limit, QuotaIndex, QuotaTracker, ResourceLimit
from playhead.scheduling.journal import Journal
from playhead.scheduling.plugins.node_filter import NodeFilter, build_pod_member


class Reservation(NamedTuple):
    event: RoomReserved
    quota_tracker: QuotaTracker
    entries: list[tuple[NodeInfo, Vector]]
    nominated_members: list[tuple[Member, str]]  # with their nodes; empty without dynamic filters

    @property
    def node_infos(self) -> list[NodeInfo]:
        return [node_info for node_info, _ in self.entries]

    @property
    def nominated(self) -> Vector:
        """Resources charged to quota: the sum of `entries` for a preemption reservation, otherwise 0."""
        return sum(vector for _, vector in self.entries) if self.event.for_preemption else 0


class ReservationIndex:
    def __init__(
        self,
        journal: Journal,
        node_table: NodeTable,
        node_filter: NodeFilter,
        quotas: QuotaIndex,
        notify_capacity_increased: Callable[[list[Limit]], None],
    ) -> None:
        self._journal = journal
        self._cluster = journal.cluster
        self._node_table = node_table
        self._node_filter = node_filter
        self._quotas = quotas
        self._notify_capacity_increased = notify_capacity_increased
        self.by_pod: dict[str, Reservation] = {}
        self.total: Vector = 0
        self.for_starvation: dict[str, Reservation] = {}  # those that are not for preemption
        self.active: dict[str, Reservation] = {}  # retried after any change
        self._inactive: dict[str, dict[str, Reservation]] = {}  # the others, by node
        self._by_app: dict[Application, dict[str, None]] = {}

    def deactivate_reservation(self, reservation: Reservation) -> None:
        """Skip `reservation` until its node or pod changes. Thousands may await their victims at once."""
        pod = reservation.event.pod
        self._inactive.setdefault(reservation.node_infos[0].name, {})[pod] = self.active.pop(pod)

    def activate_on_nodes(self, nodes: Iterable[str]) -> None:
        if self._inactive:
            for node in nodes:
                self.active |= self._inactive.pop(node, {})

    def sync_pod(self, pod: str) -> None:
        event, old, node_table = self._cluster.reservations.get(pod), self.by_pod.get(pod), self._node_table
        if old is not None:
            self.activate_on_nodes(node for node, _ in old.event.rooms)
        if event is (old.event if old else None):
            return
        new = None
        if old is not None:
            del self.by_pod[pod], self.active[pod], self._by_app[old.quota_tracker.app][pod]
            self.for_starvation.pop(pod, None)
            if not self._by_app[old.quota_tracker.app]:
                del self._by_app[old.quota_tracker.app]
        if event is not None and (app := self._cluster.pods[pod].app) is not None:
            pack = self._cluster.resource_registry.pack_resources
            entries = [
                (node_table.by_name[n], pack(resources) + ONE_POD)
                for n, resources in event.rooms
                if n in node_table.by_name
            ]
            new = self.by_pod[pod] = self.active[pod] = Reservation(
                event, self._quotas.get_tracker(app), entries, self._list_nominated_members(event, app)
            )
            self._by_app.setdefault(app, {})[pod] = None
            if not event.for_preemption:
                self.for_starvation[pod] = new
        changes = [(reservation, sign) for reservation, sign in ((old, -1), (new, 1)) if reservation]
        for reservation, sign in changes:
            self._count_nominated_members(reservation, sign, tentative=False)
            reservation.quota_tracker.nominated += sign * reservation.nominated
            for node_info, vector in reservation.entries:
                if old is None:
                    # Or the reservation would mask capacity that was just freed.
                    node_table.update_node(node_info)
                node_info.reserved_resources += sign * vector
                self.total += sign * vector
        for reservation, _ in changes:
            if reservation.event.for_preemption:
                self._notify_capacity_increased(reservation.quota_tracker.sync_usage())
            for node_info in reservation.node_infos:
                if node_table.by_name.get(node_info.name) is node_info:
                    node_table.update_node(node_info)

    def _list_nominated_members(self, event: RoomReserved, app: Application) -> list[tuple[Member, str]]:
        """Return the preempting members, whose host ports and anti-affinity other pods must respect."""
        if not (event.for_preemption and self._node_filter.has_dynamic_filters):
            return []
        pods = app.pods.values() if app.gang_phase is GangPhase.GATHERING else [self._cluster.pods[event.pod]]
        pending, placements = [pod for pod in pods if pod.state is PENDING], []
        for node, resources in event.rooms:
            if pod := next((pod for pod in pending if pod.shape.spec.requests == resources), None):
                pending.remove(pod)
                placements.append((build_pod_member(pod), node))
        return placements

    def _count_nominated_members(self, reservation: Reservation, sign: int, tentative: bool) -> None:
        for index, (member, node) in enumerate(reservation.nominated_members):
            if sign > 0:
                self._node_filter.nominated_counts.put_member(
                    (reservation.event.pod, index), member, node, tentative
                )
            else:
                self._node_filter.nominated_counts.remove_member((reservation.event.pod, index), tentative)

    def put_reservation(self, event: RoomReserved) -> None:
        self._journal.record_event(event if event.rooms else ReservationDropped(event.pod))
        self.sync_pod(event.pod)

    def drop_reservation(self, pod: str) -> None:
        self._journal.record_event(ReservationDropped(pod))
        self.sync_pod(pod)

    def list_for_application(self, app: Application) -> list[Reservation]:
        for pod in list(self._by_app.get(app, ())):
            self.sync_pod(pod)
        return [self.by_pod[pod] for pod in self._by_app.get(app, ())]

    def compute_nominated(self, limit: ResourceLimit) -> Vector:
        """Return the part of the usage charged to `limit` that is nominated for preemptors."""
        trackers = (self._quotas.trackers.get(app) for app in self._by_app)
        return sum(tracker.nominated for tracker in trackers if tracker and limit in tracker.resource_limits)

    def drop_for_application(self, app: Application) -> None:
        for reservation in self.list_for_application(app):
            self.drop_reservation(reservation.event.pod)

    def consume_entries(self, app: Application, nodes: Iterable[str]) -> None:
        """Remove one entry from the reservations of `app` for each of `nodes`, where it was placed."""
        for reservation in self.list_for_application(app):
            used, remaining = Counter(nodes), []
            for entry in reservation.event.rooms:
                used[entry[0]] -= 1
                if used[entry[0]] < 0:
                    remaining.append(entry)
            if len(remaining) < len(reservation.event.rooms):
                self.put_reservation(replace(reservation.event, rooms=tuple(remaining)))

    def ignore_application(self, app: Application) -> AbstractContextManager[None]:
        return self.ignore_reservations(self.list_for_application(app))

    @contextmanager
    def ignore_reservations(self, reservations: list[Reservation]) -> Iterator[None]:
        """Tentatively remove `reservations` from the node table and the quotas."""
        self._shift_tentatively(reservations, -1)
        try:
            yield
        finally:
            self._shift_tentatively(reservations, 1)

    def _shift_tentatively(self, reservations: list[Reservation], sign: int) -> None:
        for reservation in reservations:
            self._count_nominated_members(reservation, sign, tentative=True)
            reservation.quota_tracker.nominated += sign * reservation.nominated
            reservation.quota_tracker.charge_usage()
            for node_info, vector in reservation.entries:
                if self._node_table.by_name.get(node_info.name) is node_info:
                    self._node_table.reserve_tentatively(node_info, sign * vector)
