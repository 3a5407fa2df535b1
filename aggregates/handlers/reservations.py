"""Handlers for events that reserve capacity: reservations, nominations and gang placeholders."""

from playhead.aggregates.application import Placeholder
from playhead.aggregates.handlers.base import HandlerTable
from playhead.aggregates.placeholder_counts import count_replacement
from playhead.aggregates.placeholder_labels import get_placeholder_labels
from playhead.aggregates.repack import repack_if_stale
from playhead.aggregates.state import ClusterState, Nomination
from playhead.events.gangs import HoldReleased, PooledRoomChanged, RoomHeld
from playhead.events.pods import NominationEnded, PodNominated, ReservationDropped, RoomReserved


def _set_reservation(cluster: ClusterState, event: RoomReserved) -> None:
    cluster.reservations[cluster.pods[event.pod].id] = event  # the lookup fails for an unknown pod


def _remove_reservation(cluster: ClusterState, event: ReservationDropped) -> None:
    del cluster.reservations[event.pod]


def _set_nomination(cluster: ClusterState, event: PodNominated) -> None:
    previous = cluster.nominations.get(event.pod)
    cluster.nominations[event.pod] = Nomination(event, cluster.shapes.acquire_shape(event.shape))
    if previous is not None:
        cluster.shapes.release_shape(previous.shape)


def _remove_nomination(cluster: ClusterState, event: NominationEnded) -> None:
    cluster.shapes.release_shape(cluster.nominations.pop(event.pod).shape)


def _add_placeholder(cluster: ClusterState, event: RoomHeld) -> None:
    app, node = cluster.apps[event.app], cluster.nodes[event.node]
    labels, shape = get_placeholder_labels(app, event), cluster.shapes.acquire_shape(event.shape)
    placeholder = Placeholder(cluster.position, app, event.member, shape, node.name, labels)
    app.placeholders[placeholder.event_number] = node.placeholders[placeholder.event_number] = placeholder
    node.used += shape.vector
    app.add_usage(shape.vector)


def _remove_placeholder(cluster: ClusterState, event: HoldReleased) -> None:
    placeholder = cluster.apps[event.app].placeholders.pop(event.hold)
    node = cluster.nodes[placeholder.node]
    del node.placeholders[placeholder.event_number]
    node.used -= placeholder.shape.vector
    placeholder.app.add_usage(-placeholder.shape.vector)
    cluster.shapes.release_shape(placeholder.shape)
    if event.pod:
        cluster.pods[event.pod].placeholder_released = True
    if event.replaced_by:
        count_replacement(placeholder.app, cluster.pods[event.replaced_by])
    cluster.remove_node_if_unused(node)


def _set_unassigned_resources(cluster: ClusterState, event: PooledRoomChanged) -> None:
    app, vector = cluster.apps[event.app], cluster.resource_registry.pack_resources_exactly(event.resources)
    app.add_usage(vector - app.unassigned_resources)
    app.unassigned_resources = vector
    repack_if_stale(cluster)


HANDLERS: HandlerTable = {
    RoomReserved: _set_reservation,
    ReservationDropped: _remove_reservation,
    PodNominated: _set_nomination,
    NominationEnded: _remove_nomination,
    RoomHeld: _add_placeholder,
    HoldReleased: _remove_placeholder,
    PooledRoomChanged: _set_unassigned_resources,
}
