"""Releases invalid placeholders, and replaces placeholders with pods once their gang is satisfied."""

from collections import Counter, defaultdict

from playhead.aggregates.application import Application, Placeholder, Pod
from playhead.aggregates.node import Node
from playhead.aggregates.pod_state import ON_NODE, PENDING
from playhead.aggregates.resources import cap_amounts, has_any_increase
from playhead.events.gangs import Gang, HoldReleased
from playhead.scheduling.cache.node_table import NodeInfo
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.plugins.node_filter import build_placeholder_member, build_pod_member
from playhead.scheduling.plugins.transaction import Transaction

_MAX_PLACEHOLDERS_TRIED = 16


def release_placeholder(
    indexes: Indexes, placeholder: Placeholder, released_by: str = "", replaced_by: str = ""
) -> None:
    indexes.journal.record_event(
        HoldReleased(placeholder.app.id, placeholder.event_number, released_by, replaced_by)
    )
    indexes.journal.changed_nodes[placeholder.node] = indexes.journal.changed_apps[placeholder.app] = None
    indexes.node_filter.pod_counts.remove_member(placeholder)


def release_invalid_placeholders(indexes: Indexes, node: Node) -> list[Application]:
    """Release the placeholders that no longer fit `node`, newest first. Return their applications."""
    node_info, affected_apps = indexes.nodes.by_name.get(node.name), []
    for placeholder in reversed(list(node.placeholders.values())):
        if not (
            node_info
            and placeholder.shape.fits_capacity(node.capacity - node.used + placeholder.shape.vector)
            and _passes_filters(indexes, placeholder, node_info, placeholder)
        ):
            release_placeholder(indexes, placeholder)
            affected_apps.append(placeholder.app)
    return affected_apps


def release_surplus_placeholders(indexes: Indexes, app: Application, gang: Gang) -> None:
    """Release the placeholders whose member has left `gang` or already has a node."""
    unplaced_counts = Counter({group.name: group.members for group in gang.groups})
    unplaced_counts.subtract(
        pod.submitted_event.task_group
        for pod in app.pods.values()
        if pod.state in ON_NODE and not pod.is_terminating
    )
    if not gang.groups:
        unplaced_counts = Counter(pod.id for pod in app.pods.values() if pod.state is PENDING)
    for placeholder in list(app.placeholders.values()):
        unplaced_counts[placeholder.member] -= 1
        if unplaced_counts[placeholder.member] < 0:
            release_placeholder(indexes, placeholder)


def replace_placeholders(indexes: Indexes, app: Application, pods: list[Pod]) -> None:
    """Replace one placeholder for each of `pods`. A pod that fits none releases one and stays pending."""
    by_member: defaultdict[str, list[Placeholder]] = defaultdict(list)
    for placeholder in reversed(app.placeholders.values()):
        by_member[placeholder.member].append(placeholder)
    for pod in pods:
        placeholders = by_member.get(
            pod.submitted_event.task_group if app.gang and app.gang.groups else pod.id
        )
        # A gated pod keeps its placeholder.
        if not placeholders or pod.state is not PENDING or pod.shape.spec.gates:
            continue
        placeholder, node_info = _select_placeholder(indexes, pod, placeholders)
        del placeholders[-1 if placeholder is placeholders[-1] else placeholders.index(placeholder)]
        if node_info is None:
            release_placeholder(indexes, placeholder, released_by=pod.id)
        else:
            release_placeholder(indexes, placeholder, replaced_by=pod.id)
            indexes.record_allocation(pod, node_info)
            indexes.journal.mark_pod_changed(pod)
            indexes.quotas.get_tracker(app).charge_usage()


def _select_placeholder(
    indexes: Indexes, pod: Pod, placeholders: list[Placeholder]
) -> tuple[Placeholder, NodeInfo | None]:
    shape, node_table = pod.shape, indexes.nodes
    preferred = next(
        (placeholder for placeholder in reversed(placeholders) if placeholder.shape is shape),
        placeholders[-1],
    )
    quota_tracker = indexes.quotas.get_tracker(preferred.app)
    for placeholder in (preferred, *placeholders[-_MAX_PLACEHOLDERS_TRIED:]):
        node_info, credit = node_table.by_name[placeholder.node], placeholder.shape.vector
        within_quota = not has_any_increase(credit, shape.vector) or not indexes.find_exceeded_limit(
            quota_tracker, shape, credit
        )
        free = node_info.node.capacity - node_info.node.used
        if node_info.reserved_resources:  # the excess over the placeholder must not use reserved capacity
            free = cap_amounts(free, free - node_info.reserved_resources, -1)
        has_capacity = shape.fits_capacity(free + credit)
        if within_quota and has_capacity and _passes_filters(indexes, pod, node_info, placeholder):
            return placeholder, node_info
    if indexes.find_exceeded_limit(quota_tracker, shape, preferred.shape.vector):
        return preferred, None
    with Transaction(indexes.node_filter, node_table) as transaction:
        transaction.remove_occupant(preferred, node_table.by_name[preferred.node])
        return preferred, indexes.node_filter.select_node(
            build_pod_member(pod), indexes.node_sets.get_node_set(shape)
        )


def _passes_filters(
    indexes: Indexes, occupant: Pod | Placeholder, node_info: NodeInfo, replaced: Placeholder
) -> bool:
    """Topology spread is not re-evaluated: it passed at reservation, and later members change the skew."""
    member = build_pod_member(occupant) if isinstance(occupant, Pod) else build_placeholder_member(occupant)
    if not indexes.node_sets.get_node_set(member.shape).allowed[node_info.index]:
        return False
    if not indexes.node_filter.has_dynamic_filters:
        return True
    evaluated_rules = replaced.shape.spec.peers
    same_spread = bool(
        evaluated_rules
        and member.shape.spec.peers
        and evaluated_rules.spread == member.shape.spec.peers.spread
    )
    with Transaction(indexes.node_filter, indexes.nodes) as transaction:
        transaction.remove_occupant(replaced, node_info)
        filter_results = indexes.node_filter.run_dynamic_filters(member)
        return all(v.mask[node_info.index] for v in filter_results if not (same_spread and v.is_spread))
