"""Snapshots in the topic NAME.snapshots: the chunks of each, then a page of the index that lists it."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from playhead.eventlog.kafka.clients import KafkaClientFactory
from playhead.eventlog.kafka.reader import PartitionReader
from playhead.eventlog.kafka.topics import delete_records_before, ensure_topics, read_topic_ids
from playhead.eventlog.kafka.writer import send_records
from playhead.eventlog.snapshot_store import SnapshotHeader

CHUNK_BYTES = 800_000
PAGE_ENTRIES = 128
_INDEX_KEY = b"index"


class _IndexEntry(msgspec.Struct, frozen=True):
    header: SnapshotHeader
    start: int  # the offset range of its chunks, whose key is its checksum
    end: int


class _IndexPage(msgspec.Struct, frozen=True):
    log: str  # the id of the log's topic, which changes if the topic is recreated
    entries: list[_IndexEntry]
    earlier: int = 0  # the previous page is the last one below this offset


class KafkaSnapshotStore:
    """The index may omit one of two concurrent writes, which only lengthens a replay."""

    def __init__(self, clients: KafkaClientFactory, log_topic: str) -> None:
        self._clients = clients
        self._topics = (log_topic, f"{log_topic}.snapshots")
        self._partition = PartitionReader(clients, self._topics[1])
        self._entries: dict[int, _IndexEntry] = {}

    def list_headers(self) -> list[SnapshotHeader]:
        entries: dict[int, _IndexEntry] = {}
        log_topic_id, snapshot_topic_id = read_topic_ids(self._clients, self._topics)
        if log_topic_id is not None and snapshot_topic_id is not None:
            start, end = self._partition.read_start_offset(), self._partition.read_end_offset()
            while page := self._find_last_page(log_topic_id, start, end):
                entries = {e.header.version: e for e in page.entries if e.start >= start} | entries
                end = min(page.earlier, end - 1)
        self._entries = entries
        return [entries[version].header for version in sorted(entries)]

    def read_state(self, header: SnapshotHeader) -> bytes:
        entry, key = self._entries.get(header.version), header.checksum.encode()
        records = self._partition.scan_records(entry.start, entry.end) if entry else ()
        return b"".join(record.value or b"" for record in records if record.key == key)

    def write_snapshot(self, header: SnapshotHeader, state: bytes) -> None:
        ensure_topics(self._clients, self._topics[1:], create=True)
        log_topic_id = read_topic_ids(self._clients, self._topics)[0] or ""
        key, start = header.checksum.encode(), self._partition.read_end_offset()
        page = self._find_last_page(log_topic_id, self._partition.read_start_offset(), start) or _IndexPage(
            log_topic_id, []
        )
        if len(page.entries) >= PAGE_ENTRIES:
            page = _IndexPage(log_topic_id, [], start)
        end = self._send_records(
            (key, state[offset : offset + CHUNK_BYTES]) for offset in range(0, len(state), CHUNK_BYTES)
        )
        page.entries.append(_IndexEntry(header, start, end))
        self._send_records([(_INDEX_KEY, msgspec.json.encode(page))])

    def delete_snapshots_before(self, version: int) -> None:
        if self.list_headers():
            retained_offsets = [
                entry.start for entry_version, entry in self._entries.items() if entry_version >= version
            ]
            delete_records_before(
                self._clients,
                self._topics[1],
                min(retained_offsets, default=self._partition.read_end_offset()),
            )

    def close(self) -> None:
        self._partition.close()

    def _send_records(self, records: Iterable[tuple[bytes, bytes]]) -> int:
        producer = self._clients.create_producer()
        try:
            with self._clients.translate_errors(self._topics[1]):
                return send_records(producer, self._topics[1], records, self._clients.timeout)
        finally:
            self._clients.discard_producer(producer)

    def _find_last_page(self, log_topic_id: str, start: int, end: int) -> _IndexPage | None:
        """Search backwards from `end`. The page is the last record unless a write was interrupted."""
        window_size = 1
        while end > start:
            lower = max(end - window_size, start)
            for value in reversed(
                [r.value for r in self._partition.scan_records(lower, end) if r.key == _INDEX_KEY]
            ):
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    page = msgspec.json.decode(value or b"", type=_IndexPage)
                    return page if page.log == log_topic_id else None
            end, window_size = lower, window_size * 4
        return None
