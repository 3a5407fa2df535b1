"""Reads a period of a log as a trace: selects its initial state and commits, and removes clock steps."""

from collections.abc import Iterable, Iterator

import msgspec

from playhead.aggregates.checkpoint import capture_checkpoint
from playhead.aggregates.clock_step import get_clock_step
from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput
from playhead.eventlog.checkpoints import is_checkpoint_start
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import read_contiguous_commits, read_first_and_last_commit, rebuild_state_at
from playhead.events import cluster as cluster_events
from playhead.events.commit import Commit
from playhead.replay.log_position import LogPosition, resolve_event_number, resolve_timestamp
from playhead.replay.whatif.trace import (
    Trace,
)
from playhead.replay.whatif.trace_builder import TraceBuilder


def read_trace(log: Log, since: LogPosition | None = None, until: LogPosition | None = None) -> Trace:
    """Run times are measured on the whole log, including pods that finish after `until`."""
    last_event = resolve_event_number(log, until)
    end = min(resolve_timestamp(log, until), resolve_timestamp(log, None))
    cluster, start = _load_initial_state(log, since)
    if until is not None and (end < start or last_event < max(cluster.position, 1)):
        raise BadInput("--to is before --from" if since else f"--to is before the start of {log.location}")
    if until is None and (last_commit := read_first_and_last_commit(log)[1].timestamp) > start:
        end = last_commit  # time after the last commit would lower the utilisation
    checkpoint = msgspec.json.encode(capture_checkpoint(cluster)) if cluster.source else None
    builder = TraceBuilder(cluster, trace := Trace("", start, end, checkpoint))
    for commit in _remove_clock_steps(read_contiguous_commits(log, cluster.version), trace):
        if commit.first > last_event and not builder.live_pods:
            break
        builder.apply_commit(commit, last_event)
    return builder.finalize_trace()


def _remove_clock_steps(commits: Iterable[Commit], trace: Trace) -> Iterator[Commit]:
    """Yield `commits` with every clock step subtracted from their timestamps, and adjust `trace.end`."""
    skipped, epoch, end = 0, 0, trace.end
    for commit in commits:
        if commit.epoch != epoch and (step := get_clock_step(commit)):
            step_start = commit.timestamp - step
            skipped += step
            trace.end -= max(min(commit.timestamp, end) - step_start, 0)
            events = [
                cluster_events.TermStarted(event.leader)
                if isinstance(event, cluster_events.TermStarted)
                else event
                for event in commit.events
            ]
            commit = msgspec.structs.replace(commit, events=events)
        epoch = commit.epoch
        yield msgspec.structs.replace(commit, timestamp=commit.timestamp - skipped) if skipped else commit


def _load_initial_state(log: Log, since: LogPosition | None) -> tuple[Cluster, int]:
    """Return the state and time at `since`, rounded up to a commit boundary or a pruned log's checkpoint."""
    first_record, _ = read_first_and_last_commit(log)
    event_number = resolve_event_number(log, since) if since else 0
    if event_number < first_record.first and not is_checkpoint_start(first_record):
        return Cluster.create_empty(), first_record.timestamp
    cluster = rebuild_state_at(log, event=event_number) if event_number >= first_record.first else None
    version = cluster.version if cluster else first_record.originator_version
    commit = next(record for record in log.read_commits(after=version - 1) if not record.more)
    if cluster is None or cluster.position != commit.last:
        cluster = rebuild_state_at(log, event=commit.last)
    start = max(cluster.now, resolve_timestamp(log, since) if since else 0)
    next_commit = next(log.read_commits(after=cluster.version), None)
    if next_commit and start > next_commit.timestamp - get_clock_step(next_commit):
        # `since` is inside a clock step, so the period starts where the step ends.
        return rebuild_state_at(log, event=next_commit.last), next_commit.timestamp
    return cluster, start
