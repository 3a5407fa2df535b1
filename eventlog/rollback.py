"""Detects a rollback of the log from the event numbers in lease records, snapshots and the state topic."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from playhead.common.errors import PlayheadError
from playhead.eventlog.log import Log, LogUnavailable
from playhead.events.commit import Commit
from playhead.events.store import LogRecordsLost

_EVIDENCE_NAMES = {
    "Memory": "a running process",
    "Lease": "a lease record",
    "Snapshot": "a snapshot",
    "StateTopic": "the state topic",
}


class _LeaseRecord(msgspec.Struct):
    event: int = 0


class _StateRecord(msgspec.Struct):
    submission: int = 0


def read_evidence(log: Log) -> list[LogRecordsLost]:
    """Each item is a loss if the log, read afterwards, ends before its `acknowledged_event`."""
    evidence: list[LogRecordsLost] = []
    for read_source in (_read_lease_evidence, _read_snapshot_evidence, _read_state_evidence):
        try:
            evidence += read_source(log)
        except LogUnavailable:
            raise
        except PlayheadError:  # a source that is damaged, or that this user may not read, proves nothing
            continue
    return evidence


def find_rollback(
    evidence: list[LogRecordsLost], last_event: int, reported_event: int = 0
) -> LogRecordsLost | None:
    """Snapshots and states outlast a reported loss, so they count only above `reported_event`."""
    losses = (
        item
        for item in evidence
        if item.acknowledged_event > max(last_event, 0 if item.evidence == "Lease" else reported_event)
    )
    return max(losses, key=lambda loss: loss.acknowledged_event, default=None)


def is_commit_lost(log: Log, commit: Commit) -> bool:
    """Whether `commit`, which was once stored, is missing or replaced. A pruned one is not lost."""
    stored = log.read_record(commit.originator_version)
    if stored is None:
        return log.read_first_version() <= commit.originator_version
    return (stored.epoch, stored.timestamp, stored.last) != (commit.epoch, commit.timestamp, commit.last)


def describe_rollback(loss: LogRecordsLost) -> str:
    return (
        f"the log has lost acknowledged records: {_EVIDENCE_NAMES[loss.evidence]} shows that it had reached "
        f"event {loss.acknowledged_event} before it was rolled back, truncated or recreated"
    )


def _read_lease_evidence(log: Log) -> Iterator[LogRecordsLost]:
    """Use only the latest record: a leader that has reported a loss continues with lower event numbers."""
    for record in reversed(log.read_recent_values("lease")):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            if event := msgspec.json.decode(record, type=_LeaseRecord).event:
                yield LogRecordsLost(event, "Lease")
                return


def _read_snapshot_evidence(log: Log) -> Iterator[LogRecordsLost]:
    if headers := log.snapshots.list_headers():
        yield LogRecordsLost(max(header.position for header in headers), "Snapshot")


def _read_state_evidence(log: Log) -> Iterator[LogRecordsLost]:
    for record in log.read_recent_values("apps"):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            yield LogRecordsLost(msgspec.json.decode(record, type=_StateRecord).submission, "StateTopic")
