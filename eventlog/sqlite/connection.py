"""Connections to a log's SQLite file: one that only reads, and one opened at the first write."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from eventsourcing.persistence import IntegrityError
from eventsourcing.sqlite import SQLiteCursor, SQLiteDatastore

from playhead.common.backoff import compute_backoff
from playhead.common.errors import CorruptHistory, PlayheadError
from playhead.eventlog.log import LogReplaced, LogUnavailable
from playhead.eventlog.sqlite.integrity import find_damage_quickly, find_lost_writes, find_structural_damage
from playhead.eventlog.sqlite.space import (
    MAX_WAL_BYTES,
    MIN_FREE_BYTES,
    DiskFull,
    DiskSpace,
    LogUsage,
    get_file_size,
)
from playhead.eventlog.sqlite.watermarks import WatermarkFile

LOCK_TIMEOUT_SECONDS = 30.0
_APPLICATION_ID = int.from_bytes(b"PLHD")
_POLL_SECONDS = 0.005
_PAGE_BYTES = 4096
_MAX_DELETE_ROWS = 10_000
_SMALL_WRITE_ROWS = 16

T = TypeVar("T")


class LogFile(SQLiteDatastore):
    """The library's own connections would switch any file that they open to WAL, even to read it."""

    def __init__(self, location: str) -> None:
        super().__init__(location, originator_id_type="text")
        self.location = location
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        # Ctrl-C can leave a transaction half entered, so that its thread closes the file before it ends.
        self._read_lock, self._write_lock = threading.RLock(), threading.RLock()
        self._is_closed = False
        self._path = Path(os.path.realpath(os.path.expanduser(location)))
        self._path_text, self._wal_path = str(self._path), f"{self._path}-wal"
        self._space = DiskSpace(self._path)
        self._may_use_reserve = False
        self._has_lost_writes = False
        self._inode: tuple[int, int] | None = None
        self.watermarks = WatermarkFile(self._path)

    def open_file(self, schema: Sequence[str], *, create: bool) -> None:
        try:
            if self._path.is_dir():
                raise PlayheadError(f"{self.location or '.'} is a directory: a log is a file, such as log.db")
            if self._path.exists():
                self._space.release_space_to_open()
                self._check_acknowledged_writes()
                if self._is_log():
                    self._check_for_damage(lambda db: find_damage_quickly(db, self._path))
                    return
            elif create:
                self.watermarks.delete_file()  # of a deleted log
            if not create:
                raise PlayheadError(f"there is no log at {self.location}")
            if not self._path.parent.is_dir():
                raise PlayheadError(
                    f"cannot create {self.location}: directory {self._path.parent} does not exist"
                )
        except OSError as error:
            raise PlayheadError(f"cannot open {self.location}: {error.strerror}") from None
        with self._translate_errors():
            self._writer = self._connect_writer("rwc")
            _execute_with_retry(self._writer, "PRAGMA journal_mode=WAL")
        with self.transaction(commit=True) as cursor:
            for statement in (*schema, f"PRAGMA application_id={_APPLICATION_ID}"):
                cursor.execute(statement)

    @contextmanager
    def transaction(self, *, commit: bool, is_producer: bool = False) -> Iterator[SQLiteCursor]:
        self._check_inode()
        try:
            with self._use_writer(is_producer) if commit else self._use_reader() as db:
                cursor = db.cursor()
                try:
                    yield SQLiteCursor(cursor)
                finally:
                    if not self._is_closed:
                        cursor.close()
        except Exception:
            with self._translate_errors():  # entered only on failure, which keeps it off each commit's path
                raise
        if commit:  # a commit to a deleted file must not be acknowledged
            self._check_inode()

    @contextmanager
    def read_snapshot(self) -> Iterator[SQLiteCursor]:
        """This thread's reads see one state of the file until the block ends."""
        with self.transaction(commit=False) as cursor:
            db = cursor.sqlite_cursor.connection
            try:
                db.execute("BEGIN")
                yield cursor
            finally:
                if not self._is_closed:
                    db.rollback()

    def check_structure(self, table: str | None = None) -> None:
        self._check_for_damage(lambda db: find_structural_damage(db, table))

    def measure_usage(self) -> LogUsage:
        with self._translate_errors(), self._use_reader() as db:
            return self._space.compute_usage(*_measure_database(db))

    @contextmanager
    def use_reserve(self) -> Iterator[None]:
        self._may_use_reserve = True
        self._space.release_reserve()
        try:
            yield
        finally:
            self._may_use_reserve = False
        with suppress(DiskFull), self.transaction(commit=True):
            pass  # an ordinary write allocates the reserve again

    def delete_rows_below(self, table: str, column: str, rowid: int) -> None:
        """Delete the rows below `rowid` in batches, which bounds the WAL and the time the lock is held."""
        while True:
            with self.transaction(commit=True) as cursor:
                if self._delete_batch(cursor, table, column, rowid):
                    return
            time.sleep(0.002)

    def _delete_batch(self, cursor: SQLiteCursor, table: str, column: str, rowid: int) -> bool:
        """Delete the oldest rows below `rowid`, whose data is in `column`. Return whether none is left."""
        volume = self._space.measure_volume()
        budget_bytes = min(volume.wal_limit // 2, volume.free_bytes // 4)
        cursor.execute(
            f"SELECT rowid, coalesce(length({column}), 0) FROM {table} WHERE rowid < ? ORDER BY 1 LIMIT ?",
            (rowid, _MAX_DELETE_ROWS),
        )
        rows, end = cursor.fetchall(), rowid
        for row_count, (row_id, size) in enumerate(rows, 1):
            budget_bytes -= min(size, _PAGE_BYTES) + 64  # overflow pages are freed without being written
            if budget_bytes <= 0 or row_count == _MAX_DELETE_ROWS:
                end = row_id + 1
                break
        cursor.execute(f"DELETE FROM {table} WHERE rowid < ?", (end,))
        return end == rowid

    def close(self) -> None:
        with self._read_lock, self._write_lock:
            self._is_closed = True
            for connection in (self._reader, self._writer):
                if connection:
                    connection.close()
            self._reader = self._writer = None
            self.watermarks.close()
            if not self._has_lost_writes and not os.path.exists(self._wal_path):
                self.watermarks.delete_file()

    def _check_inode(self) -> None:
        """SQLite goes on using a file that has been deleted, or replaced by a rename."""
        try:
            status = os.stat(self._path_text)
        except (FileNotFoundError, NotADirectoryError):
            raise LogReplaced(self.location) from None
        except OSError as error:
            raise LogUnavailable(f"{self.location}: {error.strerror}") from None
        inode = (status.st_dev, status.st_ino)
        if self._inode not in (None, inode):
            raise LogReplaced(self.location)
        self._inode = inode

    def _check_for_damage(self, find_damage: Callable[[sqlite3.Connection], str | None]) -> None:
        with self._translate_errors(), self._use_reader() as db:
            if damage := find_damage(db):
                raise CorruptHistory(f"{self.location} is damaged: {damage}")

    def _check_acknowledged_writes(self) -> None:
        if not (acknowledged := self.watermarks.read_values()):
            return
        self._has_lost_writes = True  # until shown otherwise, so that an error keeps the watermarks
        loss: str | None = "it is empty"
        if get_file_size(str(self._path)):
            # Read-only, because any other connection deletes a damaged WAL file when it closes.
            options = "mode=ro&immutable=1" if self._is_immutable() else "mode=ro"
            with (
                self._translate_errors(),
                closing(self._open_connection(options, LOCK_TIMEOUT_SECONDS)) as db,
            ):
                loss = find_lost_writes(db, acknowledged)
        if loss:
            raise CorruptHistory(
                f"{self.location} is damaged or was rolled back, and has lost acknowledged writes: {loss}. "
                f"Restore it with its -wal file, or delete {self.watermarks.path} to accept the loss"
            )
        self._has_lost_writes = False

    def _is_immutable(self) -> bool:
        return not self._is_writable() and not os.path.exists(self._wal_path)

    def _is_log(self) -> bool:
        """Return False for an empty database. Raise `PlayheadError` for one of another application."""
        with self.transaction(commit=False) as cursor:
            cursor.execute(
                "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
            )
            application_id, table_count = cursor.fetchone()
        # SQLite takes a file of one byte for an empty one.
        if application_id != _APPLICATION_ID and (
            application_id or table_count or self._path.stat().st_size == 1
        ):
            raise PlayheadError(f"{self.location} is not a Playhead log")
        return bool(application_id)

    @contextmanager
    def _use_reader(self) -> Iterator[sqlite3.Connection]:
        with self._read_lock:
            if self._reader is None and self._is_immutable():
                # No process has it open, and the -wal and -shm files cannot be created. Never cached.
                with closing(self._open_connection("mode=ro&immutable=1", 0)) as db:
                    yield db
                return
            if self._reader is None:
                # Unlike mode=ro, this lets the last connection to close remove the -wal and -shm files.
                self._reader = self._open_connection("mode=rw", LOCK_TIMEOUT_SECONDS)
                self._reader.execute("PRAGMA query_only=ON")
            yield self._reader

    @contextmanager
    def _use_writer(self, is_producer: bool) -> Iterator[sqlite3.Connection]:
        with self._write_lock:
            if self._writer is None:
                if not self._is_writable():
                    raise PlayheadError(f"cannot write to {self.location}: it or its directory is read-only")
                self._writer = self._connect_writer("rw")
            db = self._writer
            try:
                self._begin_write(db)
                change_count = db.total_changes
                yield db
                is_small = db.total_changes - change_count <= _SMALL_WRITE_ROWS
                if not (is_small and self._space.is_ample) and not self._admit_write(db, is_producer):
                    raise DiskFull(self.location)
                db.commit()
            except BaseException as error:
                if not self._is_closed:
                    db.rollback()
                    if isinstance(error, DiskFull) or _get_error_code(error) == sqlite3.SQLITE_FULL:
                        with suppress(sqlite3.Error):  # the failed write may have filled the disk with WAL
                            self._begin_write(db)
                        db.rollback()
                raise

    def _begin_write(self, db: sqlite3.Connection) -> None:
        """Take the write lock, after a WAL checkpoint if one is due."""
        self._acquire_write_lock(db)
        wal_bytes = get_file_size(self._wal_path)
        if wal_bytes <= MAX_WAL_BYTES and self._space.is_ample:
            return
        volume = self._space.measure_volume()
        if wal_bytes <= volume.wal_limit and volume.free_bytes >= volume.wal_limit:
            return
        if not self._checkpoint_wal():
            return
        # Only a transaction that begins after the checkpoint restarts the WAL. Its commit truncates the file.
        db.rollback()
        self._acquire_write_lock(db)
        if wal_bytes > 2 * volume.wal_limit:
            db.execute(f"PRAGMA application_id={_APPLICATION_ID}")
            db.commit()
            self._acquire_write_lock(db)

    def _acquire_write_lock(self, db: sqlite3.Connection) -> None:
        _execute_with_retry(db, "BEGIN IMMEDIATE")
        if self._may_use_reserve:  # under the lock, since any other writer allocates it again
            self._space.release_reserve()

    def _checkpoint_wal(self) -> bool:
        """The caller holds the write lock. Return whether the whole WAL is now in the database file.

        Before SQLite 3.51.3, a commit that restarts the WAL while a checkpoint begins can be lost
        (https://sqlite.org/wal.html#the_wal_reset_bug). Automatic checkpoints run without the write lock, and
        so do FULL and TRUNCATE if it is busy. The one at close locks the whole file or is skipped.
        """
        with closing(self._connect_writer("rw")) as db:
            try:
                [(is_busy, frame_count, copied_count)] = db.execute("PRAGMA wal_checkpoint(PASSIVE)")
            except sqlite3.Error as error:
                if _get_error_code(error) not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY):
                    raise
                return False
        return bool(not is_busy and frame_count == copied_count)

    def _admit_write(self, db: sqlite3.Connection, is_producer: bool) -> bool:
        if self._may_use_reserve:
            return True
        return self._space.admit_write(*_measure_database(db), is_producer=is_producer)

    def _is_writable(self) -> bool:
        return os.access(self._path, os.W_OK) and os.access(self._path.parent, os.W_OK)

    def _connect_writer(self, mode: str) -> sqlite3.Connection:
        db = self._open_connection(f"mode={mode}", 0)
        _execute_with_retry(db, "PRAGMA synchronous=FULL")  # pods are bound once a commit returns
        db.execute("PRAGMA wal_autocheckpoint=0")  # see _checkpoint_wal
        db.execute(f"PRAGMA journal_size_limit={self._space.measure_volume().wal_limit}")
        db.execute("PRAGMA secure_delete=FAST")  # Debian's default writes every freed page to the WAL
        return db

    def _open_connection(self, options: str, timeout: float) -> sqlite3.Connection:
        if self._is_closed:
            raise LogUnavailable(f"{self.location} is closed")
        uri = f"{self._path.as_uri()}?{options}"
        db = sqlite3.connect(uri, timeout=timeout, uri=True, isolation_level=None, check_same_thread=False)
        db.row_factory = sqlite3.Row
        return db

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError as error:
            raise IntegrityError(error) from error
        except UnicodeDecodeError:  # SQLite's error message quotes the damaged schema
            raise CorruptHistory(f"{self.location} is damaged: its schema is not valid UTF-8") from None
        except sqlite3.Error as error:
            match _get_error_code(error):
                case sqlite3.SQLITE_FULL:
                    raise DiskFull(self.location) from error
                case sqlite3.SQLITE_IOERR if self._space.measure_volume().free_bytes < MIN_FREE_BYTES:
                    raise DiskFull(self.location) from error
                case 0 if isinstance(error, sqlite3.OperationalError):  # Python could not decode a text value
                    raise CorruptHistory(f"{self.location} is damaged: a value is not valid UTF-8") from None
                case sqlite3.SQLITE_NOTADB:
                    raise PlayheadError(f"{self.location} is not a Playhead log") from None
                case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR:
                    raise CorruptHistory(f"{self.location} is damaged: {error}") from None
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY:
                    raise PlayheadError(f"cannot use {self.location}: {error}") from None
            raise LogUnavailable(f"{self.location}: {error}") from error


def poll_until(query: Callable[[], T], timeout: float, max_interval: float = _POLL_SECONDS) -> T:
    """Call `query` until its result is truthy or `timeout` expires. SQLite cannot notify another process."""
    deadline = time.monotonic() + timeout
    poll_count = 0
    while not (result := query()) and (remaining := deadline - time.monotonic()) > 0:
        time.sleep(min(compute_backoff(poll_count, max_interval / 8, max_interval), remaining))
        poll_count += 1
    return result


def _measure_database(db: sqlite3.Connection) -> tuple[int, int]:
    """Return the database's size in bytes, and how many of them are in free pages."""
    [(page_size, page_count, free_page_count)] = db.execute(
        "SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
    )
    return page_count * page_size, free_page_count * page_size


def _get_error_code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _execute_with_retry(db: sqlite3.Connection, statement: str) -> None:
    """Retry while locked. SQLite's busy handler backs off to 100 ms, which can starve the leader."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        try:
            db.execute(statement).fetchall()
            return
        except sqlite3.OperationalError as error:
            if _get_error_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.0005)
