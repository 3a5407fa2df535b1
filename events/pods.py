"""Input events and decisions about pods. `pod` is the Kubernetes UID, or the producer's name for the pod."""

from typing import Literal

from playhead.common.quantities import Resources
from playhead.events.base import Event, Labels, Value
from playhead.events.shapes import Shape

Outcome = Literal["Succeeded", "Failed", "Deleted", "NodeLost", "Preempted"]


class Owner(Value, frozen=True):
    """The controller of a pod."""

    kind: str
    name: str
    uid: str = ""


class ShapeDefined(Event, frozen=True, tag="ShapeDefined"):
    shape: int
    spec: Shape


class PodSubmitted(Event, frozen=True, tag="PodSubmitted"):
    """A pod with no `app` belongs to another scheduler: it uses node capacity but no quota."""

    pod: str
    shape: int
    app: str | None = None
    name: str = ""  # empty when it is the same as `pod`
    namespace: str = "default"
    labels: Labels = {}
    owner: Owner | None = None
    task_group: str = ""
    terminating: bool = False


class PodChanged(Event, frozen=True, tag="PodChanged"):
    pod: str
    shape: int
    labels: Labels = {}
    terminating: bool = False


class PodAllocated(Event, frozen=True, tag="PodAllocated"):
    """Playhead chose a node. On Kubernetes the allocation is unconfirmed until `PodBound`."""

    pod: str
    node: str


class PodBound(Event, frozen=True, tag="PodBound"):
    """The source reports the pod on `node`, whichever scheduler bound it."""

    pod: str
    node: str


class AllocationRecalled(Event, frozen=True, tag="AllocationRecalled"):
    """Revokes an unconfirmed allocation. Its resources stay in use while a binding can still succeed."""

    pod: str
    cause: str


class AllocationReleased(Event, frozen=True, tag="AllocationReleased"):
    """No binding of a revoked allocation can succeed any more. The pod is retried from `retry_at`."""

    pod: str
    retry_at: int = 0


class PodFailed(Event, frozen=True, tag="PodFailed"):
    """Playhead failed a pod that has no node, because its application was rejected or failed."""

    pod: str


class PodFinished(Event, frozen=True, tag="PodFinished"):
    pod: str
    outcome: Outcome = "Succeeded"


class RoomReserved(Event, frozen=True, tag="RoomReserved"):
    """Reserves the resources in `rooms` on each node for the pod or its gang, as they become available.

    It replaces the pod's earlier reservation, and ends when the pod is no longer pending.
    """

    pod: str
    rooms: tuple[tuple[str, Resources], ...]
    since: int
    moves: int = 0
    for_preemption: bool = False


class ReservationDropped(Event, frozen=True, tag="ReservationDropped"):
    pod: str


class PodPreempted(Event, frozen=True, tag="PodPreempted"):
    """The pod must be evicted. It keeps its resources until its source reports it finished."""

    pod: str
    by: str  # the preemptor pod; empty for quota preemption, and in shadow mode
    message: str


class PodNominated(Event, frozen=True, tag="PodNominated"):
    """Another scheduler nominated `node` for its unbound pod. It replaces the pod's earlier nomination."""

    pod: str
    node: str
    shape: int
    name: str = ""
    namespace: str = "default"
    labels: Labels = {}


class NominationEnded(Event, frozen=True, tag="NominationEnded"):
    pod: str
    node: str
