"""Rebuilds the state from the log, for the leader, standbys and all tools."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from math import inf

from msgspec.structs import replace

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput, CorruptHistory
from playhead.eventlog.checkpoints import get_checkpoint_part, is_checkpoint_start
from playhead.eventlog.log import Log
from playhead.eventlog.snapshots import load_latest_snapshot
from playhead.events.base import SECOND
from playhead.events.commit import Commit

OnCommit = Callable[[Commit], None]


def apply_new_commits(cluster: Cluster, log: Log, on_commit: OnCommit | None = None) -> None:
    for commit in log.read_commits(after=cluster.version):
        apply_commit(cluster, commit, log)
        if on_commit:
            on_commit(commit)


def apply_commit(cluster: Cluster, commit: Commit, log: Log) -> None:
    """Apply `commit`. If the records before it were pruned, reset `cluster` and start at the checkpoint."""
    if commit.originator_version != cluster.version + 1:
        if not is_checkpoint_start(commit) or log.read_first_version() != commit.originator_version:
            raise build_gap_error(log, cluster.version, commit.originator_version)
        Cluster.__init__(cluster)
        cluster.version, cluster.position = commit.originator_version - 1, commit.first - 1
    commit.mutate(cluster)


def read_contiguous_commits(log: Log, after: int) -> Iterator[Commit]:
    """Yield the records after version `after`. Raise `CorruptHistory` at a gap, even before a checkpoint."""
    for expected_version, record in enumerate(log.read_commits(after), after + 1):
        if record.originator_version != expected_version:
            raise build_gap_error(log, expected_version - 1, record.originator_version)
        yield record


def build_gap_error(log: Log, after: int, actual_version: int) -> CorruptHistory:
    cause = "" if after else ", and is not a checkpoint to start from"
    return CorruptHistory(f"{log.location} has a gap: record {actual_version} follows {after}{cause}")


def read_first_commit(log: Log) -> Commit | None:
    """Return the first record, or None if there is none. It must be version 1 or start a checkpoint."""
    first_commit = log.read_record(log.read_first_version())
    if first_commit and first_commit.originator_version != 1 and not is_checkpoint_start(first_commit):
        raise build_gap_error(log, 0, first_commit.originator_version)
    return first_commit


def read_first_and_last_commit(log: Log) -> tuple[Commit, Commit]:
    """Raise `BadInput` if the log is empty."""
    first_commit, last_commit = read_first_commit(log), log.read_record(log.read_last_version())
    if first_commit is None or last_commit is None:
        raise BadInput(f"{log.location} is empty")
    return first_commit, last_commit


def rebuild_state(log: Log, on_commit: OnCommit | None = None, *, snapshots: bool = True) -> Cluster:
    """Return the current state. `on_commit` is called only for the records after the restored snapshot."""
    with pause_garbage_collection():
        cluster = load_latest_snapshot(log) if snapshots else None
        if cluster is None:
            cluster = Cluster.create_empty()
        else:
            read_first_commit(log)
        apply_new_commits(cluster, log, on_commit)
    return cluster


def rebuild_state_at(log: Log, *, event: int | None = None, time: int | None = None) -> Cluster:
    """Return the state just after `event`, or after the last commit at or before `time` (microseconds).

    A state inside a commit is read-only: no further records can be applied to it.
    """
    if (event is None) == (time is None):
        raise ValueError(f"exactly one of `event` and `time` is required; got event={event}, time={time}")
    check_position_in_range(log, event, time)
    last_event, last_time = (inf if bound is None else bound for bound in (event, time))
    with pause_garbage_collection():
        cluster = (
            load_latest_snapshot(
                log, lambda header: header.position <= last_event and header.time <= last_time
            )
            or Cluster.create_empty()
        )
        apply_commits_until(cluster, log, last_event, last_time)
    return cluster


def apply_commits_until(
    cluster: Cluster, log: Log, event: float, time: float = inf, on_commit: OnCommit | None = None
) -> None:
    """Like `apply_new_commits`, but stop after `event`, even inside a record, or after `time`."""
    for commit in log.read_commits(after=cluster.version):
        if commit.first > event or commit.timestamp > time:
            break
        if commit.last > event:
            commit = replace(commit, events=commit.events[: int(event) - commit.first + 1])
        apply_commit(cluster, commit, log)
        if on_commit:
            on_commit(commit)


def check_position_in_range(log: Log, event: int | None, time: int | None) -> None:
    first_commit, last_commit = read_first_and_last_commit(log)
    saved = get_checkpoint_part(first_commit)
    earliest_event = first_commit.first + saved.parts - 1 if saved else 0
    if event is not None and not earliest_event <= event <= last_commit.last:
        problem = "has been pruned from" if 0 <= event < earliest_event else "is not in"
        raise BadInput(
            f"event {event} {problem} {log.location}, which has events "
            f"{earliest_event or 1} to {last_commit.last}"
        )
    if time is not None and time < first_commit.timestamp:
        start = (
            datetime.fromtimestamp(first_commit.timestamp / SECOND, UTC).isoformat().replace("+00:00", "Z")
        )
        raise BadInput(f"{log.location} {'has been pruned, and ' if saved else ''}begins later, at {start}")


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """A replay allocates millions of long-lived objects, which the cycle collector would scan repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.freeze()  # together, these move everything to the oldest generation without a scan
            gc.unfreeze()
            gc.enable()
