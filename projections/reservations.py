"""One read-only view of gang placeholders, starvation reservations and preemption reservations."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from playhead.aggregates.application import Application, Placeholder, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import VICTIM_TIMEOUT
from playhead.aggregates.resources import Vector
from playhead.common.quantities import Resources
from playhead.events.gangs import GangPhase
from playhead.events.pods import RoomReserved


class ReservationReason(StrEnum):
    GANG = "Gang"
    STARVATION = "Starvation"
    PREEMPTION = "Preemption"


_REASON_INDEXES = {reason: index for index, reason in enumerate(ReservationReason)}


class Reservation(NamedTuple):
    app: Application
    pod: Pod | None  # None if the whole gang owns it
    reason: ReservationReason
    events: list[RoomReserved]  # empty for the reason Gang

    @property
    def sort_key(self) -> tuple[int, int, int]:
        """Unique, and constant for the lifetime of the reservation."""
        return self.app.event_number, self.pod.event_number if self.pod else 0, _REASON_INDEXES[self.reason]

    @property
    def since(self) -> int:
        return min((event.since for event in self.events), default=self.app.gang_since)

    @property
    def deadline(self) -> int:
        """0 if the reservation does not expire."""
        if self.reason is ReservationReason.PREEMPTION:
            return self.since + VICTIM_TIMEOUT
        return self.app.gang_deadline if self.reason is ReservationReason.GANG else 0

    def compute_priority(self) -> int:
        """A gang has the highest priority of its pods, or of its placeholders if it has no pod."""
        members: Iterable[Pod | Placeholder] = (
            [self.pod] if self.pod else self.app.pods.values() or self.app.placeholders.values()
        )
        return max((member.shape.spec.priority for member in members), default=0)

    def collect_nodes(self) -> set[str]:
        if self.reason is ReservationReason.GANG:
            return {placeholder.node for placeholder in self.app.placeholders.values()}
        return {node for event in self.events for node, _ in event.rooms}

    def compute_resources(self, cluster: Cluster) -> Resources:
        if self.reason is ReservationReason.GANG:
            return cluster.resource_registry.unpack_vector(_sum_gang_reservation(self.app))
        return sum_resources(resources for event in self.events for _, resources in event.rooms)


def collect_reservations(cluster: Cluster) -> list[Reservation]:
    """Return all reservations, ordered by `sort_key`."""
    reservations = [
        Reservation(app, None, ReservationReason.GANG, []) for app in _list_gangs_with_reservation(cluster)
    ]
    by_owner: defaultdict[tuple[Application, Pod | None, ReservationReason], list[RoomReserved]]
    by_owner = defaultdict(list)
    for event in cluster.reservations.values():
        pod = cluster.pods[event.pod]
        if (app := pod.app) is not None:
            # The log records the reservation of a reserving gang under one of its pods.
            owner = None if app.gang_phase is GangPhase.GATHERING else pod
            reason = ReservationReason.PREEMPTION if event.for_preemption else ReservationReason.STARVATION
            by_owner[app, owner, reason].append(event)
    reservations += [Reservation(*key, events) for key, events in by_owner.items()]
    return sorted(reservations, key=lambda reservation: reservation.sort_key)


def sum_reserved_by_queue(cluster: Cluster) -> Counter[str]:
    """Return the vector that gangs reserve in each queue and its descendants."""
    totals: Counter[str] = Counter()
    for app in _list_gangs_with_reservation(cluster):
        vector = _sum_gang_reservation(app)
        for queue in app.ancestors:
            totals[queue.path] += vector
    return totals


def group_nominated_by_node(cluster: Cluster) -> defaultdict[str, list[Resources]]:
    """Return the entries of starvation and preemption reservations on each node."""
    entries = defaultdict(list)
    for event in cluster.reservations.values():
        for node, resources in event.rooms:
            entries[node].append(resources)
    return entries


def group_nominated_by_queue(cluster: Cluster) -> defaultdict[str, list[Resources]]:
    """Return the entries of starvation and preemption reservations in each queue and its descendants."""
    entries: defaultdict[str, list[Resources]] = defaultdict(list)
    for event in cluster.reservations.values():
        if (app := cluster.pods[event.pod].app) is not None:
            for queue in app.ancestors:
                entries[queue.path].extend(resources for _, resources in event.rooms)
    return entries


def sum_placeholders(placeholders: dict[int, Placeholder]) -> Vector:
    return sum(placeholder.shape.vector for placeholder in placeholders.values())


def sum_resources(entries: Iterable[Resources]) -> Resources:
    """Return the nonzero totals. Packing `entries` into vectors could modify the resource registry."""
    totals: Resources = {}
    for resources in entries:
        for name, amount in resources.items():
            if amount:
                totals[name] = totals.get(name, 0) + amount
    return totals


def _list_gangs_with_reservation(cluster: Cluster) -> list[Application]:
    return [app for app in cluster.all_apps.values() if app.placeholders or app.unassigned_resources]


def _sum_gang_reservation(app: Application) -> Vector:
    return app.unassigned_resources + sum_placeholders(app.placeholders)
