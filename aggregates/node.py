"""A node, with its pods and placeholders."""

from playhead.aggregates.application import Placeholder, Pod
from playhead.aggregates.resources import OVERFLOW, ResourceRegistry, Vector
from playhead.common.quantities import Resources
from playhead.events.nodes import NodeSpec
from playhead.inputs.limits import MAX_NODE_RESOURCE_NAMES, truncate_resources

UNLIMITED_PODS = 2**40


class Node:
    """A node with no `spec` is not in the cluster, but pods still reference it."""

    __slots__ = ("capacity", "name", "placeholders", "pods", "spec", "used")

    def __init__(self, name: str) -> None:
        self.name = name
        self.spec: NodeSpec | None = None
        self.capacity: Vector = 0
        self.used: Vector = 0
        self.pods: dict[str, Pod] = {}
        self.placeholders: dict[int, Placeholder] = {}

    def set_spec(self, spec: NodeSpec | None, resource_registry: ResourceRegistry) -> None:
        """The caller must call `repack_if_stale` afterwards."""
        resources = get_offered_resources(spec)
        resource_registry.replace_node_resources(get_offered_resources(self.spec), resources)
        self.spec, self.capacity = spec, resource_registry.pack_tracked_resources(resources)

    def pack_capacity(self, resource_registry: ResourceRegistry) -> None:
        self.capacity = resource_registry.pack_tracked_resources(get_offered_resources(self.spec))

    @property
    def is_unused(self) -> bool:
        return self.spec is None and not self.pods and not self.placeholders


def get_offered_resources(spec: NodeSpec | None) -> Resources:
    if spec is None:
        return {}
    resources = {"pods": UNLIMITED_PODS} | spec.capacity
    resources.pop(OVERFLOW, None)
    if len(resources) > MAX_NODE_RESOURCE_NAMES:  # format 1 had no limit
        return truncate_resources(resources, MAX_NODE_RESOURCE_NAMES)
    return resources
