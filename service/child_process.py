"""Runs a module's `main` in a child process that has lower priority and exits with its parent."""

import asyncio
import gc
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe


class ChildProcess:
    """Calls `module.main(connection_fd, *arguments)`, which must call `attach_to_parent` first.

    `multiprocessing.Process` would import the parent's main module again and start a resource tracker.
    """

    def __init__(self, module: str, *arguments: str, niceness: int, pass_fds: Sequence[int] = ()) -> None:
        self.connection, child_connection = Pipe()
        program = f"import sys; from {module} import main; main(*sys.argv[1:])"
        with child_connection:
            self._process = subprocess.Popen(
                # -P keeps the working directory, which may contain any module name, out of sys.path.
                [sys.executable, "-P", "-c", program, str(child_connection.fileno()), *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[child_connection.fileno(), *pass_fds],
                process_group=0,  # a terminal's SIGINT goes to the parent only
            )
        self.pid = self._process.pid
        with suppress(OSError):  # the child also works at the parent's priority
            os.setpriority(os.PRIO_PROCESS, self.pid, os.nice(0) + niceness)
        self._reaper = threading.Thread(target=self._reap_process, name="reaper", daemon=True)
        self._reaper.start()

    @property
    def exit_status(self) -> int | None:
        """None while the child is running."""
        return self._process.returncode

    async def send_request(self, request: object) -> object:
        """Return the response, or raise EOFError or OSError if the child exits. Calls must not overlap."""

        def exchange_messages() -> object:
            self.connection.send(request)
            return self.connection.recv()

        return await asyncio.to_thread(exchange_messages)

    async def wait_for_exit(self) -> None:
        await asyncio.to_thread(self._reaper.join)

    def kill_process(self) -> None:
        self._process.kill()

    async def close(self) -> None:
        self.kill_process()
        await self.wait_for_exit()

    def _reap_process(self) -> None:
        with self._process:  # closes stdin afterwards
            self._process.wait()


def attach_to_parent(connection_fd: str, on_parent_exit: Callable[[], None] = lambda: None) -> Connection:
    """In a child: return the connection to the parent, and exit once the parent does."""

    def exit_on_stdin_eof() -> None:
        os.read(0, 1)  # the parent never writes, and the pipe closes however the parent exits
        on_parent_exit()
        os._exit(1)

    threading.Thread(target=exit_on_stdin_eof, daemon=True).start()
    gc.set_threshold(100_000, 20, 100)  # as every command does
    return Connection(int(connection_fd))
