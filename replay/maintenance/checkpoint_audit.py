"""Compares each checkpoint in a replay with the replayed state at that position."""

from typing import NamedTuple

import msgspec

from playhead.aggregates.checkpoint import Checkpoint, capture_checkpoint
from playhead.aggregates.cluster import Cluster, restore_cluster
from playhead.eventlog.checkpoints import get_checkpoint_part
from playhead.events.commit import Commit


class AuditedCheckpoint(NamedTuple):
    version: int  # of its first record
    event: int  # the number of its first event
    time: int
    inbox_position: int
    is_valid: bool


class CheckpointAudit:
    def __init__(self, cluster: Cluster) -> None:
        self.checkpoints: list[AuditedCheckpoint] = []
        self._cluster = cluster
        self._parts: list[str] = []

    def audit_commit(self, record: Commit) -> None:
        """Call this after `record` is applied to the cluster."""
        if (saved := get_checkpoint_part(record)) is None:
            return
        self._parts.append(saved.text)
        if saved.part == saved.parts:
            cluster, earlier_part_count = self._cluster, saved.parts - 1
            start = (cluster.version - earlier_part_count, cluster.position - earlier_part_count)
            self.checkpoints.append(
                AuditedCheckpoint(*start, cluster.now, cluster.inbox_position, self._is_checkpoint_valid())
            )
            self._parts.clear()

    def _is_checkpoint_valid(self) -> bool:
        cluster = self._cluster
        try:
            saved = msgspec.json.decode("".join(self._parts), type=Checkpoint)
            restored = restore_cluster(saved, cluster.version, cluster.epoch)
        except (msgspec.DecodeError, LookupError):
            return False
        restored.position += len(self._parts)
        return capture_checkpoint(restored) == capture_checkpoint(cluster)
