"""Host ports, inter-pod affinity and topology spread, each as a mask or a score over all nodes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from playhead.events.shapes import NodeRules, PeerRules, PodTerm, Spread, matches_selector
from playhead.scheduling.cache.label_index import Mask, Scores
from playhead.scheduling.cache.node_table import NodeTable
from playhead.scheduling.cache.pod_counts import (
    NO_INTER_POD_RULES,
    CountByNode,
    Member,
    PodCountIndex,
    PodQuery,
)

_NO_NODE_RULES = NodeRules()


class FilterResult(NamedTuple):
    mask: Mask
    failure_message: str  # follows "N node(s)" in a wait message; kube-scheduler's phrase, if it has one
    counts: list[CountByNode]  # the result depends on these counts
    is_spread: bool = False
    storage_keys: Sequence[str] = ()  # and on the storage objects with these keys


class InterPodFilter:
    def __init__(self, node_table: NodeTable, pod_counts: PodCountIndex) -> None:
        self._node_table = node_table
        self._pod_counts = pod_counts

    def filter_nodes(self, member: Member) -> Iterator[FilterResult]:
        rules = member.shape.spec.peers or NO_INTER_POD_RULES
        yield from self._filter_ports_and_disks(rules)
        required = [rule for rule in rules.spread if rule.required]
        for rule in required:
            yield self._filter_topology_spread(member, rule, required)
        if rules.affinity:
            yield self._filter_affinity(member, rules.affinity)
        yield from self._filter_anti_affinity(member, rules)

    def filter_conflicts(self, member: Member) -> Iterator[FilterResult]:
        """Yield the results of the mutual exclusion filters: host ports, disks and anti-affinity."""
        rules = member.shape.spec.peers or NO_INTER_POD_RULES
        yield from self._filter_ports_and_disks(rules)
        yield from self._filter_anti_affinity(member, rules)

    def _filter_ports_and_disks(self, rules: PeerRules) -> Iterator[FilterResult]:
        for port in rules.ports:
            if counts := self._pod_counts.find_port_conflicts(port):
                in_use = sum(count.to_array(self._node_table) for count in counts)
                phrase = f"didn't have free ports for the requested pod ports (host port {port.port})"
                yield FilterResult(np.equal(in_use, 0), phrase, counts)
        for disk in rules.disks:
            if counts := self._pod_counts.find_disk_conflicts(disk):
                in_use = sum(count.to_array(self._node_table) for count in counts)
                yield FilterResult(
                    np.equal(in_use, 0), f"had no available disk ({disk.name} is in use)", counts
                )

    def _filter_anti_affinity(self, member: Member, rules: PeerRules) -> Iterator[FilterResult]:
        pod_counts = self._pod_counts
        for term in rules.anti_affinity:
            yield self._filter_empty_domains(
                term,
                pod_counts.count_matching_pods(PodQuery((term,))),
                "didn't match pod anti-affinity rules",
            )
        for term, count in pod_counts.find_existing_anti_affinity(member):
            yield self._filter_empty_domains(term, count, "didn't satisfy existing pods anti-affinity rules")

    def compute_scores(self, member: Member) -> Iterator[Scores]:
        """Yield score arrays for preferred affinity and soft topology spread. Higher is better."""
        rules = member.shape.spec.peers or NO_INTER_POD_RULES
        term_scores = [
            term.weight
            * self._count_in_domain(
                term.topology_key, self._pod_counts.count_matching_pods(PodQuery((term,)))
            )
            for term in rules.preferred
        ]
        if term_scores:
            yield np.add.reduce(term_scores)
        for rule in rules.spread:
            if not rule.required:
                domain_counts = self._count_in_domain(
                    rule.topology_key, self._count_spread_pods(member, rule)
                )
                yield -np.where(
                    self._get_domains(rule.topology_key) > 0, domain_counts, domain_counts.max() + 1
                )

    def _get_domains(self, key: str) -> NDArray[np.intp]:
        return self._node_table.labels.get_domains(key)

    def _count_in_domain(self, key: str, count: CountByNode) -> Scores:
        """Return, for each node, `count` summed over its domain of `key`; 0 if it lacks the label."""
        return count.sum_by_domain(self._node_table, key).take(self._get_domains(key))

    def _filter_empty_domains(self, term: PodTerm, count: CountByNode, failure_message: str) -> FilterResult:
        empty = count.sum_by_domain(self._node_table, term.topology_key) == 0
        return FilterResult(empty.take(self._get_domains(term.topology_key)), failure_message, [count])

    def _filter_affinity(self, member: Member, terms: tuple[PodTerm, ...]) -> FilterResult:
        count = self._pod_counts.count_matching_pods(PodQuery(terms))
        term_masks = [self._count_in_domain(term.topology_key, count) > 0 for term in terms]
        is_first = not any(mask.any() for mask in term_masks)
        if is_first and all(self._pod_counts.matches_term(term, member) for term in terms):
            term_masks = [self._get_domains(term.topology_key) > 0 for term in terms]
        return FilterResult(np.logical_and.reduce(term_masks), "didn't match pod affinity rules", [count])

    def _count_spread_pods(self, member: Member, rule: Spread) -> CountByNode:
        term = PodTerm("", rule.selector or None, (member.namespace,))  # an empty selector counts nothing
        return self._pod_counts.count_matching_pods(PodQuery((term,), with_terminating=False))

    def _filter_topology_spread(self, member: Member, rule: Spread, required: list[Spread]) -> FilterResult:
        key, node_rules = rule.topology_key, member.shape.spec.nodes or _NO_NODE_RULES
        keys = tuple(other.topology_key for other in required)
        nodes, domains = self._node_table.labels.get_spread_masks(node_rules, rule, keys)
        count = self._count_spread_pods(member, rule)
        totals = count.sum_by_domain(self._node_table, key, node_mask=nodes)
        counted = totals[domains]
        min_count = counted.min() if len(counted) >= max(rule.min_domains, 1) else 0
        matches_self = rule.selector is not None and matches_selector(rule.selector, member.labels)
        within_skew = totals <= rule.max_skew + min_count - matches_self
        within_skew[0] = False
        mask = within_skew.take(self._get_domains(key))
        return FilterResult(
            mask, f"didn't match pod topology spread constraints ({key})", [count], is_spread=True
        )
