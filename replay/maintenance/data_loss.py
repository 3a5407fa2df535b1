"""Describes the data that a store has lost, for `verify` and `copy`."""

from collections.abc import Iterator

from playhead.aggregates.cluster import Cluster
from playhead.eventlog.inbox_reader import describe_inbox_loss, find_inbox_loss
from playhead.eventlog.log import Log, TopicIds
from playhead.eventlog.recovery import rebuild_state
from playhead.eventlog.rollback import describe_rollback, find_rollback, read_evidence
from playhead.events.commit import Commit
from playhead.events.store import InboxRecordsLost, LogRecordsLost
from playhead.projections.event_stream import read_log_header


def describe_recorded_losses(commit: Commit) -> Iterator[str]:
    for event_number, event in enumerate(commit.events, commit.first):
        if type(event) is InboxRecordsLost:
            yield f"event {event_number}: {describe_inbox_loss(event)}"
        elif type(event) is LogRecordsLost:
            yield f"event {event_number}: {describe_rollback(event)}"


def describe_unrecorded_losses(log: Log, cluster: Cluster | None = None) -> Iterator[str]:
    """Yield the losses that no leader has recorded yet. `cluster` is a recent state, which saves a replay."""
    evidence = read_evidence(log)
    last_commit = log.read_record(log.read_last_version())
    last_event = last_commit.last if last_commit else 0
    if find_rollback(evidence, last_event):
        cluster = cluster or rebuild_state(log)
        if rollback := find_rollback(evidence, max(last_event, cluster.position), cluster.max_lost_event):
            yield f"{describe_rollback(rollback)}; it now ends at event {last_event}"
    if (opened_event := read_log_header(log)) and opened_event.source == "producers":
        cluster = cluster or rebuild_state(log)
        ids = log.read_topic_ids()
        if ids == TopicIds() and not cluster.inbox_fingerprint and not log.inbox.read_position_range().stop:
            return  # a format 1 file whose inbox has never held a record verified with any position
        loss = find_inbox_loss(log, cluster, ids)
        # A concurrent prune past `cluster.version` deletes inbox records that were read since.
        if loss and log.read_first_version() <= cluster.version:
            yield describe_inbox_loss(loss)
