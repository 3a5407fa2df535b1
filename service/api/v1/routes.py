"""The read-only REST API under /api/v1."""

import asyncio
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from playhead.common.errors import BadInput
from playhead.projections.pagination import Page, Paginator, Single
from playhead.projections.views import ROWS, STATES, PodRow, Row, RowFilter
from playhead.replay.queries import LogSummary, UsageReport, add_log_bounds
from playhead.replay.why.schema import Why
from playhead.service.api.errors import build_error_response
from playhead.service.api.v1 import timeline
from playhead.service.api.v1.events import EventStreamHandler
from playhead.service.api.v1.openapi import Operation, build_openapi_document
from playhead.service.api.v1.params import (
    EventStreamParams,
    ListParams,
    PageParams,
    PositionParams,
    ReservationListParams,
    UsageParams,
    WorkloadListParams,
    parse_position_param,
    parse_query_params,
)
from playhead.service.query.follower import Follower
from playhead.service.query.slow_queries import SlowQueries, summarize_pages
from playhead.service.query.worker import SlowQueryWorker

T = TypeVar("T")

_PATH_PREFIX = "/api/v1"
_LIST_PARAMS: dict[str, type[PageParams]] = {
    "apps": WorkloadListParams,
    "pods": WorkloadListParams,
    "nodes": ListParams,
    "queues": ListParams,
    "reservations": ReservationListParams,
}


class _Handlers:
    def __init__(self, follower: Follower, worker: SlowQueryWorker) -> None:
        self._worker = worker
        self._follower = follower
        self._reset_pages()
        follower.on_reset += [self._reset_pages, worker.kill_process]
        follower.on_commit.append(lambda _: self._pages.sync_pods())

    def _reset_pages(self) -> None:
        self._pages = Paginator(self._follower.cluster)

    async def _read_pages(self, params: PositionParams, read: Callable[[Paginator], T]) -> T:
        if (position := parse_position_param("at", params.at)) is None:
            return read(self._pages)
        return await self._worker.run_query(SlowQueries.read_pages, position, read)

    async def list_objects(self, kind: str, _: web.Request, params: PageParams) -> Page[Row]:
        if isinstance(params, ListParams) and params.state.lower() not in ("", *map(str.lower, STATES[kind])):
            raise BadInput(f"state: for {kind}, expected one of {', '.join(STATES[kind])}")
        selector = RowFilter(*(getattr(params, name, "") for name in RowFilter.__struct_fields__))
        return await self._read_pages(
            params,
            partial(
                Paginator.get_page, kind=kind, row_filter=selector, cursor=params.cursor, limit=params.limit
            ),
        )

    async def get_object(
        self, kind: str, request: web.Request, params: PositionParams
    ) -> Single[Row] | web.Response:
        name = request.match_info["name"]
        page = await self._read_pages(params, partial(Paginator.get_by_name, kind=kind, name=name))
        if not page.items:
            return build_error_response(404, f"{kind[:-1]} {name!r} not found at event {page.event}")
        if len({row.namespace for row in page.items if isinstance(row, PodRow)}) > 1:
            raise BadInput(f"pod name {name!r} exists in several namespaces; give NAMESPACE/NAME")
        return Single(page.event, page.time, page.items[-1])  # the latest, if the name was reused

    async def explain_object(self, request: web.Request, params: PositionParams) -> Why | web.Response:
        result = await self._worker.run_query(
            SlowQueries.explain_object, request.match_info["name"], parse_position_param("at", params.at)
        )
        return build_error_response(404, result) if isinstance(result, str) else result

    async def get_usage(self, _: web.Request, params: UsageParams) -> UsageReport:
        return await self._worker.run_query(SlowQueries.compute_usage, params.by, *params.parse_bounds())

    async def get_log_summary(self, _: web.Request, params: PositionParams) -> LogSummary:
        summary = await self._read_pages(params, summarize_pages)
        return await asyncio.to_thread(add_log_bounds, summary, self._follower.log)


def _build_operations(follower: Follower, worker: SlowQueryWorker) -> list[Operation]:
    handlers, operations = _Handlers(follower, worker), []
    page_type: Any = Page
    single_type: Any = Single
    for kind, row_type in ROWS.items():
        list_handler, get_handler = partial(handlers.list_objects, kind), partial(handlers.get_object, kind)
        operations.append(
            Operation(
                kind,
                f"{_PATH_PREFIX}/{kind}",
                f"A page of {kind}",
                _LIST_PARAMS[kind],
                page_type[row_type],
                list_handler,
            )
        )
        if kind == "reservations":
            continue  # a reservation has no name of its own
        operations.append(
            Operation(
                kind[:-1],
                f"{_PATH_PREFIX}/{kind}/{{name}}",
                f"One of the {kind}",
                PositionParams,
                single_type[row_type],
                get_handler,
            )
        )
    streams = EventStreamHandler(follower)
    return [
        *operations,
        Operation(
            "why",
            f"{_PATH_PREFIX}/why/{{name}}",
            "The timeline of a pod or application, and why it is pending",
            PositionParams,
            Why,
            handlers.explain_object,
        ),
        Operation(
            "usage",
            f"{_PATH_PREFIX}/usage",
            "Resource-hours over a period",
            UsageParams,
            UsageReport,
            handlers.get_usage,
        ),
        Operation(
            "log",
            f"{_PATH_PREFIX}/log",
            "The log's source, and its first and last event",
            PositionParams,
            LogSummary,
            handlers.get_log_summary,
        ),
        Operation(
            "events",
            f"{_PATH_PREFIX}/events",
            "Events, as Server-Sent Events",
            EventStreamParams,
            None,
            streams.stream_events,
        ),
    ]


async def _handle_operation(operation: Operation, request: web.Request) -> web.StreamResponse:
    result = await operation.handler(request, parse_query_params(request, operation.params_type))
    return result if isinstance(result, web.StreamResponse) else _build_json_response(result)


def _build_json_response(value: object) -> web.Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return web.Response(body=msgspec.json.encode(value), content_type="application/json", headers=headers)


def add_routes(app: web.Application, follower: Follower) -> None:
    worker = SlowQueryWorker(follower.location)
    app.cleanup_ctx.append(worker.stop_on_cleanup)
    operations = [*_build_operations(follower, worker), timeline.build_operation(app, follower)]
    get_document = cache(lambda: build_openapi_document(operations))

    async def handle_openapi_request(_: web.Request) -> web.Response:
        return _build_json_response(get_document())

    async def handle_unknown_path(_: web.Request) -> web.Response:
        return build_error_response(404, f"unknown path; {_PATH_PREFIX}/openapi.json lists the valid paths")

    for operation in operations:
        path = operation.path.replace("{name}", r"{name:[\s\S]+}")
        app.router.add_get(
            path, partial(_handle_operation, operation), allow_head=operation.response_type is not None
        )
    app.router.add_get(f"{_PATH_PREFIX}/openapi.json", handle_openapi_request)
    app.router.add_get(r"/api/{rest:[\s\S]*}", handle_unknown_path)
