"""Applies the size limits to nodes, namespaces and storage objects. No pod is placed on truncated data."""

from msgspec.structs import replace

from playhead.events import storage
from playhead.events.cluster import NamespaceSpec
from playhead.events.nodes import NodeSpec
from playhead.events.shapes import Taint
from playhead.inputs import limits
from playhead.inputs.limits import truncate_labels, truncate_resources, truncate_text

LIMIT_TAINT = "playhead/limit-exceeded"


def limit_node(spec: NodeSpec) -> NodeSpec:
    """Truncated labels or taints add a NoSchedule taint; truncated resources only PreferNoSchedule."""
    taint = None
    if excess := limits.find_resource_excess(spec.capacity, limits.MAX_NODE_RESOURCE_NAMES):
        spec = replace(spec, capacity=truncate_resources(spec.capacity, limits.MAX_NODE_RESOURCE_NAMES))
        taint = Taint(LIMIT_TAINT, "PreferNoSchedule", excess)
    if excess := limits.find_label_excess(spec.labels):
        spec = replace(spec, labels=truncate_labels(spec.labels))
        taint = Taint(LIMIT_TAINT, "NoSchedule", excess)
    count_excess = len(spec.taints) > limits.MAX_TAINTS and limits.describe_excess(
        limits.MAX_TAINTS, "taints"
    )
    if excess := count_excess or limits.find_rule_excess(spec.taints):
        spec, taint = replace(spec, taints=()), Taint(LIMIT_TAINT, "NoSchedule", excess)
    return replace(spec, taints=(*spec.taints, taint)) if taint else spec


def limit_namespace(spec: NamespaceSpec) -> NamespaceSpec:
    quota = replace(
        spec.quota,
        guaranteed=truncate_resources(spec.quota.guaranteed, limits.MAX_REQUEST_NAMES),
        max=truncate_resources(spec.quota.max, limits.MAX_REQUEST_NAMES),
    )
    labels = truncate_labels(spec.labels) if limits.find_label_excess(spec.labels) else spec.labels
    return NamespaceSpec(labels, quota, truncate_text(spec.parent_queue))


def find_object_excess(spec: object) -> str | None:
    size = limits.measure_bytes(spec)
    if size > limits.MAX_RULE_BYTES:
        return limits.describe_excess(limits.MAX_RULE_BYTES, "bytes")
    return limits.find_rule_excess(spec) if size > limits.MAX_TEXT_LENGTH else None


def limit_storage(spec: storage.AnyStorage | None) -> storage.AnyStorage | None:
    """Replace a `spec` that exceeds a limit with one that no pod can use, or with None."""
    if not (excess := find_object_excess(spec)):
        return spec
    if isinstance(spec, storage.Claim):
        return storage.Claim(uid=truncate_text(spec.uid), unusable=f"too large, with {excess}")
    if isinstance(spec, storage.Volume):
        return storage.Volume(affinity=())
    if isinstance(spec, storage.StorageClass):
        return storage.StorageClass(waits_for_pod=True, topologies=())
    return None
