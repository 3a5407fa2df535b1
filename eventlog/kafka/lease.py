"""Lease records, in the topic NAME.lease."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from playhead.common.errors import CorruptHistory
from playhead.eventlog.kafka.clients import KafkaClientFactory
from playhead.eventlog.kafka.reader import PartitionReader
from playhead.eventlog.kafka.topics import create_topic_if_missing
from playhead.eventlog.kafka.writer import send_records
from playhead.eventlog.lease.store import RECENT_RECORD_COUNT
from playhead.eventlog.log import LogUnavailable

_TOPIC_SETTINGS = {"cleanup.policy": "delete", "retention.ms": "3600000", "segment.ms": "3600000"}


class KafkaLeaseStore:
    def __init__(self, servers: Sequence[str], topic: str) -> None:
        self._clients = clients = KafkaClientFactory(servers)
        self._topic = topic
        create_topic_if_missing(clients, topic, _TOPIC_SETTINGS)
        with ExitStack() as exit_stack, clients.translate_errors(topic):
            self._partition = exit_stack.enter_context(closing(PartitionReader(clients, topic)))
            self._offset = max(
                self._partition.read_start_offset(), self._partition.read_end_offset() - RECENT_RECORD_COUNT
            )
            self._producer = clients.create_producer()
            self._exit_stack = exit_stack.pop_all()
        self._exit_stack.callback(clients.discard_producer, self._producer)

    def append_record(self, record: bytes) -> None:
        with self._clients.translate_errors(self._topic):
            send_records(self._producer, self._topic, [(None, record)], self._clients.timeout)

    def read_new_records(self, timeout: float) -> list[bytes]:
        try:
            records = self._partition.poll_records(self._offset, 10_000, timeout)
        except CorruptHistory as error:  # the offset has expired; a new connection starts at recent records
            raise LogUnavailable(str(error)) from None
        if records:
            self._offset = records[-1].offset + 1
        return [record.value or b"" for record in records]

    def close(self) -> None:
        self._exit_stack.close()
