"""Runs slow queries in a child process, which cannot block other requests and is killed on a timeout."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeVar, cast

from playhead.common.errors import BadInput, PlayheadError
from playhead.service.child_process import ChildProcess
from playhead.service.query import slow_queries
from playhead.service.query.errors import ServiceUnavailable

T = TypeVar("T")

QUERY_TIMEOUT_SECONDS = 60.0
MAX_PENDING_QUERIES = 16
_NICENESS = 5
_IDLE_TIMEOUT_SECONDS = 300  # an idle child is killed, to release its memory


class SlowQueryWorker:
    def __init__(self, location: str) -> None:
        self._location = location
        self._child: ChildProcess | None = None
        self._lock = asyncio.Lock()
        self._pending_count = 0
        self._idle_timer: asyncio.TimerHandle | None = None

    async def run_query(self, method: Callable[..., T], *arguments: object) -> T:
        """Call `method` of SlowQueries in the child. Raise any PlayheadError that it raises."""
        if self._pending_count >= MAX_PENDING_QUERIES:
            raise ServiceUnavailable(f"{MAX_PENDING_QUERIES} slow queries are already pending; retry later")
        self._pending_count += 1
        try:
            async with asyncio.timeout(QUERY_TIMEOUT_SECONDS):
                await self._lock.acquire()
                # Shielded, so that a client that disconnects does not kill the child and its cached states.
                result = await asyncio.shield(asyncio.create_task(self._send_request((method, arguments))))
        except TimeoutError:
            result = _build_timeout_error()
        finally:
            self._pending_count -= 1
        if isinstance(result, PlayheadError):
            raise result
        return cast(T, result)

    async def _send_request(self, request: object) -> object:
        """Return the result or the error, and release the lock."""
        result: object = _build_timeout_error()
        try:
            if self._idle_timer:
                self._idle_timer.cancel()
            if self._child is None or self._child.exit_status is not None:
                self._child = ChildProcess(slow_queries.__name__, self._location, niceness=_NICENESS)
            async with asyncio.timeout(QUERY_TIMEOUT_SECONDS):
                result = await self._child.send_request(request)
        except TimeoutError:
            pass
        except (OSError, EOFError):
            result = ServiceUnavailable("the slow-query process exited before it responded; retry")
        finally:
            if isinstance(result, PlayheadError) and not isinstance(result, BadInput):
                self.kill_process()
            self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_TIMEOUT_SECONDS, self.kill_process)
            self._lock.release()
        return result

    def kill_process(self) -> None:
        if self._child:
            self._child.kill_process()
        self._child = None

    async def stop_on_cleanup(self, _: object) -> AsyncIterator[None]:
        yield
        if self._child:
            await self._child.close()


def _build_timeout_error() -> ServiceUnavailable:
    return ServiceUnavailable(
        f"query timed out after {QUERY_TIMEOUT_SECONDS:g} s; use --log to read the log directly"
    )
