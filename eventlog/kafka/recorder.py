"""A Kafka topic as an eventsourcing recorder.

Transaction markers and aborted records occupy offsets, so each record's key carries its id: 1, 2, 3.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any
from uuid import UUID

import msgspec
from eventsourcing.persistence import IntegrityError, Notification, StoredEvent

from playhead.common.errors import CorruptHistory, PlayheadError
from playhead.eventlog.kafka.clients import KafkaClientFactory
from playhead.eventlog.kafka.offset_index import OffsetIndex, OffsetIndexEntry, estimate_offset
from playhead.eventlog.kafka.reader import PAGE_SIZE, PartitionReader, Record
from playhead.eventlog.kafka.writer import FencedWriter
from playhead.eventlog.subscription import SubscribableRecorder, check_next_id

logger = logging.getLogger(__name__)


class RecordKey(msgspec.Struct, frozen=True):
    id: int
    stream: str
    version: int
    topic: str


_decode_key = msgspec.json.Decoder(RecordKey).decode


class KafkaRecorder(SubscribableRecorder):
    def __init__(self, clients: KafkaClientFactory, topic: str) -> None:
        self._partition = PartitionReader(clients, topic)
        self._writer = FencedWriter(clients, topic)
        self._write_lock = threading.Lock()
        self._last_written_id = 0
        self._stream_versions: dict[str, int] | None = None
        self._log_end = self._last_read = OffsetIndexEntry(0, 0)
        self._offset_index = OffsetIndex()
        self._has_foreign_records = False

    def acquire_writer_epoch(self) -> None:
        with self._write_lock:
            self._writer.acquire_writer_epoch()
            try:
                self._last_written_id = self._find_log_end(self._partition.read_end_offset(strict=True)).id
            except BaseException:
                self._writer.close()
                raise
            self._stream_versions = None

    def close(self) -> None:
        self._writer.close()
        self._partition.close()

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> Sequence[int]:
        """Kafka has no conditional append, so the single unfenced writer checks the versions itself."""
        if not stored_events:
            return []
        with self._write_lock:
            if kwargs.get("pruned") and not self._last_written_id:
                self._last_written_id = kwargs["first_id"] - 1
            keys = [
                RecordKey(record_id, str(event.originator_id), event.originator_version, event.topic)
                for record_id, event in enumerate(stored_events, self._last_written_id + 1)
            ]
            first_id = kwargs.get("first_id")
            if self._writer.has_writer_epoch:
                check_next_id(self._last_written_id, first_id)
            versions = self._compute_stream_versions(keys) if first_id is None else None
            records = zip(
                map(msgspec.json.encode, keys), (event.state for event in stored_events), strict=True
            )
            end = self._writer.write_records(records, min_end=self._log_end.offset + len(keys))
            self._last_written_id, self._stream_versions = keys[-1].id, versions
            self._log_end = OffsetIndexEntry(self._last_written_id, end)
            return [key.id for key in keys]

    def read_notifications(self, after: int, page_size: int = PAGE_SIZE) -> Iterator[Notification]:
        """Yield the records with ids above `after` that are stored when iteration starts."""
        end = self._read_end_offset()
        previous_id, offset = None, 0
        for key, record in self._scan_records(self._find_offset_after(after, end), end, page_size):
            # A gap left by a concurrent prune is for the caller to handle.
            if (
                previous_id is not None
                and key.id != previous_id + 1
                and self._partition.read_start_offset() <= offset
            ):
                raise CorruptHistory(
                    f"in the topic {self._partition.topic}, record {key.id} follows {previous_id}"
                )
            previous_id, offset = key.id, record.offset + 1
            self._last_read = OffsetIndexEntry(previous_id, offset)
            yield Notification(key.stream, key.version, key.topic, record.value or b"", key.id)
        if previous_id is None and not after:
            self._find_log_end(end)  # raises if the topic has only foreign records

    def wait_for_notification(self, after: int, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        log_end = self._find_log_end(self._partition.read_end_offset())
        while log_end.id <= after:
            remaining_seconds = deadline - time.monotonic()
            with suppress(CorruptHistory):  # pruned concurrently, so there is a newer record
                if remaining_seconds <= 0 or not self._partition.poll_records(
                    log_end.offset, 1, remaining_seconds
                ):
                    return False
            log_end = self._find_log_end(self._partition.read_end_offset())
        return True

    def has_lost_tail(self) -> bool:
        known_end = self._log_end.offset  # first, since another thread may append
        return self._partition.read_high_watermark() < known_end

    def find_offset(self, record_id: int) -> int:
        """Return an offset at which a scan starts with the record `record_id`."""
        return self._find_offset_after(record_id - 1, self._read_end_offset())

    def max_notification_id(self) -> int | None:
        return self._find_log_end(self._partition.read_end_offset()).id or None

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
    ) -> Sequence[Notification]:
        after = max((start or 0) - inclusive_of_start, 0)
        max_count = max(limit if stop is None else min(limit, stop - after), 0)
        if not topics:
            return list(islice(self.read_notifications(after, page_size=max_count), max_count))
        in_range = takewhile(lambda item: stop is None or item.id <= stop, self.read_notifications(after))
        return list(islice((item for item in in_range if item.topic in topics), limit))

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> Sequence[StoredEvent]:
        """A topic has no index by stream, so this reads it from the start."""
        events = (
            StoredEvent(originator_id, item.originator_version, item.topic, item.state)
            for item in self.read_notifications(0)
            if item.originator_id == str(originator_id)
            and (gt is None or item.originator_version > gt)
            and (lte is None or item.originator_version <= lte)
        )
        return list(reversed(deque(events, limit)) if desc else islice(events, limit))

    def _compute_stream_versions(self, keys: Sequence[RecordKey]) -> dict[str, int]:
        """Return each stream's last version after `keys`. Only for the library's multi-stream contract."""
        if self._stream_versions is None:
            self._stream_versions = {
                str(item.originator_id): item.originator_version for item in self.read_notifications(0)
            }
        versions = dict(self._stream_versions)
        for key in keys:
            if key.version <= versions.get(key.stream, -1):
                raise IntegrityError(f"{key.stream} already has version {key.version}")
            versions[key.stream] = key.version
        return versions

    def _scan_records(
        self, offset: int, end: int, page_size: int = PAGE_SIZE
    ) -> Iterator[tuple[RecordKey, Record]]:
        for record in self._partition.scan_records(offset, end, page_size):
            try:
                key = _decode_key(record.key or b"")
            except (msgspec.DecodeError, UnicodeDecodeError):
                # Kafka cannot delete a single record, so a foreign one must not make the log unreadable.
                if not self._has_foreign_records:
                    logger.warning(
                        "Skipping records that Playhead did not write, from offset %d of the topic %s",
                        record.offset,
                        record.topic,
                    )
                    self._has_foreign_records = True
            else:
                yield key, record

    def _read_end_offset(self) -> int:
        """Return an end offset that includes this process's own writes, waiting until they are visible."""
        cached_end = self._log_end.offset
        end = self._partition.read_end_offset()
        return end if end >= cached_end else self._partition.read_end_offset(strict=True)

    def _find_log_end(self, end: int) -> OffsetIndexEntry:
        cached_end = self._log_end
        if end <= cached_end.offset:
            return cached_end
        min_offset = max(cached_end.offset, self._partition.read_start_offset())
        last_id, upper, window_size = 0, end, 2
        while not last_id and upper > min_offset:
            lower = max(upper - window_size, min_offset)
            last_id = max((key.id for key, _ in self._scan_records(lower, upper)), default=0)
            upper, window_size = lower, window_size * 4
        if not last_id and not cached_end.id and self._has_foreign_records:
            raise PlayheadError(f"the topic {self._partition.topic} is not a Playhead log")
        self._log_end = log_end = OffsetIndexEntry(last_id or cached_end.id, end)
        return log_end

    def _find_offset_after(self, after: int, end: int) -> int:
        if not after:
            return self._partition.read_start_offset()
        for entry in (self._log_end, self._last_read):
            if entry.id == after:
                return entry.offset
        log_end = self._find_log_end(end)
        if after >= log_end.id:
            return log_end.offset
        low, high = self._offset_index.find_bounds(after, log_end)
        low = OffsetIndexEntry(low.id, max(low.offset, self._partition.read_start_offset()))
        probe_count = 0
        while low.id < after < high.id and low.offset < high.offset:
            probe_count += 1
            # Aborted and foreign records skew the interpolation, so every third probe bisects.
            probe_offset = (
                estimate_offset(after, low, high) if probe_count % 3 else (low.offset + high.offset) // 2
            )
            probed = next(self._scan_records(probe_offset, high.offset, page_size=1), None)
            if probed is None or probed[0].id > after:
                high = OffsetIndexEntry(probed[0].id - 1 if probed else high.id, probe_offset)
            else:
                low = OffsetIndexEntry(probed[0].id, probed[1].offset + 1)
                self._offset_index.add_entry(low)
        return high.offset if high.id == after else low.offset
