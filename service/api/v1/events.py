"""/api/v1/events: the log as Server-Sent Events."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf

import msgspec
from aiohttp import web

from playhead.common.errors import BadInput, PlayheadError
from playhead.eventlog.log import Log
from playhead.projections.event_stream import Selection, read_entries
from playhead.replay.log_position import resolve_event_range
from playhead.replay.queries import flatten_entry, parse_event_types
from playhead.service.api.errors import Problem
from playhead.service.api.v1.params import EventStreamParams, convert_params
from playhead.service.query.errors import ServiceUnavailable
from playhead.service.query.follower import Follower

MAX_STREAMS = 32
_KEEP_ALIVE_SECONDS = 15
_EVENTS_PER_WRITE = 256
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class EventStreamHandler:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._open_stream_count = 0

    async def stream_events(self, request: web.Request, params: EventStreamParams) -> web.StreamResponse:
        if self._open_stream_count >= MAX_STREAMS:
            raise ServiceUnavailable(f"the limit of {MAX_STREAMS} open event streams is reached")
        if last_event_id := request.headers.get("Last-Event-ID"):
            params = msgspec.structs.replace(
                params, after=convert_params({"after": last_event_id}, EventStreamParams).after
            )
        log, executor, cancelled = self._follower.log, ThreadPoolExecutor(1, "events"), threading.Event()
        loop, response = asyncio.get_running_loop(), web.StreamResponse(headers=_HEADERS)
        self._open_stream_count += 1
        try:
            selection = await loop.run_in_executor(executor, _build_selection, log, params)
            frames = _encode_frames(log, selection, params.follow, cancelled)
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write(b":\n\n")
                while True:
                    next_frame = loop.run_in_executor(executor, next, frames, b"")
                    while not (await asyncio.wait([next_frame], timeout=_KEEP_ALIVE_SECONDS))[0]:
                        await response.write(b":\n\n")
                    if not next_frame.result():
                        break
                    await response.write(next_frame.result())
            return response
        finally:
            self._open_stream_count -= 1
            cancelled.set()
            executor.shutdown(wait=False)


def _build_selection(log: Log, params: EventStreamParams) -> Selection:
    try:
        types = parse_event_types([params.type])
    except BadInput as error:
        raise BadInput(f"type: {error}") from None
    after, last = resolve_event_range(log, *params.parse_positions())
    after = params.after or after
    # Raise for a pruned event now, before the response's status is sent.
    next(read_entries(log, Selection(after=after, last=after or last)), None)
    return Selection(types, params.app, params.pod, params.node, params.queue, after, last)


def _encode_frames(
    log: Log, selection: Selection, follow: bool, cancelled: threading.Event
) -> Iterator[bytes]:
    encode = msgspec.json.encode
    try:
        for batch in read_entries(log, selection, inf if follow else 0, cancelled):
            for start in range(0, len(batch), _EVENTS_PER_WRITE):
                entries = batch[start : start + _EVENTS_PER_WRITE]
                yield b"".join(
                    b"id: %d\ndata: %b\n\n" % (entry.number, encode(flatten_entry(entry)))
                    for entry in entries
                )
        yield b"event: end\ndata: {}\n\n"
    except PlayheadError as error:
        yield b"event: error\ndata: %b\n\n" % encode(Problem(str(error)))
