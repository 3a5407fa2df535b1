"""Sends records to a one-partition topic, with a timeout on every call."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from eventsourcing.persistence import OperationalError
from kafka import errors

from playhead.common.errors import PlayheadError
from playhead.eventlog.kafka.clients import KafkaClientFactory
from playhead.eventlog.kafka.compat import disable_epoch_bump

KeyAndValue = tuple[bytes | None, bytes | None]

_FENCING_ERRORS = (errors.ProducerFencedError, errors.InvalidProducerEpochError)


def send_records(producer: Any, topic: str, records: Iterable[KeyAndValue], timeout: float) -> int:
    """Send `records` and wait for their acknowledgements. Return the offset after the last."""
    futures = [producer.send(topic, value, key, partition=0) for key, value in records]
    producer.flush(timeout)
    # Neither a flush nor a commit reports a record that failed.
    return max((int(future.get(timeout).offset) + 1 for future in futures), default=0)


class FencedWriter:
    """All writers of a topic share a transactional id, so Kafka fences all but the last to initialize."""

    def __init__(self, clients: KafkaClientFactory, topic: str) -> None:
        self._clients = clients
        self._topic = topic
        self._producer: Any = None

    @property
    def has_writer_epoch(self) -> bool:
        return self._producer is not None

    def acquire_writer_epoch(self) -> None:
        self.close()
        transactional_id = f"playhead.{self._topic}"
        producer = self._clients.create_producer(
            transactional_id=transactional_id, transaction_timeout_ms=int(self._clients.timeout * 2000)
        )
        try:
            disable_epoch_bump(producer)
            with self._clients.translate_errors(self._topic):
                try:
                    producer.init_transactions()
                except errors.TransactionalIdAuthorizationFailedError:
                    raise PlayheadError(
                        f"Kafka at {self._clients.address} rejected the transactional id {transactional_id}: "
                        "allow Write on it"
                    ) from None
        except BaseException:
            self._clients.discard_producer(producer)
            raise
        self._producer = producer

    def write_records(self, records: Iterable[KeyAndValue], min_end: int = 0) -> int:
        """Write `records` in one transaction, and return the offset after the last.

        It is not committed if that offset is below `min_end`, which means that the topic has lost records.
        After any failure, call `acquire_writer_epoch` again.
        """
        producer = self._producer
        if producer is None:
            raise OperationalError("this process is fenced, or has not acquired a writer epoch")
        deadline = time.monotonic() + self._clients.timeout
        try:
            producer.begin_transaction()
            end = send_records(producer, self._topic, records, self._clients.timeout)
            if end < min_end:
                raise OperationalError(f"the topic ends at offset {end}, expected at least {min_end}")
            _start_commit(producer).result(max(deadline - time.monotonic(), 1))
        except BaseException as error:
            self.close()
            if isinstance(error, _FENCING_ERRORS):
                raise OperationalError(
                    "this process is fenced: another one acquired the writer epoch"
                ) from error
            if isinstance(error, Exception):
                raise OperationalError(str(error) or "Kafka did not confirm the commit in time") from error
            raise
        return end

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            self._clients.discard_producer(producer)


def _start_commit(producer: Any) -> Future[None]:
    """kafka-python's commit has no timeout, so it runs on a daemon thread that can be abandoned."""
    future: Future[None] = Future()

    def commit_transaction() -> None:
        try:
            future.set_result(producer.commit_transaction())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=commit_transaction, name="kafka-commit", daemon=True).start()
    return future
