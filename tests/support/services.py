"""Helpers shared by the fixtures for real servers."""

import os
import secrets
import socket
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NoReturn

import pytest

CACHE = Path(os.environ.get("PLAYHEAD_TEST_CACHE") or Path.home() / ".cache" / "playhead")
_PORTS = range(10_000, 30_000)
_port_counter = count(secrets.randbelow(len(_PORTS)))  # so that concurrent test runs seldom collide


class ServiceMissing(Exception):
    """A server's programs are not on this machine and cannot be fetched."""


def skip_unavailable(reason: str) -> NoReturn:
    """Skip the test with `reason`. In CI, which must have every service, fail it instead."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def find_free_port() -> int:
    """Return an unused port outside the ephemeral range, never repeated: a server may be slow to bind it."""
    while True:
        port = _PORTS[next(_port_counter) % len(_PORTS)]
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", port))
            return port
