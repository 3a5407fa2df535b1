"""Clients that stop reading a response."""

import asyncio
import socket
import time
from contextlib import ExitStack

import pytest
from aiohttp import web

from playhead.client.http_client import HttpClient
from playhead.service.http import serve_app
from tests.support.process import wait_until
from tests.support.producers import build_pod_submitted, drain_inbox, send_records
from tests.support.services import find_free_port

POD_COUNT = 2000


@pytest.fixture(scope="module")
def large_log(tmp_path_factory):
    """Its events take about 6 MB, more than any socket buffers."""
    location = tmp_path_factory.mktemp("slow-clients") / "log.db"
    labels = {f"label-{index}": "x" * 60 for index in range(40)}
    send_records(
        location, *(build_pod_submitted(f"p{index}", app="etl", labels=labels) for index in range(POD_COUNT))
    )
    drain_inbox(location, batch=100)
    return location


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr("playhead.service.http.SEND_TIMEOUT_SECONDS", 1.0)


def send_request(port, path):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", port))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
    return connection


def count_received_bytes(connection, interval=0.0):
    byte_count = 0
    with connection, connection.makefile("rb") as stream:
        while chunk := stream.read(1 << 18):
            byte_count += len(chunk)
            time.sleep(interval)
    return byte_count


def test_stalled_event_streams_stop_counting_toward_limit(large_log, serve_log, short_timeout, monkeypatch):
    monkeypatch.setattr("playhead.service.api.v1.events.MAX_STREAMS", 2)
    served = serve_log(large_log)
    with ExitStack() as stack:
        for _ in range(2):
            connection = stack.enter_context(send_request(served.port, "/api/v1/events"))
            assert connection.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: served.get_response("/api/v1/events", to=1).status == 200, timeout=30)


def test_client_resumes_event_stream_after_it_is_disconnected(large_log, serve_log, short_timeout, caplog):
    caplog.set_level("INFO", "playhead")
    batches = HttpClient(serve_log(large_log).url).stream_events(type="PodSubmitted", follow=False)
    first_batch = next(filter(None, batches))
    wait_until(lambda: "stopped reading" in caplog.text, timeout=30)
    pods = [event["pod"] for batch in (first_batch, *batches) for event in batch]
    assert pods == [f"p{index}" for index in range(POD_COUNT)]


def run_with_server(body_size, run_clients):
    async def handle_request(_):
        return web.Response(body=bytes(body_size))

    async def run_scenario():
        app, port = web.Application(), find_free_port()
        app.router.add_get("/", handle_request)
        async with serve_app(app, "127.0.0.1", port):
            return await asyncio.to_thread(run_clients, port)

    return asyncio.run(run_scenario())


def test_slow_reader_gets_whole_response_and_stalled_reader_does_not(short_timeout, caplog):
    caplog.set_level("INFO", "playhead")
    body_size = 8 << 20

    def run_clients(port):
        stalled = send_request(port, "/")
        slow_byte_count = count_received_bytes(send_request(port, "/"), interval=0.05)
        wait_until(lambda: "stopped reading" in caplog.text, timeout=30)
        return slow_byte_count, count_received_bytes(stalled)

    slow_byte_count, stalled_byte_count = run_with_server(body_size, run_clients)
    assert stalled_byte_count < body_size < slow_byte_count


def test_stalled_responses_over_memory_limit_are_dropped_before_timeout(monkeypatch, caplog):
    caplog.set_level("INFO", "playhead")
    monkeypatch.setattr("playhead.service.http.SEND_TIMEOUT_SECONDS", 3600)
    body_size = 20 << 20

    def run_clients(port):
        connections = [send_request(port, "/") for _ in range(3)]
        wait_until(lambda: "stopped reading" in caplog.text, timeout=30)
        return sorted(count_received_bytes(connection) > body_size for connection in connections)

    assert run_with_server(body_size, run_clients) == [False, True, True]
