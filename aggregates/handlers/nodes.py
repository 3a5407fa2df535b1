"""Handlers for events about nodes."""

from playhead.aggregates.handlers.base import HandlerTable
from playhead.aggregates.repack import repack_if_stale
from playhead.aggregates.state import ClusterState
from playhead.events.nodes import NodeAdded, NodeChanged, NodeRemoved


def _apply_node_event(cluster: ClusterState, event: NodeAdded | NodeChanged | NodeRemoved) -> None:
    node = cluster.get_or_create_node(event.node)
    cluster.capacity -= node.capacity
    node.set_spec(None if isinstance(event, NodeRemoved) else event.spec, cluster.resource_registry)
    cluster.capacity += node.capacity
    repack_if_stale(cluster)
    cluster.remove_node_if_unused(node)


HANDLERS: HandlerTable = {
    NodeAdded: _apply_node_event,
    NodeChanged: _apply_node_event,
    NodeRemoved: _apply_node_event,
}
