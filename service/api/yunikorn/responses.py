"""Success and error responses in the format of /ws/v1."""

import asyncio
import time
from collections.abc import Iterable

import msgspec
from aiohttp import web

from playhead.projections.yunikorn.values import Json

JSON_CONTENT_TYPE = "application/json"
_MIN_COMPRESSED_BYTES = 1400
_SLICE_SECONDS = 0.005


class RequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message.encode(errors="backslashreplace").decode()

    def build_response(self) -> web.Response:
        body = {"status_code": self.status, "message": self.message, "description": self.message}
        return web.Response(
            status=self.status, body=msgspec.json.encode(body), content_type=JSON_CONTENT_TYPE
        )


def build_not_found_error(kind: str) -> RequestError:
    return RequestError(404, f"{kind} not found")


def build_json_response(value: object) -> web.Response:
    body = msgspec.json.encode(value)
    response = web.Response(body=body, content_type=JSON_CONTENT_TYPE, zlib_executor_size=100_000)
    if len(body) >= _MIN_COMPRESSED_BYTES:
        response.enable_compression()
    return response


async def stream_json_list(request: web.Request, items: Iterable[Json]) -> web.StreamResponse:
    """Yields to the event loop between items, so `items` must not iterate over mutable state."""
    response = web.StreamResponse(headers={"Content-Type": JSON_CONTENT_TYPE})
    response.enable_compression()
    await response.prepare(request)
    buffer, separator, deadline = bytearray(b"["), b"", time.monotonic() + _SLICE_SECONDS
    for item in items:
        buffer += separator + msgspec.json.encode(item)
        separator = b","
        if time.monotonic() > deadline:
            await response.write(bytes(buffer))
            await asyncio.sleep(0)
            buffer, deadline = bytearray(), time.monotonic() + _SLICE_SECONDS
    await response.write_eof(bytes(buffer + b"]"))
    return response
