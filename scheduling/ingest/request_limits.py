"""Truncates the requests of a pod that exceeds `MAX_REQUEST_NAMES`."""

from msgspec.structs import replace

from playhead.aggregates.resources import ResourceRegistry
from playhead.inputs.limits import MAX_REQUEST_NAMES, truncate_resources
from playhead.inputs.observations import PodObserved


def limit_requests(observation: PodObserved, resource_registry: ResourceRegistry) -> PodObserved:
    """Every resource that a node offers is kept, so that a pod with a node still counts against it."""
    requests = truncate_resources(
        observation.shape.requests, MAX_REQUEST_NAMES, resource_registry.node_counts
    )
    return replace(observation, shape=replace(observation.shape, requests=requests))
