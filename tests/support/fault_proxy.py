"""A loopback proxy in front of the test API server that drops, rejects and delays requests."""

import asyncio
import ssl
import threading

import aiohttp
from aiohttp import web

from tests.support.services import find_free_port


class FaultProxy:
    """Pass `kubeconfig` to a process, and set `faults[PATH_SUFFIX]` to one of:

    "drop-before" and "drop-after" close the connection before or after the server receives the request;
    "block" delays the request until the entry is removed, then forwards it even if its client has left;
    an int responds with that status; a float delays the request by that many seconds.
    """

    def __init__(self, plane):
        self.faults = {}
        self.faulted_paths = []
        self.write_responses = []  # the path and status of each write that reached the server
        self._plane = plane
        self._port = find_free_port()
        self.kubeconfig = plane.write_kubeconfig(f"proxy-{self._port}", f"http://127.0.0.1:{self._port}")
        self._watches = set()
        self._reads_disabled = False
        self._expired_paths = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._run_coroutine(self._start_server())
        return self

    def __exit__(self, *_):
        self._run_coroutine(self._stop_server())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut_watches(self):
        """Close the open watches, and fail every GET request until `restore_watches`."""
        self._run_coroutine(self._close_watches())

    def restore_watches(self, expired=True):
        """If `expired`, resumed watches get 410 Gone, so the client must relist."""
        self._expired_paths = {"/api/v1/pods", "/api/v1/nodes", "/api/v1/namespaces"} if expired else set()
        self._reads_disabled = False

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start_server(self):
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._plane.ca), limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(web.Server(self._handle_request), shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _stop_server(self):
        await self._close_watches()
        await self._runner.cleanup()
        await self._session.close()

    async def _close_watches(self):
        self._reads_disabled = True
        for upstream in self._watches:
            upstream.close()

    async def _handle_request(self, request):
        body, path, watch = await request.read(), request.path, "watch" in request.query
        if request.method == "GET":
            if self._reads_disabled:
                return web.Response(status=503, text="cut off")
            if watch and path in self._expired_paths:
                status = '{"kind":"Status","status":"Failure","message":"too old","code":410}'
                return web.Response(text=f'{{"type":"ERROR","object":{status}}}\n')
            self._expired_paths.discard(path)
        key, fault = next(((k, v) for k, v in list(self.faults.items()) if path.endswith(k)), (None, None))
        if key:
            self.faulted_paths.append(path)
        if isinstance(fault, int):
            return web.json_response({"kind": "Status", "message": "refused by policy"}, status=fault)
        if isinstance(fault, float):
            await asyncio.sleep(fault)
        while fault == "block" and key in self.faults:
            await asyncio.sleep(0.01)
        try:
            if fault != "drop-before":
                response = await self._forward_request(request, body, watch)
                if fault != "drop-after":
                    return response
        except (aiohttp.ClientError, ConnectionError):
            pass
        if request.transport:
            request.transport.abort()
        return web.Response(status=502)

    async def _forward_request(self, request, body, watch):
        headers = {
            "Authorization": f"Bearer {self._plane.scheduler_token}",
            "Content-Type": request.content_type,
        }
        url = self._plane.url + request.path_qs
        async with self._session.request(request.method, url, data=body or None, headers=headers) as upstream:
            if request.method != "GET":
                self.write_responses.append((request.path, upstream.status))
            if not watch:
                return web.Response(status=upstream.status, body=await upstream.read())
            self._watches.add(upstream)
            try:
                response = web.StreamResponse(status=upstream.status)
                await response.prepare(request)
                while not self._reads_disabled and (chunk := await upstream.content.readany()):
                    await response.write(chunk)
                return response
            finally:
                self._watches.discard(upstream)
