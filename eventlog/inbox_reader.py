"""Reads the inbox, and detects when it no longer continues where the log says that reading stopped."""

import time
from bisect import bisect_left
from math import inf
from typing import NamedTuple
from zlib import crc32

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import CorruptHistory
from playhead.eventlog.log import DamagedInboxRecord, Log, LogUnavailable, TopicIds
from playhead.events.cluster import InboxRead
from playhead.events.store import InboxFingerprint, InboxRecordsLost
from playhead.inputs.producer.sequence import read_producer_sequence


class InboxBatch(NamedTuple):
    records: list[tuple[int, bytes]]
    fingerprint: InboxFingerprint | None = None  # for the position after `records`
    event: InboxRecordsLost | InboxRead | None = None  # to record before `records`


class InboxReader:
    """For one term. Raises `LogUnavailable` if a topic id changes; the next term reports the loss."""

    def __init__(self, log: Log) -> None:
        self.topic_ids = log.read_topic_ids()
        self._log = log
        self._last_read_time = -inf

    def read_batch(self, cluster: Cluster, limit: int, timeout: float) -> InboxBatch:
        log, position, ids = self._log, cluster.inbox_position, self.topic_ids
        try:
            records = log.inbox.read_records(position, limit, timeout)
        except DamagedInboxRecord as error:
            if not (records := error.preceding_records):
                no_checksum = _build_fingerprint(None, ids)
                damage = InboxRecordsLost("Damaged", error.position, error.position + 1, no_checksum)
                return InboxBatch([], event=find_inbox_loss(log, cluster, ids, error.position) or damage)
        except CorruptHistory:
            self._check_topic_ids()
            if loss := find_inbox_loss(log, cluster, ids, position + 1):
                return InboxBatch([], event=loss)
            raise
        # Check after the read, to cover a change made just before it.
        is_check_due = time.monotonic() - self._last_read_time >= log.min_restart_seconds
        if records or is_check_due:
            self._check_topic_ids()
        if is_check_due:
            stop = records[-1][0] if records else None
            loss = find_inbox_loss(log, cluster, ids, stop)
            if loss:  # the records before a deleted range are returned first
                end = loss.expected_position if loss.cause == "Deleted" else 0
                if not (records := [record for record in records if record[0] < end]):
                    return InboxBatch([], event=loss)
        self._last_read_time = time.monotonic()
        if records:
            return InboxBatch(records, _build_fingerprint(crc32(records[-1][1]), ids))
        recorded = cluster.inbox_fingerprint or InboxFingerprint()
        current = _build_fingerprint(recorded.checksum, ids)
        # A new or copied log records its topics at once, in case the inbox is lost before the first read.
        return InboxBatch([], event=None if current == recorded else InboxRead(position, fingerprint=current))

    def _check_topic_ids(self) -> None:
        try:
            ids = self._log.read_topic_ids()
        except LogUnavailable:  # one broker's failure must not end the term; a later check finds a change
            return
        if ids != self.topic_ids:
            raise LogUnavailable(f"a topic of {self._log.location} was deleted or recreated")


def find_inbox_loss(
    log: Log, cluster: Cluster, ids: TopicIds, stop: int | None = None
) -> InboxRecordsLost | None:
    """Return the first loss that `cluster` has not recorded. Unread records are checked up to `stop`."""
    position, recorded = cluster.inbox_position, cluster.inbox_fingerprint or InboxFingerprint()
    no_checksum = _build_fingerprint(None, ids)
    if ids.inbox is None:
        was_used = position or recorded.inbox_id
        return InboxRecordsLost("Recreated", position, 0, no_checksum) if was_used else None
    span = log.inbox.read_position_range()
    # A copy has new topics for both, and only its content can be compared.
    if recorded.log_id == ids.log and recorded.inbox_id != ids.inbox:
        return InboxRecordsLost("Recreated", position, span.start, no_checksum)
    if not _is_position_intact(log, cluster, span, position, recorded.checksum):
        resume_position, checksum = _find_resume_position(log, cluster, span)
        return InboxRecordsLost("Truncated", position, resume_position, _build_fingerprint(checksum, ids))
    if deleted := log.inbox.find_deleted_range(range(position, span.stop if stop is None else stop)):
        return InboxRecordsLost("Deleted", deleted.start, deleted.stop, no_checksum)
    return None


def describe_inbox_loss(loss: InboxRecordsLost) -> str:
    if loss.cause == "Damaged":
        return f"inbox record {loss.expected_position} differs from its checksum, and was skipped"
    if loss.cause == "Deleted":
        positions = f"{loss.expected_position} to {loss.position - 1}"
        return f"inbox records at positions {positions} were deleted before they were read, and are lost"
    change = "deleted or recreated" if loss.cause == "Recreated" else "truncated or replaced"
    return (
        f"the inbox was {change} after it had been read up to position {loss.expected_position}: "
        f"any unread records are lost, and reading resumes at position {loss.position}"
    )


def _build_fingerprint(checksum: int | None, ids: TopicIds) -> InboxFingerprint:
    return InboxFingerprint(checksum, ids.log or "", ids.inbox or "")


def _is_position_intact(log: Log, cluster: Cluster, span: range, position: int, checksum: int | None) -> bool:
    """Return False if the record before `position` is known to differ from the one that was read."""
    if position > span.stop:
        return False
    try:
        if position <= span.start or (record := log.inbox.read_record(position - 1)) is None:
            return True
    except DamagedInboxRecord:
        return True
    if checksum is not None:
        return crc32(record) == checksum
    # Format 1 has no checksum, but the state has the producer of every record that was read.
    producer, _ = read_producer_sequence(record)
    return producer is None or producer in cluster.producers


def _find_resume_position(log: Log, cluster: Cluster, span: range) -> tuple[int, int | None]:
    """Return the end of the last batch that the inbox still holds, and its checksum."""
    batches: list[tuple[int, int]] = []
    for commit in log.read_commits():
        for event in commit.events:
            if type(event) is InboxRecordsLost:
                batches = [batch for batch in batches if batch[0] <= event.position]
            elif type(event) is InboxRead and event.fingerprint and event.fingerprint.checksum is not None:
                batches.append((event.position, event.fingerprint.checksum))
    batches = [batch for batch in batches if batch[0] > span.start]
    match_count = bisect_left(
        batches, True, key=lambda batch: not _is_position_intact(log, cluster, span, *batch)
    )
    return batches[match_count - 1] if match_count else (span.start, None)
