"""Converts a pod to its shape, with a cache.

The cache key is the encoded `_ShapeInput`, which is also the only argument of `_build_shape`. So pods that
share a key have the same shape, whatever fields are added to the models or to the conversion.
"""

import msgspec
from msgspec.structs import replace

from playhead.events.shapes import ClaimUse, Shape
from playhead.inputs.limits import MAX_RULES, MAX_TEXT_LENGTH
from playhead.kube.convert import constraints
from playhead.kube.convert.pod_limits import limit_rules, limit_shape
from playhead.kube.convert.preemption import get_preemption_opt_out
from playhead.kube.convert.resource_requests import compute_pod_requests, is_resize_infeasible
from playhead.kube.models.core import Metadata, NodeAffinity, Pod, PodSpec, Volume

_MAX_CACHED_SHAPES = 8192
_MAX_CACHE_KEY_BYTES = 8192  # a larger input is converted on every call
_EMPTY_METADATA = Metadata()
_EMPTY_NODE_AFFINITY = NodeAffinity()
_shapes_by_key: dict[bytes, Shape] = {}
_interned_shapes: dict[bytes, Shape] = {}
_encode = msgspec.json.Encoder().encode


class _ShapeInput(msgspec.Struct, frozen=True, array_like=True, gc=False):
    pod: Pod
    is_managed: bool
    claims: tuple[ClaimUse, ...]
    preemption_opt_out: bool


def get_pod_shape(pod: Pod, is_managed: bool) -> Shape:
    """Equivalent pods get the same object. Binding does not change the shape, which would cost an event."""
    shape_input = _extract_shape_input(pod, is_managed)
    key = _encode(shape_input)  # several times faster than hashing nested Structs
    shape = _shapes_by_key.get(key)
    if shape is None:
        shape = _build_shape(shape_input)
        if len(key) <= _MAX_CACHE_KEY_BYTES:
            if len(_shapes_by_key) >= _MAX_CACHED_SHAPES:
                _shapes_by_key.clear()
                _interned_shapes.clear()
            shape = _shapes_by_key[key] = _interned_shapes.setdefault(_encode(shape), shape)
    return shape


def _extract_shape_input(pod: Pod, is_managed: bool) -> _ShapeInput:
    """Clear the fields of `pod` that vary between equivalent pods. Cleared rules count against no limit."""
    spec, status = pod.spec, pod.status
    # A volume with no known source constrains nothing, and its name may be unique to the pod.
    volumes = tuple([volume for volume in spec.volumes if volume != Volume(volume.name)])
    spec = replace(spec, node_name="", scheduler_name="", volumes=volumes)
    if not is_managed:
        # Playhead does not place it, and each DaemonSet pod has an affinity to a different node.
        affinity = spec.affinity and replace(spec.affinity, node_affinity=_EMPTY_NODE_AFFINITY)
        spec = replace(
            spec, affinity=affinity, topology_spread_constraints=(), node_selector={}, tolerations=()
        )
    metadata = _EMPTY_METADATA
    if spec.affinity is not None or spec.topology_spread_constraints:
        labels = constraints.select_matched_labels(spec, pod.metadata.labels)
        metadata = Metadata(namespace=pod.metadata.namespace, labels=labels)
    resize = "Infeasible" if is_resize_infeasible(status) else ""
    status = replace(
        status, phase="", reason="", message="", conditions=(), nominated_node_name="", resize=resize
    )
    return _ShapeInput(
        Pod(metadata, spec, status),
        is_managed,
        _collect_claims(pod.metadata, volumes) if volumes else (),
        is_managed and bool(get_preemption_opt_out(pod.metadata)),
    )


def _build_shape(shape_input: _ShapeInput) -> Shape:
    exceeded_limits: set[str] = set()
    unsupported: set[str] = set()
    pod = limit_rules(shape_input.pod, exceeded_limits)
    spec = pod.spec
    shape = Shape(
        requests=compute_pod_requests(pod, unsupported),
        priority=spec.priority or 0,
        peers=constraints.convert_inter_pod_rules(pod, unsupported),
        claims=shape_input.claims if spec.volumes else (),
    )
    if shape_input.is_managed:
        node_rules = constraints.convert_node_rules(spec, unsupported)
        shape = replace(
            shape,
            nodes=node_rules,
            gates=tuple(sorted({gate.name for gate in spec.scheduling_gates})),
            unsupported=tuple(sorted(unsupported | _find_unsupported_features(spec))),
            may_preempt=spec.preemption_policy != "Never",
            spare=shape_input.preemption_opt_out,
        )
    return limit_shape(shape, exceeded_limits)


def _find_unsupported_features(spec: PodSpec) -> set[str]:
    features = {"resource claims"} if spec.resource_claims else set()
    if spec.workload_ref is not None or spec.scheduling_group is not None:
        features.add("the pod groups of the Workload API")
    if any(map(_is_cloud_disk, spec.volumes)):
        features.add("inline cloud disks")
    return features


def _is_cloud_disk(volume: Volume) -> bool:
    return volume != Volume(
        volume.name, volume.persistent_volume_claim, volume.ephemeral, volume.iscsi, volume.rbd
    )


def _collect_claims(metadata: Metadata, volumes: tuple[Volume, ...]) -> tuple[ClaimUse, ...]:
    """Keep the order of `volumes`: claims of equal size select their volumes in that order."""
    uses = []
    # Each use repeats both names. The slices affect only a pod that exceeds a limit.
    namespace, name = metadata.namespace[:MAX_TEXT_LENGTH] or "default", metadata.name[:MAX_TEXT_LENGTH]
    for volume in volumes[:MAX_RULES]:
        if volume.persistent_volume_claim is not None:
            uses.append(ClaimUse(f"{namespace}/{volume.persistent_volume_claim.claim_name}"))
        elif volume.ephemeral is not None:
            uses.append(ClaimUse(f"{namespace}/{name}-{volume.name}", metadata.uid[:MAX_TEXT_LENGTH]))
    return tuple(dict.fromkeys(uses))
