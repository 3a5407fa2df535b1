"""Builds wait messages from kube-scheduler's or YuniKorn's phrase, the object and the amounts."""

from collections.abc import Iterable, Iterator

import numpy as np

from playhead.aggregates.resources import OVERFLOW, Demand, get_amount
from playhead.common.quantities import format_amount, format_resources
from playhead.events.shapes import NodeRules
from playhead.scheduling.cache.label_index import CORDON, Mask
from playhead.scheduling.cache.node_table import NodeInfo
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.cache.quota import (
    ApplicationCountLimit,
    ClusterHeadroom,
    Limit,
    LimitKind,
    ResourceLimit,
)
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.reasons import UNSCHEDULABLE, WaitReason

_MAX_TAINTS_NAMED = 5


def format_quota_phrase(limit: ResourceLimit) -> str:
    return f"Not enough {'queue' if limit.kind is LimitKind.QUEUE else 'user'} quota"


def format_shortage_phrase(resource_names: Iterable[str]) -> str:
    return ", ".join("Too many pods" if name == "pods" else f"Insufficient {name}" for name in resource_names)


def build_limit_reason(
    indexes: Indexes, limit: Limit, demand: Demand, subject: str = "the pod"
) -> WaitReason:
    if isinstance(limit, ApplicationCountLimit):
        if limit.only_starting:
            return WaitReason(
                "ApplicationLimitReached",
                f"The stateaware {limit.subject} starts one application at a time, "
                f"and {next(iter(limit.applications)).id} is Starting.",
            )
        return WaitReason(
            "ApplicationLimitReached",
            f"The limit of {limit.subject} is {limit.max} running application{'s' * (limit.max != 1)}, "
            f"and it has {len(limit.applications)}.",
        )
    if isinstance(limit, ClusterHeadroom):
        resource_registry = indexes.cluster.resource_registry
        shortfall = {
            resource_registry.names[resource_index]: requested
            for resource_index, requested in demand.amounts
            if requested > get_amount(limit.headroom, resource_index)
        }
        available = format_resources(
            {
                name: max(0, get_amount(limit.headroom, resource_registry.get_index(name)))
                for name in shortfall
            }
        )
        return WaitReason(
            UNSCHEDULABLE,
            f"{format_shortage_phrase(shortfall)}. "
            f"Excluding capacity reserved for gangs, the cluster has {available} free, "
            f"and {subject} needs {format_resources(shortfall)}.",
        )
    shortages, nominated_vector = [], indexes.reservations.compute_nominated(limit)
    for resource_index, requested in demand.amounts:
        name, headroom = (
            indexes.cluster.resource_registry.names[resource_index],
            get_amount(limit.headroom, resource_index),
        )
        if name in limit.max and requested > headroom:
            nominated = get_amount(nominated_vector, resource_index)
            maximum, used, requested_text = (
                format_amount(name, amount)
                for amount in (limit.max[name], limit.max[name] - headroom - nominated, requested)
            )
            note = f" ({format_amount(name, nominated)} is nominated for preemptors)" if nominated else ""
            shortages.append(
                f"{name} {maximum}, of which {used} is in use{note}, and {subject} needs {requested_text}"
            )
    return WaitReason(
        limit.reason, f"{format_quota_phrase(limit)}. The limit of {limit.subject} is {'; '.join(shortages)}."
    )


def get_volume_wait_reason(indexes: Indexes, member: Member) -> WaitReason | None:
    message = indexes.node_filter.volume_filter.find_blocking_claim(member)
    return WaitReason("WaitingForVolume", message) if message else None


def build_no_node_reason(indexes: Indexes, member: Member, subject: str = "the pod") -> WaitReason:
    node_table, shape = indexes.nodes, member.shape
    counter = _NodeCounter(node_table.labels.present)
    rules = shape.spec.nodes or NodeRules()
    taints = [
        t
        for t in node_table.labels.find_untolerated_taints(rules.tolerations)
        if t.effect != "PreferNoSchedule"
    ]
    for taint in sorted(taints, key=lambda taint: (taint != CORDON, taint.key, taint.value))[
        :_MAX_TAINTS_NAMED
    ]:
        untolerated = f"had untolerated taint {{{taint.key}: {taint.value}}}"
        phrase = "were unschedulable (cordoned)" if taint == CORDON else untolerated
        counter.exclude_nodes(node_table.labels.match_taint(taint), phrase)
    counter.exclude_nodes(~node_table.labels.match_tolerations(rules.tolerations), "had untolerated taint(s)")
    counter.exclude_nodes(
        ~node_table.labels.match_selector(rules), "didn't match Pod's node affinity/selector"
    )
    features = ", ".join(rules.features)
    counter.exclude_nodes(
        ~node_table.labels.match_features(rules), f"didn't match Pod's required features ({features})"
    )
    reserved_mask, reserving_pods = np.zeros_like(counter.remaining), {}
    for name, node_info in _iterate_reserved_nodes(indexes):
        if (
            counter.remaining[node_info.index]
            and not shape.fits_capacity(node_info.free)
            and shape.fits_capacity(node_info.free + node_info.reserved_resources)
        ):
            reserved_mask[node_info.index] = reserving_pods[name] = True
    counter.exclude_nodes(
        reserved_mask,
        f"reserved for {next(iter(reserving_pods)) if len(reserving_pods) == 1 else 'other pods'}",
    )
    candidates = counter.remaining
    for resource_index, requested in shape.amounts:
        if node_count := int((candidates & (node_table.get_free_column(resource_index) < requested)).sum()):
            name = indexes.cluster.resource_registry.names[resource_index]
            if name == OVERFLOW:  # the reason names one of the resources that share this field
                requests = shape.spec.requests
                name = min(
                    requests.keys()
                    - indexes.cluster.resource_registry.select_tracked_resources(requests).keys()
                    or {name}
                )
                requested = requests[name]
            largest = int(node_table.get_capacity_column(resource_index)[candidates].max())
            capacity_note = (
                f", and the largest node offers {format_amount(name, largest)}" if largest < requested else ""
            )
            counter.parts.append(
                f"{node_count} {format_shortage_phrase([name])} "
                f"(it needs {format_amount(name, requested)}{capacity_note})"
            )
    counter.remaining = node_table.filter_by_free_resources(shape, candidates)
    for filter_result in indexes.node_filter.run_dynamic_filters(member):
        counter.exclude_nodes(~filter_result.mask, filter_result.failure_message)
    if not node_table.by_name:
        return WaitReason(UNSCHEDULABLE, "There are no nodes available to schedule pods.")
    summary = f"0/{len(node_table.by_name)} nodes are available: {', '.join(counter.parts)}."
    return WaitReason(UNSCHEDULABLE, summary if subject == "the pod" else f"For {subject}, {summary}")


def _iterate_reserved_nodes(indexes: Indexes) -> Iterator[tuple[str, NodeInfo]]:
    """Yield each reserved or nominated node with the name of its pod."""
    for pod, reservation in indexes.reservations.by_pod.items():
        yield from ((indexes.cluster.pods[pod].name, node_info) for node_info in reservation.node_infos)
    yield from (
        (nomination.event.name, node_info) for nomination, node_info in indexes.nominations.nodes.items()
    )


class _NodeCounter:
    """Counts each node under the first rule that excludes it."""

    def __init__(self, nodes: Mask) -> None:
        self.remaining = nodes
        self.parts: list[str] = []

    def exclude_nodes(self, excluded: Mask, phrase: str) -> None:
        if count := int((self.remaining & excluded).sum()):
            self.parts.append(f"{count} node(s) {phrase}")
            self.remaining = self.remaining & ~excluded
