"""Observations: the scheduler's input from a source. They are idempotent and never stored.

The scheduler compares each with the state and records only the difference, as input events.
"""

from playhead.events.applications import Submission
from playhead.events.base import Labels, Value
from playhead.events.cluster import Budget, NamespaceSpec, Settings
from playhead.events.gangs import Gang
from playhead.events.nodes import NodeSpec
from playhead.events.pods import Outcome, Owner
from playhead.events.queues import QueueConfig, QueueFileSource
from playhead.events.shapes import Shape
from playhead.events.storage import AnyStorage


class NodeObserved(Value, frozen=True):
    node: str
    spec: NodeSpec


class NodeDeleted(Value, frozen=True):
    node: str


class NamespaceObserved(Value, frozen=True):
    namespace: str
    spec: NamespaceSpec | None


class BudgetObserved(Value, frozen=True):
    budget: str
    spec: Budget | None


class DeviceResourcesObserved(Value, frozen=True):
    resources: tuple[str, ...]


class StorageObserved(Value, frozen=True):
    key: str
    spec: AnyStorage | None


class PodObserved(Value, frozen=True):
    """A pod that has not ended. Without `app` it is another scheduler's, counted once it has a node."""

    pod: str
    shape: Shape
    app: str | None = None
    submission: Submission = Submission()  # its namespace is the pod's
    name: str = ""
    node: str | None = None
    labels: Labels = {}
    owner: Owner | None = None
    terminating: bool = False
    task_group: str = ""
    gang: Gang | None = None
    nominated_node: str = ""  # only for another scheduler's pod that has no node
    preemption_message: str = ""  # only in shadow mode, for a bound victim of the other scheduler


class PodEnded(Value, frozen=True):
    pod: str
    outcome: Outcome = "Succeeded"


class BindRejected(Value, frozen=True):
    """The source stopped trying to bind `pod`. `allocation` is the number of its PodAllocated event."""

    pod: str
    allocation: int
    cause: str


class BindFenced(Value, frozen=True):
    """The source guarantees that every bind request for the revoked `allocation` fails."""

    pod: str
    allocation: int


class ApplicationObserved(Value, frozen=True):
    app: str
    submission: Submission = Submission()
    gang: Gang | None = None


class ApplicationDeleted(Value, frozen=True):
    app: str


class SucceededMembersObserved(Value, frozen=True):
    """The members of the PodGroup `app` that succeeded unrecorded. Empty `members` clears all of them."""

    app: str
    members: dict[str, str]  # the task name, by pod name


class ApplicationAborted(Value, frozen=True):
    app: str
    message: str = ""


class ConfigObserved(Value, frozen=True):
    config: QueueConfig
    source: QueueFileSource | None = None


class InvalidConfigObserved(Value, frozen=True):
    checksum: str
    cause: str


class SettingsObserved(Value, frozen=True):
    settings: Settings


Observation = (
    NodeObserved
    | NodeDeleted
    | NamespaceObserved
    | BudgetObserved
    | DeviceResourcesObserved
    | StorageObserved
    | PodObserved
    | PodEnded
    | BindRejected
    | BindFenced
    | ApplicationObserved
    | ApplicationDeleted
    | SucceededMembersObserved
    | ApplicationAborted
    | ConfigObserved
    | InvalidConfigObserved
    | SettingsObserved
)
