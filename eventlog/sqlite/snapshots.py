"""Snapshots in a table of the log's file. The library's recorder could not list them without their states."""

import msgspec

from playhead.eventlog.snapshot_store import SnapshotHeader
from playhead.eventlog.sqlite.connection import LogFile

SNAPSHOTS_TABLE = (
    "CREATE TABLE IF NOT EXISTS snapshots (version INTEGER PRIMARY KEY, header BLOB, state BLOB)"
)


class SQLiteSnapshotStore:
    def __init__(self, file: LogFile) -> None:
        self._file = file

    def list_headers(self) -> list[SnapshotHeader]:
        with self._file.transaction(commit=False) as cursor:
            cursor.execute("SELECT version, CAST(header AS BLOB) FROM snapshots ORDER BY version")
            return [_decode_header(row[0], row[1] or b"") for row in cursor.fetchall()]

    def read_state(self, header: SnapshotHeader) -> bytes:
        with self._file.transaction(commit=False) as cursor:
            cursor.execute("SELECT CAST(state AS BLOB) FROM snapshots WHERE version = ?", (header.version,))
            row = cursor.fetchone()
            return (row and row[0]) or b""

    def write_snapshot(self, header: SnapshotHeader, state: bytes) -> None:
        with self._file.transaction(commit=True) as cursor:
            row = (header.version, msgspec.json.encode(header), state)
            cursor.execute("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)", row)

    def delete_snapshots_before(self, version: int) -> None:
        self._file.delete_rows_below("snapshots", "state", version)


def _decode_header(version: int, encoded: bytes) -> SnapshotHeader:
    try:
        return msgspec.json.decode(encoded, type=SnapshotHeader)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return SnapshotHeader(0, version, 0, 0, 0, "")
