"""Assigns a gang's members to nodes by resource amounts alone. The caller checks the other filters."""

from collections.abc import Callable, Iterator
from heapq import nsmallest
from itertools import islice
from operator import mul, sub
from typing import NamedTuple

import numpy as np

from playhead.scheduling.cache.label_index import Mask
from playhead.scheduling.cache.node_table import Amounts
from playhead.scheduling.gangs.demand import MemberBatch
from playhead.scheduling.indexes import Indexes

Columns = dict[int, Amounts]  # the amount on each node, by resource index
Counts = tuple[int, ...]  # one for each batch

# Bin packing is NP-hard, so the search is bounded.
_MAX_BATCHES_SEARCHED = 16
_MAX_PATTERNS_PER_NODE = 64
_MAX_STATES = 64
_MAX_SEARCH_STEPS = 10_000
_MAX_DOMAINS_TRIED = 16


class _SearchStep(NamedTuple):
    node_index: int
    placed_counts: Counts
    previous: "_SearchStep | None"


def get_columns(batches: list[MemberBatch], get_column: Callable[[int], Amounts]) -> Columns:
    return {index: get_column(index) for batch in batches for index, _ in batch.shape.amounts}


def count_members_per_node(indexes: Indexes, batch: MemberBatch, available: Columns, mask: Mask) -> Amounts:
    """Return how many members of `batch` fit each node in `mask`, ignoring the other batches."""
    counts = np.minimum.reduce([available[index] // requested for index, requested in batch.shape.amounts])
    return indexes.node_filter.limit_members_per_node(
        batch.members[0][1], np.clip(counts, 0, len(batch.members)) * mask
    )


def pack_members(
    indexes: Indexes, batches: list[MemberBatch], available: Columns, masks: list[Mask]
) -> list[Amounts] | None:
    """Return each batch's member count on each node, or None. `masks` has each batch's candidate nodes."""
    remaining = {index: column.copy() for index, column in available.items()}
    assignment: list[Amounts] = []
    for batch, mask in zip(batches, masks, strict=True):
        counts = count_members_per_node(indexes, batch, remaining, mask)
        if counts.sum() < len(batch.members):
            return _search_assignment(indexes, batches, available, masks) if assignment else None
        assignment.append(np.clip(len(batch.members) - (counts.cumsum() - counts), 0, counts))
        for index, requested in batch.shape.amounts:
            remaining[index] -= assignment[-1] * requested
    return assignment


def _search_assignment(
    indexes: Indexes, batches: list[MemberBatch], available: Columns, masks: list[Mask]
) -> list[Amounts] | None:
    """Beam search over the nodes. A state is the number of unplaced members of each batch."""
    if len(batches) > _MAX_BATCHES_SEARCHED:
        return None
    max_counts = np.array(
        [
            count_members_per_node(indexes, batch, available, mask)
            for batch, mask in zip(batches, masks, strict=True)
        ]
    )
    member_counts, slot_counts = tuple(len(batch.members) for batch in batches), max_counts.sum(axis=1)
    if (slot_counts < member_counts).any():
        return None
    weights = (1 / slot_counts).tolist()  # a member that fits few slots is harder to place
    states: dict[Counts, _SearchStep | None] = {member_counts: None}
    step_count = 0
    node_totals = max_counts.sum(axis=0)
    for node_index in np.argsort(-node_totals, kind="stable")[: np.count_nonzero(node_totals)].tolist():
        free = {index: int(column[node_index]) for index, column in available.items()}
        patterns = list(
            islice(
                _iterate_patterns(batches, max_counts[:, node_index].tolist(), free), _MAX_PATTERNS_PER_NODE
            )
        )
        step_count += len(patterns) * len(states)
        if step_count > _MAX_SEARCH_STEPS:
            return None
        successors: dict[Counts, _SearchStep | None] = {}
        for unplaced_counts, previous in states.items():
            for pattern in patterns:
                placed_counts = tuple(map(min, pattern, unplaced_counts))
                successors.setdefault(
                    tuple(map(sub, unplaced_counts, placed_counts)),
                    _SearchStep(node_index, placed_counts, previous),
                )
        if step := successors.get((0,) * len(batches)):
            assignment = np.zeros_like(max_counts)
            while step is not None:
                assignment[:, step.node_index], step = step.placed_counts, step.previous
            return list(assignment)
        states = dict(
            nsmallest(_MAX_STATES, successors.items(), lambda item: sum(map(mul, item[0], weights)))
        )
    return None


def _iterate_patterns(
    batches: list[MemberBatch], max_counts: list[int], free: dict[int, int]
) -> Iterator[Counts]:
    """Yield the combinations of members that fit one node. The last batch takes what remains."""
    amounts = batches[0].shape.amounts
    max_count = max(0, min(max_counts[0], *(free[index] // requested for index, requested in amounts)))
    if len(batches) == 1:
        yield (max_count,)
        return
    for count in range(max_count, -1, -1):
        remaining = free | {index: free[index] - count * requested for index, requested in amounts}
        for pattern in _iterate_patterns(batches[1:], max_counts[1:], remaining):
            yield (count, *pattern)


def list_domain_masks(
    indexes: Indexes, batches: list[MemberBatch], available: Columns
) -> list[list[Mask]] | None:
    """Return the batches' candidate nodes in each topology domain that may fit them, or None.

    None means that no member has a required affinity to a member of the gang.
    """
    masks = [batch.node_set.allowed for batch in batches]
    matches_term = indexes.node_filter.pod_counts.matches_term
    for owner in batches:
        for term in owner.shape.spec.peers.affinity if owner.shape.spec.peers else ():
            is_matched = [matches_term(term, batch.members[0][1]) for batch in batches]
            if not any(is_matched):
                continue
            is_confined = [
                matched or bool(batch.shape.spec.peers and term in batch.shape.spec.peers.affinity)
                for matched, batch in zip(is_matched, batches, strict=True)
            ]
            domains = indexes.nodes.labels.get_domains(term.topology_key)
            may_fit = np.arange(indexes.nodes.labels.count_domains(term.topology_key)) > 0
            for batch, mask, confined in zip(batches, masks, is_confined, strict=True):
                if confined:
                    counts = count_members_per_node(indexes, batch, available, mask)
                    may_fit &= np.bincount(domains, counts, len(may_fit)) >= len(batch.members)
            return [
                [
                    mask & (domains == domain) if confined else mask
                    for mask, confined in zip(masks, is_confined, strict=True)
                ]
                for domain in np.flatnonzero(may_fit)[:_MAX_DOMAINS_TRIED]
            ]
    return None


def iterate_assignments(
    indexes: Indexes, batches: list[MemberBatch], available: Columns
) -> Iterator[list[Amounts]]:
    """Yield an assignment for each affinity domain that fits, or one if the gang has no such affinity."""
    domain_masks = list_domain_masks(indexes, batches, available)
    for masks in [[batch.node_set.allowed for batch in batches]] if domain_masks is None else domain_masks:
        if (assignment := pack_members(indexes, batches, available, masks)) is not None:
            yield assignment
