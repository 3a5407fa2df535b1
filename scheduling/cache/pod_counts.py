"""Counts of placed pods by node, for the inter-pod filters. A placeholder counts as its member."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.shapes import KnownShape
from playhead.events.base import Labels
from playhead.events.shapes import Disk, HostPort, PeerRules, PodTerm, Requirement
from playhead.scheduling.cache.label_index import Mask
from playhead.scheduling.cache.node_table import NodeTable
from playhead.scheduling.cache.wait_condition import WaitCondition

T = TypeVar("T")
NO_INTER_POD_RULES = PeerRules()
_MAX_IDLE_COUNTS = 2048
_MAX_SPARSE_NODES = 32  # a count on at most this many nodes caches no array


class Member(NamedTuple):
    """The attributes of a pod or gang member that the inter-pod filters read."""

    shape: KnownShape
    namespace: str
    labels: Labels
    terminating: bool = False


class CountByNode:
    """A count per node, and the wait conditions to notify when it changes."""

    def __init__(self) -> None:
        self.by_node: Counter[str] = Counter()
        self.watchers: dict[WaitCondition, None] = {}
        self._array: NDArray[np.float64] | None = None
        self._version = -1

    def add_count(self, node_table: NodeTable, node: str, delta: int) -> None:
        self.by_node[node] += delta
        if not self.by_node[node]:
            del self.by_node[node]
        if self._array is not None and self._version == node_table.version and node in node_table.by_name:
            self._array[node_table.by_name[node].index] += delta

    def to_array(self, node_table: NodeTable) -> NDArray[np.float64]:
        if self._array is not None and self._version == node_table.version:
            return self._array
        array = np.zeros(node_table.labels.size)
        for node, count in self.by_node.items():
            if node_info := node_table.by_name.get(node):
                array[node_info.index] = count
        self._array, self._version = (
            array if len(self.by_node) > _MAX_SPARSE_NODES else None,
            node_table.version,
        )
        return array

    def sum_by_domain(
        self, node_table: NodeTable, key: str, node_mask: Mask | None = None
    ) -> NDArray[np.float64]:
        """Return the total for each value of node label `key`, indexed as in `LabelIndex.get_domains`."""
        rows: slice | NDArray[np.intp] = slice(None)
        if len(self.by_node) > _MAX_SPARSE_NODES:
            amounts = self.to_array(node_table)
        else:
            node_infos = [node_table.by_name[node] for node in self.by_node if node in node_table.by_name]
            rows = np.array([node_info.index for node_info in node_infos], np.intp)
            amounts = np.array([self.by_node[node_info.name] for node_info in node_infos], np.float64)
        if node_mask is not None:
            amounts = amounts * node_mask[rows]
        totals = np.bincount(
            node_table.labels.get_domains(key)[rows], amounts, node_table.labels.count_domains(key)
        )
        totals[0] = 0
        return totals.astype(np.float64, copy=False)


class PodQuery(NamedTuple):
    """Selects the pods that match all of `terms`."""

    terms: tuple[PodTerm, ...]
    with_terminating: bool = True


def _find_indexable_requirement(term: PodTerm) -> Requirement | None:
    """Return the first `In` requirement of `term`, whose values can serve as index keys, or None."""
    return next((r for r in term.selector or () if r.operator == "In"), None)


class _TermIndex(Generic[T]):
    """An index from a pod's labels to the keys whose term could match them."""

    def __init__(self) -> None:
        self._by_label: dict[tuple[str, str], dict[T, None]] = {}
        self._unindexed: dict[T, None] = {}

    def add_term(self, term: PodTerm, key: T) -> None:
        if requirement := _find_indexable_requirement(term):
            for value in requirement.values:
                self._by_label.setdefault((requirement.key, value), {})[key] = None
        else:
            self._unindexed[key] = None

    def remove_term(self, term: PodTerm, key: T) -> None:
        self._unindexed.pop(key, None)
        if requirement := _find_indexable_requirement(term):
            for value in dict.fromkeys(requirement.values):
                del self._by_label[requirement.key, value][key]
                if not self._by_label[requirement.key, value]:
                    del self._by_label[requirement.key, value]

    def find_candidates(self, labels: Labels) -> Iterator[T]:
        yield from self._unindexed
        if self._by_label:
            for label in labels.items():
                yield from self._by_label.get(label, ())


class PodCountIndex:
    def __init__(self, cluster: Cluster, node_table: NodeTable) -> None:
        self._cluster = cluster
        self._node_table = node_table
        self.placed: dict[Hashable, tuple[Member, str]] = {}
        self.ports: dict[tuple[str, int], dict[str, CountByNode]] = {}  # by protocol and port, then by IP
        self._disks: dict[Disk, CountByNode] = {}
        self.changed_conditions: dict[WaitCondition, None] = {}
        self._matches: dict[PodQuery, CountByNode] = {}
        self._queries: _TermIndex[PodQuery] = _TermIndex()
        self._idle_limit = _MAX_IDLE_COUNTS
        # Placed pods by anti-affinity term.
        self.anti_affinity_counts: dict[PodTerm, CountByNode] = {}
        self._anti_affinity_terms: _TermIndex[PodTerm] = _TermIndex()
        self._by_label: dict[str, defaultdict[str, dict[Hashable, None]]] = {}

    def put_member(self, key: Hashable, member: Member, node: str, tentative: bool = False) -> None:
        if self.placed.get(key) != (member, node):
            self.remove_member(key, tentative)
            self.placed[key] = (member, node)
            self._update_counts(key, member, node, 1, tentative)

    def remove_member(self, key: Hashable, tentative: bool = False) -> None:
        if key in self.placed:
            self._update_counts(key, *self.placed.pop(key), -1, tentative)

    def notify_watchers(self, count: CountByNode) -> None:
        self.changed_conditions |= count.watchers
        count.watchers.clear()

    def matches_term(self, term: PodTerm, member: Member) -> bool:
        if term.compiled_selector is None or not term.compiled_selector.matches_labels(member.labels):
            return False
        if member.namespace in term.namespace_set:
            return True
        namespace = self._cluster.namespaces.get(member.namespace)
        selector = term.compiled_namespace_selector
        return selector is not None and selector.matches_labels(namespace.labels if namespace else {})

    def find_existing_anti_affinity(self, member: Member) -> list[tuple[PodTerm, CountByNode]]:
        terms = self._anti_affinity_terms.find_candidates(member.labels)
        return [(term, self.anti_affinity_counts[term]) for term in terms if self.matches_term(term, member)]

    def find_port_conflicts(self, port: HostPort) -> list[CountByNode]:
        users = self.ports.get((port.protocol, port.port), {})
        return [count for ip, count in users.items() if ip == port.ip or not ip or not port.ip]

    def find_disk_conflicts(self, disk: Disk) -> list[CountByNode]:
        conflicting_disks = (
            [Disk(disk.name)] if disk.read_only else [Disk(disk.name), Disk(disk.name, read_only=True)]
        )
        return [self._disks[other] for other in conflicting_disks if other in self._disks]

    def count_matching_pods(self, query: PodQuery) -> CountByNode:
        if query not in self._matches:
            self._drop_idle_counts()
            count = self._matches[query] = CountByNode()
            self._queries.add_term(query.terms[0], query)
            for key in self._find_candidate_keys(query.terms[0]):
                member, node = self.placed[key]
                if self._matches_query(query, member):
                    count.by_node[node] += 1
        return self._matches[query]

    def _matches_query(self, query: PodQuery, member: Member) -> bool:
        if member.terminating and not query.with_terminating:
            return False
        return all(self.matches_term(term, member) for term in query.terms)

    def _find_candidate_keys(self, term: PodTerm) -> list[Hashable]:
        requirement = _find_indexable_requirement(term)
        if requirement is None:
            return list(self.placed)
        if requirement.key not in self._by_label:
            by_value = self._by_label[requirement.key] = defaultdict(dict)
            for key, (member, _) in self.placed.items():
                if requirement.key in member.labels:
                    by_value[member.labels[requirement.key]][key] = None
        by_value = self._by_label[requirement.key]
        return [key for value in dict.fromkeys(requirement.values) for key in by_value.get(value, ())]

    def _drop_idle_counts(self) -> None:
        if len(self._matches) >= self._idle_limit:
            for query in [query for query, count in self._matches.items() if not count.watchers]:
                del self._matches[query]
                self._queries.remove_term(query.terms[0], query)
            self._idle_limit = 2 * len(self._matches) + _MAX_IDLE_COUNTS

    def _update_counts(self, key: Hashable, member: Member, node: str, delta: int, tentative: bool) -> None:
        for label, by_value in self._by_label.items():
            if (value := member.labels.get(label)) is not None:
                if delta > 0:
                    by_value[value][key] = None
                elif by_value[value].pop(key) is None and not by_value[value]:
                    del by_value[value]
        counts = [
            self._matches[q]
            for q in self._queries.find_candidates(member.labels)
            if self._matches_query(q, member)
        ]
        inter_pod_rules = member.shape.spec.peers or NO_INTER_POD_RULES
        terms = list(dict.fromkeys(inter_pod_rules.anti_affinity)) if inter_pod_rules.anti_affinity else []
        for term in terms:
            if term not in self.anti_affinity_counts:
                self.anti_affinity_counts[term] = CountByNode()
                self._anti_affinity_terms.add_term(term, term)
            counts.append(self.anti_affinity_counts[term])
        for port in inter_pod_rules.ports:
            counts.append(
                self.ports.setdefault((port.protocol, port.port), {}).setdefault(port.ip, CountByNode())
            )
        disks = inter_pod_rules.disks
        for disk in disks:
            counts.append(self._disks.setdefault(disk, CountByNode()))
        for count in counts:
            count.add_count(self._node_table, node, delta)
            if count.watchers and not tentative:
                self.notify_watchers(count)
        for disk in disks:
            if not self._disks[disk].by_node and not self._disks[disk].watchers:
                del self._disks[disk]
        for term in terms:
            if not self.anti_affinity_counts[term].by_node and not self.anti_affinity_counts[term].watchers:
                del self.anti_affinity_counts[term]
                self._anti_affinity_terms.remove_term(term, term)
