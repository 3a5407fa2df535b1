"""The log on Kafka: the topic NAME holds the commits, and NAME.inbox the producers' records."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice, repeat
from typing import Any

from playhead.common.errors import PlayheadError
from playhead.eventlog.kafka.clients import KafkaClientFactory
from playhead.eventlog.kafka.reader import PartitionReader
from playhead.eventlog.kafka.recorder import KafkaRecorder
from playhead.eventlog.kafka.snapshots import KafkaSnapshotStore
from playhead.eventlog.kafka.topics import TopicIdReader, delete_records_before, ensure_topics, has_topic
from playhead.eventlog.kafka.writer import send_records
from playhead.eventlog.log import Log, TopicIds, check_record_sizes

_SEND_BATCH_SIZE = 10_000  # small enough that no record expires in the producer's buffer
_RECENT_OFFSET_COUNT = 64
_FILLER_KEY = b"playhead.filler"  # the key of an empty record that only occupies an offset


class KafkaInbox:
    """An inbox position is a Kafka offset."""

    def __init__(self, clients: KafkaClientFactory, topic: str) -> None:
        self._clients = clients
        self._partition = PartitionReader(clients, topic)
        self._send_lock = threading.Lock()
        self._producer: Any = None

    def send_records(self, records: Sequence[bytes]) -> None:
        check_record_sizes(records)
        self._send_in_batches((None, record) for record in records)

    def read_records(self, position: int, limit: int, timeout: float) -> list[tuple[int, bytes]]:
        deadline = time.monotonic() + timeout
        while records := self._partition.poll_records(position, limit, max(deadline - time.monotonic(), 0)):
            if inbox_records := [(r.offset, r.value or b"") for r in records if r.key != _FILLER_KEY]:
                return inbox_records
            position = records[-1].offset + 1
        return []

    def read_record(self, position: int) -> bytes | None:
        record = next(self._partition.scan_records(position, position + 1, page_size=1), None)
        if record is None:  # deleted, or else the offset of a transaction marker
            return None if position < self._partition.read_start_offset() else b""
        return None if record.key == _FILLER_KEY else record.value or b""

    def find_deleted_range(self, positions: range) -> range | None:
        return range(positions.start, self._partition.read_start_offset()) or None

    def read_position_range(self) -> range:
        return range(self._partition.read_start_offset(), self._partition.read_end_offset())

    def import_records(self, records: Sequence[tuple[int, bytes]], end: int) -> None:
        """Kafka assigns consecutive offsets, so filler records occupy the positions missing in `records`."""

        def insert_fillers(offset: int) -> Iterator[tuple[bytes | None, bytes]]:
            for position, record in records:
                yield from repeat((_FILLER_KEY, b""), position - offset)
                yield None, record
                offset = position + 1
            yield from repeat((_FILLER_KEY, b""), end - offset)

        start = self._partition.read_end_offset()
        if (
            start > (records[0][0] if records else end)
            or (self._send_in_batches(insert_fillers(start)) or start) != end
        ):
            raise PlayheadError(f"another process has written to the topic {self._partition.topic}")

    def delete_records_before(self, position: int) -> None:
        delete_records_before(self._clients, self._partition.topic, position)

    def _send_in_batches(self, records: Iterable[tuple[bytes | None, bytes]]) -> int:
        topic, remaining, end = self._partition.topic, iter(records), 0
        with self._send_lock, self._clients.translate_errors(topic):
            self._producer = self._producer or self._clients.create_producer()
            try:
                while batch := list(islice(remaining, _SEND_BATCH_SIZE)):
                    end = send_records(self._producer, topic, batch, self._clients.timeout)
            except BaseException:
                self._discard_producer()
                raise
        return end

    def close(self) -> None:
        self._discard_producer()
        self._partition.close()

    def _discard_producer(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            self._clients.discard_producer(producer)


class KafkaLog(Log):
    recorder: KafkaRecorder
    inbox: KafkaInbox
    snapshots: KafkaSnapshotStore
    min_restart_seconds = 1.5

    def __init__(self, servers: Sequence[str], name: str, *, create: bool = False) -> None:
        self._clients = clients = KafkaClientFactory(servers)
        self._topics = (name, f"{name}.inbox")
        location = f"kafka://{clients.address}/{name}"
        self._id_reader = TopicIdReader(clients)
        if create:
            ensure_topics(clients, self._topics, create=True)
        elif not has_topic(clients, name):
            raise PlayheadError(f"there is no log at {location}")
        self.snapshots = KafkaSnapshotStore(clients, name)
        super().__init__(location, KafkaRecorder(clients, name), KafkaInbox(clients, self._topics[1]))

    def acquire_writer_epoch(self) -> None:
        if self.read_topic_ids().inbox is None:  # the next reader of the inbox reports the loss
            ensure_topics(self._clients, self._topics[:1], create=False)
            ensure_topics(self._clients, self._topics[1:], create=True)
        ensure_topics(self._clients, self._topics, create=False)
        self.recorder.acquire_writer_epoch()

    def read_topic_ids(self) -> TopicIds:
        return TopicIds(*self._id_reader.read_ids(self._topics))

    def has_lost_tail(self) -> bool:
        return self.recorder.has_lost_tail()

    def read_recent_values(self, name: str) -> list[bytes]:
        topic = f"{self._topics[0]}.{name}"
        if self._id_reader.read_ids([topic]) == [None]:
            return []
        with closing(PartitionReader(self._clients, topic)) as partition:
            records = partition.scan_tail(_RECENT_OFFSET_COUNT)
            latest_values = {record.key or record.offset: record.value for record in records}
        return [value for value in latest_values.values() if value]

    def delete_records_before(self, version: int) -> None:
        delete_records_before(self._clients, self._topics[0], self.recorder.find_offset(version))

    def close(self) -> None:
        self._clients.is_closed = True
        self.recorder.close()
        self.inbox.close()
        self.snapshots.close()
        self._id_reader.close()
