"""Appends a checkpoint, then drops the history before the newest checkpoint that is old enough."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import msgspec

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import CorruptHistory, PlayheadError
from playhead.eventlog.checkpoints import build_checkpoint_commit, get_checkpoint_part
from playhead.eventlog.factory import open_lease_store
from playhead.eventlog.inbox_reader import find_inbox_loss
from playhead.eventlog.lease.elector import hold_lease
from playhead.eventlog.log import AppendFailed, Log
from playhead.eventlog.recovery import OnCommit, apply_new_commits, read_first_and_last_commit
from playhead.events.base import SECOND
from playhead.events.commit import Commit
from playhead.replay.maintenance.checkpoint_audit import AuditedCheckpoint, CheckpointAudit

MAX_APPEND_ATTEMPTS = 5


class PruneResult(msgspec.Struct, frozen=True):
    checkpoint: int  # the first event of the newest checkpoint
    first_event: int  # the first that is retained
    dropped_events: int
    dropped_records: int


def prune_log(
    log: Log, is_eligible: Callable[[AuditedCheckpoint], bool], on_commit: OnCommit | None = None
) -> PruneResult:
    """Cut at the newest checkpoint that `is_eligible` accepts.

    The new checkpoint replaces the history, so it comes from a full replay and never from a snapshot.
    """
    first_commit, _ = read_first_and_last_commit(log)
    cluster = Cluster.create_empty()
    audit = CheckpointAudit(cluster)

    def handle_commit(commit: Commit) -> None:
        audit.audit_commit(commit)
        if on_commit:
            on_commit(commit)

    apply_new_commits(cluster, log, handle_commit)
    if not ((last_commit := log.read_record(cluster.version)) and get_checkpoint_part(last_commit)):
        # On a full disk, this makes space for the new checkpoint.
        if (existing := next(filter(is_eligible, reversed(audit.checkpoints)), None)) and existing.is_valid:
            _drop_history(log, existing, cluster)
        apply_new_commits(cluster, log, handle_commit)  # before the leader is paused
        # A checkpoint that frees nothing must not use up the reserve.
        planned = AuditedCheckpoint(
            cluster.version + 1, cluster.position + 1, cluster.now, cluster.inbox_position, True
        )
        open_store = partial(open_lease_store, log.location)
        # Without the lease, a standby would fence this process while a large state is encoded.
        with log.use_reserve() if is_eligible(planned) else nullcontext(), hold_lease(open_store, "prune"):
            _append_checkpoint(log, cluster, handle_commit)
        apply_new_commits(cluster, log, handle_commit)
    latest_checkpoint_event = audit.checkpoints[-1].event
    start = next(filter(is_eligible, reversed(audit.checkpoints)), None)
    if start is None:
        return PruneResult(latest_checkpoint_event, first_commit.first, 0, 0)
    if not start.is_valid:
        raise CorruptHistory(
            f"the checkpoint at event {start.event} differs from the replayed state; nothing was dropped"
        )
    _drop_history(log, start, cluster)
    return PruneResult(
        latest_checkpoint_event,
        start.event,
        start.event - first_commit.first,
        start.version - first_commit.originator_version,
    )


def compute_retention_cutoff(log: Log, keep_seconds: float) -> float:
    """Return the Unix time `keep_seconds` before the last commit, or before now if that is earlier.

    Either this host's clock or the log's may be ahead, and neither must shorten the retention.
    """
    _, last_commit = read_first_and_last_commit(log)
    return min(time.time(), last_commit.timestamp / SECOND) - keep_seconds


def _drop_history(log: Log, start: AuditedCheckpoint, cluster: Cluster) -> None:
    with log.use_reserve():
        log.delete_records_before(start.version)
        log.snapshots.delete_snapshots_before(start.version)
        # The checkpoint's position may refer to an earlier inbox, and cover unread records of this one.
        if not find_inbox_loss(log, cluster, log.read_topic_ids()):
            log.inbox.delete_records_before(min(start.inbox_position, cluster.inbox_position))


def _append_checkpoint(log: Log, cluster: Cluster, handle_commit: OnCommit) -> None:
    """Retry if fenced: the previous lease holder may still acquire the writer epoch."""
    for attempt in range(1, MAX_APPEND_ATTEMPTS + 1):
        log.acquire_writer_epoch()
        apply_new_commits(cluster, log, handle_commit)
        try:
            log.append_commits(build_checkpoint_commit(cluster))
            break
        except AppendFailed as error:
            if attempt == MAX_APPEND_ATTEMPTS:
                raise PlayheadError(
                    f"no new checkpoint was confirmed in {MAX_APPEND_ATTEMPTS} attempts, "
                    f"and nothing was dropped after the existing ones: {error}"
                ) from error
