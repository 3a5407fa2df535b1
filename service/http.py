"""HTTP server set-up, logging and signal handling that all server processes share."""

import asyncio
import logging
import signal
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from playhead.common.errors import PlayheadError
from playhead.service import log_config
from playhead.service.slow_clients import disconnect_slow_clients, limit_socket_buffer

logger = logging.getLogger(__name__)

SEND_TIMEOUT_SECONDS = 20.0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def log_to_stderr() -> None:
    log_config.configure_logging()
    # aiohttp logs a malformed request verbatim, and it may contain the token.
    logging.getLogger("aiohttp.server").addFilter(
        lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
    )


@asynccontextmanager
async def run_app(app: web.Application, send_timeout: float) -> AsyncIterator[web.AppRunner]:
    """A client that reads nothing of its response for `send_timeout` seconds is disconnected."""
    app.on_response_prepare.append(limit_socket_buffer)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    assert runner.server is not None
    watchdog = asyncio.create_task(disconnect_slow_clients(runner.server, send_timeout))
    try:
        yield runner
    finally:
        watchdog.cancel()
        await runner.cleanup()


@asynccontextmanager
async def serve_app(
    app: web.Application, host: str, port: int, tls_context: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    async with run_app(app, SEND_TIMEOUT_SECONDS) as runner:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls_context).start()
        except OSError as error:
            raise PlayheadError(
                f"cannot listen on {host}:{port}: {error.strerror}; choose another address with --listen"
            ) from None
        yield


async def handle_health_check(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


def build_metrics_response(body: bytes) -> web.Response:
    return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


async def wait_for_stop_signal() -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for signal_number in _STOP_SIGNALS:
        loop.add_signal_handler(signal_number, stop.set)
    await stop.wait()
    logger.info("stopping")
    for signal_number in _STOP_SIGNALS:  # a second signal ends the process at once, which is safe too
        loop.remove_signal_handler(signal_number)
        signal.signal(signal_number, signal.SIG_DFL)
