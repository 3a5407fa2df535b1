"""Reads the committed records of a one-partition topic by offset, from any thread."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka import TopicPartition

from playhead.common.errors import CorruptHistory
from playhead.eventlog.kafka.clients import KafkaClientFactory
from playhead.eventlog.log import LogUnavailable

Record = Any  # kafka-python's ConsumerRecord

PAGE_SIZE = 500  # records decompressed at a time
_POLL_SECONDS = 0.01  # a poll that finds only a transaction marker blocks for the full timeout
_OPEN_TRANSACTION_TIMEOUT_SECONDS = 1.0


class _Cursor:
    """One consumer, connected at first use."""

    def __init__(
        self, clients: KafkaClientFactory, topic: str, isolation_level: str, fetch_wait_ms: int
    ) -> None:
        self._clients = clients
        self._partition = TopicPartition(topic, 0)
        self._settings = {"isolation_level": isolation_level, "fetch_max_wait_ms": fetch_wait_ms}
        self._lock = threading.RLock()  # Ctrl-C can leave it held by the thread that then calls `close`
        self._consumer: Any = None
        self._equivalent_offsets = range(0)  # a poll from any of these needs no seek

    def read_start_offset(self) -> int:
        with self._use_consumer() as consumer:
            return int(consumer.beginning_offsets([self._partition])[self._partition])

    def read_end_offset(self) -> int:
        with self._use_consumer() as consumer:
            return int(consumer.end_offsets([self._partition])[self._partition])

    def poll_records(self, offset: int, limit: int, timeout: float) -> tuple[list[Record], int]:
        """Return up to `limit` records from `offset`, and the next offset to poll."""
        with self._use_consumer() as consumer:
            if offset not in self._equivalent_offsets:
                consumer.seek(self._partition, offset)
            self._equivalent_offsets = range(0)
            records = consumer.poll(timeout * 1000, limit).get(self._partition, [])
            empty_from = records[-1].offset + 1 if records else offset
            next_offset = consumer.position(self._partition, timeout_ms=1000) or empty_from
            self._equivalent_offsets = range(empty_from, next_offset + 1)
            return records, next_offset

    def close(self) -> None:
        with self._lock:
            self._close_consumer()

    @contextmanager
    def _use_consumer(self) -> Iterator[Any]:
        with self._lock, self._clients.translate_errors(self._partition.topic):
            if self._consumer is None:
                self._consumer = self._clients.create_consumer(**self._settings)
                self._consumer.assign([self._partition])
            try:
                yield self._consumer
            except Exception:
                self._close_consumer()
                raise

    def _close_consumer(self) -> None:
        consumer, self._consumer, self._equivalent_offsets = self._consumer, None, range(0)
        if consumer:
            consumer.close(autocommit=False, timeout_ms=0)


class PartitionReader:
    def __init__(self, clients: KafkaClientFactory, topic: str) -> None:
        self.topic = topic
        self._timeout = clients.timeout
        # A long poll blocks later requests on its connection, so it has its own consumer.
        self._scan_cursor = _Cursor(clients, topic, "read_committed", 0)
        self._poll_cursor = _Cursor(clients, topic, "read_committed", 250)
        self._uncommitted_cursor = _Cursor(clients, topic, "read_uncommitted", 0)
        self._abandoned_transaction_offset = -1

    def read_start_offset(self) -> int:
        return self._scan_cursor.read_start_offset()

    def read_end_offset(self, *, strict: bool = False) -> int:
        """Return an offset past every record whose commit has been acknowledged.

        Kafka acknowledges a commit just before readers can see it, so this waits for an open transaction.
        One that stays open belongs to a crashed writer: it is excluded, or with `strict` is an error.
        """
        high_watermark = self._uncommitted_cursor.read_end_offset()
        deadline = time.monotonic() + (self._timeout if strict else _OPEN_TRANSACTION_TIMEOUT_SECONDS)
        while (stable_offset := self._scan_cursor.read_end_offset()) < high_watermark and (
            strict or stable_offset != self._abandoned_transaction_offset
        ):
            if time.monotonic() > deadline:
                if strict:
                    raise LogUnavailable(f"a transaction on the topic {self.topic} is still open")
                self._abandoned_transaction_offset = stable_offset
            time.sleep(0.002)
        return stable_offset

    def scan_records(self, offset: int, end: int, page_size: int = PAGE_SIZE) -> Iterator[Record]:
        while offset < end:
            try:
                records, offset = self._fetch_page(self._scan_cursor, offset, page_size)
            except CorruptHistory:
                if (start := self.read_start_offset()) <= offset:
                    raise
                records, offset = [], start  # pruned concurrently; the caller detects the gap
            yield from (record for record in records if record.offset < end)

    def scan_tail(self, offset_count: int) -> Iterator[Record]:
        """Yield the committed records in the last `offset_count` offsets, ignoring open transactions."""
        end = self._scan_cursor.read_end_offset()
        return self.scan_records(max(self.read_start_offset(), end - offset_count), end)

    def read_high_watermark(self) -> int:
        return self._uncommitted_cursor.read_end_offset()

    def poll_records(self, offset: int, limit: int, timeout: float) -> list[Record]:
        """Return up to `limit` records from `offset`, waiting up to `timeout` seconds for the first."""
        records, offset = self._poll_cursor.poll_records(offset, limit, timeout)
        if not records:
            end = self._scan_cursor.read_end_offset()  # a poll is also empty if the broker is down
            while not records and offset < end:
                records, offset = self._fetch_page(self._poll_cursor, offset, limit)
        return records

    def close(self) -> None:
        for cursor in (self._scan_cursor, self._poll_cursor, self._uncommitted_cursor):
            cursor.close()

    def _fetch_page(self, cursor: _Cursor, offset: int, limit: int) -> tuple[list[Record], int]:
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            records, next_offset = cursor.poll_records(offset, limit, _POLL_SECONDS)
            if next_offset > offset:
                return records, next_offset
        raise LogUnavailable(f"timed out fetching offset {offset} of the topic {self.topic}")
