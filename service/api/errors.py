"""JSON error responses."""

import msgspec
from aiohttp import web


class Problem(msgspec.Struct, frozen=True):
    error: str


def build_error_response(status: int, message: str) -> web.Response:
    body = msgspec.json.encode(Problem(message.encode(errors="backslashreplace").decode()))
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return web.Response(status=status, body=body, content_type="application/json", headers=headers)
