"""Unschedulable classes. When capacity is freed, only those that fit it are requeued, in order."""

from functools import reduce
from operator import and_
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from playhead.aggregates.resources import (
    FIELD_WIDTH,
    GUARD_BIT,
    Demand,
    Vector,
    compute_pareto_frontier,
    get_amount,
)
from playhead.common.quantities import MAX_AMOUNT
from playhead.scheduling.cache.wait_condition import WaitCondition
from playhead.scheduling.queue.heap import HeapEntry

_MAX_CLASSES_LOOPED = 24  # up to this count, a loop is faster than an array scan
_MAX_EXACT_VECTORS = 256  # above this, demands are compared with per-resource maximums only
_MISSES_PER_SCAN = 4  # consecutive misses before the candidates are narrowed again
_KEY_COLUMNS = 4

Rows = NDArray[np.intp]


class Requeueable(Protocol):
    """The attributes of an equivalence class that decide whether, and in which order, it is requeued."""

    demand: Demand
    sort_key: HeapEntry


Class = TypeVar("Class", bound=Requeueable)


class UnschedulableSet(Generic[Class]):
    """The equivalence classes of one leaf queue that wait on one condition.

    One is requeued per attempt of the leaf. In a large set, an array scan finds those that fit. Later scans
    only narrow that result, since capacity cannot increase until the condition is notified again.
    """

    def __init__(self, wait_condition: WaitCondition) -> None:
        self.wait_condition = wait_condition
        self.equivalence_classes: dict[Class, int] = {}  # value: its row, or -1 if not indexed
        self._unindexed: dict[Class, None] = {}
        self._rows: list[Class] = []
        self._alive: NDArray[np.bool_] = np.zeros(0, np.bool_)
        self._keys: NDArray[np.float64] = np.zeros((_KEY_COLUMNS, 0))
        self._demands: dict[int, NDArray[np.int64]] = {}
        self.reset_candidates()

    def add_class(self, equivalence_class: Class) -> None:
        self.equivalence_classes[equivalence_class] = -1
        self._unindexed[equivalence_class] = None
        if len(self._unindexed) > 1024:  # bounds the indexing work of any one requeue
            self._index_classes()

    def remove_class(self, equivalence_class: Class) -> None:
        row = self.equivalence_classes.pop(equivalence_class)
        if row < 0:
            del self._unindexed[equivalence_class]
        else:
            self._alive[row] = False

    def reset_candidates(self) -> None:
        self._candidates: Rows | None = None
        self._shortlist: list[Class] = []  # the first candidates, in reverse order
        self._shortlist_size = _MAX_CLASSES_LOOPED

    def find_next_to_requeue(self) -> Class | None:
        """Return the first class that fits. After None, there is none until `reset_candidates`."""
        if self._candidates is None and len(self.equivalence_classes) <= _MAX_CLASSES_LOOPED:
            in_order = sorted(
                self.equivalence_classes, key=lambda equivalence_class: equivalence_class.sort_key
            )
            return next(
                (
                    equivalence_class
                    for equivalence_class in in_order
                    if self.wait_condition.can_fit(equivalence_class.demand)
                ),
                None,
            )
        missed_rows: list[int] = []
        while self._shortlist or self._narrow_candidates(missed_rows):
            equivalence_class = self._shortlist.pop()
            if equivalence_class not in self.equivalence_classes:
                continue
            if self.wait_condition.can_fit(equivalence_class.demand):
                return equivalence_class
            missed_rows.append(self.equivalence_classes[equivalence_class])
            if (
                len(missed_rows) % _MISSES_PER_SCAN == 0
                and len(missed_rows) <= _MISSES_PER_SCAN * _MISSES_PER_SCAN
            ):
                self._shortlist = []
        return None

    def _narrow_candidates(self, missed_rows: list[int]) -> bool:
        """Rebuild the shortlist without `missed_rows`. Return whether it is non-empty."""
        available_vectors = self.wait_condition.get_available_vectors()
        if available_vectors == []:
            return False
        if self._candidates is None:
            self._index_classes()
        # Unlike a list of every row, a slice copies nothing.
        candidate_rows = slice(len(self._rows)) if self._candidates is None else self._candidates
        rows = np.flatnonzero(
            self._alive[candidate_rows] & self._compute_fit_mask(candidate_rows, available_vectors or [])
        )
        if self._candidates is not None:
            rows = self._candidates[rows]
        if missed_rows:
            rows = rows[np.isin(rows, missed_rows, invert=True, kind="table")]
        self._candidates = rows
        first = [self._rows[row] for row in self._select_first_rows(rows, self._shortlist_size)]
        self._shortlist = sorted(
            first, key=lambda equivalence_class: equivalence_class.sort_key, reverse=True
        )
        if not 0 < len(missed_rows) <= _MISSES_PER_SCAN * _MISSES_PER_SCAN:
            self._shortlist_size *= 2
        return bool(first)

    def _compute_fit_mask(
        self, candidate_rows: Rows | slice, available_vectors: list[Vector]
    ) -> NDArray[np.bool_] | bool:
        resource_indexes = [
            resource_index
            for resource_index in self._demands
            if self.wait_condition.mask & GUARD_BIT << resource_index * FIELD_WIDTH
        ]
        if not resource_indexes or not available_vectors:
            return True
        has_many_vectors = len(available_vectors) > _MAX_EXACT_VECTORS
        sizes = [
            [
                max(0, min(get_amount(available, resource_index), MAX_AMOUNT))
                for resource_index in resource_indexes
            ]
            for available in (
                set(available_vectors) if has_many_vectors else compute_pareto_frontier(available_vectors)
            )
        ]
        demands = [self._demands[resource_index][candidate_rows] for resource_index in resource_indexes]
        fits = np.zeros(len(demands[0]), np.bool_)
        for size in [list(map(max, zip(*sizes, strict=True)))] if has_many_vectors else sizes:
            fits |= reduce(
                and_,
                (
                    requested <= available_amount
                    for requested, available_amount in zip(demands, size, strict=True)
                ),
            )
        return fits

    def _select_first_rows(self, rows: Rows, count: int) -> list[int]:
        """Return the `count` of `rows` with the lowest sort keys, unsorted."""
        chosen: list[int] = []
        for column in self._keys:
            if len(rows) <= count - len(chosen):
                break
            values, kth = column[rows], count - len(chosen) - 1
            last = np.partition(values, kth)[kth] if kth else values.min()
            chosen += rows[values < last].tolist()
            rows = rows[values == last]
        return [*chosen, *rows.tolist()]

    def _index_classes(self) -> None:
        """Assign a row to every class, and reallocate the arrays if they are full."""
        if len(self._rows) + len(self._unindexed) > len(self._alive):
            size = 2 * len(self.equivalence_classes)
            self.reset_candidates()
            self._rows, self._demands, self._unindexed = [], {}, dict.fromkeys(self.equivalence_classes)
            self._alive, self._keys = np.zeros(size, np.bool_), np.zeros((_KEY_COLUMNS, size))
        for row, equivalence_class in enumerate(self._unindexed, len(self._rows)):
            self.equivalence_classes[equivalence_class] = row
            self._alive[row] = True
            self._keys[:, row] = equivalence_class.sort_key
            for resource_index, requested in equivalence_class.demand.amounts:
                if resource_index not in self._demands:
                    self._demands[resource_index] = np.zeros(len(self._alive), np.int64)
                self._demands[resource_index][row] = min(requested, MAX_AMOUNT)
        self._rows += self._unindexed
        self._unindexed = {}
