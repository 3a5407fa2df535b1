"""Applies the size limits to a pod. One that exceeds a limit is marked `unsupported` and stays pending."""

from collections.abc import Iterable

from msgspec.structs import replace

from playhead.events.pods import Owner
from playhead.events.shapes import PeerRules, Shape
from playhead.inputs import limits
from playhead.inputs.limits import describe_excess, measure_bytes, truncate_text
from playhead.inputs.observations import PodObserved
from playhead.kube.models import core

_RULE_FIELDS = (
    "node_selector",
    "affinity",
    "tolerations",
    "topology_spread_constraints",
    "scheduling_gates",
    "volumes",
)
_EMPTY_SPEC = core.PodSpec()
_MAX_CAUSES = 8
_MAX_CAUSE_LENGTH = 200


def limit_rules(pod: core.Pod, causes: set[str]) -> core.Pod:
    """Clear each field of `pod.spec` that exceeds a limit, and add the limit to `causes`.

    Call it before conversion, which copies label values, the namespace and RBD image names into many rules.
    """
    spec, metadata = pod.spec, pod.metadata
    excesses = {
        field: limits.find_rule_excess(rules) for field in _RULE_FIELDS if (rules := getattr(spec, field))
    }
    if len(spec.tolerations) > limits.MAX_TAINTS:
        excesses["tolerations"] = describe_excess(limits.MAX_TAINTS, "rules")
    if len(spec.scheduling_gates) > limits.MAX_SCHEDULING_GATES:
        excesses["scheduling_gates"] = describe_excess(limits.MAX_SCHEDULING_GATES, "rules")
    causes.update(
        f"{excess} in its {field.replace('_', ' ')}" for field, excess in excesses.items() if excess
    )
    cleared_fields = [field for field, excess in excesses.items() if excess]
    if term_count := _count_inter_pod_terms(spec):
        excess = limits.find_label_excess(metadata.labels) or limits.find_rule_excess(metadata.namespace)
        if term_count > limits.MAX_INTER_POD_TERMS:
            excess = describe_excess(limits.MAX_INTER_POD_TERMS, "inter-pod affinity and spread terms")
        if excess:
            causes.add(excess)
            cleared_fields += ("affinity", "topology_spread_constraints")
    if not cleared_fields:
        return pod
    return replace(
        pod, spec=replace(spec, **{field: getattr(_EMPTY_SPEC, field) for field in cleared_fields})
    )


def _count_inter_pod_terms(spec: core.PodSpec) -> int:
    affinities = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    return len(spec.topology_spread_constraints) + sum(
        len(affinity.required) + len(affinity.preferred) for affinity in affinities
    )


def limit_shape(shape: Shape, causes: set[str]) -> Shape:
    """`shape.requests` is not truncated: only the scheduler knows which names count against a node."""
    if excess := limits.find_resource_excess(shape.requests):
        causes.add(excess)
    if (inter_pod_rules := shape.peers) and len(inter_pod_rules.ports) > limits.MAX_HOST_PORTS:
        causes.add(describe_excess(limits.MAX_HOST_PORTS, "host ports"))
        shape = replace(
            shape, peers=replace(inter_pod_rules, ports=inter_pod_rules.ports[: limits.MAX_HOST_PORTS])
        )
    if measure_bytes((shape.nodes, shape.peers, shape.claims)) > limits.MAX_RULE_BYTES:
        causes.add(describe_excess(limits.MAX_RULE_BYTES, "bytes of placement rules"))
        ports = shape.peers.ports if shape.peers else ()
        keeps_ports = ports and measure_bytes(ports) <= limits.MAX_RULE_BYTES
        shape = replace(shape, nodes=None, peers=PeerRules(ports) if keeps_ports else None, claims=())
    return _mark_unsupported(shape, causes) if causes or shape.unsupported else shape


def _mark_unsupported(shape: Shape, causes: Iterable[str]) -> Shape:
    kept_causes = list(dict.fromkeys((*sorted(causes), *shape.unsupported)))[:_MAX_CAUSES]
    return replace(shape, unsupported=tuple(truncate_text(cause, _MAX_CAUSE_LENGTH) for cause in kept_causes))


def limit_metadata(pod: PodObserved) -> PodObserved:
    """Apply the limits to every field except the shape, the gang and the server-assigned UID."""
    submission, owner = pod.submission, pod.owner
    texts = (pod.app, pod.name, pod.node, pod.task_group, pod.nominated_node, owner, submission)
    if measure_bytes((texts, pod.labels)) <= limits.MAX_TEXT_LENGTH:  # too small to exceed any limit
        return pod
    label_excess = limits.find_label_excess(pod.labels)
    text_excess = limits.find_rule_excess(texts)
    if len(submission.groups) > limits.MAX_USER_GROUPS:
        text_excess = describe_excess(limits.MAX_USER_GROUPS, "groups of its user")
    if not (label_excess or text_excess):
        return pod
    return replace(
        pod,
        shape=_mark_unsupported(pod.shape, filter(None, (label_excess, text_excess))),
        app=pod.app and truncate_text(pod.app),
        submission=replace(
            submission,
            namespace=truncate_text(submission.namespace),
            queue=truncate_text(submission.queue),
            user=truncate_text(submission.user),
            groups=tuple(map(truncate_text, submission.groups[: limits.MAX_USER_GROUPS])),
        ),
        name=truncate_text(pod.name),
        node=pod.node and truncate_text(pod.node),
        labels=limits.truncate_labels(pod.labels) if label_excess else pod.labels,
        owner=owner and Owner(truncate_text(owner.kind), truncate_text(owner.name), truncate_text(owner.uid)),
        task_group=truncate_text(pod.task_group),
        nominated_node=truncate_text(pod.nominated_node),
    )
