"""Reads the files that several commands take. Warnings go to stderr."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, BinaryIO

from playhead.cli.render.output import write_stderr

if TYPE_CHECKING:
    from playhead.inputs.queue_config.loader import LoadedQueueConfig
    from playhead.replay.simulation.workload import Workload


def get_filename(file: BinaryIO) -> str:
    return getattr(file, "name", "<stdin>")


def load_queues(file: BinaryIO) -> "LoadedQueueConfig":
    from playhead.inputs.queue_config.loader import MAX_FILE_BYTES, read_queue_file

    loaded = read_queue_file(file.read(MAX_FILE_BYTES + 1), get_filename(file))
    for warning in loaded.warnings:
        write_stderr(f"Warning: {warning}")
    return loaded


def load_workload(files: Iterable[BinaryIO]) -> "Workload":
    from playhead.replay.simulation.workload import Workload

    workload = Workload((file, get_filename(file)) for file in files)
    if workload.skipped:
        write_stderr("Skipped " + ", ".join(f"{count} {kind}" for kind, count in workload.skipped.items()))
    return workload
