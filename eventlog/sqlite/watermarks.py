"""`LOG-ack` records how far writes were acknowledged, for as long as the WAL file may hold their only copy.

SQLite takes a damaged or truncated WAL for an interrupted write, and silently discards its tail.
"""

import os
import struct
import threading
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from zlib import crc32

_SLOT = struct.Struct("<8sI")  # a value and its CRC-32


class Watermark(IntEnum):
    """Values that never decrease. Each is the index of its slot in the file."""

    LAST_RECORD = 0
    LAST_INBOX_POSITION = 1
    FIRST_RECORD = 2


class WatermarkFile:
    """Written after the commit and never synced, so a value is a lower bound, also after a power failure."""

    def __init__(self, log_path: Path) -> None:
        self.path = f"{log_path}-ack"
        self._descriptor: int | None = None
        self._lock = threading.RLock()

    def write_value(self, watermark: Watermark, value: int) -> None:
        encoded = value.to_bytes(8, signed=True)
        with self._lock, suppress(OSError):  # the commit is durable, and must not be reported as failed
            if self._descriptor is None:
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666)
            os.pwrite(self._descriptor, _SLOT.pack(encoded, crc32(encoded)), watermark * _SLOT.size)

    def close(self) -> None:
        with self._lock:
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                os.close(descriptor)

    def read_values(self) -> dict[Watermark, int]:
        """Omits slots that are unwritten or torn."""
        size = len(Watermark) * _SLOT.size
        try:
            content = Path(self.path).read_bytes()[:size].ljust(size, b"\0")
        except OSError:
            return {}
        return {
            watermark: int.from_bytes(encoded, signed=True)
            for watermark, (encoded, checksum) in zip(Watermark, _SLOT.iter_unpack(content), strict=True)
            if crc32(encoded) == checksum
        }

    def delete_file(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
