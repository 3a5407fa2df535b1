"""Creates kafka-python clients, and translates their exceptions."""

import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors

from playhead.common.errors import CorruptHistory, PlayheadError
from playhead.eventlog.kafka.compat import (
    ConnectErrorCollector,
    create_network_client,
    is_disconnect,
    patch_network_client,
)
from playhead.eventlog.kafka.security import read_security_settings
from playhead.eventlog.log import MAX_STORED_BYTES, LogUnavailable

CONNECT_TIMEOUT_SECONDS = 3.0
OPERATION_TIMEOUT_SECONDS = 15.0  # above the 9 s that Kafka takes to replace a failed broker
MAX_BATCH_BYTES = MAX_STORED_BYTES + 100_000
_DISCONNECT_HINT = (
    ". A broker disconnects on a wrong security protocol, username or password: see PLAYHEAD_KAFKA_*"
)
_PERMANENT_ERRORS = (
    errors.AuthorizationError,
    errors.InvalidReplicationFactorError,
    errors.InvalidTopicError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
    ssl.SSLCertVerificationError,
)


class KafkaClientFactory:
    def __init__(self, servers: Sequence[str]) -> None:
        self.address = ",".join(servers)
        self.timeout = OPERATION_TIMEOUT_SECONDS
        self.is_closed = False
        self._settings = {
            "bootstrap_servers": list(servers),
            "client_id": "playhead",
            "bootstrap_timeout_ms": int(CONNECT_TIMEOUT_SECONDS * 1000),
            "request_timeout_ms": int(self.timeout * 500),
            "reconnect_backoff_max_ms": 500,
            **read_security_settings(),
        }

    def create_admin(self) -> Any:
        return self._connect_client(KafkaAdminClient)

    def create_consumer(self, **settings: Any) -> Any:
        return self._connect_client(
            KafkaConsumer,
            enable_auto_commit=False,
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            metrics_enabled=False,
            retry_backoff_ms=10,
            **settings,
        )

    def create_producer(self, **settings: Any) -> Any:
        return self._connect_client(
            KafkaProducer,
            enable_idempotence=True,
            compression_type="zstd",
            batch_size=900_000,
            linger_ms=100,  # every send ends in a flush, so this only batches its records
            max_request_size=MAX_BATCH_BYTES,
            max_block_ms=int(self.timeout * 1000),
            delivery_timeout_ms=int(self.timeout * 1000),
            allow_auto_create_topics=False,
            metrics_enabled=False,
            retry_backoff_ms=2,  # a transaction often waits for the previous one's commit marker
            **settings,
        )

    def discard_producer(self, producer: Any) -> None:
        """Close `producer` without blocking. With unsent records, a thread closes it once they expire."""

        def close_producer() -> None:
            with suppress(errors.KafkaError):
                producer.close(timeout=2 * self.timeout)

        try:
            producer.close(timeout=0)
        except errors.KafkaError:
            threading.Thread(target=close_producer, daemon=True).start()

    @contextmanager
    def translate_errors(self, topic: str) -> Iterator[None]:
        try:
            yield
        except errors.OffsetOutOfRangeError:
            raise CorruptHistory(
                f"records of the topic {topic} at {self.address} have been deleted"
            ) from None
        except _PERMANENT_ERRORS as error:
            raise PlayheadError(
                f"Kafka at {self.address} rejected a request for topic {topic}: {error}"
            ) from None
        except (errors.KafkaError, OSError) as error:
            raise LogUnavailable(f"Kafka at {self.address}, topic {topic}: {error}") from None

    def _connect_client(self, client_class: Any, **settings: Any) -> Any:
        if self.is_closed:
            raise LogUnavailable(f"the connection to Kafka at {self.address} is closed")
        networks = []

        def create_patched_network(
            **config: Any,
        ) -> Any:  # a failed client would leak its thread
            networks.append(create_network_client(client_class, **config))
            patch_network_client(networks[-1], is_producer=client_class is KafkaProducer)
            return networks[-1]

        try:
            with ConnectErrorCollector(_PERMANENT_ERRORS) as failures:
                return client_class(**self._settings, **settings, kafka_client=create_patched_network)
        except (errors.KafkaError, OSError, PlayheadError) as error:
            for network in networks:
                network.close()
            if isinstance(error, PlayheadError):
                raise
            cause = select_root_cause([*failures.errors, error])
            error_class = PlayheadError if isinstance(cause, _PERMANENT_ERRORS) else LogUnavailable
            hint = _DISCONNECT_HINT if is_disconnect(cause) else ""
            raise error_class(f"cannot connect to Kafka at {self.address}: {cause}{hint}") from None


def select_root_cause(failures: Sequence[BaseException]) -> BaseException:
    """Return the most specific of the connection `failures`. The last one is usually just the timeout."""
    return max(failures, key=lambda failure: (isinstance(failure, _PERMANENT_ERRORS), is_disconnect(failure)))
