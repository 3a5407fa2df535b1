"""The query parameters of /api/v1. These types validate a request and generate its OpenAPI schema."""

from typing import Annotated, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta

from playhead.common.errors import BadInput
from playhead.projections.usage import GroupBy
from playhead.replay.log_position import NOW, LogPosition, parse_log_position

MAX_LIMIT = 5000
_YEAR_10000 = 253_402_300_800 * 10**6
_POSITION_DESCRIPTION = "An event number, a time (UTC unless it has an offset), `2h ago` or `now`."

PositionText = Annotated[str, Meta(max_length=100, description=_POSITION_DESCRIPTION)]
EventNumber = Annotated[int, Meta(ge=0, le=10**18)]
Name = Annotated[str, Meta(max_length=2000)]
QueuePath = Annotated[
    str, Meta(max_length=2000, description="Only objects in this queue or its descendants.")
]


class PositionParams(msgspec.Struct, frozen=True):
    at: PositionText = ""


class PageParams(PositionParams, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=MAX_LIMIT)] = 100
    cursor: Annotated[str, Meta(description="The `next` value of the previous response.")] = ""
    name: Name = ""


class ListParams(PageParams, frozen=True):
    state: Name = ""


class WorkloadListParams(ListParams, frozen=True):
    namespace: Name = ""
    app: Name = ""
    queue: QueuePath = ""
    node: Name = ""


class ReservationListParams(PageParams, frozen=True):
    namespace: Name = ""
    app: Name = ""
    queue: QueuePath = ""
    node: Name = ""


class IntervalParams(PositionParams, frozen=True):
    start: PositionText = msgspec.field(name="from", default="")
    to: PositionText = ""

    def parse_bounds(self) -> tuple[LogPosition | None, LogPosition | None]:
        """Return the start and end positions. None is the start or the end of the log."""
        if self.at and self.to:
            raise BadInput("at: it is an alias of `to` on this endpoint; give only one of them")
        start = parse_position_param("from", self.start) or (NOW if self.start else None)
        return start, parse_position_param("to", self.to) or parse_position_param("at", self.at)


class UsageParams(IntervalParams, frozen=True):
    by: GroupBy = "queue"


class EventStreamParams(IntervalParams, frozen=True):
    after: Annotated[EventNumber, Meta(description="Start after this event. Last-Event-ID overrides it.")] = 0
    follow: Annotated[bool, Meta(description="Wait for new events.")] = True
    type: Annotated[str, Meta(max_length=2000, description="Comma-separated event types to include.")] = ""
    app: Name = ""
    pod: Name = ""
    node: Name = ""
    queue: QueuePath = ""

    def parse_positions(self) -> list[LogPosition | None]:
        texts = {"from": self.start, "to": self.to, "at": self.at}
        return [(parse_position_param(name, text) or NOW) if text else None for name, text in texts.items()]


P = TypeVar("P", bound=PositionParams)


def parse_query_params(request: web.Request, params_type: type[P]) -> P:
    known_names = params_type.__struct_encode_fields__
    for name in request.query:
        if name not in known_names:
            raise BadInput(f"unknown parameter {name[:60]!r}; expected one of {', '.join(known_names)}")
        if len(request.query.getall(name)) > 1:
            raise BadInput(f"{name}: the parameter is given more than once")
    return convert_params(dict(request.query), params_type)


def convert_params(values: dict[str, str], params_type: type[P]) -> P:
    try:
        return msgspec.convert(values, params_type, strict=False)
    except msgspec.ValidationError as error:
        cause, _, name = str(error).rpartition(" - at `$.")
        raise BadInput(f"{name.rstrip('`')}: {cause}") from None
    except UnicodeError:
        raise BadInput("a query parameter is not valid UTF-8") from None


def parse_position_param(name: str, text: str) -> LogPosition | None:
    """Parse `text` as a log position, None for the latest. BadInput names the parameter `name`."""
    try:
        position = parse_log_position(text) if text else NOW
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    if (position.time or 0) >= _YEAR_10000:
        raise BadInput(f"{name}: the time is after the year 9999")
    return None if position == NOW else position
