"""Explains a failed victim search: which rule protects how many pods. The search itself counts nothing."""

from collections import Counter
from collections.abc import Container, Hashable

import numpy as np

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.resources import Vector
from playhead.common.formatting import format_count
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.plugins.transaction import Transaction
from playhead.scheduling.preemption.planner import (
    compute_resource_shortfall,
    find_candidate_nodes,
    project_usage,
)
from playhead.scheduling.preemption.policies import PreemptionPolicy
from playhead.scheduling.preemption.protection import Protection
from playhead.scheduling.preemption.victims import VictimSet

_MAX_PODS_EXAMINED = 1000  # no further node is examined after this many pods
_MAX_RULES_NAMED = 5


def explain_failed_preemption(
    indexes: Indexes,
    app: Application,
    members: list[Member],
    policies: list[PreemptionPolicy],
    stuck_terminating: Container[Pod],
) -> str:
    """Return the sentence that says why no eviction under `policies` makes `members` fit."""
    masks = [find_candidate_nodes(indexes, member) for member in {m.shape: m for m in members}.values()]
    if not all(mask.any() for mask in masks):
        subject = "the pod" if len(members) == 1 else "one of the members"
        return f"Preemption is not helpful: {subject} would fit no node, even an empty one."
    mask = np.logical_or.reduce(masks)
    candidates = [node_info for node_info in indexes.nodes.by_rank if mask[node_info.index]]
    usage = project_usage(indexes, stuck_terminating)
    quota_shortfall = usage.compute_max_shortfall(app, sum(member.shape.vector for member in members))
    shapes = {member.shape for member in members}
    pods: dict[Pod, Vector] = {}  # each with the shortfall on its node
    examined_count = 0
    while examined_count < len(candidates) and len(pods) < _MAX_PODS_EXAMINED:
        node_info = candidates[examined_count]
        running = (pod for pod in node_info.node.pods.values() if not pod.is_terminating)
        shortfall = quota_shortfall + sum(compute_resource_shortfall(s, node_info.free) for s in shapes)
        pods |= dict.fromkeys(sorted(running, key=lambda pod: pod.event_number), shortfall)
        examined_count += 1
    transaction = Transaction(indexes.node_filter, indexes.nodes)
    victims = VictimSet(indexes, usage, transaction)
    summary = _format_counts(_count_protections(victims, policies, pods), len(pods))
    if examined_count < len(candidates):
        summary += f" (on {examined_count:,} of {len(candidates):,} candidate nodes)"
    return f"Preemption is not helpful: {summary}."


def _count_protections(
    victims: VictimSet, policies: list[PreemptionPolicy], pods: dict[Pod, Vector]
) -> Counter[Protection]:
    """Each unprotected pod is assumed evicted, so that a guarantee protects all but its queue's excess."""
    counts: Counter[Protection] = Counter()
    gang_protections: dict[Hashable, Protection] = {}  # evaluating a member reads its entire gang
    for pod, shortfall in pods.items():
        if pod in victims.evicted:
            continue
        victims.shortfall = shortfall
        key = (pod.app, pod.shape, pod.submitted_event.task_group)
        protection = gang_protections.get(key) or _evict_or_find_protection(victims, policies, pod)
        if protection is not None:
            counts[protection] += 1
            if pod.app is not None and pod.app.gang is not None:
                gang_protections[key] = protection
    return counts


def _evict_or_find_protection(
    victims: VictimSet, policies: list[PreemptionPolicy], pod: Pod
) -> Protection | None:
    protections = []
    for policy in policies:
        protection = victims.find_protection(policy, pod)
        if protection is None:
            victims.assume_evicted(policy, pod)
            return None
        protections.append(protection)
    return min(protections)


def _format_counts(counts: Counter[Protection], pod_count: int) -> str:
    clauses = [(count, rule.format_phrase(count)) for rule, count in counts.most_common(_MAX_RULES_NAMED)]
    if other_count := counts.total() - sum(count for count, _ in clauses):
        clauses.append((other_count, "cannot be evicted for other reasons"))
    if evictable_count := pod_count - counts.total():
        clauses.append((evictable_count, "can be evicted, which is not enough"))
    if not clauses:
        return "no running pod can be evicted from the candidate nodes"
    return "; ".join(
        f"{count:,} {phrase}" if index else f"{format_count(count, 'pod')} {phrase}"
        for index, (count, phrase) in enumerate(clauses)
    )
