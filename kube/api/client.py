"""The HTTP client for the API server."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import aiohttp
import msgspec
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from yarl import URL

from playhead.common.errors import PlayheadError
from playhead.common.escaping import escape_unprintable
from playhead.kube.api.credentials import Credentials
from playhead.kube.api.operations import WriteResponse
from playhead.kube.api.requests import MERGE_PATCH, ApiRequest
from playhead.kube.models.decoding import build_decoder

logger = logging.getLogger(__name__)

NETWORK_ERRORS = (aiohttp.ClientError, OSError)
_TOKEN_RELOAD_SECONDS = 60
_MIN_RELOAD_SECONDS = 5
_WRITE_TIMEOUT = aiohttp.ClientTimeout(total=35)  # exceeds the maximum admission webhook timeout
_LIST_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=300)  # idle timeout, no total
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=90)  # a bookmark arrives every 60 s
_WATCH_OPEN_TIMEOUT_SECONDS = 20  # exceeds the maximum queueing time of API Priority and Fairness
_MAX_RETRY_AFTER_SECONDS = 60
_PROBE_PATH = "/api/v1/namespaces?fieldSelector=metadata.name%3Dkube-system"
_JSON, _STRATEGIC_MERGE_PATCH = "application/json", "application/strategic-merge-patch+json"
_CREATED = WriteResponse(201)


class ApiError(Exception):
    def __init__(self, status: int, body: bytes, retry_after: float = 0) -> None:
        super().__init__(f"{status} {_extract_error_message(body).removeprefix(f'{status} ')}")
        self.status = status
        self.retry_after = min(retry_after, _MAX_RETRY_AFTER_SECONDS)


def describe_error(error: Exception) -> str:
    return str(error) or type(error).__name__


def get_retry_after(error: Exception | None) -> float:
    return error.retry_after if isinstance(error, ApiError) else 0


class _Status(msgspec.Struct):
    message: str


class _VersionMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""


class VersionedObject(msgspec.Struct):
    metadata: _VersionMetadata


decode_versioned = build_decoder(VersionedObject)


def _extract_error_message(body: bytes) -> str:
    try:
        text = msgspec.json.decode(body, type=_Status).message
    except msgspec.DecodeError:
        text = body[:500].decode(errors="replace")  # 429 responses and proxy errors are plain text
    return escape_unprintable(" ".join(text.split()))


def _parse_retry_after(response: aiohttp.ClientResponse) -> float:
    """Return Retry-After in seconds, the only format that the API server sends, or 0 if it is absent."""
    value = response.headers.get("Retry-After", "")
    return min(float(value), _MAX_RETRY_AFTER_SECONDS) if value.isdecimal() else 0


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        async with response:
            raise ApiError(response.status, await response.read(), _parse_retry_after(response))


class _TrackingConnector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=60)
        self.protocols: WeakSet[ResponseHandler] = WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        if connection.protocol is not None:
            self.protocols.add(connection.protocol)
        return connection


class ApiClient:
    def __init__(self, credentials: Credentials) -> None:
        self.server = credentials.server
        self._credentials = credentials
        self._connector = _TrackingConnector()
        self._session = aiohttp.ClientSession(connector=self._connector, cookie_jar=aiohttp.DummyCookieJar())
        # A separate connection pool, so that a probe after a timeout uses a new connection.
        self._probe_session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        self._headers: dict[str, list[tuple[str, str]]] = {}
        self._loaded_at = -float("inf")
        self._must_reload = False
        self._load_error = ""
        self._load_task: asyncio.Task[None] | None = None
        self._recovered = asyncio.Event()

    async def close(self) -> None:
        await self._session.close()
        await self._probe_session.close()

    async def get_bytes(self, path: str, query: Mapping[str, str]) -> bytes:
        response = await self._send_request(self._session, "GET", path, params=query, timeout=_LIST_TIMEOUT)
        async with response:
            await _raise_for_status(response)
            return await response.read()

    async def open_watch(self, path: str, version: str) -> aiohttp.ClientResponse:
        query = {"watch": "1", "allowWatchBookmarks": "true", "resourceVersion": version}
        async with asyncio.timeout(_WATCH_OPEN_TIMEOUT_SECONDS):
            response = await self._send_request(
                self._session, "GET", path, params=query, timeout=_WATCH_TIMEOUT
            )
            await _raise_for_status(response)
        return response

    async def send_write(self, request: ApiRequest) -> WriteResponse:
        """Send `request`. After an error, sleep for its Retry-After to delay the retry and queued writes."""
        data = msgspec.json.encode(request.body)
        content_type = request.content_type or (
            _STRATEGIC_MERGE_PATCH if request.method == "PATCH" else _JSON
        )
        try:
            async with await self._send_request(
                self._session, request.method, request.path, content_type, data=data, timeout=_WRITE_TIMEOUT
            ) as response:
                body = await response.read()
            if response.status >= 300:
                await asyncio.sleep(_parse_retry_after(response))
                return WriteResponse(response.status, _extract_error_message(body))
            if request.method != "PATCH":
                return _CREATED
            version = decode_versioned(body).metadata.resource_version
        except (*NETWORK_ERRORS, msgspec.DecodeError) as error:
            return WriteResponse(0, describe_error(error))
        return WriteResponse(
            response.status, changed=version != request.body["metadata"].get("resourceVersion")
        )

    async def send_probe(self) -> None:
        """List one namespace. Unlike /readyz, this requires valid credentials."""
        response = await self._send_request(self._probe_session, "GET", _PROBE_PATH, timeout=_WRITE_TIMEOUT)
        async with response:
            await _raise_for_status(response)
            await response.read()

    def abort_connections(self) -> None:
        """Abort all connections. Requests in flight fail with one of NETWORK_ERRORS."""
        for protocol in list(self._connector.protocols):
            if protocol.transport:
                protocol.transport.abort()

    def notify_recovery(self) -> None:
        self._recovered.set()
        self._recovered = asyncio.Event()

    async def await_recovery(self, timeout: float) -> None:
        """Sleep for `timeout` seconds, or until the next `notify_recovery`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._recovered.wait()

    async def _send_request(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        content_type: str = _JSON,
        **options: Any,
    ) -> aiohttp.ClientResponse:
        credentials_age = time.monotonic() - self._loaded_at
        if credentials_age > (_MIN_RELOAD_SECONDS if self._must_reload else _TOKEN_RELOAD_SECONDS):
            if self._load_task is None or self._load_task.done():
                self._load_task = asyncio.create_task(self._load_credentials())
            # A request's timeout must not discard a slow exec plugin's result.
            await asyncio.shield(self._load_task)
        if not self._headers:
            raise ConnectionError(self._load_error)
        credentials = self._credentials
        response = await session.request(
            method,
            URL(self.server + path, encoded=True),
            headers=self._headers[content_type],
            ssl=credentials.tls,
            server_hostname=credentials.server_name,
            proxy=credentials.proxy,
            allow_redirects=False,
            **options,
        )
        self._must_reload |= response.status == 401
        return response

    async def _load_credentials(self) -> None:
        """On failure, keep the previous credentials and retry after _MIN_RELOAD_SECONDS."""
        credentials = self._credentials
        try:
            if self._must_reload:
                credentials = await asyncio.to_thread(self._reload_credentials)
            common_headers = [("User-Agent", "playhead"), *await asyncio.to_thread(credentials.load_headers)]
        except PlayheadError as error:
            if str(error) != self._load_error:
                logger.warning("%s; retrying every %d s", error, _MIN_RELOAD_SECONDS)
            self._load_error = str(error)
        else:
            self._credentials, self._load_error = credentials, ""
            self._headers = {
                content_type: [*common_headers, ("Content-Type", content_type)]
                for content_type in (_JSON, _STRATEGIC_MERGE_PATCH, MERGE_PATCH)
            }
        self._loaded_at, self._must_reload = time.monotonic(), bool(self._load_error)

    def _reload_credentials(self) -> Credentials:
        current = self._credentials
        reloaded = Credentials(current.kubeconfig)
        if reloaded.server != self.server:  # never send another context's secrets to this server
            return current
        if reloaded.is_anonymous and not current.is_anonymous:
            raise PlayheadError(f"the kubeconfig {current.kubeconfig} no longer has credentials")
        return reloaded


async def read_line_batches(response: aiohttp.ClientResponse) -> AsyncIterator[list[bytes]]:
    """Yield each chunk's complete lines. aiohttp's line iterator rejects lines as long as a large pod."""
    partial_line = b""
    while chunk := await response.content.readany():
        *complete_lines, partial_line = (partial_line + chunk).split(b"\n")
        yield complete_lines
