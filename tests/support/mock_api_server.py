"""An API server whose responses a test writes, and a kubeconfig for it."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

from playhead.kube.api.client import ApiClient
from playhead.kube.api.credentials import Credentials
from tests.support.services import find_free_port


def write_kubeconfig(directory, server, user, **cluster):
    config = {
        "clusters": [{"name": "test", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
    return str(directory / "kubeconfig")


@asynccontextmanager
async def connect_to_mock(directory, handle_request, user=None):
    """Yields an Api whose requests go to `handle_request`."""
    port = find_free_port()
    runner = web.ServerRunner(web.Server(handle_request, handler_cancellation=True), shutdown_timeout=0.05)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    api = ApiClient(
        Credentials(write_kubeconfig(directory, f"http://127.0.0.1:{port}", user or {"token": "t"}))
    )
    try:
        yield api
    finally:
        await api.close()
        await runner.cleanup()


async def wait_until(condition, timeout=30):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.01)
