"""Node masks for the static filters: cordons, taints, node selectors and node affinity."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from playhead.events.nodes import NodeSpec
from playhead.events.shapes import (
    NodeRules,
    NodeTerm,
    Requirement,
    Spread,
    Taint,
    Toleration,
    parse_label_number,
)

Mask = NDArray[np.bool_]

Scores = NDArray[np.float64]


class Cordon(Taint, frozen=True):
    """The taint that a cordon implies, whether or not the node's spec lists it."""


CORDON = Cordon("node.kubernetes.io/unschedulable", "NoSchedule")
_MAX_CACHED_MASKS = 4096


class LabelIndex:
    """An inverted index from labels and taints to nodes. Callers must not modify the returned masks."""

    def __init__(self) -> None:
        self.size = 64
        self.present: Mask = np.zeros(self.size, np.bool_)
        self.by_label: defaultdict[str, dict[str, set[int]]] = defaultdict(dict)
        self.by_taint: dict[Taint, set[int]] = {}
        self._by_feature: defaultdict[str, set[int]] = defaultdict(set)
        self._by_name: dict[str, set[int]] = {}
        self._masks: dict[Hashable, Mask] = {}
        self._domains: dict[str, NDArray[np.intp]] = {}
        self._numbers: dict[str, tuple[NDArray[np.intp], NDArray[np.int64]]] = {}

    def add_node(self, index: int, name: str, spec: NodeSpec) -> None:
        if index >= self.size:
            new_size = self.size + max(64, self.size // 8)
            self.present, self.size = np.pad(self.present, (0, new_size - self.size)), new_size
        self.present[index] = True
        self._by_name[name] = {index}
        for key, value in spec.labels.items():
            self.by_label[key].setdefault(value, set()).add(index)
        for taint in _list_taints(spec):
            self.by_taint.setdefault(taint, set()).add(index)
        for feature in spec.features:
            self._by_feature[feature].add(index)
        self._masks.clear()
        self._domains.clear()
        self._numbers.clear()

    def remove_node(self, index: int, name: str, spec: NodeSpec) -> None:
        self.present[index] = False
        del self._by_name[name]
        for key, value in spec.labels.items():
            self.by_label[key][value].discard(index)
            if not self.by_label[key][value]:
                del self.by_label[key][value]
        for taint in _list_taints(spec):
            self.by_taint[taint].discard(index)
            if not self.by_taint[taint]:
                del self.by_taint[taint]
        for feature in spec.features:
            self._by_feature[feature].discard(index)
        self._masks.clear()
        self._domains.clear()
        self._numbers.clear()

    def match_node_rules(self, rules: NodeRules, cordons: bool = True) -> Mask:
        return (
            self.match_selector(rules)
            & self.match_tolerations(rules.tolerations, cordons)
            & self.match_features(rules)
        )

    def match_features(self, rules: NodeRules) -> Mask:
        """Nodes that declare all of `rules.features`."""
        mask = self.present
        for feature in rules.features:
            mask = mask & self._build_mask([self._by_feature[feature]])
        return mask

    def match_selector(self, rules: NodeRules) -> Mask:
        """Nodes that match both the node selector and the required node affinity."""
        mask = self.present
        for requirement in rules.selector:
            mask = mask & self.match_requirement(requirement)
        return mask if rules.affinity is None else mask & self.match_any_term(rules.affinity)

    def compute_scores(self, rules: NodeRules) -> list[Scores]:
        """Return score arrays for preferred affinity and PreferNoSchedule taints. Higher is better."""
        affinity_scores = [self.match_any_term([term]) * float(term.weight) for term in rules.preferred]
        soft_taints = [
            taint
            for taint in self.find_untolerated_taints(rules.tolerations)
            if taint.effect == "PreferNoSchedule"
        ]
        return [
            np.add.reduce(terms)
            for terms in (affinity_scores, [self.match_taint(t) * -1.0 for t in soft_taints])
            if terms
        ]

    def get_domains(self, key: str) -> NDArray[np.intp]:
        """Return each node's domain id for the label `key`, or 0 if the node lacks the label."""
        if key not in self._domains:
            domains = self._domains[key] = np.zeros(self.size, np.intp)
            groups = self.by_label.get(key, {}).values()
            domain_ids = [domain_id for domain_id, group in enumerate(groups, 1) for _ in group]
            domains[[index for group in groups for index in group]] = domain_ids
        return self._domains[key]

    def count_domains(self, key: str) -> int:
        return len(self.by_label.get(key, ())) + 1

    def get_spread_masks(self, rules: NodeRules, spread: Spread, keys: tuple[str, ...]) -> tuple[Mask, Mask]:
        """Return masks of the nodes that `spread` counts, which have all of `keys`, and of their domains."""
        scope = (rules, spread.honor_affinity, spread.honor_taints, keys)
        key = (scope, spread.topology_key)
        if scope not in self._masks or key not in self._masks:
            nodes = self.match_selector(rules) if spread.honor_affinity else self.present
            if spread.honor_taints:
                nodes = nodes & self.match_tolerations(rules.tolerations, cordons=False)
            for topology_key in keys:
                nodes = nodes & (self.get_domains(topology_key) > 0)
            domains = np.zeros(self.count_domains(spread.topology_key), np.bool_)
            domains[self.get_domains(spread.topology_key)[nodes]] = True
            self._cache_mask(key, domains)
            self._masks[scope] = nodes
        return self._masks[scope], self._masks[key]

    def match_any_term(self, terms: Iterable[NodeTerm]) -> Mask:
        matching = np.zeros(self.size, np.bool_)
        for term in terms:
            masks = [self.match_requirement(requirement) for requirement in term.labels]
            masks += [
                self._compute_requirement_mask(requirement, self._by_name) for requirement in term.names
            ]
            if masks:
                matching |= np.logical_and.reduce(masks)
        return matching

    def match_tolerations(self, tolerations: tuple[Toleration, ...], cordons: bool = True) -> Mask:
        mask = self.present
        for taint in self.find_untolerated_taints(tolerations):
            if taint.effect != "PreferNoSchedule" and (cordons or taint is not CORDON):
                mask = mask & ~self.match_taint(taint)
        return mask

    def find_untolerated_taints(self, tolerations: tuple[Toleration, ...]) -> list[Taint]:
        return [taint for taint in self.by_taint if not any(t.tolerates_taint(taint) for t in tolerations)]

    def match_taint(self, taint: Taint) -> Mask:
        if taint not in self._masks:
            self._cache_mask(taint, self._build_mask([self.by_taint[taint]]))
        return self._masks[taint]

    def match_requirement(self, requirement: Requirement) -> Mask:
        if requirement not in self._masks:
            if requirement.operator in ("Gt", "Lt"):
                mask = self._compute_comparison_mask(requirement)
            else:
                mask = self._compute_requirement_mask(requirement, self.by_label.get(requirement.key, {}))
            self._cache_mask(requirement, mask)
        return self._masks[requirement]

    def _compute_comparison_mask(self, requirement: Requirement) -> Mask:
        """For Gt and Lt. A label's values are parsed once, since a pod can have thousands of bounds."""
        mask, key = np.zeros(self.size, np.bool_), requirement.key
        bound = parse_label_number(requirement.values[0]) if len(requirement.values) == 1 else None
        if bound is None or key not in self.by_label:
            return mask
        if key not in self._numbers:
            by_index = {
                index: number
                for value, group in self.by_label[key].items()
                if (number := parse_label_number(value)) is not None
                for index in group
            }
            self._numbers[key] = np.fromiter(by_index, np.intp), np.fromiter(by_index.values(), np.int64)
        indexes, numbers = self._numbers[key]
        mask[indexes] = numbers > bound if requirement.operator == "Gt" else numbers < bound
        return mask

    def _compute_requirement_mask(self, requirement: Requirement, by_value: dict[str, set[int]]) -> Mask:
        # Select the values whose result differs from that of a node without the label.
        default = requirement.matches_value(None)
        if requirement.operator in ("In", "NotIn"):
            values = by_value.keys() & requirement.values
        else:
            values = {value for value in by_value if requirement.matches_value(value) != default}
        differing = self._build_mask(by_value[value] for value in values)
        return self.present & ~differing if default else differing

    def _build_mask(self, groups: Iterable[set[int]]) -> Mask:
        mask = np.zeros(self.size, np.bool_)
        mask[[index for group in groups for index in group]] = True
        return mask

    def _cache_mask(self, key: Hashable, mask: Mask) -> None:
        if len(self._masks) >= _MAX_CACHED_MASKS:
            self._masks.clear()
        self._masks[key] = mask


def select_top_scoring_nodes(node_mask: Mask, score_arrays: list[Scores]) -> Mask:
    """Return the nodes in `node_mask` with the highest sum of the normalized `score_arrays`."""
    if not score_arrays or not node_mask.any():
        return node_mask
    total = sum(
        (scores / (np.ptp(scores[node_mask]) or 1) for scores in score_arrays), np.zeros(len(node_mask))
    )
    return node_mask & np.greater_equal(total, float(total[node_mask].max()) - 1e-9)


def _list_taints(spec: NodeSpec) -> dict[Taint, None]:
    return dict.fromkeys((*spec.taints, CORDON) if spec.cordoned else spec.taints)
