"""Measures a scheduler from outside, through the API server, in the same way for every one."""

import asyncio
import ssl
import time
from collections.abc import Callable

import aiohttp

from playhead.kube.api.client import read_line_batches
from playhead.kube.informers.watch_progress import decode_frame, get_resource_version
from tests.support.kube import ControlPlane, build_pod_object

_POLL_SECONDS = 0.1
_PROBE_SECONDS = 10


class Meter:
    def __init__(self, plane: ControlPlane) -> None:
        self.bind_times: list[float] = []  # when the watch showed each pod with a node
        self.last_write = 0.0  # of a bound pod or an Event
        self.event_count = 0
        self._plane = plane
        self._bound = asyncio.Event()

    async def __aenter__(self) -> "Meter":
        self._session = aiohttp.ClientSession(
            self._plane.url,
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._plane.ca)),
            headers={"Authorization": f"Bearer {self._plane.token}"},
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
        )
        version = (await self._get_first_item("/api/v1/pods"))["metadata"]["resourceVersion"]
        self._watch = asyncio.create_task(self._count_bindings(version))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watch.cancel()
        await self._session.close()

    async def wait_until_idle(
        self, process, idle_seconds: float, timeout: float, on_poll: Callable[[], None]
    ) -> None:
        """Wait until `idle_seconds` after the last write, or for `timeout` if there is no write."""
        started = time.perf_counter()
        while time.perf_counter() < (
            self.last_write + idle_seconds if self.last_write else started + timeout
        ):
            await asyncio.sleep(_POLL_SECONDS)
            if process.poll() is not None:
                raise RuntimeError(f"the scheduler exited with {process.returncode}")
            on_poll()
            if self._watch.done():
                raise RuntimeError("the measuring watch ended") from self._watch.exception()
            if not self.bind_times or time.perf_counter() - self.bind_times[-1] > _POLL_SECONDS:
                page = await self._get_first_item("/api/v1/events")
                events = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
                if events != self.event_count:
                    self.event_count, self.last_write = events, time.perf_counter()

    async def measure_latencies(self, scheduler: str, probes: int) -> list[float]:
        """Create `probes` pods one at a time. Return the sorted seconds from creation to binding."""
        seconds = []
        for i in range(probes):
            await asyncio.sleep(0.05)
            self._bound.clear()
            pod, started = build_pod_object(f"probe-{i}", cpu="1m", scheduler=scheduler), time.perf_counter()
            async with self._session.post("/api/v1/namespaces/default/pods", json=pod) as response:
                await response.read()
            await asyncio.wait_for(self._bound.wait(), _PROBE_SECONDS)
            seconds.append(self.bind_times[-1] - started)
        return sorted(seconds)

    async def _get_first_item(self, path: str) -> dict:
        async with self._session.get(path, params={"limit": "1"}) as response:
            return await response.json()

    async def _count_bindings(self, version: str) -> None:
        while True:  # the API server ends a watch that falls behind
            query = {"watch": "1", "fieldSelector": "spec.nodeName!=", "resourceVersion": version}
            async for batch in read_line_batches(await self._session.get("/api/v1/pods", params=query)):
                now = self.last_write = time.perf_counter()
                if added := sum(line.startswith(b'{"type":"ADDED"') for line in batch):
                    self.bind_times += [now] * added
                    self._bound.set()
                if batch:
                    version = get_resource_version(decode_frame(batch[-1]).object)
