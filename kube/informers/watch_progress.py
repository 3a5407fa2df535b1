"""Tracks the resourceVersion of a watch, and waits for it to become current without a relist."""

import asyncio
import logging
import time
from contextlib import closing

import msgspec

from playhead.kube.api.client import (
    NETWORK_ERRORS,
    ApiClient,
    ApiError,
    decode_versioned,
    get_retry_after,
    read_line_batches,
)
from playhead.kube.informers.base import Informer
from playhead.kube.models.decoding import build_decoder

logger = logging.getLogger(__name__)

NOT_SERVED_STATUSES = (403, 404)
_POLL_SECONDS = 0.005
_RETRY_SECONDS = 0.5
_STALL_TIMEOUT_SECONDS = 2.0


class _PageMetadata(msgspec.Struct):
    version: str = msgspec.field(name="resourceVersion")
    continue_token: str = msgspec.field(name="continue", default="")
    remaining_item_count: int | None = msgspec.field(name="remainingItemCount", default=None)


class _Page(msgspec.Struct):
    metadata: _PageMetadata
    items: list[msgspec.Raw] | None = None


class _Frame(msgspec.Struct):
    type: str
    object: msgspec.Raw


decode_frame = build_decoder(_Frame)
decode_page = build_decoder(_Page)


def get_resource_version(item: msgspec.Raw) -> str:
    return decode_versioned(item).metadata.resource_version


class WatchProgress:
    """Relies on the resourceVersions of one resource type being increasing integers."""

    def __init__(self, api: ApiClient, informer: Informer) -> None:
        self.version = "0"  # the cache contains every change up to this version
        self.last_change_version = "0"  # the version of the last change in the cache
        self.object_count = 0
        self.page_received_at = -float("inf")  # on the monotonic clock
        self.is_version_unconfirmed = False  # True if the last sync relied on an idle watch, not on a version
        self._api, self._informer = api, informer

    def has_reached_version(self, version: int) -> bool:
        return self._informer.has_synced and not self._informer.needs_relist and int(self.version) >= version

    async def await_version(self, version: int) -> None:
        while not self.has_reached_version(version):
            await asyncio.sleep(_POLL_SECONDS)

    async def await_current_state(self) -> None:
        """Return once the cache contains every change made before the call."""
        while True:
            try:
                return await self._sync_with_server()
            except (ApiError, msgspec.DecodeError, *NETWORK_ERRORS) as error:
                if (
                    self._informer.optional
                    and isinstance(error, ApiError)
                    and error.status in NOT_SERVED_STATUSES
                ):
                    return None
                logger.debug("cannot catch up with %s: %r", self._informer.name, error)
                await asyncio.sleep(max(_RETRY_SECONDS, get_retry_after(error)))

    async def _sync_with_server(self) -> None:
        page = decode_page(await self._api.get_bytes(self._informer.path, {"limit": "1"}))
        current_version = int(page.metadata.version)
        remaining_count = page.metadata.remaining_item_count if page.metadata.continue_token else 0
        # The list's version counts changes to all resource types, so an idle watch may never reach it.
        while not self.has_reached_version(current_version):
            await self.await_version(1)
            version = self.version
            if await self._has_changes_after(version):
                await self._await_version_change(version)
            elif (
                remaining_count is None
                or self.object_count == len(page.items or ()) + remaining_count
                or self.has_reached_version(current_version)
            ):
                self.is_version_unconfirmed = not self.has_reached_version(current_version)
                return
            else:  # the server's watch cache is stale
                self._informer.needs_relist = True
                self._informer.interrupt_watch()

    async def _has_changes_after(self, version: str) -> bool:
        """Open a second watch from `version`, with a 1 s timeout; it delivers missed changes immediately."""
        try:
            response = await self._api.open_watch(f"{self._informer.path}?timeoutSeconds=1", version)
        except ApiError as error:
            if error.status != 410:
                raise
            return True
        opened_at = time.monotonic()
        with closing(response):
            async for batch in read_line_batches(response):
                if any(decode_frame(line).type != "BOOKMARK" for line in batch):
                    return True
        if time.monotonic() - opened_at < _RETRY_SECONDS:
            raise ConnectionError("the watch was closed")
        return False

    async def _await_version_change(self, version: str) -> None:
        deadline = time.monotonic() + _STALL_TIMEOUT_SECONDS
        while self.version == version:
            if time.monotonic() > deadline:
                self._informer.interrupt_watch()
                return
            await asyncio.sleep(_POLL_SECONDS)
