"""Copies a log to another store, or brings an earlier copy up to date.

Records keep their bytes and versions, and inbox records their positions, so the inbox positions in the log
stay valid in the copy. The inbox is copied first, so an interrupted copy is still a valid log.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import msgspec
from eventsourcing.persistence import StoredEvent

from playhead.common.errors import CorruptHistory, PlayheadError
from playhead.eventlog.log import Log
from playhead.eventlog.mapper import COMMIT_TOPIC
from playhead.eventlog.recovery import OnCommit, build_gap_error, read_first_commit
from playhead.eventlog.snapshots import InvalidSnapshot, read_verified_state
from playhead.projections.event_stream import read_log_header
from playhead.replay.maintenance.data_loss import describe_unrecorded_losses

_BYTES_PER_APPEND = 4_000_000
_RECORDS_PER_APPEND = 2000
_INBOX_PAGE_SIZE = 2000


class CopyResult(msgspec.Struct):
    """The counts of what this run added to the target."""

    events: int = 0
    records: int = 0
    inbox_records: int = 0
    snapshots: int = 0


def copy_log(source: Log, target: Log, on_commit: OnCommit | None = None) -> CopyResult:
    """If `source` has lost data that no leader has recorded, this copies what is left and then raises."""
    source.check_integrity()
    read_first_commit(source)
    losses = "; ".join(describe_unrecorded_losses(source))
    try:
        result = _copy_contents(source, target, on_commit)
    except PlayheadError as error:
        if losses:
            raise CorruptHistory(f"{source.location}: {losses}. The copy failed: {error}") from error
        raise
    if losses:
        raise CorruptHistory(f"{source.location}: {losses}. What is left was copied to {target.location}")
    return result


def _copy_contents(source: Log, target: Log, on_commit: OnCommit | None) -> CopyResult:
    target_version, source_version = target.read_last_version(), source.read_last_version()
    source_range, target_range = source.inbox.read_position_range(), target.inbox.read_position_range()
    _check_records(source, target, target_version, source_version)
    _check_inbox(source, target, source_range, target_range, target_version)
    result = CopyResult()
    for page in _read_inbox_pages(source, max(target_range.stop, source_range.start), source_range.stop):
        target.inbox.import_records(page, page[-1][0] + 1)
        result.inbox_records += len(page)
    if target.inbox.read_position_range().stop < source_range.stop:
        target.inbox.import_records([], source_range.stop)
    if target_version < source_version:
        target.acquire_writer_epoch()
        _copy_records(source, target, target_version, source_version, result, on_commit)
    target_headers = set(target.snapshots.list_headers())
    for header in source.snapshots.list_headers():
        if header.version <= source_version and header not in target_headers:
            with suppress(InvalidSnapshot):
                target.snapshots.write_snapshot(header, read_verified_state(source, header))
                result.snapshots += 1
    return result


def _copy_records(
    source: Log,
    target: Log,
    target_version: int,
    source_version: int,
    result: CopyResult,
    on_commit: OnCommit | None,
) -> None:
    version = target_version or source.read_first_version() - 1
    batch: list[StoredEvent] = []
    batch_bytes = 0
    for notification in islice(source.recorder.read_notifications(version), source_version - version):
        commit, raw = source.mapper.to_domain_event(notification), notification.state
        if commit.originator_version != version + 1:
            raise build_gap_error(source, version, commit.originator_version)
        version, batch_bytes = version + 1, batch_bytes + len(raw)
        batch.append(StoredEvent(commit.originator_id, version, COMMIT_TOPIC, raw))
        result.records += 1
        result.events += len(commit.events)
        is_batch_full = batch_bytes >= _BYTES_PER_APPEND or len(batch) >= _RECORDS_PER_APPEND
        if not commit.more and (is_batch_full or version == source_version):
            target.append_raw_records(batch, pruned=not target_version)
            batch, batch_bytes = [], 0
        if on_commit:
            on_commit(commit)
    if batch or version != source_version:
        raise CorruptHistory(f"source log {source.location} is truncated at record {version}")


def _check_records(source: Log, target: Log, target_version: int, source_version: int) -> None:
    if not target_version:
        return
    if target_version < source.read_first_version():
        raise PlayheadError(
            f"{target.location} ends at record {target_version}, which {source.location} has pruned; "
            "copy to a new log"
        )
    # Real timestamps make the last record unique. Two simulations can end with equal records.
    opened_event = read_log_header(source)
    after = (
        max(source.read_first_version(), target.read_first_version()) - 1
        if opened_event and opened_event.source == "simulation"
        else target_version - 1
    )
    pairs = zip(target.read_raw_records(after), source.read_raw_records(after), strict=False)
    if target_version > source_version or any(
        target_data != source_data for target_data, source_data in pairs
    ):
        raise _build_divergence_error(source, target, "records")


def _check_inbox(
    source: Log, target: Log, source_range: range, target_range: range, target_version: int
) -> None:
    """Compare only the last page: records sent directly to `target` are at the end of its inbox."""
    start = max(
        target_range.start, target_range.stop - _INBOX_PAGE_SIZE, source_range.start if target_version else 0
    )
    target_data = [record for page in _read_inbox_pages(target, start, target_range.stop) for record in page]
    source_data = [
        record
        for page in _read_inbox_pages(source, max(start, source_range.start), target_range.stop)
        for record in page
    ]
    if target_range.stop > source_range.stop or target_data != source_data:
        raise _build_divergence_error(source, target, "inbox records")


def _read_inbox_pages(log: Log, position: int, end: int) -> Iterator[list[tuple[int, bytes]]]:
    while position < end and (
        page := [r for r in log.inbox.read_records(position, _INBOX_PAGE_SIZE, 0) if r[0] < end]
    ):
        yield page
        position = page[-1][0] + 1


def _build_divergence_error(source: Log, target: Log, record_kind: str) -> PlayheadError:
    return PlayheadError(
        f"{target.location} has diverged: it has {record_kind} that {source.location} does not. "
        f"Either it was written to, or {source.location} has lost them; copy to a new log"
    )
