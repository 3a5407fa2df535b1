"""Keeps one informer up to date: lists, watches, and resumes either after an error."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

import aiohttp
import msgspec

from playhead.common.backoff import compute_backoff
from playhead.common.errors import PlayheadError
from playhead.kube.api.client import (
    NETWORK_ERRORS,
    ApiClient,
    ApiError,
    describe_error,
    get_retry_after,
    read_line_batches,
)
from playhead.kube.informers.base import Informer
from playhead.kube.informers.watch_progress import (
    NOT_SERVED_STATUSES,
    WatchProgress,
    decode_frame,
    decode_page,
    get_resource_version,
)

logger = logging.getLogger(__name__)

PAGE_SIZE = 1000
_INITIAL_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 5.0
_BACKOFF_RESET_SECONDS = 10.0  # a request that lasts this long resets the backoff
_MIN_WATCH_SECONDS = 1.0
_PROBE_INTERVAL_SECONDS = 2.0
_READY_TIMEOUT_SECONDS = 30.0
_WARNING_INTERVAL_SECONDS = 60.0
_BACKLOG_IDLE_SECONDS = 0.2
_MAX_BACKLOG_POLLS = 10
_RELIST_STATUSES = (400, 410, 422)  # the resourceVersion or continue token is expired or invalid
_OBJECT_COUNT_DELTAS = {"ADDED": 1, "DELETED": -1}


class _FailureDetails(msgspec.Struct, rename="camel"):
    retry_after_seconds: int = 0


class _Failure(msgspec.Struct):
    code: int = 500
    details: _FailureDetails | None = None


async def run_reflector(
    api: ApiClient, informer: Informer, notify: Callable[[], None], progress: WatchProgress | None = None
) -> None:
    """Run until cancelled. Raise PlayheadError on a 401, 403 or certificate error before any watch."""
    await _Reflector(api, informer, notify, progress or WatchProgress(api, informer)).run_watch_loop()


class _Reflector:
    def __init__(
        self, api: ApiClient, informer: Informer, notify: Callable[[], None], progress: WatchProgress
    ) -> None:
        self._api, self._informer, self._notify, self._progress = api, informer, notify, progress
        self._has_connected = False
        self._is_confirming_rejection = False  # a 403 or 404 is retried once, after /readyz succeeds
        self._started_at = 0.0  # the start of the latest list or watch
        self._failure_count = 0
        self._warned_at = -float("inf")
        self._page_query: dict[str, str] | None = None  # for the next page; None once the list is complete
        self._is_resuming = False  # True while the cache lacks the changes made during an outage
        self._must_check_version = False

    async def run_watch_loop(self) -> None:
        self._restart_list()
        while True:
            try:
                await self._list_and_watch()
            except (ApiError, msgspec.DecodeError, *NETWORK_ERRORS) as error:
                await self._handle_error(error)

    def _restart_list(self) -> None:
        self._informer.clear_cache()
        self._progress.version, self._progress.object_count = "0", 0
        self._page_query = {"limit": str(PAGE_SIZE)}
        self._is_resuming = self._must_check_version = False

    async def _list_and_watch(self) -> None:
        """Resume from the last page or resourceVersion. Return when one watch has ended."""
        informer, self._started_at = self._informer, time.monotonic()
        if informer.needs_relist or (self._must_check_version and await self._is_server_behind()):
            self._restart_list()
        self._must_check_version = False
        while self._page_query is not None:
            self._page_query = await _read_page(self._api, informer, self._progress, self._page_query)
        self._started_at = time.monotonic()
        response = await self._api.open_watch(informer.path, self._progress.version)
        self._has_connected, self._is_confirming_rejection = True, False
        if informer.needs_relist:  # `interrupt_watch` was called before the response existed
            response.close()
            return
        resume_task = asyncio.create_task(self._await_backlog()) if self._is_resuming else None
        if not (resume_task or informer.has_synced):
            informer.has_synced = True
            self._notify()
        try:
            await _consume_watch(response, informer, self._progress, self._notify)
        finally:
            if resume_task:
                resume_task.cancel()
        duration = time.monotonic() - self._started_at
        if duration < _MIN_WATCH_SECONDS and not informer.needs_relist:
            raise ConnectionError("the watch was closed")
        if duration > _BACKOFF_RESET_SECONDS:
            self._failure_count = 0

    async def _is_server_behind(self) -> bool:
        """After etcd is restored, a watch from a future resourceVersion is accepted and misses changes."""
        page = decode_page(await self._api.get_bytes(self._informer.path, {"limit": "1"}))
        return int(page.metadata.version) < int(self._progress.version)

    async def _await_backlog(self) -> None:
        """Set `has_synced` once a resumed watch has replayed the missed changes."""
        for _ in range(_MAX_BACKLOG_POLLS):
            version = self._progress.version
            await asyncio.sleep(_BACKLOG_IDLE_SECONDS)
            if self._progress.version == version:
                break
        logger.debug("resumed the watch of %s", self._informer.name)
        self._informer.has_synced, self._is_resuming = True, False
        self._notify()

    async def _handle_error(self, error: Exception) -> None:
        """Update the list state for `error`, and return when the next request is due."""
        status = error.status if isinstance(error, ApiError) else None
        self._informer.has_synced = False
        if status in _RELIST_STATUSES or isinstance(error, msgspec.DecodeError):
            self._restart_list()
        elif self._page_query is None:
            self._is_resuming = True
            self._must_check_version |= status != 429
        rejection = error if isinstance(error, ApiError) and status in NOT_SERVED_STATUSES else None
        self._is_confirming_rejection = rejection is not None and not self._is_confirming_rejection
        if self._is_confirming_rejection:
            await _await_server_ready(self._api)
        elif rejection and self._informer.optional:
            self._restart_list()
            await _poll_until_served(self._api, self._informer, rejection, self._notify)
            self._restart_list()
        else:
            self._notify()
            await self._await_backoff(error)

    async def _await_backoff(self, error: Exception) -> None:
        cause = f"cannot watch {self._informer.name} at {self._api.server}: {describe_error(error)}"
        is_denied = isinstance(error, ApiError) and error.status in (401, 403)
        if not self._has_connected and (
            is_denied or isinstance(error, aiohttp.ClientConnectorCertificateError)
        ):
            raise PlayheadError(cause) from None
        now = time.monotonic()
        if now - self._warned_at > _WARNING_INTERVAL_SECONDS:
            self._warned_at = now
            logger.warning("%s; retrying", cause)
        else:
            logger.debug("%s; retrying", cause)
        if retry_after := get_retry_after(error):
            await asyncio.sleep(retry_after)
            return
        if now - self._started_at > _BACKOFF_RESET_SECONDS:
            self._failure_count = 0
        delay = compute_backoff(self._failure_count, _INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)
        self._failure_count += 1
        await self._api.await_recovery(delay)


async def _await_server_ready(api: ApiClient) -> None:
    """Wait for /readyz: a server that is starting returns 403 and 404 for requests that it will serve."""
    deadline = time.monotonic() + _READY_TIMEOUT_SECONDS  # /readyz may be permanently inaccessible
    while time.monotonic() < deadline:
        with suppress(ApiError, *NETWORK_ERRORS):
            await api.get_bytes("/readyz", {})
            return
        await asyncio.sleep(0.2)


async def _poll_until_served(
    api: ApiClient, informer: Informer, error: ApiError, notify: Callable[[], None]
) -> None:
    """Treat `informer` as synced and empty until the server allows both list and watch."""
    informer.has_synced, informer.forbidden = True, error.status == 403
    notify()
    level = logging.WARNING if informer.forbidden else logging.INFO
    logger.log(level, "continuing without %s: %s", informer.name, error)
    retry_after = 0.0
    while not informer.needs_relist:
        await asyncio.sleep(max(_PROBE_INTERVAL_SECONDS, retry_after))
        try:
            page = decode_page(await api.get_bytes(informer.path, {"limit": "1"}))
            (await api.open_watch(informer.path, page.metadata.version)).close()
            return
        except (ApiError, msgspec.DecodeError, *NETWORK_ERRORS) as probe_error:
            retry_after = get_retry_after(probe_error)


async def _read_page(
    api: ApiClient, informer: Informer, progress: WatchProgress, query: dict[str, str]
) -> dict[str, str] | None:
    """Return the query for the next page, or None after the last page."""
    page = decode_page(await api.get_bytes(informer.path, query))
    for item in page.items or ():
        informer.on_update(item)
        progress.object_count += 1
    progress.page_received_at = time.monotonic()
    if page.metadata.continue_token:
        return query | {"continue": page.metadata.continue_token}
    logger.info("listed %d %s", len(informer), informer.name)
    progress.version = progress.last_change_version = page.metadata.version
    return None


async def _consume_watch(
    response: aiohttp.ClientResponse, informer: Informer, progress: WatchProgress, notify: Callable[[], None]
) -> None:
    """Apply the frames of `response` to `informer` until the stream ends or fails."""
    informer.interrupt_watch = response.close
    try:
        async for batch in read_line_batches(response):
            last_frame = last_change = error_frame = None
            for line in batch:
                frame = decode_frame(line)
                if frame.type == "ERROR":
                    error_frame = frame
                    break
                last_frame = frame
                if frame.type != "BOOKMARK":
                    informer.on_update(frame.object, deleted=frame.type == "DELETED")
                    progress.object_count += _OBJECT_COUNT_DELTAS.get(frame.type, 0)
                    last_change = frame
            if last_change:
                progress.last_change_version = get_resource_version(last_change.object)
            if last_frame:
                progress.version = (
                    progress.last_change_version
                    if last_frame is last_change
                    else get_resource_version(last_frame.object)
                )
            if error_frame:
                status = msgspec.json.decode(error_frame.object, type=_Failure)
                retry_after = status.details.retry_after_seconds if status.details else 0
                raise ApiError(status.code, bytes(error_frame.object), retry_after)
            notify()
    except NETWORK_ERRORS as error:
        logger.debug("the watch of %s failed: %r", informer.name, error)
    finally:
        response.close()
