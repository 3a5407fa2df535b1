"""The scheduler process's HTTP application. It serves health checks, and proxies queries."""

from collections.abc import Callable

from aiohttp import web

from playhead.service.api.auth import AccessPolicy, build_auth_middleware, is_root_only
from playhead.service.http import build_metrics_response, handle_health_check
from playhead.service.scheduler.leader import Leader
from playhead.service.scheduler.query_proxy import QueryProxy


def build_app(
    leader: Leader,
    query_proxy: QueryProxy,
    access: AccessPolicy,
    render_leader_metrics: Callable[[bool], bytes],
) -> web.Application:
    """`render_leader_metrics(root_only)` returns this process's metrics as Prometheus text."""

    async def handle_readiness_check(_: web.Request) -> web.Response:
        if leader.is_ready:
            return web.Response(text=f"ok: {leader.role}\n")
        return web.Response(status=503, text=f"catching up: {leader.role}\n")

    async def handle_metrics_request(request: web.Request) -> web.Response:
        root_only = is_root_only(request)
        return build_metrics_response(
            await query_proxy.fetch_metrics(root_only) + render_leader_metrics(root_only)
        )

    app = web.Application(middlewares=[build_auth_middleware(access)])
    app.add_routes(
        [
            web.get("/healthz", handle_health_check),
            web.get("/readyz", handle_readiness_check),
            web.get("/metrics", handle_metrics_request),
            web.get("/ws/v1/metrics", handle_metrics_request),
            web.route("*", r"/{path:[\s\S]*}", query_proxy.forward_request),
        ]
    )
    return app
