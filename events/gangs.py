"""Gangs, and the capacity that is reserved for them."""

from enum import StrEnum

from playhead.common.quantities import Resources
from playhead.events.base import Event, Labels, Value
from playhead.events.shapes import Shape


class TaskGroup(Value, frozen=True):
    name: str
    members: int
    shape: Shape
    labels: Labels = {}


class Gang(Value, frozen=True):
    """What must be reserved before any pod runs: task groups, or `min_members` pods and `min_resources`."""

    groups: tuple[TaskGroup, ...] = ()
    min_members: int = 0
    min_resources: Resources = {}
    hard: bool = False
    timeout: float = 0.0  # 0 means `Settings.gang_timeout`
    malformed: str = ""  # the validation error of the declaration
    awaited: str = ""  # the object that declares the gang, until it is observed
    min_task_members: dict[str, int] = {}  # by the pods' `task_group`; they sum to at most `min_members`
    strict: bool = False  # never split or failed for waiting; `timeout`, if set, bounds one attempt

    @property
    def style(self) -> str:
        return "Strict" if self.strict else "Hard" if self.hard else "Soft"


class GangPhase(StrEnum):
    IDLE = "Idle"  # no pods and no reserved capacity
    GATHERING = "Gathering"  # reserving capacity; no pod may be allocated
    ADOPTED = "Adopted"  # observed running; missing members get placeholders where they fit
    WHOLE = "Whole"  # fully reserved; pods replace the placeholders
    SPENT = "Spent"  # released; pods are scheduled individually


class GangDeclared(Event, frozen=True, tag="GangDeclared"):
    app: str
    gang: Gang
    queue: str = ""  # the requested queue, if the application was waiting for the declaration


class SucceededMembersChanged(Event, frozen=True, tag="SucceededMembersChanged"):
    """Sets the members of a PodGroup that succeeded unrecorded, or clears all when the group is deleted."""

    group: str  # the id of its application, which need not exist
    members: dict[str, str] = {}  # the task name, by pod name


class GangPhaseChanged(Event, frozen=True, tag="GangPhaseChanged"):
    app: str
    phase: GangPhase
    deadline: int = 0


class RoomHeld(Event, frozen=True, tag="RoomHeld"):
    """Creates a placeholder on `node`. `member` is a task group, or a pod id in a gang without groups."""

    app: str
    member: str
    shape: int
    node: str
    labels: Labels = {}
    group_index: int | None = None  # in the gang's `groups`; the placeholder has that group's labels


class HoldReleased(Event, frozen=True, tag="HoldReleased"):
    app: str
    hold: int  # the number of its RoomHeld event
    pod: str = ""  # the member that released the placeholder without being allocated
    replaced_by: str = ""  # the member whose allocation replaces the placeholder


class PooledRoomChanged(Event, frozen=True, tag="PooledRoomChanged"):
    """Sets the `resources` that are reserved against queue and cluster totals, on no node."""

    app: str
    resources: Resources
