"""The interned shapes that pods, placeholders and nominations reference."""

from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from playhead.aggregates.resources import Demand, ResourceRegistry
from playhead.events.gangs import Gang
from playhead.events.shapes import Shape

_NAMESPACE_KEY = ""  # stands for the namespace, which every required rule reads


class KnownShape(Demand):
    __slots__ = ("id", "reference_count", "spec")

    def __init__(self, resource_registry: ResourceRegistry, shape_id: int, spec: Shape) -> None:
        Demand.__init__(self, resource_registry, spec.requests, 1)
        self.id = shape_id
        self.spec = spec
        self.reference_count = 0


def compute_shape_identity(spec: Shape) -> Hashable:
    """Return a hashable copy of `spec` that is independent of the order of its requests."""
    return replace(spec, requests=frozenset(spec.requests.items()))


def _collect_selected_keys(spec: Shape) -> set[str]:
    """The label keys that the required inter-pod rules of `spec` select pods by."""
    if (inter_pod_rules := spec.peers) is None:
        return set()
    selectors = [term.selector for term in (*inter_pod_rules.affinity, *inter_pod_rules.anti_affinity)]
    selectors += [rule.selector for rule in inter_pod_rules.spread if rule.required]
    keys = {requirement.key for selector in selectors for requirement in selector or ()}
    return keys | {_NAMESPACE_KEY} if selectors else keys


class ShapeRegistry:
    def __init__(self, resource_registry: ResourceRegistry) -> None:
        self._resource_registry = resource_registry
        self.by_id: dict[int, KnownShape] = {}
        self.last_id = 0
        # Label keys that some rule selects pods by. No rule distinguishes pods that agree on these.
        self.key_reference_counts: dict[str, int] = {}
        self._sorted_keys: tuple[str, ...] | None = ()
        self._keeps_unused_keys = True
        self._gangs: dict[int, Gang] = {}  # by application number
        self.has_inter_pod_rules = False
        self.has_claims = False
        self.selects_namespaces = False
        self._by_identity: dict[Hashable, KnownShape] | None = None  # only a leader needs it

    @property
    def selected_keys(self) -> tuple[str, ...]:
        if self._sorted_keys is None:
            self._sorted_keys = tuple(sorted(self.key_reference_counts))
        return self._sorted_keys

    def set_format(self, log_format: int) -> None:
        """Format 1 keeps every key: its checkpoints list them, and its waits are scoped by them."""
        self._keeps_unused_keys = log_format < 2
        self._count_references(list(self.key_reference_counts), 0)

    def restore_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.key_reference_counts.setdefault(key, 0)
        self._sorted_keys = None

    def set_gang(self, app_number: int, gang: Gang | None) -> None:
        """A gang's rules count from its declaration, before any pod or placeholder has their shape."""
        previous = self._gangs.pop(app_number, None)
        if gang is not None:
            self._gangs[app_number] = gang
            for group in gang.groups:
                self._register_rules(group.shape)
        if previous is not None:
            for group in previous.groups:
                self._count_references(_collect_selected_keys(group.shape), -1)

    def find_shape(self, spec: Shape) -> KnownShape | None:
        if self._by_identity is None:
            self._by_identity = {compute_shape_identity(shape.spec): shape for shape in self.by_id.values()}
        return self._by_identity.get(compute_shape_identity(spec))

    def define_shape(self, shape_id: int, spec: Shape) -> None:
        shape = self.by_id[shape_id] = KnownShape(self._resource_registry, shape_id, spec)
        self.last_id = shape_id
        if self._by_identity is not None:
            self._by_identity[compute_shape_identity(spec)] = shape
        if spec.peers or spec.claims:
            self._register_rules(spec)

    def _register_rules(self, spec: Shape) -> None:
        self.has_claims |= bool(spec.claims)
        if inter_pod_rules := spec.peers:
            self.has_inter_pod_rules = True
            terms = (*inter_pod_rules.affinity, *inter_pod_rules.anti_affinity, *inter_pod_rules.preferred)
            self.selects_namespaces |= any(term.namespace_selector for term in terms)
            self._count_references(_collect_selected_keys(spec), 1)

    def _count_references(self, keys: Iterable[str], delta: int) -> None:
        counts = self.key_reference_counts
        for key in keys:
            if key not in counts:
                self._sorted_keys = None
            counts[key] = counts.get(key, 0) + delta
            # The namespace stays, since dropping it would change the scope of every pending pod.
            if not counts[key] and not self._keeps_unused_keys and key != _NAMESPACE_KEY:
                del counts[key]
                self._sorted_keys = None

    def acquire_shape(self, shape_id: int) -> KnownShape:
        shape = self.by_id[shape_id]
        shape.reference_count += 1
        return shape

    def release_shape(self, shape: KnownShape) -> None:
        shape.reference_count -= 1
        if not shape.reference_count:
            del self.by_id[shape.id]
            if shape.spec.peers:
                self._count_references(_collect_selected_keys(shape.spec), -1)
            if self._by_identity is not None:
                del self._by_identity[compute_shape_identity(shape.spec)]
