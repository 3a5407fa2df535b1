"""Builds the manifest of a pause pod, and converts an observed pause pod."""

from collections.abc import Collection
from typing import Any, NamedTuple

from playhead.common.quantities import format_amount
from playhead.events.shapes import NodeRules, NodeTerm, PeerRules, PodTerm, Selector, Spread
from playhead.kube.api.operations import ObservedPausePod, PausePodTemplate
from playhead.kube.models import core
from playhead.kube.models.core import PREFERRED, REQUIRED
from playhead.scheduling.reasons import UNSCHEDULABLE

PAUSE_POD_PREFIX = "playhead-pause-"
PLACEHOLDER_LABEL = "playhead/placeholder"
_NODE_ANNOTATION = "playhead/placeholder-node"
_NO_SCALE_DOWN_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}

Json = dict[str, Any]


class PausePodOptions(NamedTuple):
    scheduler_name: str
    image: str
    bind_placeholders: bool = True


def is_pause_pod(metadata: core.Metadata) -> bool:
    """Both the label and the name prefix are required; a pod with only the label is an ordinary pod."""
    return PLACEHOLDER_LABEL in metadata.labels and metadata.name.startswith(PAUSE_POD_PREFIX)


def get_placeholder_node(pod: core.Pod) -> str:
    """Return the node of the pause pod `pod` if it was created for a placeholder there, or else ""."""
    node = pod.metadata.annotations.get(_NODE_ANNOTATION, "")
    return node if node == pod.spec.node_name else ""


def convert_pause_pod(pod: core.Pod, scheduler_names: Collection[str]) -> ObservedPausePod | None:
    """Return None for another scheduler's pause pod, which must not be deleted."""
    metadata = pod.metadata
    if pod.spec.scheduler_name not in scheduler_names:
        return None
    has_ended = pod.status.phase in ("Succeeded", "Failed")
    unschedulable_condition = ("PodScheduled", "False", UNSCHEDULABLE)
    return ObservedPausePod(
        metadata.uid,
        metadata.resource_version,
        is_unschedulable=any(
            (condition.type, condition.status, condition.reason) == unschedulable_condition
            for condition in pod.status.conditions
        ),
        is_bound_or_ended=bool(pod.spec.node_name) or has_ended,
        terminating=metadata.deletion_timestamp is not None,
        has_ended=has_ended,
        placeholder_node=get_placeholder_node(pod),
    )


def build_pause_pod_manifest(name: str, template: PausePodTemplate, options: PausePodOptions) -> Json:
    shape = template.shape
    node_rules, inter_pod_rules = shape.nodes or NodeRules(), shape.peers or PeerRules()
    amounts = {resource: format_amount(resource, amount) for resource, amount in shape.requests.items()}
    container = {
        "name": "pause",
        "image": options.image,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": amounts, "limits": amounts},
        "ports": [
            {"containerPort": port.port, "hostPort": port.port, "protocol": port.protocol, "hostIP": port.ip}
            for port in inter_pod_rules.ports
        ],
        "securityContext": {
            "privileged": False,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    # A controller reference prevents adoption by a ReplicaSet or Job whose selector matches the labels.
    owner = {"apiVersion": "v1", "kind": "Pod", "name": template.owner, "uid": template.owner_uid}
    manifest: Json = {
        "metadata": {
            "name": name,
            "labels": template.labels | {PLACEHOLDER_LABEL: "true"},
            "annotations": {"playhead/app": template.app, "playhead/task-group": template.group},
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {
            "schedulerName": options.scheduler_name,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "nodeSelector": {equality.key: equality.values[0] for equality in node_rules.selector},
            "tolerations": [
                {
                    "key": toleration.key,
                    "operator": toleration.operator,
                    "value": toleration.value,
                    "effect": toleration.effect,
                }
                for toleration in node_rules.tolerations
            ],
            "affinity": {
                "nodeAffinity": _build_node_affinity(node_rules),
                "podAffinity": _build_pod_affinity(inter_pod_rules.affinity, inter_pod_rules.preferred, 1),
                "podAntiAffinity": _build_pod_affinity(
                    inter_pod_rules.anti_affinity, inter_pod_rules.preferred, -1
                ),
            },
            "topologySpreadConstraints": [_build_spread_constraint(rule) for rule in inter_pod_rules.spread],
        },
    }
    if template.node:
        manifest["metadata"]["annotations"] |= _NO_SCALE_DOWN_ANNOTATIONS | {_NODE_ANNOTATION: template.node}
        # The readiness gate is never set, so a Service that selects the labels sends the pod no traffic.
        manifest["spec"] |= {
            "nodeName": template.node,
            "readinessGates": [{"conditionType": PLACEHOLDER_LABEL}],
        }
    return manifest


def _build_expressions(selector: Selector) -> list[Json]:
    return [
        {"key": requirement.key, "operator": requirement.operator, "values": requirement.values}
        for requirement in selector
    ]


def _build_label_selector(selector: Selector | None) -> Json | None:
    return None if selector is None else {"matchExpressions": _build_expressions(selector)}


def _build_node_selector_term(term: NodeTerm) -> Json:
    return {
        "matchExpressions": _build_expressions(term.labels),
        "matchFields": _build_expressions(term.names),
    }


def _build_node_affinity(rules: NodeRules) -> Json:
    preferred = [
        {"weight": term.weight, "preference": _build_node_selector_term(term)} for term in rules.preferred
    ]
    if rules.affinity is None:
        return {PREFERRED: preferred}
    return {
        PREFERRED: preferred,
        REQUIRED: {"nodeSelectorTerms": list(map(_build_node_selector_term, rules.affinity))},
    }


def _build_pod_affinity_term(term: PodTerm) -> Json:
    return {
        "topologyKey": term.topology_key,
        "labelSelector": _build_label_selector(term.selector),
        "namespaces": term.namespaces,
        "namespaceSelector": _build_label_selector(term.namespace_selector),
    }


def _build_pod_affinity(required: tuple[PodTerm, ...], preferred: tuple[PodTerm, ...], sign: int) -> Json:
    return {
        REQUIRED: list(map(_build_pod_affinity_term, required)),
        PREFERRED: [
            {"weight": sign * term.weight, "podAffinityTerm": _build_pod_affinity_term(term)}
            for term in preferred
            if sign * term.weight > 0
        ],
    }


def _build_spread_constraint(rule: Spread) -> Json:
    return {
        "topologyKey": rule.topology_key,
        "maxSkew": rule.max_skew,
        "labelSelector": _build_label_selector(rule.selector),
        "whenUnsatisfiable": "DoNotSchedule" if rule.required else "ScheduleAnyway",
        "minDomains": rule.min_domains if rule.min_domains > 1 else None,
        "nodeAffinityPolicy": "Honor" if rule.honor_affinity else "Ignore",
        "nodeTaintsPolicy": "Honor" if rule.honor_taints else "Ignore",
    }
