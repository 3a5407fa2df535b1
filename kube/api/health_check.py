"""Probes the API server. An idle watch shows neither a dead connection nor revoked credentials."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from playhead.kube.api.client import NETWORK_ERRORS, ApiClient, ApiError, describe_error, get_retry_after

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 2.0
_RETRY_SECONDS = 1.0
_MIN_TIMEOUT_SECONDS = 3.0
_TICK_SECONDS = 0.5
_RECONNECT_SECONDS = 0.5

_Probe = asyncio.Task[Exception | None]


class HealthCheck:
    def __init__(self, api: ApiClient, on_change: Callable[[], None]) -> None:
        self.is_healthy = True
        self._api, self._on_change = api, on_change
        self._timeout = _MIN_TIMEOUT_SECONDS
        self._has_dead_connections = False

    async def run_probes(self) -> None:
        delay = _INTERVAL_SECONDS
        while True:
            await asyncio.sleep(delay)
            error = await self._await_response()
            if error is None or (isinstance(error, ApiError) and error.status == 429):
                await self._set_healthy()
            else:
                self._set_unhealthy(describe_error(error))
            delay = _INTERVAL_SECONDS if self.is_healthy else _RETRY_SECONDS
            delay = max(delay, get_retry_after(error))

    async def _await_response(self) -> Exception | None:
        """Return the first probe result. Overdue probes keep running, to tell latency from a dead socket."""
        probes = [asyncio.create_task(self._send_probe())]
        try:
            while not (finished := await self._await_first_probe(probes)):
                self._set_unhealthy(f"no response in {self._timeout:.0f} s")
                probes.append(asyncio.create_task(self._send_probe()))
            if len(probes) > 1 and (not probes[0].done() or probes[0].result() is not None):
                self._has_dead_connections = True
            return finished.result()
        finally:
            for probe in probes:
                probe.cancel()

    async def _await_first_probe(self, probes: list[_Probe]) -> _Probe | None:
        """Return None on timeout. It is counted in ticks, so a blocked event loop cannot trigger it."""
        for _ in range(math.ceil(self._timeout / _TICK_SECONDS)):
            done, _pending = await asyncio.wait(
                probes, timeout=_TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if done:
                return done.pop()
        return None

    async def _send_probe(self) -> Exception | None:
        started_at = time.monotonic()
        try:
            await self._api.send_probe()
        except (ApiError, *NETWORK_ERRORS) as error:
            return error
        self._timeout = max(_MIN_TIMEOUT_SECONDS, 2 * (time.monotonic() - started_at))
        return None

    def _set_unhealthy(self, cause: str) -> None:
        if self.is_healthy:
            logger.warning("cannot reach the API server at %s: %s", self._api.server, cause)
            self.is_healthy = False
            self._on_change()

    async def _set_healthy(self) -> None:
        if self.is_healthy:
            return
        logger.info("the API server at %s responds again", self._api.server)
        if self._has_dead_connections:
            self._has_dead_connections = False
            self._api.abort_connections()
        self._api.notify_recovery()
        # Let the watches deliver missed changes before the next cycle.
        await asyncio.sleep(_RECONNECT_SECONDS)
        self.is_healthy = True
        self._on_change()
