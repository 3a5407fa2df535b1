from contextlib import ExitStack

import pytest

from playhead.eventlog.factory import open_log
from playhead.eventlog.kafka import clients, reader


@pytest.fixture(autouse=True)
def long_kafka_timeouts(monkeypatch):
    """A slow machine must not trigger a timeout. Tests of timeouts set their own values."""
    monkeypatch.setattr(clients, "CONNECT_TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(clients, "OPERATION_TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(reader, "_OPEN_TRANSACTION_TIMEOUT_SECONDS", 60)


@pytest.fixture
def open_test_log():
    """Opens logs, and closes them after the test. A `writer` creates and claims its log."""
    with ExitStack() as stack:

        def open_and_register(location, *, writer=False):
            log = stack.enter_context(open_log(str(location), create=writer))
            if writer:
                log.acquire_writer_epoch()
            return log

        yield open_and_register
