"""The history index: which records reference an application or a pod."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from typing import NamedTuple, Self
from zlib import crc32

from playhead.eventlog.log import Log
from playhead.eventlog.recovery import build_gap_error
from playhead.events.commit import AnyEvent
from playhead.projections.event_stream import read_log_header
from playhead.projections.history.blocks import Block, build_complete_blocks
from playhead.projections.history.store import STORE_ERRORS, BlockStore, get_log_path, open_store

logger = logging.getLogger(__name__)

OnProgress = Callable[[int, int], None]  # records and events done

_FORMAT = 2
_BLOCKS_PER_TRANSACTION = 50
_PAGE_SIZE = 64


class HistoryEntry(NamedTuple):
    event_number: int
    time: int
    event: AnyEvent


class History:
    """Not thread-safe. A server keeps one instance, and calls `update_index` as the log grows."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.blocks: list[Block] = []
        self._name = ""
        self._store: BlockStore | None = None
        self._has_opened_store = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._store:
            self._store.close()
        self._store = None

    def update_index(self, on_progress: OnProgress | None = None, *, rebuild: bool = False) -> Self:
        """Index new records. Rebuild the index if `rebuild` is set, or the log was pruned or replaced."""
        name = self._compute_history_name()
        if rebuild or name != self._name or not self._matches_log(self.blocks):
            self.close()
            self._name, self.blocks, self._has_opened_store = name, [], False
        if not self._has_opened_store:
            if next(build_complete_blocks(self.log, 0), None) is None:
                return self  # a short log is scanned in full, and needs no index file
            self._open_store(rebuild)
        new_blocks = build_complete_blocks(self.log, self.blocks[-1].last if self.blocks else 0)
        while batch := list(islice(new_blocks, _BLOCKS_PER_TRANSACTION)):
            self.blocks += batch
            self._write_to_store(lambda store: store.add_blocks(batch))
            if on_progress:
                on_progress(batch[-1].last, batch[-1].first_event)
        return self

    def _compute_history_name(self) -> str:
        """A first record is unique by its time, except in a simulation, whose start time is fixed."""
        first_record = self.log.read_raw_record(self.log.read_first_version()) or b""
        opened, file, modified_at = read_log_header(self.log), get_log_path(self.log), 0
        if file and opened and opened.source == "simulation":
            with suppress(OSError):
                modified_at = file.stat().st_mtime_ns
        return f"{_FORMAT}-{sha256(first_record).hexdigest()[:24]}-{modified_at}"

    def _matches_log(self, blocks: list[Block]) -> bool:
        return not blocks or (
            blocks[0].first == self.log.read_first_version()
            and crc32(self.log.read_raw_record(blocks[-1].last) or b"") == blocks[-1].checksum
        )

    def _open_store(self, rebuild: bool) -> None:
        self._has_opened_store = True
        self._store, saved = open_store(self.log, self._name) or (None, None)
        if self._store is None:
            logger.warning("cannot store the history index; set XDG_CACHE_HOME to a writable directory")
        if saved and not rebuild and self._matches_log(saved):
            self.blocks = saved
        else:
            self._write_to_store(BlockStore.clear_blocks)

    def _write_to_store(self, operation: Callable[[BlockStore], None]) -> None:
        try:
            if self._store:
                operation(self._store)
        except STORE_ERRORS as error:
            logger.warning("the history index cannot be saved: %s", error)
            self.close()

    def read_events(
        self, keys: set[int], first: int, last: int, required_text: bytes = b""
    ) -> Iterator[HistoryEntry]:
        """Yield a superset of the events numbered `first` to `last` that have one of `keys`.

        The caller may change `keys` while iterating; iteration stops once it is empty. Records without
        `required_text` may be skipped.
        """
        start = max(bisect_right(self.blocks, first, key=lambda block: block.first_event) - 1, 0)
        for block in self.blocks[start:]:
            if block.first_event > last or not keys:
                return
            if block.contains_any_key(keys):
                yield from self._read_records(block.first, block.last, first, last, required_text)
        if keys:
            yield from self._read_unindexed_events(first, last)

    def find_latest_event(
        self, keys: set[int], last: int, predicate: Callable[[AnyEvent], bool]
    ) -> HistoryEntry | None:
        """Return the latest event up to `last` that has one of `keys` and satisfies `predicate`, or None."""
        matches = [entry for entry in self._read_unindexed_events(0, last) if predicate(entry.event)]
        for block in reversed(self.blocks):
            if matches:
                break
            if block.first_event <= last and block.contains_any_key(keys):
                matches = [
                    entry
                    for entry in self._read_records(block.first, block.last, 0, last)
                    if predicate(entry.event)
                ]
        return matches[-1] if matches else None

    def _read_unindexed_events(self, first: int, last: int) -> Iterator[HistoryEntry]:
        start = self.blocks[-1].last + 1 if self.blocks else self.log.read_first_version()
        return self._read_records(start, self.log.read_last_version(), first, last) if start else iter(())

    def _read_records(
        self, version: int, stop: int, first: int, last: int, required_text: bytes = b""
    ) -> Iterator[HistoryEntry]:
        while version <= stop:
            page = self.log.recorder.select_notifications(version, _PAGE_SIZE, stop=stop)
            if not page:
                return
            for stored in page:
                if stored.id != version:
                    raise build_gap_error(self.log, version - 1, stored.id)
                version += 1
                if required_text not in stored.state:
                    continue
                record = self.log.mapper.to_domain_event(stored)
                if record.first > last:
                    return
                start = max(first, record.first)
                events = record.events[start - record.first : last - record.first + 1]
                yield from (HistoryEntry(n, record.timestamp, event) for n, event in enumerate(events, start))


def update_index_file(log: Log, on_progress: OnProgress | None = None, *, rebuild: bool = False) -> None:
    """Update the index file of `log`, so that later queries need not."""
    with History(log) as history:
        history.update_index(on_progress, rebuild=rebuild)
