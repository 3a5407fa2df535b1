"""Input events and decisions about applications."""

from enum import StrEnum
from typing import Any

import msgspec
from eventsourcing.domain import CanMutateAggregate

from playhead.events.base import Event, Value
from playhead.events.pods import Owner

_MAX_GENERATED_ID_LENGTH = 63


def generate_application_id(namespace: str) -> str:
    """Return the id of the application for the pods in `namespace` that specify no application id."""
    return f"yunikorn-{namespace}-autogen"[:_MAX_GENERATED_ID_LENGTH]


class AppState(StrEnum):
    NEW = "New"
    ACCEPTED = "Accepted"
    STARTING = "Starting"
    RUNNING = "Running"
    WAITING = "Waiting"
    RESUMING = "Resuming"
    FAILING = "Failing"
    REJECTED = "Rejected"
    FAILED = "Failed"
    COMPLETED = "Completed"


class Cause(StrEnum):
    """The trigger of an application's state transition."""

    PLACED = "Placed"
    PLACED_EMPTY = "PlacedEmpty"
    REFUSED = "Refused"
    FIRST_ALLOCATION = "FirstAllocation"
    SECOND_ALLOCATION = "SecondAllocation"
    TIMEOUT = "Timeout"
    IDLE = "Idle"
    NEW_POD = "NewPod"
    NEW_POD_AFTER_RUN = "NewPodAfterRun"
    WITHDRAWN = "Withdrawn"
    SOFT_GANG_TIMEOUT = "SoftGangTimeout"
    FAILURE = "Failure"
    HOLDS_RELEASED = "HoldsReleased"


class Submission(Value, frozen=True):
    """The submitter of an application, and the requested queue."""

    namespace: str = "default"
    queue: str = ""
    user: str = "nobody"
    groups: tuple[str, ...] = ()
    from_producer: bool = False

    @property
    def member_of(self) -> tuple[str, ...]:
        """A user with no group counts as a group of the same name."""
        return self.groups or (self.user,)


class ApplicationSubmitted(Event, frozen=True, tag="ApplicationSubmitted"):
    """Creates an application. An ended application with the same id is unchanged."""

    app: str
    submission: Submission = Submission()
    owner: Owner | None = None


class ApplicationPlaced(Event, frozen=True, tag="ApplicationPlaced"):
    app: str
    queue: str
    rule: str


class ApplicationWithdrawn(Event, frozen=True, tag="ApplicationWithdrawn"):
    """Its submitter expects no more pods."""

    app: str


class ApplicationStateChanged(Event, CanMutateAggregate[str], frozen=True, tag="ApplicationStateChanged"):
    """A state transition, validated against the application's id and version."""

    originator_id: str = msgspec.field(name="app")
    originator_version: int = msgspec.field(name="version")
    timestamp: int = msgspec.field(name="time")  # type: ignore[assignment]
    state: AppState
    cause: Cause
    deadline: int = 0
    reason: str = ""
    message: str = ""

    def apply(self, aggregate: Any) -> None:
        aggregate.apply_state_change(self)
