"""Computes a gang's remaining demand."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from playhead.aggregates.application import Application, Placeholder, Pod
from playhead.aggregates.pod_state import ON_NODE, PENDING
from playhead.aggregates.resources import Vector, clamp_negative_amounts
from playhead.aggregates.shapes import KnownShape
from playhead.events.gangs import Gang
from playhead.scheduling.cache.node_sets import CandidateNodeSet
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.gangs.members import (
    compute_placement_sort_key,
    group_members_by_state,
    select_minimum_members,
)
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.plugins.node_filter import build_pod_member


class MemberBatch(NamedTuple):
    """Members of one shape. A member with a pod has the pod's shape, since a declaration can be too small."""

    shape: KnownShape
    node_set: CandidateNodeSet
    members: list[tuple[str, Member, Pod | None]]  # each with its placeholder's member name


class GangDemand(NamedTuple):
    batches: list[MemberBatch]  # most constrained first
    missing_pod_count: int  # pods not created yet, for a gang without task groups
    unassigned_resources: Vector  # the total to reserve on no particular node
    vector: Vector  # the sum of `batches`


def compute_gang_demand(indexes: Indexes, app: Application, gang: Gang) -> GangDemand:
    return _compute_demand(indexes, app, gang, app.placeholders.values())


def find_member_in_backoff(indexes: Indexes, gang_demand: GangDemand) -> Pod | None:
    """Return a member that must wait because its binding was rejected, or None."""
    pods = (pod for batch in gang_demand.batches for _, _, pod in batch.members)
    return next((pod for pod in pods if pod and pod.retry_at > indexes.cluster.now), None)


def list_alternative_demands(indexes: Indexes, app: Application, gang: Gang) -> list[GangDemand]:
    """Return the demand without placeholders, and that of the smallest members if `gang` has a choice."""
    demands = [_compute_demand(indexes, app, gang, ())]
    if not gang.groups and app.pending_pod_count > sum(len(batch.members) for batch in demands[0].batches):
        demands.append(_compute_demand(indexes, app, gang, (), smallest_first=True))
    return demands


def _compute_demand(
    indexes: Indexes,
    app: Application,
    gang: Gang,
    placeholders: Collection[Placeholder],
    smallest_first: bool = False,
) -> GangDemand:
    pending, running = group_members_by_state(app, gang)
    placeholders_by_member = _group_by_member(placeholders)
    members_by_shape: defaultdict[KnownShape, list[tuple[str, Member, Pod | None]]] = defaultdict(list)
    for task_group in gang.groups:
        missing_count = max(
            0, task_group.members - running[task_group.name] - len(placeholders_by_member[task_group.name])
        )
        pods = _find_unmatched(pending[task_group.name], placeholders_by_member[task_group.name])[0][
            :missing_count
        ]
        for pod in pods:
            members_by_shape[pod.shape].append((task_group.name, build_pod_member(pod), pod))
        if missing_count > len(pods):
            shape = indexes.cluster.shapes.find_shape(task_group.shape) or KnownShape(
                indexes.cluster.resource_registry, 0, task_group.shape
            )
            declared = Member(shape, app.submitted_event.submission.namespace, task_group.labels)
            members_by_shape[shape] += [(task_group.name, declared, None)] * (missing_count - len(pods))
    missing_pod_count = 0
    if not gang.groups:
        pods, missing_pod_count = select_minimum_members(
            indexes, app, gang, placeholders_by_member, smallest_first
        )
        for pod in pods:
            members_by_shape[pod.shape].append((pod.id, build_pod_member(pod), pod))
    batches = [
        MemberBatch(shape, indexes.node_sets.get_node_set(shape), members)
        for shape, members in members_by_shape.items()
    ]
    if len(batches) > 1:
        batches.sort(key=lambda batch: compute_placement_sort_key(indexes, batch.shape))
    vector = sum(batch.shape.vector * len(batch.members) for batch in batches)
    min_resources = indexes.cluster.resource_registry.pack_resources(gang.min_resources)
    unassigned = 0
    if min_resources:
        reserved = sum(placeholder.shape.vector for placeholder in placeholders)
        unassigned = clamp_negative_amounts(
            min_resources - vector - reserved - compute_retained_resources(app)
        )
    return GangDemand(batches, missing_pod_count, unassigned, vector)


def _group_by_member(placeholders: Collection[Placeholder]) -> defaultdict[str, list[Placeholder]]:
    grouped: defaultdict[str, list[Placeholder]] = defaultdict(list)
    for placeholder in placeholders:
        grouped[placeholder.member].append(placeholder)
    return grouped


def _find_unmatched(pods: list[Pod], placeholders: list[Placeholder]) -> tuple[list[Pod], list[Placeholder]]:
    """Match each pod to a placeholder of its shape, or else a large enough one. Return the unmatched."""
    unused: dict[KnownShape, list[Placeholder]] = {}
    for placeholder in placeholders:
        unused.setdefault(placeholder.shape, []).append(placeholder)

    def find_large_enough_shape(pod: Pod) -> KnownShape | None:
        return next((shape for shape in unused if pod.shape.fits_capacity(shape.vector)), None)

    def take_placeholder(shape: KnownShape | None) -> bool:
        if shape is None or shape not in unused:
            return False
        unused[shape].pop()
        if not unused[shape]:
            del unused[shape]
        return True

    pods = [pod for pod in pods if pod.placeholder_released or not take_placeholder(pod.shape)]
    pods = [
        pod for pod in pods if pod.placeholder_released or not take_placeholder(find_large_enough_shape(pod))
    ]
    return pods, [placeholder for remaining in unused.values() for placeholder in remaining]


def find_undersized_placeholders(app: Application, gang: Gang) -> list[Placeholder]:
    """Return the placeholders that are too small for the pending pods of their task group."""
    (pending, running), placeholders = (
        group_members_by_state(app, gang),
        _group_by_member(app.placeholders.values()),
    )
    undersized: list[Placeholder] = []
    for task_group in gang.groups:
        missing_pod_count = max(
            0, task_group.members - running[task_group.name] - len(pending[task_group.name])
        )
        undersized += _find_unmatched(pending[task_group.name], placeholders[task_group.name])[1][
            missing_pod_count:
        ]
    return undersized


def iterate_members_with_pvcs(app: Application) -> Iterator[tuple[Member, str]]:
    """Yield each pending pod that has claims and a placeholder, with the placeholder's node.

    A placeholder itself reserves no volume.
    """
    nodes: defaultdict[str, deque[str]] = defaultdict(deque)
    for placeholder in app.placeholders.values():
        nodes[placeholder.member].append(placeholder.node)
    if not nodes:
        return
    for pod in app.pods.values():
        if pod.state is PENDING and (
            placeholder_nodes := nodes.get(pod.id) or nodes.get(pod.submitted_event.task_group)
        ):
            node = placeholder_nodes.popleft()
            if pod.shape.spec.claims:
                yield build_pod_member(pod), node


def compute_retained_resources(app: Application) -> Vector:
    """Return the resources of the pods of `app` on nodes, excluding those that are terminating."""
    if len(app.pods) == app.pending_pod_count:
        return 0
    return sum(
        pod.shape.vector for pod in app.pods.values() if pod.state in ON_NODE and not pod.is_terminating
    )
