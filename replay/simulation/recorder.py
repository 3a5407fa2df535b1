"""Runs a simulation, appends its commits to a log, and returns a summary."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from playhead.aggregates.checkpoint import compute_state_digest
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import PENDING
from playhead.common.errors import BadInput, PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import apply_new_commits, rebuild_state
from playhead.eventlog.snapshots import SnapshotPolicy, save_snapshot
from playhead.events import pods
from playhead.events.base import SECOND
from playhead.events.commit import Commit
from playhead.projections.event_stream import read_log_header
from playhead.replay.simulation.simulator import Simulation, TimedInput
from playhead.replay.simulation.workload import check_references
from playhead.scheduling.scheduler import check_source

_EVENTS_PER_APPEND = 20_000


class SimulationSummary(msgspec.Struct, frozen=True):
    """`waiting`, `running`, `nodes` and `digest` describe the final state; other fields, this run."""

    events: int
    seconds: float  # on the virtual clock
    finished: bool  # False if `until` stopped it with inputs or timers remaining
    nodes: int
    submitted: int
    allocated: int
    ended: int
    running: int
    waiting: int
    refused: list[str]
    digest: str


def record_simulation(
    location: str,
    steps: Sequence[TimedInput],
    *,
    until: float | None = None,
    identity: str = "",
    on_commit: Callable[[Simulation], None] | None = None,
) -> SimulationSummary:
    """If `location` contains a simulation, resume it; `at` is then relative to its last commit."""
    try:
        check_references(steps, Cluster.create_empty())
        reference_error = None
    except BadInput as error:
        reference_error = error  # an existing log may still define the referenced object
    try:
        log = open_log(location, create=reference_error is None)
    except PlayheadError as error:
        raise reference_error or error from None
    with log:
        _check_simulation_log(log)
        cluster = rebuild_state(log)
        if reference_error:
            check_references(steps, cluster)
        log.acquire_writer_epoch()  # after validation, because it fences the current writer
        apply_new_commits(cluster, log)
        simulation = Simulation(cluster, steps, identity)
        event_counts: Counter[type] = Counter()
        batch: list[Commit] = []
        snapshot_policy = SnapshotPolicy(next(reversed(log.snapshots.list_headers()), None))
        for records in simulation.run_cycles(until):
            batch += records
            for record in records:
                event_counts.update(map(type, record.events))
            snapshot_due = cluster.version == batch[-1].originator_version and snapshot_policy.advance_if_due(
                cluster
            )
            if snapshot_due or batch[-1].last - batch[0].first >= _EVENTS_PER_APPEND:
                log.append_commits(batch)
                batch = []
            if snapshot_due:
                save_snapshot(log, cluster)
            if on_commit:
                on_commit(simulation)
        if batch:
            log.append_commits(batch)
    return _summarize_simulation(simulation, event_counts)


def _check_simulation_log(log: Log) -> None:
    opening_event, cluster = read_log_header(log), Cluster.create_empty()
    if opening_event is None and log.inbox.read_records(0, 1, 0):
        raise PlayheadError(
            f"cannot simulate into {log.location}: it has producer events in its inbox; use another log"
        )
    if opening_event is not None and opening_event.source != "simulation":
        cluster.apply_event(opening_event)
        check_source(cluster, "simulation")


def _summarize_simulation(simulation: Simulation, event_counts: Counter[type]) -> SimulationSummary:
    cluster = simulation.cluster
    return SimulationSummary(
        events=event_counts.total(),
        seconds=(cluster.now - simulation.start_time) / SECOND,
        finished=simulation.finished,
        nodes=sum(node.spec is not None for node in cluster.nodes.values()),
        submitted=event_counts[pods.PodSubmitted],
        allocated=event_counts[pods.PodAllocated],
        ended=event_counts[pods.PodFinished],
        running=sum(pod.node is not None for pod in cluster.pods.values()),
        waiting=sum(pod.state is PENDING for pod in cluster.pods.values()),
        refused=[f"{step.file}, line {step.line}: {error}" for step, error in simulation.rejected_inputs],
        digest=compute_state_digest(cluster),
    )
