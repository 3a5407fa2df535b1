"""The history index's SQLite file. It is a cache, which is rebuilt from the log after any error."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from zlib import crc32

from eventsourcing import persistence
from eventsourcing.sqlite import SQLiteDatastore, SQLiteTrackingRecorder

from playhead.eventlog.log import Log
from playhead.eventlog.sqlite.log import SQLiteLog
from playhead.projections.history.blocks import Block

STORE_ERRORS = (persistence.PersistenceError, sqlite3.Error, OSError)
_ACCESS_ERRORS = (persistence.OperationalError, persistence.InterfaceError, sqlite3.OperationalError, OSError)


class BlockStore(SQLiteTrackingRecorder):
    """Stores the blocks of one log, and tracks its position under the name `history`."""

    def __init__(self, path: Path, history: str) -> None:
        super().__init__(SQLiteDatastore(path.as_uri(), lock_timeout=2))
        self._history = history

    def construct_create_table_statements(self) -> list[str]:
        return [
            *super().construct_create_table_statements(),
            "CREATE TABLE IF NOT EXISTS blocks (history TEXT, first INTEGER, last INTEGER, "
            "first_event INTEGER, seal INTEGER, keys BLOB, checksum INTEGER, PRIMARY KEY (history, first))",
        ]

    def load_blocks(self) -> list[Block] | None:
        """Return None if any block is corrupt or missing."""
        with self.datastore.transaction(commit=False) as cursor:
            position = self._max_tracking_id(self._history, cursor) or 0
            cursor.execute(
                "SELECT first, last, first_event, seal, CAST(ifnull(keys, '') AS BLOB), checksum "
                "FROM blocks WHERE history = ? ORDER BY first",
                (self._history,),
            )
            rows = cursor.fetchall()
        blocks: list[Block] = []
        for *fields, checksum in rows:
            block = Block(*fields)
            if _compute_checksum(block) != checksum or (blocks and blocks[-1].last + 1 != block.first):
                return None
            blocks.append(block)
        return blocks if position == (blocks[-1].last if blocks else 0) else None

    def add_blocks(self, blocks: Sequence[Block]) -> None:
        """Every process builds identical blocks, so a conflict with another writer is ignored."""
        with suppress(persistence.IntegrityError), self.datastore.transaction(commit=True) as cursor:
            self._insert_tracking(cursor, persistence.Tracking(self._history, blocks[-1].last))
            cursor.executemany(
                "INSERT OR IGNORE INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?)",
                [(self._history, *block, _compute_checksum(block)) for block in blocks],
            )

    def clear_blocks(self) -> None:
        with self.datastore.transaction(commit=True) as cursor:
            cursor.execute("DELETE FROM blocks")
            cursor.execute(
                "DELETE FROM tracking WHERE application_name != ?", (self.table_migration_identifier,)
            )

    def close(self) -> None:
        self.datastore.close()


def _compute_checksum(block: Block) -> int:
    return crc32(block.keys, crc32(repr(block[:-1]).encode()))


def get_log_path(log: Log) -> Path | None:
    return Path(os.path.realpath(os.path.expanduser(log.location))) if isinstance(log, SQLiteLog) else None


def list_index_paths(log: Log) -> Iterator[Path]:
    """Yield the candidate paths of the index, in order of preference."""
    if file := get_log_path(log):
        yield file.with_name(f"{file.name}-history")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute()
    yield cache / "playhead" / f"{sha256(os.fsencode(file or log.location)).hexdigest()[:32]}-history"


def open_store(log: Log, history: str) -> tuple[BlockStore, list[Block] | None] | None:
    """Return the store and its blocks, or None if no path is usable. A corrupt file is recreated."""
    for path in list_index_paths(log):
        for _ in range(2):
            store = BlockStore(path, history)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                store.create_table()
                return store, store.load_blocks()
            except STORE_ERRORS as error:
                store.close()
                if isinstance(error, _ACCESS_ERRORS):
                    break
                for suffix in ("", "-wal", "-shm"):
                    with suppress(OSError):
                        os.unlink(f"{path}{suffix}")
    return None
