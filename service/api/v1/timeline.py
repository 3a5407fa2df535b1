"""GET /api/v1/timeline. The first request starts a replay, and responses are partial until it ends."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web

from playhead.eventlog.log import Log
from playhead.projections.timeline import DEFAULT_POINTS, MAX_POINTS, Chart, Timeline
from playhead.replay.log_position import LogPosition, resolve_timestamp
from playhead.service.api.v1.openapi import Operation
from playhead.service.api.v1.params import IntervalParams
from playhead.service.query.follower import Follower

T = TypeVar("T")

_SLICE_SECONDS = 0.2  # requests are served between slices of the replay
_READ_TIMEOUT_SECONDS = 0.5
_IDLE_TIMEOUT_SECONDS = 600


class TimelineParams(IntervalParams, frozen=True):
    points: Annotated[int, msgspec.Meta(ge=1, le=MAX_POINTS)] = DEFAULT_POINTS


class _TimelineReader:
    """Replays the log on a dedicated thread, so that it does not delay queries with `at`."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._executor = ThreadPoolExecutor(1, "timeline")
        self._timeline: Timeline | None = None
        self._read_task: asyncio.Task[None] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def build_chart(self, start: LogPosition | None, end: LogPosition | None, points: int) -> Chart:
        log = self._follower.log
        timeline = self._timeline = self._timeline or Timeline(log)
        if self._read_task is None or self._read_task.done():
            self._read_task = asyncio.create_task(self._read_history(timeline))
            self._read_task.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(
            _IDLE_TIMEOUT_SECONDS, self._executor.submit, timeline.release_state
        )
        for done in (await asyncio.wait([self._read_task], timeout=_READ_TIMEOUT_SECONDS))[0]:
            if not done.cancelled():
                done.result()
        return await self._run_in_executor(
            lambda: timeline.build_chart(_resolve_time(log, start), _resolve_time(log, end), points)
        )

    async def _read_history(self, timeline: Timeline) -> None:
        def read_slice() -> bool:
            deadline = time.monotonic() + _SLICE_SECONDS
            return timeline.read_commits(lambda: time.monotonic() > deadline)

        while not await self._run_in_executor(read_slice):
            pass

    async def _run_in_executor(self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function)

    def reset_timeline(self) -> None:
        for pending in (self._read_task, self._idle_timer):
            if pending:
                pending.cancel()
        self._timeline = self._read_task = self._idle_timer = None

    async def close(self, _: web.Application) -> None:
        self.reset_timeline()
        self._executor.shutdown(wait=False, cancel_futures=True)


def _resolve_time(log: Log, position: LogPosition | None) -> int | None:
    return resolve_timestamp(log, position) if position and log.read_last_version() else None


def build_operation(app: web.Application, follower: Follower) -> Operation:
    reader = _TimelineReader(follower)
    follower.on_reset.append(reader.reset_timeline)
    app.on_cleanup.append(reader.close)

    async def get_timeline(_: web.Request, params: TimelineParams) -> Chart:
        return await reader.build_chart(*params.parse_bounds(), params.points)

    summary = "Resource usage, capacity and pending pods over time"
    return Operation("timeline", "/api/v1/timeline", summary, TimelineParams, Chart, get_timeline)
