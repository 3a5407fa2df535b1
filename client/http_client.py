"""Queries a running `playhead run` or `playhead ui` through /api/v1."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from playhead.common.errors import BadInput, PlayheadError
from playhead.projections.pagination import Page
from playhead.projections.views import ROWS, Row, RowFilter, convert_to_datetime
from playhead.replay.log_position import NOW, LogPosition

T = TypeVar("T")

_READ_TIMEOUT_SECONDS = 130
_PAGE_SIZE = 2000


class HttpClient:
    """Follows no redirect and uses no proxy, so that `token` is sent only to `url`."""

    def __init__(self, url: str, token: str | None = None) -> None:
        try:
            self._url = parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or "@" in parts.netloc or parts.query:  # not quoted, as it may hold a secret
            raise BadInput(
                "a server is http://HOST:PORT or https://HOST:PORT; its token goes in PLAYHEAD_TOKEN"
            )
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def get_json(self, path: str, response_type: type[T], **query: object) -> T:
        with self._send_request(path, query) as response:
            return msgspec.json.decode(response.read(), type=response_type)

    def list_rows(self, kind: str, where: RowFilter, at: LogPosition | None = None) -> Iterator[Row]:
        generic: Any = Page
        filters, cursor = msgspec.structs.asdict(where), None
        while True:
            page = self.get_json(kind, generic[ROWS[kind]], at=at, limit=_PAGE_SIZE, cursor=cursor, **filters)
            yield from page.items
            if (cursor := page.next) is None:
                return
            at = LogPosition(event=page.event) if at and at != NOW else None  # pin a relative time

    def stream_events(self, **query: object) -> Iterator[list[dict[str, Any]]]:
        """Yield batches of events. Reconnects, since the server disconnects a slow reader such as a pager."""
        while True:
            resumed_after = query.get("after")
            with self._send_request("events", query) as response:
                for frames in _read_frames(response):
                    if events := [_parse_frame_data(frame) for frame in frames if frame.startswith(b"id:")]:
                        query["after"] = events[-1]["number"]
                    yield [event | {"time": datetime.fromisoformat(event["time"])} for event in events]
                    for frame in frames:
                        if frame.startswith(b"event: error"):
                            raise PlayheadError(_parse_frame_data(frame)["error"])
                        if frame.startswith(b"event: end"):
                            return
                if query.get("after") == resumed_after:
                    raise ConnectionError("the event stream ended unexpectedly")

    @contextmanager
    def _send_request(self, path: str, query: dict[str, object]) -> Iterator[HTTPResponse]:
        url = self._url
        parameters = {
            name: _format_parameter(value) for name, value in query.items() if value not in (None, "")
        }
        target = quote(f"{url.path.rstrip('/')}/api/v1/{path}", errors="replace")
        connection_class = HTTPSConnection if url.scheme == "https" else HTTPConnection
        try:
            with closing(connection_class(url.netloc, timeout=_READ_TIMEOUT_SECONDS)) as connection:
                connection.request(
                    "GET", f"{target}?{urlencode(parameters, errors='replace')}", None, self._headers
                )
                response = connection.getresponse()
                if response.status == 401:
                    raise PlayheadError(f"{url.netloc} needs its token: set PLAYHEAD_TOKEN to it")
                if response.status != 200 and response.getheader("Content-Type") == "application/json":
                    error_body = msgspec.json.decode(response.read(), type=dict[str, str])
                    raise PlayheadError(
                        error_body.get("error", f"{url.netloc} returned HTTP {response.status}")
                    )
                if response.status != 200:
                    raise PlayheadError(f"{url.netloc} returned HTTP {response.status} {response.reason}")
                yield response
        except msgspec.DecodeError as error:
            raise PlayheadError(f"{url.netloc} did not return a Playhead API response: {error}") from None
        except (OSError, HTTPException, UnicodeError) as error:
            raise PlayheadError(f"cannot query {url.netloc}: {error}") from None


def _read_frames(response: HTTPResponse) -> Iterator[list[bytes]]:
    """Yield complete Server-Sent Events frames until the stream ends or the connection fails."""
    partial_frame = b""
    with suppress(ConnectionError, IncompleteRead):
        while chunk := response.read1(1 << 16):
            *frames, partial_frame = (partial_frame + chunk).split(b"\n\n")
            yield frames


def _parse_frame_data(frame: bytes) -> dict[str, Any]:
    return msgspec.json.decode(frame.partition(b"\ndata: ")[2], type=dict[str, Any])


def _format_parameter(value: object) -> str:
    if not isinstance(value, LogPosition):
        return str(value).lower() if isinstance(value, bool) else str(value)
    if value.time is not None:
        try:
            return convert_to_datetime(value.time).isoformat()
        except OverflowError:
            raise BadInput("a time is in the years 1 to 9999") from None
    if value.ago is not None:
        return f"{value.ago / 1e6:.6f}s ago"
    return "now" if value.event is None else str(value.event)
