"""A min-heap whose items can be moved or removed without a search."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any, Generic, TypeVar

HeapEntry = tuple[Any, ...]  # the sort key's fields, then the item


class HeapItem:
    __slots__ = ("entry", "priority")

    entry: HeapEntry | None
    priority: int

    def __lt__(self, other: object) -> bool:
        return False  # compared only if a live and a stale entry have equal keys


Item = TypeVar("Item", bound=HeapItem)


class LazyHeap(Generic[Item]):
    """A min-heap with lazy deletion: an entry is stale once it is no longer its item's `entry`."""

    __slots__ = ("_compaction_threshold", "_entries")

    def __init__(self) -> None:
        self._entries: list[HeapEntry] = []
        self._compaction_threshold = 32

    def peek_first(self) -> Item | None:
        entries = self._entries
        while entries:
            entry = entries[0]
            item: Item = entry[-1]
            if item.entry is entry:
                return item
            heappop(entries)
        return None

    def iterate_in_order(self) -> Iterator[Item]:
        """Yield the items in order, without modifying the heap."""
        entries = self._entries
        frontier = [(entries[0], 0)] if entries else []
        while frontier:
            entry, index = heappop(frontier)
            if entry[-1].entry is entry:
                yield entry[-1]
            for child in range(2 * index + 1, min(2 * index + 3, len(entries))):
                heappush(frontier, (entries[child], child))

    def put_item(self, item: Item, entry: HeapEntry) -> None:
        entries, old = self._entries, item.entry
        item.entry = entry
        if entries and entries[0] is old:
            heapreplace(entries, entry)
            return
        heappush(entries, entry)
        if len(entries) > self._compaction_threshold:
            entries[:] = [entry for entry in entries if entry[-1].entry is entry]
            heapify(entries)
            self._compaction_threshold = 2 * len(entries) + 32
