"""A recorded workload that the scheduler can run again. Times are in microseconds."""

from __future__ import annotations

from typing import Literal

import msgspec

from playhead.aggregates.application import Pod
from playhead.aggregates.checkpoint import Checkpoint
from playhead.aggregates.cluster import Cluster, restore_cluster
from playhead.events.cluster import ObservationRefused, RecordRefused
from playhead.events.pods import Outcome
from playhead.inputs.observations import Observation, PodObserved


class Task(msgspec.Struct, eq=False):
    """The run time that a pod shares with its replacements."""

    runs_for: int | None = None  # None if unbounded
    basis: Literal["measured", "running", "estimated"] = "estimated"
    min_run_time: int = 0  # the longest run time before an interruption


class TracePod(msgspec.Struct, eq=False):
    """One recorded pod."""

    observation: PodObserved
    task: Task
    app_number: int  # in the log; 0 for another scheduler's pod
    after_submission: list[TraceEvent] = []
    after_start: list[TraceEvent] = []
    adopted: bool = False  # it started while no leader ran
    replacement: TraceEvent | None = None  # relative to the interruption
    interrupted: bool = False  # by preemption or node removal
    started_at: int = 0  # as recorded; a move to another node does not change it
    run_time_at_interruption: int = 0
    completion: TraceEvent | None = None  # relative to its start; None unless it ran to completion


class PodUpdate(msgspec.Struct):
    """An external change to a submitted pod. "withdraw" applies only while the pod is pending."""

    kind: Literal["change", "bind", "withdraw"]
    trace_pod: TracePod
    observation: PodObserved
    outcome: Outcome = "Deleted"  # of a withdrawal; a gang counts a member that succeeded


class PodCompletion(msgspec.Struct):
    """The end of a pod's run. The runner sets `pod` and `pod_number` when the pod starts."""

    outcome: Outcome
    pod: str = ""
    pod_number: int = 0


class SchedulerRestart(msgspec.Struct):
    """The scheduler restarts, and rebuilds its indexes from the state."""


class TraceEvent(msgspec.Struct):
    at: int  # absolute in `Trace.events`, otherwise relative
    event_number: int  # orders events with equal timestamps
    payload: (
        Observation
        | TracePod
        | PodUpdate
        | PodCompletion
        | SchedulerRestart
        | RecordRefused
        | ObservationRefused
    )
    commit_index: int = 0  # the number of earlier commits with the same term and timestamp


class Trace(msgspec.Struct):
    source: str
    start: int
    end: int
    checkpoint: bytes | None  # the initial state; None if it is empty
    initial_pods: dict[str, TracePod] = {}
    initially_running: set[str] = set()  # the ids of the initial pods that have a node
    events: list[TraceEvent] = []
    after_app_start: dict[int, list[TraceEvent]] = {}
    recorded_pods: list[tuple[TracePod, Pod]] = []  # each pod with its final recorded state
    capacity_history: list[tuple[int, dict[str, int]]] = []  # start time, total capacity

    def build_initial_state(self) -> Cluster:
        cluster = Cluster.create_empty()
        if self.checkpoint is not None:
            cluster = restore_cluster(msgspec.json.decode(self.checkpoint, type=Checkpoint), 0, 0)
            cluster.source = "simulation"
        cluster.now = self.start
        return cluster
