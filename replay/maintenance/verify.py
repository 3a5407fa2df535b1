"""Replays a log from its start, and checks the invariants, the snapshots and the checkpoints."""

import msgspec

from playhead.aggregates.checkpoint import capture_checkpoint, compute_state_digest
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.invariants import find_invariant_violations
from playhead.common.errors import CorruptHistory
from playhead.eventlog import snapshots
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import OnCommit, apply_new_commits
from playhead.eventlog.snapshot_store import SnapshotHeader
from playhead.events.commit import AnyEvent, Commit
from playhead.events.gangs import RoomHeld
from playhead.events.pods import PodAllocated
from playhead.replay.maintenance.checkpoint_audit import CheckpointAudit
from playhead.replay.maintenance.data_loss import describe_recorded_losses, describe_unrecorded_losses

MAX_REPORTED_ERRORS = 100  # one wrong event can make every later check fail


class VerificationResult(msgspec.Struct):
    events: int = 0  # those replayed
    snapshots: int = 0
    outdated_snapshots: int = 0
    checkpoints: int = 0
    digest: str | None = None  # None if the replay could not reach the end
    faults: list[str] = []

    def add_error(self, text: str) -> None:
        if len(self.faults) < MAX_REPORTED_ERRORS:
            self.faults.append(text)


class _CheckedCluster(Cluster):
    result: VerificationResult

    def apply_event(self, event: AnyEvent) -> None:
        if type(event) is PodAllocated:
            self._check_fit(f"pod {event.pod}", self.pods[event.pod].shape.id, event.node)
        elif type(event) is RoomHeld:
            self._check_fit(f"a placeholder of application {event.app}", event.shape, event.node)
        super().apply_event(event)

    def _check_fit(self, subject: str, shape_id: int, node_name: str) -> None:
        node = self.nodes.get(node_name)
        if (
            node is None
            or node.spec is None
            or not self.shapes.by_id[shape_id].fits_capacity(node.capacity - node.used)
        ):
            self.result.add_error(f"event {self.position + 1}: {subject} does not fit node {node_name}")


def verify_log(log: Log, on_commit: OnCommit | None = None) -> VerificationResult:
    result, cluster = VerificationResult(), _CheckedCluster.create_empty()
    assert isinstance(cluster, _CheckedCluster)
    cluster.result = result
    unchecked_headers = {header.version: header for header in log.snapshots.list_headers()}
    audit, policy = CheckpointAudit(cluster), snapshots.SnapshotPolicy()

    def check_invariants() -> None:
        for violation in find_invariant_violations(cluster):
            result.add_error(f"event {cluster.position}: {violation}")

    def check_commit(commit: Commit) -> None:
        result.events += len(commit.events)
        audit.audit_commit(commit)
        for loss in describe_recorded_losses(commit):
            result.add_error(loss)
        if header := unchecked_headers.pop(cluster.version, None):
            _check_snapshot(log, header, cluster, result)
        if not commit.more and policy.advance_if_due(cluster):
            check_invariants()
        if on_commit:
            on_commit(commit)

    try:
        log.check_integrity()
    except CorruptHistory as error:
        result.add_error(str(error))
    try:
        apply_new_commits(cluster, log, check_commit)
        for loss in describe_unrecorded_losses(log, cluster):
            result.add_error(loss)
    except CorruptHistory as error:
        result.add_error(str(error))
    else:
        check_invariants()
        result.digest = compute_state_digest(cluster)
        if any(version > cluster.version for version in unchecked_headers):
            result.add_error(
                f"there is a snapshot at record {max(unchecked_headers)}, past the end of the log"
            )
    result.checkpoints = len(audit.checkpoints)
    for checkpoint in audit.checkpoints:
        if not checkpoint.is_valid:
            result.add_error(f"the checkpoint at event {checkpoint.event} differs from the replayed state")
    return result


def _check_snapshot(log: Log, header: SnapshotHeader, cluster: Cluster, result: VerificationResult) -> None:
    result.snapshots += 1
    try:
        restored = snapshots.load_snapshot(log, header)
        if (restored.epoch, capture_checkpoint(restored)) != (cluster.epoch, capture_checkpoint(cluster)):
            raise snapshots.InvalidSnapshot("it differs from the replayed state")
    except snapshots.OutdatedSnapshot:
        result.outdated_snapshots += 1
    except snapshots.InvalidSnapshot as error:
        result.add_error(f"the snapshot at record {header.version} (event {cluster.position}): {error}")
