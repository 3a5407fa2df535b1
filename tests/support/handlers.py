"""Calls an aiohttp application's handlers and middlewares as functions, with no socket."""

import asyncio
import json
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from playhead.service.api.yunikorn import routes


def call_handler(app, path, **headers):
    async def handle_request():
        request = make_mocked_request("GET", path, headers=headers, app=app)
        match_info = await app.router.resolve(request)
        request = make_mocked_request("GET", path, headers=headers, app=app, match_info=match_info)
        handler = match_info.handler
        for middleware in reversed(app.middlewares):
            handler = _wrap_handler(middleware, handler)
        return await handler(request)

    return asyncio.run(handle_request())


def _wrap_handler(middleware, handler):
    return lambda request: middleware(request, handler)


def make_follower(cluster):
    """Return a stub Follower whose state is `cluster`."""
    cache = {}

    def get_cached(key, build):
        return cache[key] if key in cache else cache.setdefault(key, build(cluster))

    log = SimpleNamespace(read_last_version=lambda: cluster.version)
    return SimpleNamespace(cluster=cluster, get_cached=get_cached, log=log, on_reset=[], on_commit=[])


def get_yunikorn_response(cluster, path, **headers):
    app = web.Application()
    routes.add_routes(app, make_follower(cluster))
    return call_handler(app, f"/ws/v1{path}", **headers)


def get_yunikorn_json(cluster, path):
    response = get_yunikorn_response(cluster, path, Accept="application/json")
    assert response.status == 200, response.body
    return json.loads(response.body)
