"""Amounts of every resource packed into one integer, so that adding or comparing them is one operation.

Each resource has a field of FIELD_WIDTH bits. A field may be negative, and then borrows from the next;
adding the field's top bit, its guard, before reading undoes that.
"""

from collections.abc import Collection, Iterable
from functools import cache
from itertools import islice

from playhead.common.quantities import Resources
from playhead.inputs.limits import MAX_OFFERED_NAMES, MAX_UNOFFERED_NAMES

Vector = int

FIELD_WIDTH = 90
FIELD_MASK = (1 << FIELD_WIDTH) - 1
GUARD_BIT = 1 << (FIELD_WIDTH - 1)
PODS_INDEX = 2
ONE_POD: Vector = 1 << PODS_INDEX * FIELD_WIDTH
OVERFLOW = "resources that no node offers"


@cache
def get_guard_mask(field_count: int) -> int:
    """Return the guard bits of the first `field_count` fields."""
    return ((1 << field_count * FIELD_WIDTH) - 1) // FIELD_MASK * GUARD_BIT


def get_amount(vector: Vector, resource_index: int) -> int:
    return (
        (vector + get_guard_mask(resource_index + 1)) >> resource_index * FIELD_WIDTH & FIELD_MASK
    ) - GUARD_BIT


def has_any_increase(before: Vector, after: Vector) -> bool:
    """Return True if `after` has more of any resource than `before`."""
    decrease = before - after
    mask = get_guard_mask(abs(decrease).bit_length() // FIELD_WIDTH + 2)
    return (decrease + mask) & mask != mask


def clamp_negative_amounts(vector: Vector) -> Vector:
    """Return `vector` with every negative amount set to zero."""
    resource_indexes = range(abs(vector).bit_length() // FIELD_WIDTH + 2)
    return sum(
        max(0, get_amount(vector, resource_index)) << resource_index * FIELD_WIDTH
        for resource_index in resource_indexes
    )


def cap_amounts(vector: Vector, available: Vector, limit_mask: int) -> Vector:
    """Return `vector` with each resource in `limit_mask` capped at its amount in `available`."""
    excess = clamp_negative_amounts(vector - clamp_negative_amounts(available))
    bounded_mask = limit_mask & get_guard_mask(excess.bit_length() // FIELD_WIDTH + 1)
    return vector - (excess & (bounded_mask >> FIELD_WIDTH - 1) * FIELD_MASK)


def compute_pareto_frontier(vectors: Iterable[Vector]) -> list[Vector]:
    """Return the `vectors` that no other dominates. A request that fits any vector fits one of these."""
    descending = sorted(set(vectors), reverse=True)  # only an earlier one can dominate a vector
    mask = get_guard_mask(max(map(abs, descending), default=0).bit_length() // FIELD_WIDTH + 2)
    frontier: list[Vector] = []
    for vector in descending:
        bias = mask - vector
        for other in reversed(frontier):
            if (other + bias) & mask == mask:
                break
        else:
            frontier.append(vector)
    return frontier


def unpack_vector(vector: Vector, names: list[str]) -> Resources:
    """Return the nonzero amounts in `vector`. `names` has the resource name of each field."""
    field_names = names[: abs(vector).bit_length() // FIELD_WIDTH + 2]
    return {
        name: value
        for resource_index, name in enumerate(field_names)
        if (value := get_amount(vector, resource_index))
    }


class ResourceRegistry:
    """Assigns each resource name a field index.

    A name that a node offers has a field, and so have the first few that none does. All further names
    share the field `OVERFLOW`, which counts them and of which no node has any. So requests cannot widen
    the vectors without bound, nor use up the fields that a later node needs.
    """

    def __init__(self) -> None:
        self.node_counts: dict[str, int] = {}  # by the resource name that they offer
        self.generation = 0  # vectors packed in one generation are invalid in the next
        self.reset_fields()

    def reset_fields(self) -> None:
        """Keep only the fields of offered names. Every vector must then be packed again."""
        self.names = list(
            dict.fromkeys(("cpu", "memory", "pods", *islice(self.node_counts, MAX_OFFERED_NAMES)))
        )
        self._index = {name: resource_index for resource_index, name in enumerate(self.names)}
        self._max_count = len(self.names) + MAX_UNOFFERED_NAMES
        self.generation += 1
        self.is_stale = False  # whether `reset_fields` must be called

    def replace_node_resources(self, before: Collection[str], after: Collection[str]) -> None:
        """Record that a node's resource names changed from `before` to `after`."""
        node_counts = self.node_counts
        name_count = len(node_counts)
        for name in after:
            node_counts[name] = node_counts.get(name, 0) + 1
        has_changed = len(node_counts) != name_count
        for name in before:
            node_counts[name] -= 1
            if not node_counts[name]:
                del node_counts[name]
                has_changed = True
        if not has_changed:
            return
        names = list(islice(node_counts, MAX_OFFERED_NAMES))
        self._max_count = len({"cpu", "memory", "pods", *names}) + MAX_UNOFFERED_NAMES
        missing = [name for name in names if name not in self._index]
        # A missing name may be counted in OVERFLOW, and fields that nothing uses slow every operation.
        if (missing and OVERFLOW in self._index) or len(self.names) > 2 * self._max_count:
            self.is_stale = True
        else:
            self._add_names(missing)

    def _add_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._index:
                self._index[name] = len(self.names)
                self.names.append(name)

    def get_index(self, name: str) -> int:
        resource_index = self._index.get(name)
        if resource_index is None:
            # After an overflow no name gets a field, since some vectors count it in OVERFLOW.
            is_full = OVERFLOW in self._index or len(self.names) >= self._max_count
            self._add_names([OVERFLOW if is_full else name])
            resource_index = self._index[OVERFLOW if is_full else name]
        return resource_index

    def select_tracked_resources(self, resources: Resources) -> Resources:
        """The part of `resources` whose names have fields of their own."""
        return {name: value for name, value in resources.items() if self.names[self.get_index(name)] == name}

    def get_amounts(self, resources: Resources) -> list[tuple[int, int]]:
        """Each field in which `resources` is not zero, with the amount."""
        amounts = [(self.get_index(name), value) for name, value in resources.items() if value]
        if (overflow := self._index.get(OVERFLOW)) is None:
            return amounts
        tracked = [pair for pair in amounts if pair[0] != overflow]
        count = len(amounts) - len(tracked) + max(0, resources.get(OVERFLOW, 0) - 1)
        return [*tracked, (overflow, count)] if count else tracked

    def pack_resources(self, resources: Resources) -> Vector:
        return sum(
            value << resource_index * FIELD_WIDTH for resource_index, value in self.get_amounts(resources)
        )

    def pack_tracked_resources(self, resources: Resources) -> Vector:
        """Pack the part of `resources` whose names have fields of their own."""
        vector = 0
        for name, value in resources.items():
            if self.names[resource_index := self.get_index(name)] == name:
                vector += value << resource_index * FIELD_WIDTH
        return vector

    def pack_resources_exactly(self, resources: Resources) -> Vector:
        """Give each name its own field, so that `unpack_vector` returns `resources` for a checkpoint."""
        self.is_stale |= OVERFLOW in self._index and not resources.keys() <= self._index.keys()
        self._add_names(resources)
        return self.pack_resources(resources)

    def build_mask(self, resources: Resources) -> int:
        return sum(
            GUARD_BIT << self.get_index(name) * FIELD_WIDTH
            for name in self.select_tracked_resources(resources)
        )

    def unpack_vector(self, vector: Vector) -> Resources:
        return unpack_vector(vector, self.names)


class Demand:
    """A request vector, precomputed for fit tests. Only the requested resources are compared."""

    __slots__ = ("amounts", "bias", "mask", "vector")

    def __init__(self, resource_registry: ResourceRegistry, resources: Resources, pod_count: int = 0) -> None:
        self.amounts = resource_registry.get_amounts(resources)
        if pod_count:
            self.amounts.append((PODS_INDEX, pod_count))
        vector = mask = 0
        for resource_index, value in self.amounts:
            vector += value << resource_index * FIELD_WIDTH
            mask |= GUARD_BIT << resource_index * FIELD_WIDTH
        self.vector: Vector = vector
        self.mask = mask
        self.bias = get_guard_mask(mask.bit_length() // FIELD_WIDTH) - vector

    def fits_capacity(self, available: Vector, limit_mask: int = -1) -> bool:
        """Return True if the request fits `available`, comparing only the resources in `limit_mask`."""
        mask = self.mask & limit_mask
        return (available + self.bias) & mask == mask
