"""The compacted topic NAME.apps, which has one fenced writer as the log has."""

from collections.abc import Sequence
from contextlib import closing

from eventsourcing.persistence import OperationalError

from playhead.common.errors import PlayheadError
from playhead.eventlog.kafka.clients import MAX_BATCH_BYTES, KafkaClientFactory
from playhead.eventlog.kafka.reader import PartitionReader
from playhead.eventlog.kafka.topics import create_topic_if_missing, read_topic_settings
from playhead.eventlog.kafka.writer import FencedWriter
from playhead.eventlog.location import parse_kafka_location
from playhead.eventlog.log import LogUnavailable

_TOPIC_SETTINGS = {
    "cleanup.policy": "compact",
    "segment.ms": "3600000",
    "max.message.bytes": str(MAX_BATCH_BYTES),
}


class KafkaStateTopic:
    def __init__(self, location: str) -> None:
        """The log at `location` must exist."""
        servers, name = parse_kafka_location(location)
        self.topic = f"{name}.apps"
        self._clients = KafkaClientFactory(servers)
        self._writer = FencedWriter(self._clients, self.topic)

    def acquire_writer_epoch(self) -> dict[bytes, bytes]:
        """Fence every earlier writer, and return the latest value of each key that is not deleted."""
        self._ensure_topic()
        self._writer.acquire_writer_epoch()
        latest_values: dict[bytes, bytes] = {}
        with closing(PartitionReader(self._clients, self.topic)) as partition:
            for record in partition.scan_records(
                partition.read_start_offset(), partition.read_end_offset(strict=True)
            ):
                if record.value is None:
                    latest_values.pop(record.key, None)
                else:
                    latest_values[record.key] = record.value
        return latest_values

    def write_records(self, records: Sequence[tuple[bytes, bytes | None]]) -> None:
        """Write `records` atomically. After a failure, call `acquire_writer_epoch` again."""
        try:
            self._writer.write_records(records)
        except OperationalError as error:
            raise LogUnavailable(f"a write to {self.topic} failed: {error.__cause__ or error}") from None

    def close(self) -> None:
        self._clients.is_closed = True
        self._writer.close()

    def _ensure_topic(self) -> None:
        create_topic_if_missing(self._clients, self.topic, _TOPIC_SETTINGS)
        if (policy := read_topic_settings(self._clients, self.topic).get("cleanup.policy")) != "compact":
            raise PlayheadError(f"the topic {self.topic} has cleanup.policy={policy}, and needs compact")
