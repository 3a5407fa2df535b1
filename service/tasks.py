"""asyncio helpers for long-running coroutines."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def run_until_first_completes(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Cancel the other `coroutines` once one completes. Unlike TaskGroup, raise its error unwrapped."""
    tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


def report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop may still try to write TLS data to a connection that a cancelled request has just closed."""
    error = context.get("exception")
    if not (isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")):
        loop.default_exception_handler(context)
