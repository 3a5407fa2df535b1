"""The server of `playhead ui`: queries on a log, with no scheduler."""

import logging

import uvloop
from aiohttp import web

from playhead.eventlog.factory import open_log
from playhead.service.api.app import build_app, shorten_switch_interval
from playhead.service.api.auth import AccessPolicy, build_auth_middleware
from playhead.service.http import handle_health_check, serve_app, wait_for_stop_signal
from playhead.service.query.follower import Follower

logger = logging.getLogger(__name__)


def build_standalone_app(follower: Follower, access: AccessPolicy) -> web.Application:
    async def handle_readiness_check(_: web.Request) -> web.Response:
        if follower.loaded.is_set() and not follower.error:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="catching up\n")

    app = build_app(follower)
    app.middlewares.insert(0, build_auth_middleware(access))
    app.add_routes([web.get("/healthz", handle_health_check), web.get("/readyz", handle_readiness_check)])
    return app


def run_standalone_server(location: str, host: str, port: int, access: AccessPolicy) -> None:
    async def serve_until_stopped() -> None:
        async with serve_app(build_standalone_app(Follower(location), access), host, port):
            logger.info("serving %s at http://%s:%d/", location, f"[{host}]" if ":" in host else host, port)
            await wait_for_stop_signal()

    open_log(location).close()  # fail at start-up if `location` is invalid
    shorten_switch_interval()
    uvloop.run(serve_until_stopped())
