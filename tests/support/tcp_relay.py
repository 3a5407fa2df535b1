"""A loopback TCP relay in front of the test API server that refuses connections or discards their data."""

import asyncio
import threading
from contextlib import suppress

from tests.support.services import find_free_port


class TcpRelay:
    """Pass `kubeconfig` to a process, and call `set_mode` with "forward", "refuse" or "discard".

    A connection that was open in "discard" mode forwards no more data, as when a firewall loses its state.
    """

    def __init__(self, plane):
        self._upstream_port, self._port = plane.port, find_free_port()
        url = f"https://127.0.0.1:{self._port}"
        self.kubeconfig = plane.write_kubeconfig(f"relay-{self._port}", url, plane.scheduler_token)
        self._mode, self._server = "refuse", None
        self._writers, self._silenced = set(), set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.set_mode("forward")
        return self

    def __exit__(self, *_):
        self.set_mode("refuse")
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def set_mode(self, mode):
        asyncio.run_coroutine_threadsafe(self._set_mode(mode), self._loop).result()

    async def _set_mode(self, mode):
        if self._mode == "refuse":
            self._server = await asyncio.start_server(self._relay_connection, "127.0.0.1", self._port)
        self._mode = mode
        if mode == "discard":
            self._silenced |= self._writers
        elif mode == "refuse":
            self._server.close()
            for writer in self._writers:
                writer.transport.abort()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    async def _relay_connection(self, reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", self._upstream_port)
        self._writers |= {writer, upstream_writer}
        if self._mode == "discard":
            self._silenced |= {writer, upstream_writer}
        elif self._mode == "refuse":
            writer.transport.abort()
        await asyncio.gather(
            self._copy_data(reader, upstream_writer), self._copy_data(upstream_reader, writer)
        )

    async def _copy_data(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                if writer not in self._silenced:
                    writer.write(data)
        if writer not in self._silenced:
            writer.close()
