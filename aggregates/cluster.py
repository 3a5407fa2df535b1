"""The Cluster aggregate: the root of all state, whose stored events are commits."""

from __future__ import annotations

from eventsourcing.domain import BaseAggregate

from playhead.aggregates.checkpoint import Checkpoint
from playhead.aggregates.handlers.dispatch import HANDLERS
from playhead.aggregates.restore import load_checkpoint
from playhead.aggregates.state import ClusterState
from playhead.common.errors import CorruptHistory
from playhead.events.commit import STREAM, AnyEvent, Commit


class Cluster(ClusterState, BaseAggregate[str]):
    """`version` counts stored records. To replay, call `commit.mutate(cluster)` for each in order."""

    def __init__(self) -> None:
        self.__base_init__(STREAM, 0, 0)  # type: ignore[arg-type]
        ClusterState.__init__(self)

    @classmethod
    def create_empty(cls) -> Cluster:
        cluster = cls.__new__(cls)
        Cluster.__init__(cluster)  # the library generates an __init__ for each subclass
        return cluster

    def __repr__(self) -> str:
        return f"<Cluster at event {self.position}>"

    def apply_event(self, event: AnyEvent) -> None:
        """Every change of the state goes through this method."""
        self.position += 1
        HANDLERS[type(event)](self, event)

    def apply_commit(self, commit: Commit) -> None:
        if commit.first != self.position + 1:
            raise CorruptHistory(f"the log has a gap: event {commit.first} follows event {self.position}")
        if commit.epoch < self.epoch or commit.timestamp < self.now:
            raise CorruptHistory(
                f"commit at event {commit.first} is out of order: epoch={commit.epoch} "
                f"(previous {self.epoch}), timestamp={commit.timestamp} (previous {self.now})"
            )
        self.epoch, self.now = commit.epoch, commit.timestamp
        apply_event = self.apply_event
        try:
            for event in commit.events:
                apply_event(event)
        except (LookupError, CorruptHistory) as error:
            raise CorruptHistory(f"event {self.position} cannot be applied: {error!r}") from error


def restore_cluster(saved: Checkpoint, version: int, epoch: int) -> Cluster:
    """Build the cluster from `saved`, which was captured after the record `version`."""
    cluster = Cluster.create_empty()
    cluster.version, cluster.epoch = version, epoch
    load_checkpoint(cluster, saved)
    return cluster
