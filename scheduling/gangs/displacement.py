"""Lets a pod or gang use the placeholders of partially reserved gangs that have a lower priority."""

from collections.abc import Iterable

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.wait_scope import get_gang_wait_key
from playhead.scheduling.applications import lifecycle
from playhead.scheduling.cache.node_table import NodeInfo
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.cache.quota import QuotaTracker
from playhead.scheduling.gangs.demand import GangDemand
from playhead.scheduling.gangs.placeholders import release_placeholder
from playhead.scheduling.gangs.placement import plan_gang_placement, remove_placeholders
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.plugins.node_filter import build_pod_member
from playhead.scheduling.plugins.transaction import Transaction


def is_outranked(indexes: Indexes, app: Application, priority: int) -> bool:
    """A gang that has preempted is never outranked, or its evictions would be wasted."""
    gang_class = indexes.scheduling_queue.equivalence_classes.get(get_gang_wait_key(app))
    return (
        gang_class is not None
        and gang_class.priority < priority
        and not indexes.quotas.get_tracker(app).nominated
    )


def can_use_reservation(
    indexes: Indexes, app: Application, gang_demand: GangDemand, outranked: Application
) -> bool:
    """Whether the gang of `app` could reserve a member if `outranked` released its reservation."""
    quota_tracker = indexes.quotas.get_tracker(app)
    with indexes.reservations.ignore_application(outranked):
        if not any(
            _select_node_without(indexes, batch.members[0][1], quota_tracker, outranked)
            for batch in gang_demand.batches
        ):
            return False
        plan = plan_gang_placement(indexes, app, gang_demand, list(outranked.placeholders.values()))
    return bool(plan.placements) and plan.filtered is None


def displace_placeholders(
    indexes: Indexes, pod: Pod, quota_tracker: QuotaTracker, priority: int, partial: Iterable[Application]
) -> NodeInfo | None:
    """Release what `pod` needs from a gang in `partial` below `priority`. Return the node for `pod`."""
    member = build_pod_member(pod)
    for app in partial:
        if not is_outranked(indexes, app, priority):
            continue
        with indexes.reservations.ignore_application(app):
            node_info = _select_node_without(indexes, member, quota_tracker, app)
        if node_info is None:
            continue
        indexes.reservations.drop_for_application(app)
        # The selected node's placeholders first. Others may count against a quota or an anti-affinity.
        for placeholder in sorted(
            app.placeholders.values(),
            key=lambda placeholder: (placeholder.node != node_info.name, -placeholder.event_number),
        ):
            if _can_allocate(indexes, member, quota_tracker, node_info):
                return node_info
            release_placeholder(indexes, placeholder)
            indexes.sync_nodes([placeholder.node])
            indexes.sync_app(app)
        if not _can_allocate(indexes, member, quota_tracker, node_info):
            lifecycle.release_placeholders(indexes.journal, app)  # only unassigned resources remain
            indexes.sync_app(app)
        return node_info
    return None


def _can_allocate(indexes: Indexes, member: Member, quota_tracker: QuotaTracker, node_info: NodeInfo) -> bool:
    return not indexes.find_exceeded_limit(quota_tracker, member.shape) and bool(
        indexes.node_filter.compute_feasible_mask(member)[node_info.index]
    )


def _select_node_without(
    indexes: Indexes, member: Member, quota_tracker: QuotaTracker, app: Application
) -> NodeInfo | None:
    """Return a node for `member` if `app` had no reservation, or None if a limit would still block it."""
    shape, placeholders = member.shape, list(app.placeholders.values())
    reserved = app.unassigned_resources + sum(placeholder.shape.vector for placeholder in placeholders)
    charged_limits = indexes.quotas.get_tracker(app).resource_limits
    if indexes.find_exceeded_limit(quota_tracker, shape, reserved) or not all(
        limit in charged_limits or shape.fits_capacity(limit.headroom, limit.mask)
        for limit in quota_tracker.resource_limits
    ):
        return None
    with Transaction(indexes.node_filter, indexes.nodes) as transaction:
        remove_placeholders(indexes, transaction, placeholders)
        return indexes.node_filter.select_node(member, indexes.node_sets.get_node_set(shape))
