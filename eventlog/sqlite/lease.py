"""Lease records, in the table `lease` of the log's SQLite file."""

import sqlite3

from playhead.eventlog.lease.store import RECENT_RECORD_COUNT
from playhead.eventlog.sqlite.connection import LogFile, poll_until

_MAX_POLL_SECONDS = 0.025


class _UnsyncedFile(LogFile):
    def _connect_writer(self, mode: str) -> sqlite3.Connection:
        db = super()._connect_writer(mode)
        db.execute("PRAGMA synchronous=NORMAL")  # a heartbeat need not survive a power failure
        return db

    def _admit_write(self, db: sqlite3.Connection, is_producer: bool) -> bool:
        return True  # the table does not grow, and `prune` needs the lease on a full disk


class SQLiteLeaseStore:
    def __init__(self, path: str) -> None:
        self._file = _UnsyncedFile(path)
        self._position = 0
        try:
            with self._file.transaction(commit=True) as cursor:
                cursor.execute("CREATE TABLE IF NOT EXISTS lease (position INTEGER PRIMARY KEY, beat BLOB)")
        except BaseException:
            self.close()
            raise

    def append_record(self, record: bytes) -> None:
        with self._file.transaction(commit=True) as cursor:
            cursor.execute("INSERT INTO lease (beat) VALUES (?)", (record,))
            cursor.execute(
                "DELETE FROM lease WHERE position <= last_insert_rowid() - ?", (RECENT_RECORD_COUNT,)
            )

    def read_new_records(self, timeout: float) -> list[bytes]:
        return poll_until(self._select_new_records, timeout, _MAX_POLL_SECONDS)

    def close(self) -> None:
        self._file.close()

    def _select_new_records(self) -> list[bytes]:
        with self._file.transaction(commit=False) as cursor:
            cursor.execute("SELECT * FROM lease WHERE position > ? ORDER BY 1", (self._position,))
            rows = cursor.fetchall()
        if rows:
            self._position = rows[-1][0]
        return [row[1] for row in rows]
