"""Serves a log's queries from a thread of the test's own process."""

import asyncio
import threading

import pytest
import urllib3

from playhead.service.api.auth import AccessPolicy
from playhead.service.api.standalone import build_standalone_app
from playhead.service.http import serve_app
from playhead.service.query.follower import Follower
from tests.support.services import find_free_port


class QueryServer:
    """`with QueryServer(log) as server: server.get_json("/api/v1/pods", limit=5)`"""

    def __init__(self, log, token=None):
        self.log, self.port = str(log), find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve_queries(token)), daemon=True)
        self._thread.start()
        assert self._started.wait(30)

    async def _serve_queries(self, token):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        self.follower = Follower(self.log)
        async with serve_app(
            build_standalone_app(self.follower, AccessPolicy(token)), "127.0.0.1", self.port
        ):
            self._started.set()
            await self._stop.wait()

    def get_response(self, path, headers=None, **query):
        return urllib3.request(
            "GET", self.url + path, fields=query, headers=headers, retries=False, timeout=60
        )

    def get_json(self, path, **query):
        response = self.get_response(path, **query)
        assert response.status == 200, response.data
        return response.json()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(30)


@pytest.fixture
def serve_log():
    """A function that starts a QueryServer for a log's location."""
    started = []

    def start_server(log, token=None):
        started.append(QueryServer(log, token))
        return started[-1]

    yield start_server
    for server in started:
        server.close()
