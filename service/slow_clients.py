"""Disconnects HTTP clients that stop reading, which frees their event streams and buffered responses."""

import asyncio
import logging
import socket
import time
from typing import NamedTuple

from aiohttp import web

logger = logging.getLogger(__name__)

MAX_STALLED_BYTES = 32 << 20
_POLL_SECONDS = 0.25
_STALL_SECONDS = 1.0
_SOCKET_BUFFER_BYTES = 256 << 10


class _WriteBuffer(NamedTuple):
    byte_count: int
    drained_at: float  # when `byte_count` last fell


async def limit_socket_buffer(request: web.Request, _: web.StreamResponse) -> None:
    """The kernel's default buffer grows to megabytes, and hides a slow client's progress."""
    if request.transport and not request.transport.is_closing():
        connection = request.transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)


async def disconnect_slow_clients(server: web.Server, send_timeout: float) -> None:
    """Runs until cancelled. It polls the transports, since a response can outlive its handler in one."""
    buffers: dict[asyncio.Transport, _WriteBuffer] = {}
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        now, previous, buffers = time.monotonic(), buffers, {}
        # A closing transport keeps its buffer until that is sent, but the server may no longer list it.
        for transport in {
            *previous,
            *(handler.transport for handler in server.connections if handler.transport),
        }:
            if byte_count := transport.get_write_buffer_size():
                previous_buffer = previous.get(transport)
                drained_at = (
                    previous_buffer.drained_at
                    if previous_buffer and byte_count >= previous_buffer.byte_count
                    else now
                )
                buffers[transport] = _WriteBuffer(byte_count, drained_at)
        if aborted := _select_stalled_transports(buffers, now, send_timeout):
            logger.info("disconnected %d HTTP clients that stopped reading", len(aborted))
        for transport in aborted:
            transport.abort()
            del buffers[transport]


def _select_stalled_transports(
    buffers: dict[asyncio.Transport, _WriteBuffer], now: float, send_timeout: float
) -> list[asyncio.Transport]:
    """Return those stalled for over `send_timeout`, and the oldest beyond MAX_STALLED_BYTES in total."""
    stalled = [item for item in buffers.items() if now - item[1].drained_at >= _STALL_SECONDS]
    selected, kept_bytes = [], 0
    for transport, buffer in sorted(stalled, key=lambda item: item[1].drained_at, reverse=True):
        if now - buffer.drained_at > send_timeout or kept_bytes > MAX_STALLED_BYTES:
            selected.append(transport)
        else:
            kept_bytes += buffer.byte_count
    return selected
