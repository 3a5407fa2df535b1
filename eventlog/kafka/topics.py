"""Creates topics, and rejects those whose settings could lose records."""

import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from kafka import TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType

from playhead.common.errors import PlayheadError
from playhead.eventlog.kafka.clients import MAX_BATCH_BYTES, KafkaClientFactory
from playhead.eventlog.kafka.replication import build_topic_options, warn_if_under_replicated

RETENTION_SETTINGS = {
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "cleanup.policy": "delete",
    "unclean.leader.election.enable": "false",
}


def has_topic(clients: KafkaClientFactory, topic: str) -> bool:
    with clients.translate_errors(topic), closing(clients.create_admin()) as admin:
        return _describe_topic(admin, topic) is not None


def read_topic_ids(clients: KafkaClientFactory, topics: Sequence[str]) -> list[str | None]:
    """Return the id of each of `topics`, or None if it does not exist."""
    with clients.translate_errors(topics[0]), closing(clients.create_admin()) as admin:
        return _read_ids(admin, topics)


class TopicIdReader:
    """`read_topic_ids` over a persistent connection, for a caller that polls. Thread-safe."""

    def __init__(self, clients: KafkaClientFactory) -> None:
        self._clients = clients
        self._lock = threading.RLock()
        self._admin: Any = None

    def read_ids(self, topics: Sequence[str]) -> list[str | None]:
        with self._lock, self._clients.translate_errors(topics[0]):
            if self._admin:  # after a broker restart it is disconnected or in back-off, unlike a new client
                with suppress(errors.NodeNotReadyError, errors.KafkaConnectionError):
                    return self._read_ids_or_close(topics)
            self._admin = self._clients.create_admin()
            return self._read_ids_or_close(topics)

    def _read_ids_or_close(self, topics: Sequence[str]) -> list[str | None]:
        try:
            return _read_ids(self._admin, topics)
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            admin, self._admin = self._admin, None
            if admin:
                admin.close()


def _read_ids(admin: Any, topics: Sequence[str]) -> list[str | None]:
    return [
        str(description["topic_id"]) if (description := _describe_topic(admin, topic)) else None
        for topic in topics
    ]


def delete_records_before(clients: KafkaClientFactory, topic: str, offset: int) -> None:
    with clients.translate_errors(topic), closing(clients.create_admin()) as admin:
        admin.delete_records({TopicPartition(topic, 0): offset})


def ensure_topics(clients: KafkaClientFactory, topics: Sequence[str], *, create: bool) -> None:
    """Validate the existing `topics`, then create the missing ones, or raise if `create` is false."""
    with clients.translate_errors(topics[0]), closing(clients.create_admin()) as admin:
        missing_topics = []
        for topic in topics:
            if description := _describe_topic(admin, topic):
                _check_settings(topic, _read_settings(admin, topic), description)
                if create:
                    warn_if_under_replicated(admin, topic, _count_replicas(description))
            else:
                missing_topics.append(topic)
        for topic in missing_topics:
            if not create:
                raise PlayheadError(
                    f"there is no topic {topic} at {clients.address}: it was deleted or never created"
                )
            _create_topic(admin, topic, RETENTION_SETTINGS | {"max.message.bytes": str(MAX_BATCH_BYTES)})
        if missing_topics:
            admin.wait_for_topics(missing_topics)


def create_topic_if_missing(clients: KafkaClientFactory, topic: str, settings: dict[str, str]) -> None:
    """Unlike `ensure_topics`, this does not validate retention settings."""
    with clients.translate_errors(topic), closing(clients.create_admin()) as admin:
        if _describe_topic(admin, topic) is None:
            _create_topic(admin, topic, settings)
            admin.wait_for_topics([topic])


def read_topic_settings(clients: KafkaClientFactory, topic: str) -> dict[str, str]:
    with clients.translate_errors(topic), closing(clients.create_admin()) as admin:
        return _read_settings(admin, topic)


def _describe_topic(admin: Any, topic: str) -> Any:
    (description,) = admin.describe_topics([topic])
    error = errors.for_code(description["error_code"])
    if error is errors.UnknownTopicOrPartitionError:
        return None
    if error is not errors.NoError:
        raise error(topic)
    if (partition_count := len(description["partitions"])) > 1:
        raise PlayheadError(
            f"the topic {topic} has {partition_count} partitions; ordering requires exactly 1"
        )
    return description


def _read_settings(admin: Any, topic: str) -> dict[str, str]:
    for _ in range(20):  # a new topic's metadata may not have reached this broker yet
        response = admin.describe_configs(
            [ConfigResource(ConfigResourceType.TOPIC, topic)], config_filter="all"
        )
        if settings := response["topic"][topic]:
            return {name: setting["value"] for name, setting in settings.items()}
        time.sleep(0.1)
    raise PlayheadError(f"cannot check the settings of the topic {topic}: allow DescribeConfigs on it")


def _count_replicas(description: Any) -> int:
    return max((len(partition["replica_nodes"]) for partition in description["partitions"]), default=1)


def _check_settings(topic: str, settings: dict[str, str], description: Any) -> None:
    required = {
        name: value for name, value in RETENTION_SETTINGS.items() if settings.get(name, value) != value
    }
    if int(settings.get("max.message.bytes", MAX_BATCH_BYTES)) < MAX_BATCH_BYTES:
        required["max.message.bytes"] = str(MAX_BATCH_BYTES)
    if _count_replicas(description) >= 3 and settings.get("min.insync.replicas") == "1":
        required["min.insync.replicas"] = "2"
    if required:
        actual_text = ", ".join(f"{name}={settings[name]}" for name in required)
        required_text = ",".join(f"{name}={value}" for name, value in required.items())
        raise PlayheadError(
            f"the topic {topic} could lose records, with {actual_text}. Change that with "
            f"kafka-configs.sh --alter --topic {topic} --add-config {required_text}"
        )


def _create_topic(admin: Any, topic: str, settings: dict[str, str]) -> None:
    options = build_topic_options(admin, topic, settings)
    with suppress(errors.TopicAlreadyExistsError):  # created concurrently; the writer validates it later
        admin.create_topics({topic: options})
