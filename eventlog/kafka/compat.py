"""Everything that depends on kafka-python's internals. Review it before widening the version range."""

import logging
from collections.abc import Sequence
from typing import Any

import kafka
from kafka import errors

from playhead.common.errors import PlayheadError

_METADATA_BACKOFF_MS = 10
_MAX_CONNECTION_DELAY_MS = 50


def get_internal_attribute(owner: Any, path: str) -> Any:
    """Return the attribute at the dotted `path`. An assignment to a renamed one would silently do nothing."""
    value = owner
    for name in path.split("."):
        if not hasattr(value, name):
            raise _build_missing_error(f"{type(value).__name__}.{name}")
        value = getattr(value, name)
    return value


def _build_missing_error(name: str) -> PlayheadError:
    return PlayheadError(
        f"kafka-python {kafka.__version__} has no {name}, which Playhead needs; "
        "install the version that Playhead's package requires"
    )


def create_network_client(client_class: Any, **config: Any) -> Any:
    return get_internal_attribute(client_class, "DEFAULT_CONFIG")["kafka_client"](**config)


def patch_network_client(network: Any, *, is_producer: bool) -> None:
    # The client does not pass these settings on. Each new one would wait 100 ms for its topic, and
    # would make the broker recreate a deleted topic with the default retention.
    config = get_internal_attribute(network, "cluster.config")
    overrides = {"retry_backoff_ms": _METADATA_BACKOFF_MS, "allow_auto_create_topics": False}
    if missing_keys := overrides.keys() - config.keys():
        raise _build_missing_error(f"metadata setting {min(missing_keys)}")
    config.update(overrides)
    # Looked up for every client, so that a standby fails at its start and not at its takeover.
    get_internal_attribute(kafka, "producer.transaction_manager.TransactionManager._supports_epoch_bump")
    await_ready = get_internal_attribute(network, "await_ready")
    get_delay_seconds = get_internal_attribute(network, "connection_delay")

    def await_ready_without_error(node_id: Any, timeout_ms: int) -> bool:
        # On an exception the sender drops its request to the transaction coordinator, and blocks forever.
        try:
            return bool(await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            return False

    if is_producer:
        network.wait_until_ready = await_ready_without_error
        # The sender reads these seconds as milliseconds, and so spins while a broker is down.
        network.connection_delay = lambda node: min(1000 * get_delay_seconds(node), _MAX_CONNECTION_DELAY_MS)


def disable_epoch_bump(producer: Any) -> None:
    """Otherwise a producer that is fenced in mid-transaction takes the id back from its successor."""
    get_internal_attribute(producer, "_transaction_manager._supports_epoch_bump")
    producer._transaction_manager._supports_epoch_bump = lambda: False


def is_disconnect(failure: BaseException) -> bool:
    """Over TLS, kafka-python can lose an authentication error that arrives together with the disconnect."""
    return "disconnected" in str(failure) or "reset by peer" in str(failure)


class ConnectErrorCollector(logging.Handler):
    """kafka-python reports any failure to connect as a timeout, and only logs the cause."""

    _logger = logging.getLogger("kafka.net.manager")

    def __init__(self, permanent_errors: Sequence[type[BaseException]]) -> None:
        super().__init__()
        self.errors: list[BaseException] = []
        self._permanent_errors = tuple(permanent_errors)

    def __enter__(self) -> "ConnectErrorCollector":
        self._logger.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            if isinstance(argument, BaseException):
                cause = argument.__context__
                self.errors.append(cause if isinstance(cause, self._permanent_errors) else argument)
