"""Builds the wait reason of a gang that is not fully reserved."""

from playhead.aggregates.application import Application
from playhead.aggregates.resources import Demand, clamp_negative_amounts
from playhead.events.gangs import Gang
from playhead.scheduling import wait_messages
from playhead.scheduling.applications import gang_lifecycle
from playhead.scheduling.gangs.demand import compute_gang_demand, find_member_in_backoff
from playhead.scheduling.gangs.feasibility import get_oversized_reason
from playhead.scheduling.gangs.placement import plan_gang_placement
from playhead.scheduling.gangs.reserving import GangReserver
from playhead.scheduling.plugins.device_resources import get_device_wait_reason
from playhead.scheduling.plugins.transaction import Transaction
from playhead.scheduling.reasons import (
    UNSCHEDULABLE,
    WAITING_FOR_GANG,
    WaitReason,
    build_preemption_wait_reason,
    get_pre_enqueue_rejection,
)


def get_gang_wait_reason(gang_reserver: GangReserver, app: Application, gang: Gang) -> WaitReason | None:
    indexes = gang_reserver.indexes
    gang_demand = compute_gang_demand(indexes, app, gang)
    if gang.strict and (pod := find_member_in_backoff(indexes, gang_demand)):
        return WaitReason(WAITING_FOR_GANG, f"The binding of member {pod.name} failed, and will be retried.")
    for batch in gang_demand.batches:
        if reason := get_pre_enqueue_rejection(batch.shape, "A member of the gang"):
            return WaitReason(WAITING_FOR_GANG, reason.message)
        if reason := get_device_wait_reason(indexes.cluster, batch.shape, "A member of the gang"):
            return reason
        if reason := wait_messages.get_volume_wait_reason(indexes, batch.members[0][1]):
            return reason
    with indexes.reservations.ignore_application(app):
        plan = plan_gang_placement(indexes, app, gang_demand)
    if plan.demand is None and not gang_demand.missing_pod_count:
        return None
    for reservation in indexes.reservations.list_for_application(app):
        if reservation.event.for_preemption:
            return build_preemption_wait_reason(reservation.event)
    resource_registry = indexes.cluster.resource_registry
    remaining_demand = Demand(
        resource_registry,
        resource_registry.unpack_vector(
            clamp_negative_amounts(
                gang_demand.vector + gang_demand.unassigned_resources - app.unassigned_resources
            )
        ),
    )
    limit = indexes.quotas.get_tracker(app).find_exceeded_limit(remaining_demand)
    oversized = get_oversized_reason(indexes, app, gang)
    if oversized and not (limit and oversized.reason == UNSCHEDULABLE):  # a new node cannot raise a quota
        excluded = next((batch for batch in gang_demand.batches if not batch.node_set.allowed.any()), None)
        if excluded and oversized.reason == UNSCHEDULABLE:  # name the selector or taint
            cause = wait_messages.build_no_node_reason(indexes, excluded.members[0][1], "one of its members")
            return WaitReason(UNSCHEDULABLE, f"{oversized.message} {cause.message}")
        return oversized
    progress = gang_lifecycle.format_gang_progress(app, gang)
    if conflicting_gang := gang_reserver.find_conflicting_gang(
        gang_reserver.get_conflict_set(app, gang_demand, plan), app
    ):
        progress += f" The gang of application {conflicting_gang.id} reserves the same capacity first."
    if limit:
        cause = wait_messages.build_limit_reason(indexes, limit, remaining_demand, "the rest of the gang")
    elif plan.unplaced:
        with Transaction(indexes.node_filter, indexes.nodes) as transaction:
            for _, member, _, node_info in plan.placements:
                transaction.add_member(member, node_info)
            cause = wait_messages.build_no_node_reason(indexes, plan.unplaced[0], "its next member")
    elif plan.limit:
        cause = wait_messages.build_limit_reason(
            indexes, plan.limit, remaining_demand, "the rest of the gang"
        )
    else:
        cause = WaitReason(
            WAITING_FOR_GANG,
            f"It is waiting for {gang_demand.missing_pod_count} more of its pods to be created.",
        )
    return WaitReason(cause.reason, f"{progress} {cause.message}")
