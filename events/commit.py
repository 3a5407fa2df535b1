"""The stored record type, and the union of the events that it can contain."""

from typing import Any

import msgspec
from eventsourcing.domain import CanMutateAggregate

from playhead.events import applications, checkpoints, cluster, gangs, nodes, pods, queues, storage, store

FORMAT = 2  # the format written; each record stores its own, and all earlier formats are readable
STREAM = "cluster"

AnyEvent = (
    cluster.LogOpened
    | cluster.FormatUpgraded
    | cluster.TermStarted
    | cluster.SettingsChanged
    | cluster.NamespaceChanged
    | cluster.BudgetChanged
    | cluster.DeviceResourcesChanged
    | cluster.InboxRead
    | cluster.RecordRefused
    | cluster.ObservationRefused
    | cluster.EndedForgotten
    | store.InboxRecordsLost
    | store.LogRecordsLost
    | checkpoints.CheckpointSaved
    | queues.QueuesConfigured
    | queues.ConfigRefused
    | queues.QueueCreated
    | queues.QueueQuotaChanged
    | queues.QueueOverMax
    | queues.QueueRemoved
    | queues.WaitExplained
    | queues.WaitEnded
    | nodes.NodeAdded
    | nodes.NodeChanged
    | nodes.NodeRemoved
    | applications.ApplicationSubmitted
    | applications.ApplicationPlaced
    | applications.ApplicationWithdrawn
    | applications.ApplicationStateChanged
    | pods.ShapeDefined
    | pods.PodSubmitted
    | pods.PodChanged
    | pods.PodAllocated
    | pods.PodBound
    | pods.AllocationRecalled
    | pods.AllocationReleased
    | pods.PodFailed
    | pods.PodFinished
    | pods.PodPreempted
    | pods.PodNominated
    | pods.NominationEnded
    | pods.RoomReserved
    | pods.ReservationDropped
    | storage.StorageChanged
    | storage.ClaimAssigned
    | gangs.GangDeclared
    | gangs.SucceededMembersChanged
    | gangs.GangPhaseChanged
    | gangs.RoomHeld
    | gangs.HoldReleased
    | gangs.PooledRoomChanged
)


class Commit(msgspec.Struct, CanMutateAggregate[str], frozen=True):
    """One stored record. A large commit spans several, each but the last marked `more`."""

    format: int
    originator_id: str = msgspec.field(name="stream")
    originator_version: int = msgspec.field(name="version")  # records count 1, 2, 3
    epoch: int  # the term of the leader that wrote it
    timestamp: int = msgspec.field(name="time")  # type: ignore[assignment]
    first: int  # the number of its first event; events count 1, 2, 3 through the whole log
    more: bool
    events: list[AnyEvent]

    @property
    def last(self) -> int:
        return self.first + len(self.events) - 1

    def apply(self, aggregate: Any) -> None:
        aggregate.apply_commit(self)
