"""Tentatively places a gang's members, to find how much of its demand fits now."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from playhead.aggregates.application import Application, Placeholder, Pod
from playhead.aggregates.resources import Demand, Vector, cap_amounts, has_any_increase
from playhead.events.gangs import Gang
from playhead.scheduling.cache.label_index import Mask
from playhead.scheduling.cache.node_sets import CandidateNodeSet
from playhead.scheduling.cache.node_table import Amounts, NodeInfo
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.cache.quota import ApplicationCountLimit, Limit
from playhead.scheduling.gangs import packing
from playhead.scheduling.gangs.demand import (
    GangDemand,
    MemberBatch,
    iterate_members_with_pvcs,
    list_alternative_demands,
)
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.plugins.transaction import Transaction

NodeSelector = Callable[[Member, CandidateNodeSet], NodeInfo | None]


@dataclass
class GangPlan:
    """The placements that fit now, and the first constraint that blocks the remaining demand."""

    placements: list[tuple[str, Member, Pod | None, NodeInfo]] = field(default_factory=list)
    unassigned_resources: Vector = 0
    limit: Limit | None = None
    unplaced: tuple[Member, CandidateNodeSet, int] | None = None  # a member that fits no node, and the count
    demand: Demand | None = None  # the blocked demand
    filtered: tuple[Member, CandidateNodeSet] | None = None  # a member that no free capacity would place
    released: Sequence[Placeholder] = ()  # the gang's placeholders that `placements` replace


def plan_gang_placement(
    indexes: Indexes, app: Application, gang_demand: GangDemand, released: Sequence[Placeholder] = ()
) -> GangPlan:
    node_filter, batches = indexes.node_filter, gang_demand.batches
    plan = _place_members(indexes, app, gang_demand, released, node_filter.select_node)
    if not plan.unplaced or (len(batches) == 1 and not batches[0].shape.spec.peers):
        return plan
    # The nodes selected for the first members may leave none for the last.
    if _fits_total_free(indexes, gang_demand, released):
        for select_node in _iterate_fallback_selectors(indexes, batches, released):
            fallback = _place_members(indexes, app, gang_demand, released, select_node)
            if not fallback.unplaced:
                return fallback
    if app.placeholders or app.has_pod_on_node:
        return plan
    # The first placeholder fixes the affinity domain, so that domain must be large enough.
    capacity = packing.get_columns(batches, indexes.foreign_usage.get_remaining_column)
    partial_plans = (
        _place_members(indexes, app, gang_demand, released, _build_mask_selector(indexes, batches, masks))
        for masks in packing.list_domain_masks(indexes, batches, capacity) or ()
    )
    return max(partial_plans, key=lambda partial: len(partial.placements), default=plan)


def find_complete_plan(
    indexes: Indexes, app: Application, gang: Gang, gang_demand: GangDemand
) -> GangPlan | None:
    """Return a plan that starts `gang` now by moving its placeholders or selecting other members, or None."""
    shapes = {batch.shape for batch in gang_demand.batches}
    if not gang.groups:
        shapes.update(pod.shape for pod in app.pods.values())
    released = list(app.placeholders.values())
    shapes.update(placeholder.shape for placeholder in released)
    if len(shapes) == 1 and not (released and indexes.node_filter.has_dynamic_filters):
        return None  # interchangeable members do not block each other
    for alternative in list_alternative_demands(indexes, app, gang):
        if (released or alternative != gang_demand) and _fits_total_free(indexes, alternative, released):
            plan = plan_gang_placement(indexes, app, alternative, released)
            if plan.demand is None and not alternative.missing_pod_count:
                return plan
    return None


def _fits_total_free(indexes: Indexes, gang_demand: GangDemand, released: Sequence[Placeholder]) -> bool:
    """A quick necessary condition. It uses the columns, since an overcommitted node lowers `total_free`."""
    resource_registry = indexes.cluster.resource_registry
    free = {
        resource_registry.names[index]: min(int(column.clip(0).sum(dtype=np.float64)), 2**62)
        for index, column in packing.get_columns(gang_demand.batches, indexes.nodes.get_free_column).items()
    }
    credit = sum(placeholder.shape.vector for placeholder in released)
    return not has_any_increase(resource_registry.pack_resources(free) + credit, gang_demand.vector)


def _iterate_fallback_selectors(
    indexes: Indexes, batches: list[MemberBatch], released: Sequence[Placeholder]
) -> Iterator[NodeSelector]:
    if len(batches) > 1:
        yield indexes.node_filter.select_fullest_node
    with Transaction(indexes.node_filter, indexes.nodes) as transaction:
        remove_placeholders(indexes, transaction, released)
        free = packing.get_columns(batches, lambda index: indexes.nodes.get_free_column(index).copy())
    for assignment in packing.iterate_assignments(indexes, batches, free):
        yield _build_assignment_selector(indexes, batches, assignment)


def _build_assignment_selector(
    indexes: Indexes, batches: list[MemberBatch], assignment: list[Amounts]
) -> NodeSelector:
    counts_by_shape = {batch.shape: counts for batch, counts in zip(batches, assignment, strict=True)}

    def select_node(member: Member, _: CandidateNodeSet) -> NodeInfo | None:
        counts = counts_by_shape[member.shape]
        feasible = indexes.node_filter.compute_feasible_mask(member)
        if node_info := indexes.nodes.select_first_node(feasible & (counts > 0)):
            counts[node_info.index] -= 1
        return node_info

    return select_node


def _build_mask_selector(indexes: Indexes, batches: list[MemberBatch], masks: list[Mask]) -> NodeSelector:
    masks_by_shape = {batch.shape: mask for batch, mask in zip(batches, masks, strict=True)}
    return lambda member, _: indexes.nodes.select_first_node(
        indexes.node_filter.compute_feasible_mask(member) & masks_by_shape[member.shape]
    )


def remove_placeholders(indexes: Indexes, transaction: Transaction, released: Sequence[Placeholder]) -> None:
    for placeholder in released:
        transaction.remove_occupant(placeholder, indexes.nodes.by_name[placeholder.node])


def _place_members(
    indexes: Indexes,
    app: Application,
    gang_demand: GangDemand,
    released: Sequence[Placeholder],
    select_node: NodeSelector,
) -> GangPlan:
    plan = GangPlan(released=released)
    placed_resources = -sum(placeholder.shape.vector for placeholder in released)
    quota_tracker = indexes.quotas.get_tracker(app)
    with Transaction(indexes.node_filter, indexes.nodes) as transaction:
        remove_placeholders(indexes, transaction, released)
        if indexes.cluster.shapes.has_claims and not released:
            for member, node in iterate_members_with_pvcs(app):
                transaction.assume_volumes(member, node)
        for shape, node_set, members in gang_demand.batches:
            for placed_count, (name, member, pod) in enumerate(members):
                limit = indexes.find_exceeded_limit(
                    quota_tracker, shape, app.unassigned_resources, placed_resources
                )
                node_info = None if limit else select_node(member, node_set)
                if node_info is None:
                    if indexes.node_filter.has_dynamic_filters and not _has_permitted_node(indexes, member):
                        plan.filtered = plan.filtered or (member, node_set)
                    if plan.demand is None:
                        plan.demand, plan.limit = shape, limit
                        plan.unplaced = None if limit else (member, node_set, len(members) - placed_count)
                    break
                transaction.add_member(member, node_info)
                plan.placements.append((name, member, pod, node_info))
                placed_resources += shape.vector
    if gang_demand.unassigned_resources and not isinstance(plan.limit, ApplicationCountLimit):
        _plan_unassigned_resources(indexes, app, gang_demand.unassigned_resources, placed_resources, plan)
    return plan


def _has_permitted_node(indexes: Indexes, member: Member) -> bool:
    permitted = indexes.node_filter.compute_permitted_mask(member)
    return bool(indexes.nodes.filter_by_capacity(member.shape, permitted).any())


def _plan_unassigned_resources(
    indexes: Indexes, app: Application, requested: Vector, placed_resources: Vector, plan: GangPlan
) -> None:
    resource_registry = indexes.cluster.resource_registry
    plan.unassigned_resources = requested
    for resource_limit in (*indexes.quotas.get_tracker(app).resource_limits, indexes.cluster_headroom):
        mask = -1 if resource_limit is indexes.cluster_headroom else resource_limit.mask
        granted = cap_amounts(
            plan.unassigned_resources,
            resource_limit.headroom + app.unassigned_resources - placed_resources,
            mask,
        )
        if granted != plan.unassigned_resources and plan.demand is None:
            plan.limit, plan.demand = (
                resource_limit,
                Demand(resource_registry, resource_registry.unpack_vector(requested - granted)),
            )
        plan.unassigned_resources = granted
