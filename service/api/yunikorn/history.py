"""The endpoints of /ws/v1 that serve in-memory history: recent events, and one sample per minute."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web

from playhead.events.commit import Commit
from playhead.projections.yunikorn.events import EventRingBuffer
from playhead.projections.yunikorn.queues import count_running_apps_and_allocations
from playhead.service.api.yunikorn.responses import JSON_CONTENT_TYPE, RequestError, build_json_response
from playhead.service.query.follower import Follower

MAX_BATCH = 10_000
MAX_STREAMS = 100
_SAMPLE_SECONDS = 60
_MAX_SAMPLES = 1440
_STREAM_BATCH = 1000
_KEEP_ALIVE_SECONDS = 30


class HistoryHandlers:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._instance_uuid = str(uuid.uuid4())
        self._ring = EventRingBuffer(follower.cluster)
        self._records: list[Commit] = []
        self._samples: deque[tuple[int, int, int]] = deque(maxlen=_MAX_SAMPLES)
        self._open_stream_count = 0
        follower.on_reset.append(self._on_reset)
        follower.on_commit.append(self._on_commit)

    def _on_reset(self) -> None:
        self._ring.set_cluster(self._follower.cluster)
        if not self._samples:
            self._record_sample()

    def _on_commit(self, record: Commit) -> None:
        self._records.append(record)
        if not record.more:
            self._ring.append_commits(self._records)
            self._records = []

    def _record_sample(self) -> None:
        self._samples.append((time.time_ns(), *count_running_apps_and_allocations(self._follower.cluster)))

    async def run_sampler(self, _: web.Application) -> AsyncIterator[None]:
        async def sample_periodically() -> None:
            while True:
                await asyncio.sleep(_SAMPLE_SECONDS)
                if self._follower.loaded.is_set():
                    self._record_sample()

        task = asyncio.create_task(sample_periodically())
        yield
        task.cancel()

    async def get_app_history(self, _: web.Request) -> web.Response:
        return build_json_response(
            [
                {"timestamp": timestamp, "totalApplications": str(app_count)}
                for timestamp, app_count, _ in self._samples
            ]
        )

    async def get_container_history(self, _: web.Request) -> web.Response:
        return build_json_response(
            [
                {"timestamp": timestamp, "totalContainers": str(pod_count)}
                for timestamp, _, pod_count in self._samples
            ]
        )

    async def get_event_batch(self, request: web.Request) -> web.Response:
        ring = self._ring
        start, count = (
            _parse_integer_param(request, "start", ring.lowest_id),
            _parse_integer_param(request, "count", MAX_BATCH),
        )
        if not count:
            raise RequestError(400, "count must be greater than 0")
        return build_json_response(
            {
                "InstanceUUID": self._instance_uuid,
                "LowestID": ring.lowest_id,
                "HighestID": max(ring.next_id - 1, 0),
                "EventRecords": ring.read_records(start, min(count, MAX_BATCH)),
            }
        )

    async def stream_events(self, request: web.Request) -> web.StreamResponse:
        """The stream ends if the client falls behind the oldest event in the ring buffer."""
        ring, follower = self._ring, self._follower
        start = max(ring.next_id - _parse_integer_param(request, "count", 0), ring.lowest_id)
        if self._open_stream_count >= MAX_STREAMS:
            raise RequestError(503, "Too many streaming connections")
        response, encoder = (
            web.StreamResponse(headers={"Content-Type": JSON_CONTENT_TYPE}),
            msgspec.json.Encoder(),
        )
        self._open_stream_count += 1
        try:
            await response.prepare(request)
            await response.write(encoder.encode_lines([{"InstanceUUID": self._instance_uuid}]))
            while start >= ring.lowest_id:
                if records := ring.read_records(start, _STREAM_BATCH):
                    start += len(records)
                    await response.write(encoder.encode_lines(records))
                    await asyncio.sleep(0)
                    continue
                try:
                    async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                        await follower.wait_for_version_after(follower.cluster.version)
                except TimeoutError:
                    await response.write(b" ")  # a keep-alive for proxies; JSON allows leading whitespace
        except ConnectionError:
            pass
        finally:
            self._open_stream_count -= 1
        return response


def _parse_integer_param(request: web.Request, name: str, default: int) -> int:
    text = request.query.get(name)
    if not text:
        return default
    if not (text.isascii() and text.isdecimal() and len(text) <= 20):
        raise RequestError(400, f"{name} must be a non-negative integer")
    return int(text)
