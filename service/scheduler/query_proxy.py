"""Supervises the query process, and proxies requests to it."""

import asyncio
import logging
import os
import socket
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

import aiohttp
from aiohttp import web
from yarl import URL

from playhead.common.backoff import compute_backoff
from playhead.service.api.auth import ROOT_ONLY_QUERY
from playhead.service.api.errors import build_error_response
from playhead.service.child_process import ChildProcess

logger = logging.getLogger(__name__)

_QUERY_PROCESS_MODULE = "playhead.service.api.query_process"  # not imported, to keep start-up fast
_NICENESS = 10
_POLL_SECONDS = 0.2
_RESTART_SECONDS = 1.0
_MAX_RESTART_SECONDS = 60.0
_BACKOFF_RESET_SECONDS = 600  # a child that ran this long resets the back-off
_READ_TIMEOUT_SECONDS = 120
_METRICS_TIMEOUT_SECONDS = 8  # Prometheus's default scrape timeout is 10
_HOP_BY_HOP_HEADERS = {"connection", "keep-alive", "transfer-encoding", "upgrade", "te"}
_UNFORWARDED_HEADERS = {*_HOP_BY_HOP_HEADERS, "authorization", "content-length", "content-encoding", "expect"}


class QueryProxy:
    def __init__(self, location: str, leader_name: str, is_scheduler_ready: Callable[[], bool]) -> None:
        self._location = location
        self._leader_name = leader_name
        self._is_scheduler_ready = is_scheduler_ready
        self._has_received_request = False
        self._is_backing_off = False
        self._session: aiohttp.ClientSession | None = None

    async def run_query_process(self) -> None:
        """Never returns or raises: a failure of queries must not stop scheduling."""
        try:
            with ExitStack() as stack:
                # This process owns the socket, so connections queue in its backlog while the child starts.
                directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="playhead-"))
                listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(path := os.path.join(directory, "q"))
                listener.listen(1024)
                async with aiohttp.ClientSession(
                    connector=aiohttp.UnixConnector(path, limit=0),
                    timeout=aiohttp.ClientTimeout(sock_read=_READ_TIMEOUT_SECONDS),
                    auto_decompress=False,
                    skip_auto_headers=["Accept-Encoding"],
                    cookie_jar=aiohttp.DummyCookieJar(),
                ) as self._session:
                    await self._supervise_child(listener, directory)
        except OSError as error:
            self._session = None
            logger.error("cannot serve queries: %s; set TMPDIR to a writable directory", error)
        await asyncio.Future()

    async def _supervise_child(self, listener: socket.socket, directory: str) -> None:
        """Restart the child with exponential back-off, since each start rebuilds the whole state."""
        failure_count = 0
        while True:
            start_time = time.monotonic()
            await self._run_child(listener, directory)
            if time.monotonic() - start_time > _BACKOFF_RESET_SECONDS:
                failure_count = 0
            delay = compute_backoff(failure_count, _RESTART_SECONDS, _MAX_RESTART_SECONDS)
            logger.warning("the query process will be started again in %g s", delay)
            self._is_backing_off = failure_count > 0
            await asyncio.sleep(delay)
            self._is_backing_off = False
            failure_count += 1

    async def _run_child(self, listener: socket.socket, directory: str) -> None:
        arguments = self._location, str(listener.fileno()), directory, self._leader_name
        try:
            child = ChildProcess(
                _QUERY_PROCESS_MODULE, *arguments, niceness=_NICENESS, pass_fds=[listener.fileno()]
            )
        except OSError as error:
            logger.warning("cannot start the query process: %s", error)
            return
        try:
            logger.info("queries are answered by process %d", child.pid)
            # The child reads the log only once that cannot delay the scheduler's start-up.
            while child.exit_status is None and not (
                self._has_received_request or self._is_scheduler_ready()
            ):
                await asyncio.sleep(_POLL_SECONDS)
            with suppress(ConnectionError):
                child.connection.send("start")
            await child.wait_for_exit()
        finally:
            await child.close()
        logger.warning("the query process exited with status %s", child.exit_status)

    def _get_session(self) -> aiohttp.ClientSession:
        self._has_received_request = True
        if self._session is None or self._session.closed or self._is_backing_off:
            raise aiohttp.ClientConnectionError
        return self._session

    async def fetch_metrics(self, root_only: bool) -> bytes:
        """Return the query process's metrics, or no bytes after an error or a timeout."""
        url = f"http://localhost/metrics?{ROOT_ONLY_QUERY if root_only else ''}"
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(_METRICS_TIMEOUT_SECONDS), self._get_session().get(url) as upstream:
                return await upstream.read() if upstream.ok else b""
        return b""

    async def forward_request(self, request: web.Request) -> web.StreamResponse:
        target, response = request.rel_url, web.StreamResponse()
        path, query = target.raw_path, target.raw_query_string
        url = URL.build(scheme="http", host="localhost", path=path, query_string=query, encoded=True)
        headers = _exclude_headers(request.headers, _UNFORWARDED_HEADERS)
        body = await request.read() or None
        try:
            async with self._get_session().request(
                request.method, url, headers=headers, data=body, allow_redirects=False
            ) as upstream:
                response.set_status(upstream.status)
                response.headers.extend(_exclude_headers(upstream.headers, _HOP_BY_HOP_HEADERS))
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    await response.write(chunk)
        except (aiohttp.ClientError, TimeoutError, ConnectionError):
            if not response.prepared:
                return build_error_response(503, "the query process is not responding; retry later")
            if request.transport:  # so that the client can detect the truncated response
                request.transport.abort()
        except ValueError:
            return build_error_response(400, "the request has characters that HTTP does not allow")
        return response


def _exclude_headers(headers: Mapping[str, str], excluded_names: set[str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in excluded_names]
