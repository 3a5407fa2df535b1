"""The JSON schema of `why`. Resource amounts are Kubernetes quantity strings."""

from datetime import datetime
from typing import Literal

import msgspec

from playhead.common.errors import BadInput

SubjectKind = Literal["app", "pod"]


class Moment(msgspec.Struct, frozen=True):
    """One timeline entry."""

    event: int
    time: datetime
    kind: str
    text: str


class Shortfall(msgspec.Struct, frozen=True):
    resource: str  # or "applications"
    max: str
    used: str
    needed: str
    max_needed: str
    nominated: str = "0"  # for preemptors whose victims are still in `used`


class Holder(msgspec.Struct, frozen=True):
    app: str | None  # None for other schedulers' pods
    queue: str | None
    user: str | None
    pods: int
    used: dict[str, str]


class Remedy(msgspec.Struct, frozen=True):
    kind: Literal["RaiseLimit", "AddNode", "Uncordon", "PodsEnd", "ApplicationsEnd"]
    text: str
    amounts: dict[str, str] = {}  # the new max, or the capacity of the node to add
    names: list[str] = []  # the pods or applications that must finish, or the candidate nodes


class NodeReservation(msgspec.Struct, frozen=True):
    """Capacity on a node that is reserved for another pending pod, or for its gang."""

    node: str
    pod: str
    app: str
    amounts: dict[str, str]
    waits_for: list[str]  # the running pods that must finish before `pod` fits


class Obstacle(msgspec.Struct, frozen=True):
    """A blocking constraint. Any one of `remedies` resolves it."""

    subject: str  # "queue root.a", "user sue in root.a", "the cluster", "node n1" or "the nodes"
    message: str
    shortfalls: list[Shortfall]
    holders: list[Holder]  # the largest consumers
    other_holders: int
    remedies: list[Remedy]
    reservations: list[NodeReservation] = []


class Blocked(msgspec.Struct, frozen=True):
    """The diagnosis of one equivalence class of pending pods. All `obstacles` must be resolved."""

    pod: str | None  # the name of the first pod; None for a gang
    pods: int
    reason: str
    message: str
    obstacles: list[Obstacle] = []
    rivals: int = 0  # the number of other applications' pending pods in the same queue
    position: int | None = None  # in the scheduling order of its queue, from 1; a gang counts once
    ahead: list[str] = []  # the names of the first pods and gangs before it


class Earlier(msgspec.Struct, frozen=True):
    """An earlier object with the same name. Query at event `until` for its timeline."""

    event: int
    submitted_at: datetime
    until: int


class Why(msgspec.Struct, frozen=True):
    kind: SubjectKind
    id: str
    name: str
    namespace: str
    app: str | None
    queue: str | None
    state: str
    event: int  # the number of the last event included
    time: datetime
    story: list[Moment]
    blocked: list[Blocked]
    earlier: list[Earlier]  # the most recent only; `earlier_count` is the total
    earlier_count: int


class ApplicationDryRunResult(msgspec.Struct, frozen=True):
    app: str
    accepted: bool
    fits: bool
    queue: str | None
    rule: str | None
    message: str | None  # the rejection message
    pods: int
    placed: dict[str, str]  # node name by pod name
    held: int  # the number of placeholders for gang members that have no pod yet
    blocked: list[Blocked]


class DryRunResult(msgspec.Struct, frozen=True):
    fits: bool
    event: int
    apps: list[ApplicationDryRunResult]
    existing: int  # input pods that already exist, which are evaluated in their current state
    later: int  # input pods with a later submission time, which are skipped


class Unresolved(BadInput):
    """A name matches no object, or several. Each of `candidates` is a valid name to query."""

    def __init__(self, message: str, candidates: list[str]) -> None:
        super().__init__("\n  ".join([message, *candidates]))
        self.candidates = candidates
