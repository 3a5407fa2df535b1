"""Converts a pod's placement rules to a canonical form, so that equivalent pods share a shape.

An unknown value is added to `unsupported`, and is interpreted in the way that excludes more nodes.
"""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

import msgspec

from playhead.events.base import Labels
from playhead.events.shapes import (
    Disk,
    HostPort,
    NodeRules,
    NodeTerm,
    PeerRules,
    PodTerm,
    Requirement,
    Selector,
    Spread,
    Toleration,
)
from playhead.kube.convert.node_features import infer_required_features
from playhead.kube.convert.resource_requests import is_sidecar
from playhead.kube.models import core

T = TypeVar("T")

_NO_AFFINITY = core.Affinity()


def sort_canonically(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(sorted(items, key=msgspec.json.encode))


def convert_node_rules(spec: core.PodSpec, unsupported: set[str]) -> NodeRules | None:
    affinity = (spec.affinity or _NO_AFFINITY).node_affinity
    required = None
    if affinity.required is not None:
        terms = affinity.required.node_selector_terms or ()
        required = sort_canonically({_convert_node_term(term, 0, unsupported) for term in terms})
    rules = NodeRules(
        sort_canonically(_convert_match_labels(spec.node_selector)),
        required,
        sort_canonically(
            _convert_node_term(term.preference, term.weight, unsupported)
            for term in affinity.preferred
            if term.weight
        ),
        _convert_tolerations(spec.tolerations, unsupported),
        infer_required_features(spec),
    )
    return None if rules == NodeRules() else rules


def convert_inter_pod_rules(pod: core.Pod, unsupported: set[str]) -> PeerRules | None:
    affinity = pod.spec.affinity or _NO_AFFINITY
    pod_affinity, anti_affinity = affinity.pod_affinity, affinity.pod_anti_affinity
    constraints = pod.spec.topology_spread_constraints
    rules = PeerRules(
        _collect_host_ports(pod.spec),
        sort_canonically(
            {_convert_pod_term(term, 0, pod.metadata, unsupported) for term in pod_affinity.required}
        ),
        sort_canonically(
            {_convert_pod_term(term, 0, pod.metadata, unsupported) for term in anti_affinity.required}
        ),
        sort_canonically(
            _convert_pod_term(term.pod_affinity_term, sign * term.weight, pod.metadata, unsupported)
            for sign, terms in ((1, pod_affinity.preferred), (-1, anti_affinity.preferred))
            for term in terms
            if term.weight
        ),
        sort_canonically(
            {
                _convert_spread_constraint(constraint, pod.metadata.labels, unsupported)
                for constraint in constraints
            }
        ),
        _collect_disks(pod.spec.volumes),
    )
    return None if rules == PeerRules() else rules


def select_matched_labels(spec: core.PodSpec, labels: Labels) -> Labels:
    """Return the `labels` that a `matchLabelKeys` or `mismatchLabelKeys` in `spec` names."""
    keys = [key for rule in spec.topology_spread_constraints for key in rule.match_label_keys]
    if affinity := spec.affinity:
        for rules in (affinity.pod_affinity, affinity.pod_anti_affinity):
            for term in (*rules.required, *[preference.pod_affinity_term for preference in rules.preferred]):
                keys += term.match_label_keys + term.mismatch_label_keys
    return {key: labels[key] for key in keys if key in labels}


def _convert_match_labels(labels: Labels) -> set[Requirement]:
    return {Requirement(key, "In", (value,)) for key, value in labels.items()}


def _convert_expressions(expressions: Iterable[core.Expression], unsupported: set[str]) -> set[Requirement]:
    requirements = set()
    for expression in expressions:
        if expression.operator in core.OPERATORS:
            values = tuple(sorted(set(expression.values)))
            requirements.add(Requirement(expression.key, cast(Any, expression.operator), values))
        else:
            unsupported.add(f"the selector operator {expression.operator!r}")
    return requirements


def _convert_node_term(term: core.NodeSelectorTerm, weight: int, unsupported: set[str]) -> NodeTerm:
    unsupported.update(
        f"the node field {field.key!r}" for field in term.match_fields if field.key != "metadata.name"
    )
    labels = _convert_expressions(term.match_expressions, unsupported)
    return NodeTerm(
        sort_canonically(labels),
        sort_canonically(_convert_expressions(term.match_fields, unsupported)),
        weight,
    )


def _convert_tolerations(
    tolerations: Iterable[core.Toleration], unsupported: set[str]
) -> tuple[Toleration, ...]:
    converted = set()
    for toleration in tolerations:
        if toleration.operator == "Exists":
            converted.add(Toleration(toleration.key, "Exists", "", toleration.effect))
        elif toleration.operator in ("", "Equal"):
            converted.add(Toleration(toleration.key, "Equal", toleration.value, toleration.effect))
        else:
            unsupported.add(f"the toleration operator {toleration.operator!r}")
    return sort_canonically(converted)


def _collect_host_ports(spec: core.PodSpec) -> tuple[HostPort, ...]:
    return sort_canonically(
        {
            HostPort(
                port.host_port, port.protocol or "TCP", "" if port.host_ip == "0.0.0.0" else port.host_ip
            )
            for container in (*(spec.containers or ()), *filter(is_sidecar, spec.init_containers))
            for port in container.ports
            if port.host_port > 0
        }
    )


def _collect_disks(volumes: Iterable[core.Volume]) -> tuple[Disk, ...]:
    """An iSCSI disk is identified by its IQN alone; an RBD image has one entry for each monitor."""
    disks = set()
    for volume in volumes:
        if (iscsi := volume.iscsi) is not None:
            disks.add(Disk(iscsi.iqn, iscsi.read_only))
        if (rbd := volume.rbd) is not None:
            image = f"{rbd.pool or 'rbd'}/{rbd.image}"
            disks.update(Disk(f"{image} at {monitor}", rbd.read_only) for monitor in rbd.monitors or ())
    return sort_canonically(disks)


def convert_label_selector(
    selector: core.LabelSelector | None, unsupported: set[str], merged: Iterable[Requirement] = ()
) -> Selector | None:
    if selector is None:
        return None
    requirements = _convert_match_labels(selector.match_labels) | _convert_expressions(
        selector.match_expressions, unsupported
    )
    # A key that the API server merged at creation keeps that value, even if the pod's label changed since.
    merged_by_server = {
        (expression.key, expression.operator)
        for expression in selector.match_expressions
        if len(expression.values) == 1
    }
    return sort_canonically(
        requirements.union(
            requirement
            for requirement in merged
            if (requirement.key, requirement.operator) not in merged_by_server
        )
    )


def _build_label_key_requirements(keys: Iterable[str], operator: Any, labels: Labels) -> list[Requirement]:
    return [Requirement(key, operator, (labels[key],)) for key in set(keys) if key in labels]


def _convert_pod_term(
    term: core.PodAffinityTerm, weight: int, pod: core.Metadata, unsupported: set[str]
) -> PodTerm:
    merged = _build_label_key_requirements(term.match_label_keys, "In", pod.labels)
    merged += _build_label_key_requirements(term.mismatch_label_keys, "NotIn", pod.labels)
    namespaces = tuple(sorted(set(term.namespaces)))
    if not namespaces and term.namespace_selector is None:
        namespaces = (pod.namespace or "default",)
    selector = convert_label_selector(term.label_selector, unsupported, merged)
    return PodTerm(
        term.topology_key,
        selector,
        namespaces,
        convert_label_selector(term.namespace_selector, unsupported),
        weight,
    )


def _convert_spread_constraint(rule: core.SpreadConstraint, labels: Labels, unsupported: set[str]) -> Spread:
    if rule.when_unsatisfiable not in core.SPREAD_ACTIONS:
        unsupported.add(f"the spread action {rule.when_unsatisfiable!r}")
    policies = (rule.node_affinity_policy, rule.node_taints_policy)
    unsupported.update(
        f"the spread policy {policy!r}" for policy in policies if policy not in core.SPREAD_POLICIES
    )
    return Spread(
        rule.topology_key,
        rule.max_skew,
        convert_label_selector(
            rule.label_selector,
            unsupported,
            _build_label_key_requirements(rule.match_label_keys, "In", labels),
        ),
        required=rule.when_unsatisfiable != "ScheduleAnyway",
        min_domains=rule.min_domains,
        honor_affinity=rule.node_affinity_policy == "Honor",
        honor_taints=rule.node_taints_policy == "Honor",
    )
