"""Reassigns the field of every resource name, and recomputes each vector in the state from its spec."""

from playhead.aggregates.pod_state import ON_NODE
from playhead.aggregates.resources import Demand
from playhead.aggregates.state import ClusterState


def repack_if_stale(cluster: ClusterState) -> None:
    """Only a change of nodes makes the fields stale, so no pod can cause this pass over the whole state."""
    resource_registry = cluster.resource_registry
    if not resource_registry.is_stale:
        return
    unassigned_resources = {
        app: resource_registry.unpack_vector(app.unassigned_resources)
        for app in cluster.all_apps.values()
        if app.unassigned_resources
    }
    resource_registry.reset_fields()
    for app, resources in unassigned_resources.items():
        app.unassigned_resources = resource_registry.pack_resources_exactly(resources)
    # Running pods go first, so that their usage stays counted by name.
    running_shapes = {pod.shape: None for pod in cluster.pods.values() if pod.state in ON_NODE}
    for shape in running_shapes | dict.fromkeys(cluster.shapes.by_id.values()):
        Demand.__init__(shape, resource_registry, shape.spec.requests, 1)
    for node in cluster.nodes.values():
        node.pack_capacity(resource_registry)
        node.used = sum(pod.shape.vector for pod in node.pods.values())
        node.used += sum(placeholder.shape.vector for placeholder in node.placeholders.values())
    cluster.capacity = sum(node.capacity for node in cluster.nodes.values())
    for queue in cluster.queues.values():
        queue.used = 0
    for app in cluster.all_apps.values():
        app.used = 0
        app.add_usage(
            app.unassigned_resources
            + sum(placeholder.shape.vector for placeholder in app.placeholders.values())
        )
        app.add_usage(sum(pod.shape.vector for pod in app.pods.values() if pod.state in ON_NODE))
