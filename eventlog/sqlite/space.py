"""Disk space accounting for a SQLite log: writes stop early enough that `prune` can still run."""

import errno
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from playhead.eventlog.log import LogUnavailable

_KIB, _MIB = 2**10, 2**20
MAX_WAL_BYTES = 4 * _MIB  # about SQLite's default of 1,000 pages
_MAX_RESERVE_BYTES = 256 * _MIB
_RESERVE_STEP_BYTES = 256 * _KIB
_AMPLE_FREE_BYTES = 512 * _MIB
_AMPLE_SECONDS = 0.1
MIN_FREE_BYTES = 128 * _KIB  # for SQLite's -shm file and a small transaction


class DiskFull(LogUnavailable):
    def __init__(self, location: str) -> None:
        super().__init__(
            f"the disk that holds {location} is full, and the write was not stored: drop history with "
            f"`playhead prune --log {location} --keep DURATION` (0 drops all), or enlarge the volume"
        )


class VolumeUsage(NamedTuple):
    total_bytes: int
    free_bytes: int

    @property
    def wal_limit(self) -> int:
        """The size of the WAL file above which it is checkpointed."""
        return min(MAX_WAL_BYTES, self.total_bytes // 32)


class LogUsage(NamedTuple):
    used_bytes: int  # without free pages: the file never shrinks, and reuses them
    volume_bytes: int
    is_volume_nearly_full: bool


class DiskSpace:
    """Owns `LOG-reserve`, a preallocated file that keeps space from other programs too."""

    def __init__(self, path: Path) -> None:
        self._path, self._directory = str(path), str(path.parent)
        self._reserve_path = f"{path}-reserve"
        self._ample_until = 0.0

    @property
    def is_ample(self) -> bool:
        """Whether so much space was free just now that a small write needs no check."""
        return time.monotonic() < self._ample_until

    def measure_volume(self) -> VolumeUsage:
        with suppress(OSError):
            stats = os.statvfs(self._directory)
            if stats.f_blocks:  # some FUSE file systems report no size
                return VolumeUsage(stats.f_blocks * stats.f_frsize, stats.f_bavail * stats.f_frsize)
        return VolumeUsage(sys.maxsize, sys.maxsize)

    def compute_usage(self, database_bytes: int, reusable_bytes: int) -> LogUsage:
        """The volume is nearly full at twice the free space at which `admit_write` rejects producers."""
        volume = self.measure_volume()
        target = _compute_reserve_bytes(database_bytes, volume.total_bytes)
        available = volume.free_bytes + reusable_bytes + get_file_size(self._reserve_path) - target
        is_nearly_full = available < target + 2 * MIN_FREE_BYTES
        return LogUsage(database_bytes - reusable_bytes, volume.total_bytes, is_nearly_full)

    def admit_write(self, database_bytes: int, reusable_bytes: int, *, is_producer: bool) -> bool:
        """Grow the reserve, and return whether a transaction may commit.

        `database_bytes` is the database's size after it, of which `reusable_bytes` are free pages.
        """
        volume = self.measure_volume()
        target = _compute_reserve_bytes(database_bytes, volume.total_bytes)
        required = max(0, target - reusable_bytes)  # free pages can hold prune's checkpoint as well
        reserved = get_file_size(self._reserve_path)
        # New pages are written twice: to the WAL, and then to the database file.
        growth = max(0, database_bytes - get_file_size(self._path))
        needed = max(0, required - reserved) + 2 * growth
        # Unread inbox records cannot be pruned, so producers leave the leader the space to read them.
        headroom = max(0, target // 2 - reusable_bytes) if is_producer else 0
        unused = volume.free_bytes - needed - MIN_FREE_BYTES
        if (needed or headroom) and unused < headroom:
            return False
        # Free pages cannot hold prune's WAL, so reserve half of the target in any case if there is space.
        size = max(required, min(target // 2, reserved + unused - volume.wal_limit))
        self._ample_until = time.monotonic() + _AMPLE_SECONDS if unused > _AMPLE_FREE_BYTES else 0.0
        return size <= reserved or self._allocate_reserve(size)

    def release_reserve(self) -> None:
        """Give the whole reserve back to the file system, unless the volume has ample free space."""
        reserved = get_file_size(self._reserve_path)
        if self.measure_volume().free_bytes < 4 * reserved:
            self._shrink_reserve(reserved)

    def release_space_to_open(self) -> None:
        """Even a reader must create the -shm file."""
        if (shortfall := MIN_FREE_BYTES // 2 - self.measure_volume().free_bytes) > 0:
            self._shrink_reserve(shortfall)

    def _shrink_reserve(self, byte_count: int) -> None:
        with suppress(OSError):
            os.truncate(self._reserve_path, max(0, get_file_size(self._reserve_path) - byte_count))

    def _allocate_reserve(self, size: int) -> bool:
        """Only a lack of space fails the write: the file may belong to another user, for example."""
        try:
            with open(self._reserve_path, "ab") as file:
                if sys.platform == "darwin":  # which has no posix_fallocate
                    file.write(bytes(max(0, size - file.tell())))
                else:
                    os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            return error.errno not in (errno.ENOSPC, errno.EDQUOT)
        return True


def get_file_size(path: str) -> int:
    """Return 0 if `path` does not exist."""
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def _compute_reserve_bytes(database_bytes: int, volume_bytes: int) -> int:
    if database_bytes < _RESERVE_STEP_BYTES:
        return 0
    proportional = max(database_bytes // 4, min(2 * database_bytes, 4 * MAX_WAL_BYTES))
    size = min(proportional, _MAX_RESERVE_BYTES, volume_bytes // 5)
    return size - size % _RESERVE_STEP_BYTES
