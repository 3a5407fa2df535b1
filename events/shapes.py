"""A shape is a pod's requests and scheduling constraints. Pods with equal ones share a shape."""

from functools import cached_property
from typing import Literal

from playhead.common.quantities import Resources
from playhead.events.base import Value


class Requirement(Value, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def matches_value(self, value: str | None) -> bool:
        """Return True if the label's `value`, which is None for a missing label, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        actual = parse_label_number(value)
        bound = parse_label_number(self.values[0]) if len(self.values) == 1 else None
        if actual is None or bound is None:
            return False
        return actual > bound if self.operator == "Gt" else actual < bound


def parse_label_number(text: str | None) -> int | None:
    """Parse `text` as a signed 64-bit integer, for Gt and Lt. Return None if it is not one."""
    if text is None or not text.isascii() or not text[text.startswith(("+", "-")) :].isdigit():
        return None
    return int(text) if len(text) < 64 and -(2**63) <= int(text) < 2**63 else None


# Every requirement must hold, so the empty selector matches everything.
Selector = tuple[Requirement, ...]


def matches_selector(selector: Selector, labels: dict[str, str]) -> bool:
    return all(requirement.matches_value(labels.get(requirement.key)) for requirement in selector)


class CompiledSelector:
    """Equivalent to `matches_selector`, at a cost per match that depends only on the number of labels."""

    def __init__(self, selector: Selector) -> None:
        self._required_keys = {r.key for r in selector if not r.matches_value(None)}
        self._comparisons = tuple(r for r in selector if r.operator in ("Gt", "Lt"))  # not valid for pods
        self._allowed: dict[str, set[str]] = {}
        self._forbidden: dict[str, set[str]] = {}
        for requirement in selector:
            key, values = requirement.key, requirement.values
            if requirement.operator == "In":
                self._allowed.setdefault(key, set(values)).intersection_update(values)
            elif requirement.operator == "NotIn":
                self._forbidden.setdefault(key, set()).update(values)
            elif requirement.operator == "DoesNotExist":
                self._allowed[key] = set()

    def matches_labels(self, labels: dict[str, str]) -> bool:
        if not labels.keys() >= self._required_keys:
            return False
        allowed, forbidden = self._allowed, self._forbidden
        for key, value in labels.items():
            if (key in allowed and value not in allowed[key]) or (
                key in forbidden and value in forbidden[key]
            ):
                return False
        return not self._comparisons or matches_selector(self._comparisons, labels)


class NodeTerm(Value, frozen=True):
    """One term of node affinity. A term with no requirement matches no node."""

    labels: Selector = ()
    names: Selector = ()
    weight: int = 0


class Taint(Value, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


class Toleration(Value, frozen=True):
    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates_taint(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class NodeRules(Value, frozen=True):
    """Constraints that depend only on the node."""

    selector: Selector = ()
    affinity: tuple[NodeTerm, ...] | None = None
    preferred: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    features: tuple[str, ...] = ()  # that the node must declare


class PodTerm(Value, frozen=True, dict=True, cache_hash=True):
    """One term of inter-pod affinity. `namespaces` already holds the pod's own where that is the default."""

    topology_key: str
    selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None
    weight: int = 0

    # A term can list thousands of values, and is hashed and matched for every running pod.
    @cached_property
    def compiled_selector(self) -> CompiledSelector | None:
        return None if self.selector is None else CompiledSelector(self.selector)

    @cached_property
    def compiled_namespace_selector(self) -> CompiledSelector | None:
        return None if self.namespace_selector is None else CompiledSelector(self.namespace_selector)

    @cached_property
    def namespace_set(self) -> frozenset[str]:
        return frozenset(self.namespaces)


class Spread(Value, frozen=True):
    topology_key: str
    max_skew: int
    selector: Selector | None = None
    required: bool = True
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = ""  # empty for every address


class Disk(Value, frozen=True):
    """An inline disk volume. Pods on one node may share it only if all are `read_only`."""

    name: str
    read_only: bool = False


class PeerRules(Value, frozen=True):
    """Inter-pod constraints. A preferred term with a negative weight is anti-affinity."""

    ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    preferred: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    disks: tuple[Disk, ...] = ()


class ClaimUse(Value, frozen=True):
    claim: str  # namespace/name
    owner: str = ""  # for an ephemeral volume, the UID of the pod that the claim must belong to


class Shape(Value, frozen=True):
    """`requests` holds only amounts above zero, and not `pods`: every pod requests 1 of that."""

    requests: Resources = {}
    priority: int = 0
    nodes: NodeRules | None = None
    peers: PeerRules | None = None
    gates: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()  # required features that Playhead does not implement
    claims: tuple[ClaimUse, ...] = ()
    may_preempt: bool = True
    spare: bool = False  # preemption opt-out: the pod is selected last as a victim
