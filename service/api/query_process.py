"""The entry point of the child process that serves the queries of `playhead run`."""

import asyncio
import math
import shutil
import socket

import uvloop
from aiohttp import web

from playhead.service.api.app import build_app, shorten_switch_interval
from playhead.service.child_process import attach_to_parent
from playhead.service.http import log_to_stderr, run_app
from playhead.service.query.follower import Follower
from playhead.service.query.state_topic import add_state_publisher


async def _serve_queries(location: str, listener: socket.socket, leader_name: str) -> None:
    follower = Follower(location)
    add_state_publisher(app := build_app(follower), follower, leader_name)
    async with run_app(app, send_timeout=math.inf) as runner:  # the parent times out its own clients
        await web.SockSite(runner, listener).start()
        await asyncio.Future()


def main(
    connection_fd: str, location: str, listener_fd: str, socket_directory: str, leader_name: str
) -> None:
    connection = attach_to_parent(connection_fd, lambda: shutil.rmtree(socket_directory, ignore_errors=True))
    shorten_switch_interval()
    log_to_stderr()
    connection.poll(None)  # the parent sends a message when the log may be read
    uvloop.run(_serve_queries(location, socket.socket(fileno=int(listener_fd)), leader_name))
