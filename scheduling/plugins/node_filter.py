"""Combines all filters and scores to select a node for a pod."""

from collections.abc import Collection, Hashable, Iterator

import numpy as np

from playhead.aggregates.application import Placeholder, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import ON_NODE
from playhead.aggregates.resources import PODS_INDEX, Demand
from playhead.scheduling.cache.label_index import Mask, select_top_scoring_nodes
from playhead.scheduling.cache.node_sets import CandidateNodeSet, NodeSetCache
from playhead.scheduling.cache.node_table import Amounts, NodeInfo, NodeTable
from playhead.scheduling.cache.pod_counts import Member, PodCountIndex
from playhead.scheduling.cache.volume_usage import VolumeUsageIndex
from playhead.scheduling.cache.wait_condition import WaitCondition
from playhead.scheduling.plugins.inter_pod import FilterResult, InterPodFilter
from playhead.scheduling.plugins.volume_binding import VolumeFilter


def build_pod_member(pod: Pod) -> Member:
    return Member(
        pod.shape, pod.submitted_event.namespace, pod.submitted_event.labels, pod.submitted_event.terminating
    )


def build_placeholder_member(placeholder: Placeholder) -> Member:
    return Member(placeholder.shape, placeholder.app.submitted_event.submission.namespace, placeholder.labels)


class FilterWaitCondition(WaitCondition):
    """Nodes have capacity, but inter-pod or volume filters exclude them. Requeues when an input changes."""

    def __init__(
        self, demand: Demand, allowed: Mask, filter_results: list[FilterResult], version: int
    ) -> None:
        self.demand = demand
        self.feasible_mask: Mask = np.logical_and.reduce(
            [allowed, *(filter_result.mask for filter_result in filter_results)]
        )
        self.version = version
        self.storage_keys = [key for filter_result in filter_results for key in filter_result.storage_keys]
        self._counts = [count for filter_result in filter_results for count in filter_result.counts]
        for count in self._counts:
            count.watchers[self] = None

    def stop_watching(self) -> None:
        for count in self._counts:
            count.watchers.pop(self, None)


class NodeFilter:
    """`pod_counts` is maintained only while some shape has inter-pod rules."""

    def __init__(self, cluster: Cluster, node_sets: NodeSetCache) -> None:
        self._node_table: NodeTable = node_sets.node_table
        self._node_sets = node_sets
        self.has_inter_pod_rules = cluster.shapes.has_inter_pod_rules
        self.has_dynamic_filters = self.has_inter_pod_rules or cluster.shapes.has_claims
        self.pod_counts = PodCountIndex(cluster, self._node_table)
        self._inter_pod_filter = InterPodFilter(self._node_table, self.pod_counts)
        # Preemptors, counted on their nominated nodes.
        self.nominated_counts = PodCountIndex(cluster, self._node_table)
        self._nominated_filter = InterPodFilter(self._node_table, self.nominated_counts)
        self._volume_usage = VolumeUsageIndex(cluster, self._node_table)
        self.volume_filter = VolumeFilter(self._node_table, self._volume_usage)
        self._changed_storage_keys: set[str] = set()
        if self.has_dynamic_filters:
            for pod in cluster.pods.values():
                self.sync_pod(pod)

    def sync_pod(self, pod: Pod) -> None:
        self.set_member_node(pod, build_pod_member(pod), pod.node if pod.state in ON_NODE else None)

    def set_member_node(
        self, key: Hashable, member: Member, node: str | None, tentative: bool = False
    ) -> None:
        """Count `member` on `node`, or remove it if `node` is None."""
        if self.has_inter_pod_rules and node is None:
            self.pod_counts.remove_member(key, tentative)
        elif self.has_inter_pod_rules and node is not None:
            self.pod_counts.put_member(key, member, node, tentative)
        # A placeholder's claims would block its own pod.
        if member.shape.spec.claims and not isinstance(key, Placeholder):
            if node is None:
                self._volume_usage.remove_member(key)
            elif isinstance(key, Pod):
                self._volume_usage.put_member(key, member, node, key.assigned_claims)
            else:
                self.assume_volumes(key, member, self._node_table.by_name[node])
            if not tentative:
                self.pod_counts.notify_watchers(self.volume_filter.any_storage_change)

    def assume_volumes(self, key: Hashable, member: Member, node_info: NodeInfo) -> None:
        """Tentatively assign available volumes to `member`, so that later members cannot use them."""
        self._volume_usage.put_member(
            key, member, node_info.name, tuple(self.volume_filter.assign_claims("", member, node_info))
        )

    def sync_storage(self, keys: Collection[str]) -> None:
        self._volume_usage.sync_objects(keys)
        self.pod_counts.notify_watchers(self.volume_filter.any_storage_change)
        if self.has_dynamic_filters:
            self._changed_storage_keys.update(keys)

    def run_dynamic_filters(self, member: Member) -> Iterator[FilterResult]:
        """Yield the results of the filters that depend on other pods or on storage."""
        if member.shape.spec.claims:
            yield from self.volume_filter.filter_nodes(member)
        if self.has_inter_pod_rules:
            yield from self._inter_pod_filter.filter_nodes(member)
        if self.nominated_counts.placed:
            for filter_result in self._nominated_filter.filter_conflicts(member):
                yield filter_result._replace(
                    failure_message="reserved for a preempting pod that it would conflict with"
                )

    def compute_permitted_mask(self, member: Member, node_set: CandidateNodeSet | None = None) -> Mask:
        """Return the nodes that pass every filter except free capacity."""
        mask = (node_set or self._node_sets.get_node_set(member.shape)).allowed
        for filter_result in self.run_dynamic_filters(member):
            mask = mask & filter_result.mask
        return mask

    def compute_feasible_mask(self, member: Member) -> Mask:
        return self._node_table.filter_by_free_resources(member.shape, self.compute_permitted_mask(member))

    def select_node(self, member: Member, node_set: CandidateNodeSet) -> NodeInfo | None:
        shape = member.shape
        if not (
            shape.spec.peers
            or shape.spec.claims
            or (self.has_inter_pod_rules and self._has_existing_anti_affinity(member))
        ):
            return node_set.select_node(shape)
        feasible = self._node_table.filter_by_free_resources(
            shape, self.compute_permitted_mask(member, node_set)
        )
        return self._node_table.select_first_node(
            select_top_scoring_nodes(
                feasible, [*node_set.scores, *self._inter_pod_filter.compute_scores(member)]
            )
        )

    def _has_existing_anti_affinity(self, member: Member) -> bool:
        return bool(
            self.pod_counts.find_existing_anti_affinity(member)
            or self.nominated_counts.find_existing_anti_affinity(member)
        )

    def select_fullest_node(self, member: Member, node_set: CandidateNodeSet) -> NodeInfo | None:
        """Return the fullest feasible node, regardless of the configured node order."""
        node_table = self._node_table
        feasible = node_table.filter_by_free_resources(
            member.shape, self.compute_permitted_mask(member, node_set)
        )
        remaining = sum(
            node_table.get_free_column(resource_index) / requested
            for resource_index, requested in member.shape.amounts
            if resource_index != PODS_INDEX
        )
        return node_table.select_first_node(
            select_top_scoring_nodes(feasible, [-np.asarray(remaining + np.zeros(len(feasible)))])
        )

    def limit_members_per_node(self, member: Member, members_per_node: Amounts) -> Amounts:
        """Reduce `members_per_node` to counts at which copies of `member` do not conflict with each other."""
        inter_pod_rules = member.shape.spec.peers
        if inter_pod_rules is None:
            return members_per_node
        if inter_pod_rules.ports or any(not disk.read_only for disk in inter_pod_rules.disks):
            members_per_node = np.minimum(members_per_node, 1)
        for term in inter_pod_rules.anti_affinity:
            if self.pod_counts.matches_term(term, member):
                domains = self._node_table.labels.get_domains(term.topology_key)
                candidate_rows = np.flatnonzero((members_per_node > 0) & (domains > 0))
                members_per_node = np.where(domains > 0, 0, members_per_node)
                members_per_node[candidate_rows[np.unique(domains[candidate_rows], return_index=True)[1]]] = 1
        return members_per_node

    def build_wait_condition(self, member: Member, node_set: CandidateNodeSet) -> WaitCondition:
        """Return the condition on which `member` waits when it fits no node."""
        if not self.has_dynamic_filters or node_set.select_node(member.shape) is None:
            return node_set
        return FilterWaitCondition(
            member.shape, node_set.allowed, list(self.run_dynamic_filters(member)), self._node_table.version
        )

    @property
    def has_pending_changes(self) -> bool:
        return bool(
            self.pod_counts.changed_conditions
            or self.nominated_counts.changed_conditions
            or self._changed_storage_keys
        )

    def take_changed_conditions(self, wait_conditions: list[WaitCondition]) -> list[WaitCondition]:
        """Return the `wait_conditions` whose inputs changed since the last call."""
        changed, self.pod_counts.changed_conditions = self.pod_counts.changed_conditions, {}
        changed |= self.nominated_counts.changed_conditions
        self.nominated_counts.changed_conditions.clear()
        storage_keys, self._changed_storage_keys = self._changed_storage_keys, set()
        return [
            condition
            for condition in wait_conditions
            if isinstance(condition, FilterWaitCondition)
            and (
                condition in changed
                or not storage_keys.isdisjoint(condition.storage_keys)
                or condition.version != self._node_table.version
                or any(
                    condition.feasible_mask[node_info.index]
                    and condition.demand.fits_capacity(node_info.free)
                    for node_info in self._node_table.freed
                )
            )
        ]
