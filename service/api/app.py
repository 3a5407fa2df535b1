"""The HTTP application that serves queries, in `run`'s child process and in `ui`."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from playhead.common.errors import BadInput, PlayheadError
from playhead.service.api import metrics, static
from playhead.service.api.errors import build_error_response
from playhead.service.api.v1 import routes
from playhead.service.api.yunikorn import routes as yunikorn_routes
from playhead.service.query.errors import ServiceUnavailable
from playhead.service.query.follower import Follower

_LOAD_TIMEOUT_SECONDS = 30
_STATEFUL_PATH_PREFIXES = ("/api/", "/ws/", "/metrics")

# Each module's `add_routes`. One that needs a background task adds it to `app.cleanup_ctx`.
_ROUTE_INSTALLERS: list[Callable[[web.Application, Follower], None]] = [
    routes.add_routes,
    static.add_routes,
    metrics.add_routes,
    yunikorn_routes.add_routes,
]


def build_app(follower: Follower) -> web.Application:
    """The app runs `follower`. A handler may raise BadInput (400) or any other PlayheadError (503)."""

    @web.middleware
    async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if not follower.loaded.is_set() and request.path.startswith(_STATEFUL_PATH_PREFIXES):
                with suppress(TimeoutError):
                    await asyncio.wait_for(
                        follower.loaded.wait(), 2 if follower.error else _LOAD_TIMEOUT_SECONDS
                    )
                if not follower.loaded.is_set():
                    raise ServiceUnavailable(follower.error or "the log is still being read; retry later")
            return await handler(request)
        except BadInput as error:
            return build_error_response(400, str(error))
        except PlayheadError as error:
            return build_error_response(503, str(error))

    async def run_follower(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(follower.follow_log())
        task.add_done_callback(_exit_on_failure)
        yield
        task.cancel()
        await asyncio.wait([task])

    app = web.Application(middlewares=[handle_request])
    for add_routes in _ROUTE_INSTALLERS:
        add_routes(app, follower)
    app.cleanup_ctx.append(run_follower)
    return app


def shorten_switch_interval() -> None:
    """Make replay threads release the GIL sooner, so that they delay requests on the event loop less."""
    sys.setswitchinterval(0.0005)


def _exit_on_failure(task: asyncio.Task[None]) -> None:
    """Exit if `task` failed, since queries would otherwise be served from a stale state."""
    if not task.cancelled() and (error := task.exception()):
        task.get_loop().call_exception_handler({"message": "the log follower has failed", "exception": error})
        raise SystemExit(1)
