"""The embedded log: one SQLite file that holds the records, the inbox and the writer epoch."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, TypeVar

import zstandard
from eventsourcing.persistence import Notification, OperationalError, StoredEvent
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteCursor

from playhead.common.errors import CorruptHistory
from playhead.eventlog.log import MAX_STORED_BYTES, Log
from playhead.eventlog.mapper import COMMIT_TOPIC
from playhead.eventlog.sqlite.connection import LogFile, poll_until
from playhead.eventlog.sqlite.inbox import INBOX_TABLE, SQLiteInbox
from playhead.eventlog.sqlite.snapshots import SNAPSHOTS_TABLE, SQLiteSnapshotStore
from playhead.eventlog.sqlite.space import LogUsage
from playhead.eventlog.sqlite.watermarks import Watermark
from playhead.eventlog.subscription import SubscribableRecorder, check_next_id

_SCHEMA = (
    SNAPSHOTS_TABLE,
    INBOX_TABLE,
    "CREATE TABLE IF NOT EXISTS writer (id INTEGER PRIMARY KEY, claims INTEGER NOT NULL)",
    "INSERT OR IGNORE INTO writer VALUES (0, 0)",
)

StoredEventT = TypeVar("StoredEventT", bound=StoredEvent)


class SQLiteRecorder(SubscribableRecorder, SQLiteApplicationRecorder):
    def __init__(self, file: LogFile) -> None:
        super().__init__(file)
        self._file = file
        self._location = file.location
        self._writer_epoch: int | None = None
        self._compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)

    def acquire_writer_epoch(self) -> None:
        with self.datastore.transaction(commit=True) as cursor:
            cursor.execute("UPDATE writer SET claims = claims + 1")
            cursor.execute("SELECT claims FROM writer")
            self._writer_epoch = cursor.fetchone()[0]

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> Sequence[int] | None:
        with self.datastore.transaction(commit=True) as cursor:
            cursor.execute(f"SELECT claims, (SELECT max(rowid) FROM {self.events_table_name}) FROM writer")
            writer_epoch, last_version = cursor.fetchone()
            if self._writer_epoch not in (None, writer_epoch):
                raise OperationalError("this process is fenced: another one acquired the writer epoch")
            skipped_count = kwargs["first_id"] - 1 if kwargs.get("pruned") and not last_version else 0
            check_next_id(last_version or skipped_count, kwargs.get("first_id"))
            compressed = [
                StoredEvent(
                    e.originator_id, e.originator_version, e.topic, self._compressor.compress(e.state)
                )
                for e in stored_events
            ]
            if skipped_count:  # SQLite numbers each row after the highest
                self._insert_events(cursor, compressed[:1])
                cursor.execute(f"UPDATE {self.events_table_name} SET rowid = ?", (skipped_count + 1,))
                ids = [skipped_count + 1, *(self._insert_events(cursor, compressed[1:]) or ())]
            else:
                ids = list(self._insert_events(cursor, compressed) or ())
        if ids:
            self._file.watermarks.write_value(Watermark.LAST_RECORD, ids[-1])
        return ids

    def select_events(self, *args: Any, **kwargs: Any) -> Sequence[StoredEvent]:
        return self._decompress_events(super().select_events(*args, **kwargs))

    def select_notifications(
        self, start: int | None, limit: int, *args: Any, **kwargs: Any
    ) -> Sequence[Notification]:
        with self._file.read_snapshot() as cursor:
            if (first_version := _get_pending_drop(cursor)) > (start or 0):
                start, kwargs = first_version, {**kwargs, "inclusive_of_start": True}
            notifications = super().select_notifications(start, limit, *args, **kwargs)
        for row in notifications:
            if row.id < (start or 0) or (row.topic == COMMIT_TOPIC and row.id != row.originator_version):
                raise CorruptHistory(f"record {row.originator_version} of {self._location} is damaged")
        return self._decompress_events(notifications)

    def read_notifications(self, after: int) -> Iterator[Notification]:
        """Yield the records past id `after`. A damaged page can hide rows, so a gap triggers a check."""
        last_id, record_count = self.max_notification_id() or 0, 0
        for notification in super().read_notifications(after):
            record_count += 1
            yield notification
        if record_count < last_id - after:
            first_id = next((first.id for first in self.select_notifications(None, 1)), 0)
            if record_count <= last_id - first_id:
                self._file.check_structure(self.events_table_name)

    def delete_records_before(self, version: int) -> None:
        """Hide the records atomically and delete in batches: a DELETE needs as much WAL as it frees."""
        table = self.events_table_name
        with self._file.transaction(commit=True) as cursor:
            version = max(version, _get_pending_drop(cursor))
            cursor.execute("CREATE TABLE IF NOT EXISTS pending_drop (version INTEGER)")
            cursor.execute("INSERT INTO pending_drop VALUES (?)", (version,))
        self._file.delete_rows_below(table, "state", version)
        with self._file.transaction(commit=True) as cursor:
            if _get_pending_drop(cursor) == version:  # otherwise a concurrent prune is still deleting
                cursor.execute("DROP TABLE IF EXISTS pending_drop")
            cursor.execute(f"SELECT coalesce(min(rowid), 0) FROM {table}")
            first_version = cursor.fetchone()[0]
        self._file.watermarks.write_value(Watermark.FIRST_RECORD, first_version)

    def wait_for_notification(self, after: int, timeout: float) -> bool:
        return poll_until(lambda: (self.max_notification_id() or 0) > after, timeout)

    def _decompress_events(self, stored_events: Sequence[StoredEventT]) -> list[StoredEventT]:
        decompress = zstandard.ZstdDecompressor().decompress
        decompressed = []
        for event in stored_events:
            try:
                if zstandard.frame_content_size(event.state) > MAX_STORED_BYTES:
                    raise zstandard.ZstdError
                decompressed.append(replace(event, state=decompress(event.state)))
            except (zstandard.ZstdError, TypeError):
                raise CorruptHistory(
                    f"record {event.originator_version} of {self._location} is damaged"
                ) from None
        return decompressed


class SQLiteLog(Log):
    recorder: SQLiteRecorder
    inbox: SQLiteInbox

    def __init__(self, path: str, *, create: bool = True) -> None:
        self._file = LogFile(path)
        super().__init__(path, SQLiteRecorder(self._file), SQLiteInbox(self._file))
        self.snapshots = SQLiteSnapshotStore(self._file)
        try:
            self._file.open_file([*self.recorder.create_table_statements, *_SCHEMA], create=create)
        except BaseException:
            self.close()
            raise

    def acquire_writer_epoch(self) -> None:
        self.recorder.acquire_writer_epoch()

    def delete_records_before(self, version: int) -> None:
        self.recorder.delete_records_before(version)

    def use_reserve(self) -> AbstractContextManager[None]:
        return self._file.use_reserve()

    def measure_usage(self) -> LogUsage:
        return self._file.measure_usage()

    def check_integrity(self) -> None:
        self._file.check_structure()
        self.inbox.check_records()

    def read_recent_values(self, name: str) -> list[bytes]:
        with self._file.transaction(commit=False) as cursor:
            cursor.execute("SELECT 1 FROM sqlite_master WHERE name = 'lease'")
            if name != "lease" or not cursor.fetchall():
                return []
            cursor.execute("SELECT CAST(beat AS BLOB) FROM lease ORDER BY position")
            return [row[0] or b"" for row in cursor.fetchall()]

    def close(self) -> None:
        self._file.close()


def _get_pending_drop(cursor: SQLiteCursor) -> int:
    """Return the version below which records are pruned but not all deleted yet, or 0."""
    cursor.execute("SELECT 1 FROM sqlite_master WHERE name = 'pending_drop'")
    if not cursor.fetchall():
        return 0
    cursor.execute("SELECT max(version) FROM pending_drop")
    return int(cursor.fetchall()[0][0])
