"""The Application aggregate, with its pods and placeholders. The three refer to each other."""

from __future__ import annotations

import msgspec
from eventsourcing.domain import BaseAggregate

from playhead.aggregates.lifecycle import FINAL_STATES, NEW, RUNNING, STARTING, TRANSITIONS
from playhead.aggregates.pod_state import ON_NODE, PENDING, PodState
from playhead.aggregates.queue import Queue
from playhead.aggregates.resources import Vector
from playhead.aggregates.shapes import KnownShape
from playhead.common.errors import CorruptHistory
from playhead.events.applications import ApplicationStateChanged, ApplicationSubmitted, AppState
from playhead.events.base import Labels
from playhead.events.gangs import Gang, GangPhase
from playhead.events.pods import Outcome, PodPreempted, PodSubmitted
from playhead.events.storage import ClaimAssigned

MAX_HISTORY = 32  # older state changes are only in the log


class Application(BaseAggregate[str]):
    """A group of pods that is placed, limited and failed as a unit. `version` counts its state changes."""

    # CPython gives each instance with more than 30 attributes a dict of its own, which is larger and slower.
    __slots__ = (
        "allocation_count",
        "ancestors",
        "deadline",
        "event_number",
        "gang",
        "gang_deadline",
        "gang_phase",
        "gang_since",
        "history",
        "message",
        "originator_event_number",
        "pending_pod_count",
        "placeholders",
        "pods",
        "queue_path",
        "reason",
        "replaced_counts",
        "rule",
        "state",
        "submitted_at",
        "submitted_event",
        "submitted_pod_count",
        "succeeded_pod_count",
        "terminated_at",
        "unassigned_resources",
        "used",
        "withdrawn",
    )

    def __init__(self, submitted_event: ApplicationSubmitted, event_number: int, now: int) -> None:
        self.__base_init__(submitted_event.app, 1, now)  # type: ignore[arg-type]
        self.submitted_event = submitted_event
        self.event_number = event_number  # of `submitted_event`; unique, whereas `id` can be reused
        self.submitted_at = now
        self.state: AppState = NEW
        self.history: list[ApplicationStateChanged] = []
        self.deadline = 0
        self.reason = ""
        self.message = ""
        self.queue_path = ""
        self.rule = ""
        self.ancestors: tuple[Queue, ...] = ()  # from its leaf queue to the root
        self.withdrawn = False
        self.terminated_at = 0  # when `is_terminated` became true
        self.pods: dict[str, Pod] = {}  # excludes ended pods
        self.pending_pod_count = 0
        self.submitted_pod_count = 0
        self.allocation_count = 0  # includes ended pods
        self.succeeded_pod_count = 0
        self.used: Vector = 0  # by pods, placeholders and `unassigned_resources`
        self.gang: Gang | None = None
        self.gang_phase = GangPhase.SPENT
        self.gang_since = 0  # when it entered `gang_phase`
        self.gang_deadline = 0
        self.placeholders: dict[int, Placeholder] = {}
        self.unassigned_resources: Vector = 0  # reserved against queue and cluster totals, on no node
        self.originator_event_number = 0  # of its first pod; 0 if that was submitted in format 1
        # Replaced placeholders by task group. None unless the gang began reserving in format 2 or later.
        self.replaced_counts: dict[str, int] | None = None

    @classmethod
    def create_from_event(
        cls, submitted_event: ApplicationSubmitted, event_number: int, now: int
    ) -> Application:
        """Bypass the library's constructor, which would create an event of its own and read the clock."""
        app = cls.__new__(cls)
        cls.__init__(app, submitted_event, event_number, now)
        return app

    # The library compares aggregates field by field and makes them unhashable.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<Application {self.id} {self.state}>"

    @property
    def has_ended(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def is_terminated(self) -> bool:
        return self.state in FINAL_STATES and not self.pods

    @property
    def has_pod_on_node(self) -> bool:
        """Terminating pods are excluded."""
        pods = self.pods.values()
        return len(pods) > self.pending_pod_count and any(
            p.state in ON_NODE and not p.is_terminating for p in pods
        )

    @property
    def has_started(self) -> bool:
        """Whether it counts against `max_applications`."""
        return self.state in (STARTING, RUNNING) or (self.used != 0 and self.state not in FINAL_STATES)

    def apply_state_change(self, change: ApplicationStateChanged) -> None:
        if TRANSITIONS.get((self.state, change.cause)) is not change.state:
            raise CorruptHistory(
                f"application {self.id}: invalid transition from {self.state} to {change.state} "
                f"with cause {change.cause}"
            )
        self.state, self.deadline = change.state, change.deadline
        self.reason, self.message = change.reason, change.message
        self.history.append(change)
        if len(self.history) > MAX_HISTORY:
            del self.history[0]

    def add_usage(self, vector: Vector) -> None:
        """Add `vector`, which may be negative, to `used` of the application and of its queues."""
        self.used += vector
        for queue in self.ancestors:
            queue.used += vector


class Pod(msgspec.Struct, eq=False):
    id: str
    submitted_event: PodSubmitted  # updated by PodChanged
    event_number: int  # of `submitted_event`
    submitted_at: int
    shape: KnownShape
    app: Application | None  # None for another scheduler's pod
    state: PodState = PENDING
    node: str | None = None  # retained after the pod has finished
    allocation_event_number: int = 0  # of the event that set `node`
    allocated_at: int = 0
    ended_at: int = 0
    outcome: Outcome | None = None
    revocation_count: int = 0
    revocation_cause: str = ""
    retry_at: int = 0
    preemption: PodPreempted | None = None
    assigned_claims: tuple[ClaimAssigned, ...] = ()  # of the current allocation
    placeholder_released: bool = False  # it lost its placeholder while the gang was fully reserved
    placeholder_used: bool = False  # its allocation replaced a placeholder

    @property
    def is_terminating(self) -> bool:
        return self.preemption is not None or self.submitted_event.terminating

    @property
    def name(self) -> str:
        return self.submitted_event.name or self.id

    @property
    def namespace(self) -> str:
        return self.submitted_event.namespace

    @property
    def labels(self) -> Labels:
        return self.submitted_event.labels


class Placeholder(msgspec.Struct, eq=False):
    """Capacity on `node` that is reserved for a gang member."""

    event_number: int  # of its RoomHeld event
    app: Application
    member: str
    shape: KnownShape
    node: str
    labels: Labels
