"""A sparse index from record ids to offsets, so that a lookup by id takes few fetches."""

from collections import deque
from typing import NamedTuple

_MAX_ENTRIES = 256


class OffsetIndexEntry(NamedTuple):
    """Every record before `offset` has an id up to `id`, and every later one a higher id."""

    id: int
    offset: int


class OffsetIndex:
    """Thread-safe. An entry stays valid after its record is pruned."""

    def __init__(self) -> None:
        self._entries: deque[OffsetIndexEntry] = deque(maxlen=_MAX_ENTRIES)

    def add_entry(self, entry: OffsetIndexEntry) -> None:
        self._entries.append(entry)

    def find_bounds(
        self, record_id: int, last_entry: OffsetIndexEntry
    ) -> tuple[OffsetIndexEntry, OffsetIndexEntry]:
        """Return the nearest entry at or below `record_id`, and the nearest above it."""
        entries = self._entries.copy()
        return (
            max([OffsetIndexEntry(0, 0), *(entry for entry in entries if entry.id <= record_id)]),
            min([last_entry, *(entry for entry in entries if entry.id > record_id)]),
        )


def estimate_offset(record_id: int, low: OffsetIndexEntry, high: OffsetIndexEntry) -> int:
    """Interpolate the offset of `record_id`, which must be between `low.id` and `high.id`."""
    return low.offset + (record_id - low.id - 1) * (high.offset - low.offset) // (high.id - low.id)
