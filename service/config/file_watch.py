"""Polls a queue file's content, so that a rename or a symlink swap is detected like any other edit."""

import asyncio
import logging
import time
from functools import partial
from pathlib import Path

from playhead.common.errors import BadInput
from playhead.inputs.queue_config.loader import MAX_FILE_BYTES, LoadedQueueConfig, read_queue_file
from playhead.service.config.manager import ConfigManager

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0

ReadResult = bytes | str  # the content, or an error message


async def watch_queue_file(path: Path, config_manager: ConfigManager) -> None:
    """Load content only once two polls agree, because a partially written file is often valid."""
    logger.info("queue configuration comes from the file %s", path)
    result, loaded_result = await asyncio.to_thread(_read_file, path), None
    is_stable = _is_file_stable(path)
    while True:
        if is_stable and result != loaded_result:
            loaded_result = result
            content = result if isinstance(result, bytes) else b""
            await config_manager.load_config(partial(_parse_file, path, result), content, str(path))
        if path.is_fifo():  # it can be read only once
            await asyncio.Future()
        await asyncio.sleep(POLL_SECONDS)
        previous_result, result = result, await asyncio.to_thread(_read_file, path)
        is_stable = result == previous_result


def _is_file_stable(path: Path) -> bool:
    try:
        return path.is_fifo() or time.time() - path.stat().st_mtime > POLL_SECONDS
    except OSError:
        return False


def _read_file(path: Path) -> ReadResult:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return f"cannot read {path}: {error.strerror}"


def _parse_file(path: Path, result: ReadResult) -> LoadedQueueConfig:
    if isinstance(result, str):
        raise BadInput(result)
    loaded = read_queue_file(result, str(path))
    if not loaded.config.checksum:
        raise BadInput(f"{path}: the file defines no queues")
    return loaded
