"""Determines whether a gang's quotas and the cluster could fit it once other pods have ended."""

from playhead.aggregates.application import Application
from playhead.aggregates.resources import clamp_negative_amounts, get_amount, has_any_increase
from playhead.common.quantities import format_amount
from playhead.events.gangs import Gang
from playhead.scheduling.applications.gang_lifecycle import validate_gang
from playhead.scheduling.gangs import packing
from playhead.scheduling.gangs.demand import (
    GangDemand,
    MemberBatch,
    compute_retained_resources,
    list_alternative_demands,
)
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.reasons import UNSCHEDULABLE, WaitReason
from playhead.scheduling.wait_messages import format_quota_phrase, format_shortage_phrase


def get_oversized_reason(
    indexes: Indexes, app: Application, gang: Gang, ignore_cordons: bool = False
) -> WaitReason | None:
    """Return the reason why `gang` exceeds a limit or would not fit the empty cluster, or None.

    The result must not depend on its placeholders, or it could create and release them in a loop.
    """
    reason = None
    for gang_demand in list_alternative_demands(indexes, app, gang):
        reason = _check_totals(indexes, app, gang_demand) or _check_nodes(
            indexes, gang_demand.batches, ignore_cordons
        )
        if reason is None:
            break
    return reason


def can_time_out(indexes: Indexes, app: Application, gang: Gang, oversized_reason: WaitReason) -> bool:
    """Whether the timeout of an oversized gang runs. A lowered quota or a cordon only makes it wait."""
    if gang.strict:
        return False
    if oversized_reason.reason == UNSCHEDULABLE:
        return get_oversized_reason(indexes, app, gang, ignore_cordons=True) is not None
    return not (gang.hard or validate_gang(app, [queue.spec for queue in app.ancestors]))


def _check_totals(indexes: Indexes, app: Application, gang_demand: GangDemand) -> WaitReason | None:
    cluster = indexes.cluster
    total = cluster.resource_registry.unpack_vector(
        compute_retained_resources(app) + gang_demand.vector + gang_demand.unassigned_resources
    )
    for limit in indexes.quotas.get_tracker(app).resource_limits:
        for name, maximum in limit.max.items():
            if total.get(name, 0) > maximum:
                required, allowed = format_amount(name, total[name]), format_amount(name, maximum)
                return WaitReason(
                    limit.reason,
                    f"{format_quota_phrase(limit)}. "
                    f"The gang needs {name} {required}, and the limit of {limit.subject} is {allowed}.",
                )
    for name, requested in total.items():
        if requested > (capacity := get_amount(cluster.capacity, cluster.resource_registry.get_index(name))):
            required, available = format_amount(name, requested), format_amount(name, capacity)
            return WaitReason(
                UNSCHEDULABLE,
                f"{format_shortage_phrase([name])}. "
                f"The gang needs {name} {required}, and the whole cluster has {available}.",
            )
    return None


def _check_nodes(indexes: Indexes, batches: list[MemberBatch], ignore_cordons: bool) -> WaitReason | None:
    capacity = packing.get_columns(batches, indexes.nodes.get_capacity_column)
    masks = [
        indexes.nodes.labels.match_node_rules(batch.node_set.rules, cordons=False)
        if ignore_cordons
        else batch.node_set.allowed
        for batch in batches
    ]
    for batch, mask in zip(batches, masks, strict=True):
        slot_count = packing.count_members_per_node(indexes, batch, capacity, mask).sum()
        if slot_count < len(batch.members):
            return WaitReason(
                UNSCHEDULABLE,
                f"Even if they were empty, the nodes would fit only {slot_count} "
                f"of the gang's {len(batch.members)} identical members.",
            )
    if len(batches) < 2 or packing.pack_members(indexes, batches, capacity, masks) is not None:
        return None
    member_count = sum(len(batch.members) for batch in batches)
    return WaitReason(
        UNSCHEDULABLE,
        f"No placement of the gang's {member_count} members was found, even if the nodes were empty.",
    )


def can_fit_beside_foreign_pods(indexes: Indexes, app: Application, gang: Gang) -> bool:
    """Whether `gang` fits one affinity domain if every pod ends, except those of other schedulers."""
    foreign_usage = indexes.foreign_usage
    if not (foreign_usage.get_total() or indexes.node_filter.has_inter_pod_rules):
        return True  # `get_oversized_reason` has checked the rest
    remaining_total = clamp_negative_amounts(indexes.cluster.capacity - foreign_usage.get_total())
    for batches, _, unassigned_resources, vector in list_alternative_demands(indexes, app, gang):
        if unassigned_resources and has_any_increase(remaining_total, vector + unassigned_resources):
            continue
        remaining = packing.get_columns(batches, foreign_usage.get_remaining_column)
        if next(packing.iterate_assignments(indexes, batches, remaining), None) is not None:
            return True
    return False
