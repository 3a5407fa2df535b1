"""The web page: static files whose Content-Security-Policy allows only the same origin."""

from importlib.resources import files

from aiohttp import web

from playhead.service.query.follower import Follower

_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old modules with new
}


def add_routes(app: web.Application, _: Follower) -> None:
    def add_file_route(path: str, body: bytes, content_type: str) -> None:
        async def handle_request(_: web.Request) -> web.Response:
            return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

        app.router.add_get(path, handle_request)

    for file in (files("playhead.service") / "web").iterdir():
        if content_type := _CONTENT_TYPES.get(file.name.rpartition(".")[2]):
            add_file_route(
                "/" if file.name == "index.html" else f"/static/{file.name}", file.read_bytes(), content_type
            )
