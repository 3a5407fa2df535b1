"""Converts pods, nodes and namespaces to observations. Never raises: an unsupported pod stays pending."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, cast

from playhead.common.errors import BadInput
from playhead.common.quantities import parse_amount
from playhead.events.cluster import NamespaceSpec
from playhead.events.nodes import NodeSpec
from playhead.events.shapes import Taint
from playhead.inputs.limits import truncate_text
from playhead.inputs.observations import NamespaceObserved, NodeObserved, PodEnded, PodObserved
from playhead.kube.convert import constraints, metadata, pod_groups
from playhead.kube.convert.node_features import get_declared_features
from playhead.kube.convert.object_limits import limit_namespace, limit_node
from playhead.kube.convert.pod_limits import limit_metadata
from playhead.kube.convert.shapes import get_pod_shape
from playhead.kube.convert.task_groups import parse_declared_gang
from playhead.kube.models.core import TAINT_EFFECTS, Namespace, Node, Pod


def convert_pod(pod: Pod, scheduler_names: Collection[str] | None) -> PodObserved | PodEnded:
    """If `scheduler_names` is None, every pod is managed by Playhead."""
    object_meta, spec, phase = pod.metadata, pod.spec, pod.status.phase
    if phase == "Succeeded":
        return PodEnded(object_meta.uid, "Deleted" if _was_deleted_while_running(pod) else "Succeeded")
    if phase == "Failed":
        return PodEnded(object_meta.uid, "Deleted" if _was_deleted_while_running(pod) else "Failed")
    is_managed = is_managed_pod(pod, scheduler_names)
    app, gang, task_group = None, None, ""
    if is_managed and (membership := pod_groups.get_group_membership(object_meta)):
        app, gang = membership
        task_group = pod_groups.get_task_name(object_meta)
    elif is_managed:
        app = metadata.get_application_id(object_meta)
        gang = parse_declared_gang(pod, app)
        task_group = object_meta.annotations.get(metadata.TASK_GROUP_NAME, "")
    observation = PodObserved(
        object_meta.uid,
        get_pod_shape(pod, is_managed),
        app,
        metadata.get_submission(object_meta)
        if is_managed
        else metadata.build_submission(object_meta.namespace),
        object_meta.name,
        spec.node_name or None,
        object_meta.labels,
        metadata.get_controller(object_meta),
        object_meta.deletion_timestamp is not None,
        task_group,
        gang,
        "" if is_managed or spec.node_name else pod.status.nominated_node_name,
    )
    return limit_metadata(observation)


def is_managed_pod(pod: Pod, scheduler_names: Collection[str] | None) -> bool:
    return scheduler_names is None or (pod.spec.scheduler_name or "default-scheduler") in scheduler_names


def _was_deleted_while_running(pod: Pod) -> bool:
    """The API server gives no grace period to a pod that has already ended."""
    return pod.metadata.deletion_timestamp is not None and (
        bool(pod.metadata.deletion_grace_period_seconds)
        or any(
            (condition.type, condition.status) == ("DisruptionTarget", "True")
            for condition in pod.status.conditions
        )
    )


def convert_node(node: Node) -> NodeObserved:
    capacity = {"pods": 0}
    for name, quantity in node.status.allocatable.items():
        with suppress(BadInput):  # an invalid quantity counts as 0
            capacity[name] = parse_amount(name, quantity)
    taints = {
        Taint(
            taint.key, cast(Any, taint.effect) if taint.effect in TAINT_EFFECTS else "NoSchedule", taint.value
        )
        for taint in node.spec.taints
    }
    spec = NodeSpec(
        {name: amount for name, amount in sorted(capacity.items()) if amount or name == "pods"},
        node.metadata.labels,
        constraints.sort_canonically(taints),
        node.spec.unschedulable,
        node.metadata.uid,
        features=get_declared_features(node),
    )
    return NodeObserved(truncate_text(node.metadata.name), limit_node(spec))


def convert_namespace(namespace: Namespace) -> NamespaceObserved:
    """As in YuniKorn, a malformed quota annotation has no effect."""
    object_meta = namespace.metadata
    quota, _ = metadata.parse_namespace_quota(object_meta.annotations)
    parent = object_meta.annotations.get(metadata.PARENT_QUEUE, "")
    return NamespaceObserved(
        truncate_text(object_meta.name), limit_namespace(NamespaceSpec(object_meta.labels, quota, parent))
    )
