"""Authentication. Each request is checked once, in the process that accepts its connection."""

import hmac
import re
from dataclasses import dataclass, field
from ipaddress import ip_address

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from playhead.service.api.errors import build_error_response

_HEALTH_PATHS = ("/healthz", "/readyz")
# Matched against the raw path, so that dot segments and percent escapes cannot reach another route.
_PUBLIC_PATH_PATTERN = re.compile(
    r"/|/metrics|/ws/v1/metrics|/favicon\.\w+|/static(/[\w-]+(\.\w+)*)+", re.ASCII
)
_METRICS_PATHS = ("/metrics", "/ws/v1/metrics")
_ROOT_ONLY = web.RequestKey("root_only", bool)
ROOT_ONLY_QUERY = "queues=root"  # how the scheduler's process passes the restriction to the query process
_HOST_PATTERN = re.compile(r"(?:\[([^]]*)]|([^:]*))(?::\d*)?")


@dataclass(frozen=True)
class AccessPolicy:
    token: str | None = field(default=None, repr=False)
    allow_any_host: bool = False  # if False and there is no token, the Host header must be loopback
    public_queue_metrics: bool = False  # with a token, a scrape without it still gets every queue's series


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def build_auth_middleware(access: AccessPolicy) -> Middleware:
    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if path in _HEALTH_PATHS:
            return await handler(request)
        if access.token:
            if not _has_valid_token(request, access.token):
                # A scraper with a stale token must fail, not lose series silently.
                has_wrong_token = path in _METRICS_PATHS and _parse_bearer_token(request) is not None
                if not _PUBLIC_PATH_PATTERN.fullmatch(path) or (
                    has_wrong_token and not access.public_queue_metrics
                ):
                    return build_error_response(
                        401, "missing or invalid token: send `Authorization: Bearer TOKEN`"
                    )
                request[_ROOT_ONLY] = not access.public_queue_metrics
        elif not access.allow_any_host:  # prevents DNS rebinding
            host = _HOST_PATTERN.fullmatch(request.headers.get("Host", "localhost"))
            if not (host and is_loopback(host[1] or host[2] or "")):
                return build_error_response(
                    403, "the server has no token, so the Host header must be localhost or a loopback address"
                )
        return await handler(request)

    return check_access


def is_root_only(request: web.Request) -> bool:
    """Whether metrics must omit the queues below root, which are often named after users or namespaces."""
    return request.get(_ROOT_ONLY, False) or request.query_string == ROOT_ONLY_QUERY


def _parse_bearer_token(request: web.Request) -> str | None:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    return credentials.strip() if scheme.lower() == "bearer" else None


def _has_valid_token(request: web.Request, token: str) -> bool:
    credentials = _parse_bearer_token(request) or ""
    return hmac.compare_digest(credentials.encode(errors="backslashreplace"), token.encode())
