"""Detects damage to a log's SQLite file that SQLite's queries do not report."""

import sqlite3
from collections.abc import Mapping
from pathlib import Path

from playhead.eventlog.sqlite.space import get_file_size
from playhead.eventlog.sqlite.watermarks import Watermark
from playhead.events.commit import STREAM

# One statement, so that it sees one snapshot. Each subquery is one B-tree descent.
_SELECT_BOUNDS = """SELECT
    (SELECT min(rowid) FROM stored_events),
    (SELECT max(rowid) FROM stored_events),
    (SELECT min(originator_version) FROM stored_events WHERE originator_id = :stream),
    (SELECT max(originator_version) FROM stored_events WHERE originator_id = :stream),
    (SELECT max(position) FROM inbox),
    coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'inbox'), -1),
    (SELECT claims FROM writer),
    (SELECT length(topic) + length(state) FROM stored_events LIMIT 0),
    (SELECT page_size FROM pragma_page_size)"""
_PRIMARY_KEYS = {"inbox": "position", "snapshots": "version"}


def find_damage_quickly(db: sqlite3.Connection, path: Path) -> str | None:
    """Describe damage at either end of the log, in a time that does not depend on its size."""
    first, last, indexed_first, indexed_last, last_position, sequence, writer_epoch, _, page_size = (
        db.execute(_SELECT_BOUNDS, {"stream": STREAM}).fetchone()
    )
    size = get_file_size(str(path))
    # A checkpoint that ran out of space can leave part of a page, which is then whole in the WAL.
    if size % page_size and (not get_file_size(f"{path}-wal") or find_structural_damage(db)):
        return f"it is truncated: its size, {size:,} bytes, is not a multiple of the page size"
    if (first, last) != (indexed_first, indexed_last):
        return f"its table has records {first} to {last}, and its index {indexed_first} to {indexed_last}"
    if not isinstance(sequence, int) or (last_position or -1) > sequence:
        return f"its inbox has position {last_position}, but the last one assigned is {sequence!r}"
    if not isinstance(writer_epoch, int):
        return "table `writer` has no writer epoch"
    for table, column in _PRIMARY_KEYS.items():
        keys = db.execute("SELECT name, type FROM pragma_table_info(?) WHERE pk", (table,)).fetchall()
        if [(name.lower(), column_type.upper()) for name, column_type in keys] != [(column, "INTEGER")]:
            return f"table `{table}` lacks its primary key `{column}`"
    return None


def find_lost_writes(db: sqlite3.Connection, acknowledged: Mapping[Watermark, int]) -> str | None:
    """`acknowledged` must have been read before this call, since other processes may be writing."""
    first, last, _, _, _, sequence, *_ = db.execute(_SELECT_BOUNDS, {"stream": STREAM}).fetchone()
    for watermark, actual, description in (
        (Watermark.LAST_RECORD, last or 0, "it ends at record"),
        (Watermark.LAST_INBOX_POSITION, sequence, "its inbox ends at position"),
        (Watermark.FIRST_RECORD, first or 0, "it starts at record"),
    ):
        if actual < acknowledged.get(watermark, actual):
            return f"{description} {actual}, not {acknowledged[watermark]}"
    return None


def find_structural_damage(db: sqlite3.Connection, table: str | None = None) -> str | None:
    """Reads every page of the file, or of `table`."""
    (result,) = db.execute(f"PRAGMA integrity_check({table or 1})").fetchall()[0]
    return None if result == "ok" else " ".join(result.splitlines()[-1:])
