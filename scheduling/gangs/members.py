"""Selects the pods that count toward a gang's minimum."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.pod_state import ON_NODE, PENDING
from playhead.aggregates.resources import get_amount
from playhead.aggregates.shapes import KnownShape
from playhead.events.gangs import Gang
from playhead.scheduling.indexes import Indexes


def group_members_by_state(app: Application, gang: Gang) -> tuple[defaultdict[str, list[Pod]], Counter[str]]:
    """Return the pending members, excluding surplus pods, and the running count, by task group."""
    pending: defaultdict[str, list[Pod]] = defaultdict(list)
    running: Counter[str] = Counter()
    for pod in app.pods.values() if gang.groups else ():
        if pod.state is PENDING:
            pending[pod.submitted_event.task_group].append(pod)
        elif pod.state in ON_NODE and not pod.is_terminating:
            running[pod.submitted_event.task_group] += 1
    for task_group in gang.groups:
        del pending[task_group.name][max(0, task_group.members - running[task_group.name]) :]
    return pending, running


def select_minimum_members(
    indexes: Indexes, app: Application, gang: Gang, reserved_pod_ids: Collection[str], smallest_first: bool
) -> tuple[list[Pod], int]:
    """Return the pending pods that a gang without task groups still needs, and how many do not exist yet."""
    candidates: list[Pod] = []
    placed_counts: Counter[str] = Counter()
    for pod in app.pods.values():
        if pod.id in reserved_pod_ids or (pod.state in ON_NODE and not pod.is_terminating):
            placed_counts[pod.submitted_event.task_group] += 1
        elif pod.state is PENDING:
            candidates.append(pod)
    required_count = max(0, max(gang.min_members - app.succeeded_pod_count, 1) - placed_counts.total())
    task_shortfalls: Counter[str] = Counter()
    if gang.min_task_members:
        placed_counts.update(indexes.cluster.succeeded_members.get(app.id, {}).values())
        task_shortfalls = Counter(gang.min_task_members) - placed_counts
        required_count = max(required_count, task_shortfalls.total())
    if len(candidates) > required_count:
        _sort_candidates(indexes, candidates, smallest_first)
    selected, any_task_count = [], required_count - task_shortfalls.total()
    for pod in candidates:
        if task_shortfalls[task := pod.submitted_event.task_group]:
            task_shortfalls[task] -= 1
            selected.append(pod)
        elif any_task_count:
            any_task_count -= 1
            selected.append(pod)
    return selected, required_count - len(selected)


def _sort_candidates(indexes: Indexes, pods: list[Pod], smallest_first: bool) -> None:
    """Move the pods that fit no node last. The sort is stable, so older pods otherwise stay first."""

    @cache
    def compute_sort_key(shape: KnownShape) -> tuple[bool, float]:
        node_count, negative_share = compute_placement_sort_key(indexes, shape)
        return node_count == 0, -negative_share if smallest_first else 0

    pods.sort(key=lambda pod: compute_sort_key(pod.shape))


def compute_placement_sort_key(indexes: Indexes, shape: KnownShape) -> tuple[int, float]:
    """Sort by fewest candidate nodes, then by largest dominant share."""
    candidate_nodes = indexes.nodes.filter_by_capacity(shape, indexes.node_sets.get_node_set(shape).allowed)
    capacity = indexes.cluster.capacity
    return int(candidate_nodes.sum()), -max(
        requested / (get_amount(capacity, resource_index) or 1) for resource_index, requested in shape.amounts
    )
