"""The inbox, as a table of the log's SQLite file."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from zlib import crc32

from eventsourcing.sqlite import SQLiteCursor

from playhead.common.errors import CorruptHistory, PlayheadError
from playhead.eventlog.log import DamagedInboxRecord, check_record_sizes
from playhead.eventlog.sqlite.connection import LogFile, poll_until
from playhead.eventlog.sqlite.watermarks import Watermark

INBOX_TABLE = (
    "CREATE TABLE IF NOT EXISTS inbox "
    "(position INTEGER PRIMARY KEY AUTOINCREMENT, record BLOB, checksum INTEGER)"
)
# Positions that had no record in the inbox that this one was copied from.
_GAPS_TABLE = "CREATE TABLE IF NOT EXISTS inbox_gaps (start INTEGER, stop INTEGER PRIMARY KEY)"
_CHECK_BATCH_SIZE = 200


class SQLiteInbox:
    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._is_row_count_checked = False
        self._is_checksum_column_present = False

    def send_records(self, records: Sequence[bytes]) -> None:
        check_record_sizes(records)
        with self._file.transaction(commit=True, is_producer=True) as cursor:
            start = self._select_position_range(cursor).stop or 1
            self._insert_records(cursor, enumerate(records, start))
        if records:
            self._file.watermarks.write_value(Watermark.LAST_INBOX_POSITION, start + len(records) - 1)

    def read_records(self, position: int, limit: int, timeout: float) -> list[tuple[int, bytes]]:
        if not self._is_row_count_checked:
            self._check_row_count(position)
        try:
            return poll_until(lambda: self._select_records(position, limit), timeout)
        except DamagedInboxRecord:
            self._file.check_structure("inbox")  # in a damaged table, the record's position is unreliable
            raise

    def read_record(self, position: int) -> bytes | None:
        return dict(self._select_records(position, 1)).get(position)

    def find_deleted_range(self, positions: range) -> range | None:
        start = max(positions.start, 1)  # SQLite numbers rows from 1
        with self._file.read_snapshot() as cursor:
            count_query = "SELECT count(*) FROM inbox WHERE position >= ? AND position < ?"
            cursor.execute(count_query, (start, positions.stop))
            if cursor.fetchall()[0][0] >= positions.stop - start:
                return None
            end = self._select_position_range(cursor).stop
            query = "SELECT position, position + 1 FROM inbox WHERE position >= :start"
            if _has_gaps_table(cursor):
                query += " UNION ALL SELECT start, stop FROM inbox_gaps WHERE stop > :start"
            for used_start, used_stop in cursor.sqlite_cursor.execute(
                f"{query} ORDER BY 2", {"start": start}
            ):
                if used_start > start or start >= positions.stop:
                    end = min(end, used_start)
                    break
                start = used_stop
        return range(start, end) if start < min(end, positions.stop) else None

    def read_position_range(self) -> range:
        with self._file.transaction(commit=False) as cursor:
            return self._select_position_range(cursor)

    def import_records(self, records: Sequence[tuple[int, bytes]], end: int) -> None:
        with self._file.transaction(commit=True) as cursor:
            if (start := self._select_position_range(cursor).stop) > (records[0][0] if records else end):
                raise PlayheadError(f"another process has written to the inbox of {self._file.location}")
            self._insert_records(cursor, records)
            bounds = pairwise([max(start, 1) - 1, *(position for position, _ in records), end])
            if gaps := [(before + 1, after) for before, after in bounds if before + 1 < after]:
                cursor.execute(_GAPS_TABLE)
                cursor.executemany("INSERT OR REPLACE INTO inbox_gaps VALUES (?, ?)", gaps)
            cursor.execute("DELETE FROM sqlite_sequence WHERE name = 'inbox'")
            cursor.execute("INSERT INTO sqlite_sequence VALUES ('inbox', ?)", (end - 1,))
        self._file.watermarks.write_value(Watermark.LAST_INBOX_POSITION, end - 1)

    def delete_records_before(self, position: int) -> None:
        self._file.delete_rows_below("inbox", "record", position)

    def check_records(self) -> None:
        """Raise `CorruptHistory` if any record differs from its checksum."""
        span = self.read_position_range()
        position = span.start
        while position < span.stop and (records := self._select_records(position, _CHECK_BATCH_SIZE)):
            position = records[-1][0] + 1

    def _check_row_count(self, position: int) -> None:
        """A damaged page can hide rows. Gaps can also be valid, so a low count only triggers a check."""
        span = self.read_position_range()
        expected = range(max(position, 1), span.stop)
        with self._file.transaction(commit=False) as cursor:
            cursor.execute(
                "SELECT count(*) FROM inbox WHERE position >= ? AND position < ?",
                (expected.start, expected.stop),
            )
            row_count = cursor.fetchone()[0]
        if row_count != len(expected):
            self._file.check_structure("inbox")
        self._is_row_count_checked = True

    def _insert_records(self, cursor: SQLiteCursor, records: Iterable[tuple[int, bytes]]) -> None:
        if not self._has_checksum_column(cursor):
            cursor.execute("ALTER TABLE inbox ADD COLUMN checksum INTEGER")
        rows = [(position, record, _compute_checksum(position, record)) for position, record in records]
        cursor.executemany("INSERT INTO inbox (position, record, checksum) VALUES (?, ?, ?)", rows)

    def _has_checksum_column(self, cursor: SQLiteCursor) -> bool:
        """Version 0.1 created the table without it, and leaves it NULL."""
        if not self._is_checksum_column_present:
            cursor.execute("SELECT 1 FROM pragma_table_info('inbox') WHERE name = 'checksum'")
            self._is_checksum_column_present = bool(cursor.fetchall())
        return self._is_checksum_column_present

    def _select_position_range(self, cursor: SQLiteCursor) -> range:
        cursor.execute(
            "SELECT (SELECT min(position) FROM inbox), "
            "coalesce((SELECT seq + 1 FROM sqlite_sequence WHERE name = 'inbox'), 0)"
        )
        start, end = cursor.fetchone()
        return range(end if start is None else start, end)

    def _select_records(self, position: int, limit: int) -> list[tuple[int, bytes]]:
        with self._file.transaction(commit=False) as cursor:
            checksum_column = "checksum" if self._has_checksum_column(cursor) else "NULL"
            cursor.execute(
                f"SELECT position, coalesce(CAST(record AS BLOB), x''), {checksum_column} FROM inbox "
                "WHERE position >= ? ORDER BY 1 LIMIT ?",
                (position, limit),
            )
            rows = cursor.fetchall()
        records: list[tuple[int, bytes]] = []
        for row_position, record, checksum in rows:
            if row_position < position or checksum not in (None, _compute_checksum(row_position, record)):
                message = f"inbox record {row_position} of {self._file.location} is damaged"
                if row_position not in range(position, self.read_position_range().stop):
                    raise CorruptHistory(message)
                raise DamagedInboxRecord(message, row_position, records)
            records.append((row_position, record))
        return records


def _has_gaps_table(cursor: SQLiteCursor) -> bool:
    cursor.execute("SELECT 1 FROM sqlite_master WHERE name = 'inbox_gaps'")
    return bool(cursor.fetchall())


def _compute_checksum(position: int, record: bytes) -> int:
    return crc32(record, position & 0xFFFFFFFF)
