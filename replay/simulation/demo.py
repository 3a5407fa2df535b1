"""Simulates the bundled workload in two leader terms, and reads the result back from the log."""

from hashlib import sha256
from importlib.resources import files
from io import BytesIO
from itertools import chain
from typing import NamedTuple

from playhead.aggregates.checkpoint import compute_state_digest
from playhead.aggregates.cluster import Cluster
from playhead.common.errors import PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import rebuild_state
from playhead.events.applications import AppState
from playhead.events.base import SECOND
from playhead.events.cluster import TermStarted
from playhead.inputs.observations import ConfigObserved
from playhead.inputs.queue_config.loader import read_queue_file
from playhead.projections.event_stream import read_log_header
from playhead.replay.simulation.simulator import START_TIME, Simulation, TimedInput
from playhead.replay.simulation.workload import Workload

WORKLOAD_FILE = "demo.jsonl"
QUEUE_FILE = "demo-queues.yaml"
RESTART_AT = 420  # seconds; every allocated pod with a run time has finished by then
# The second leader's name stores the first leader's state digest, so that the log contains both digests.
_SUCCESSOR_PREFIX = "successor of "


class RestartReport(NamedTuple):
    time: int
    replayed_event_count: int
    digest_in_memory: str
    digest_replayed: str
    states: dict[str, AppState]  # by application id, at the start of the second term
    new_event_count: int  # recorded by the second leader at the restart time


class DemoResult(NamedTuple):
    cluster: Cluster
    restart: RestartReport


def run_demo(location: str) -> DemoResult:
    """Simulate the terms that the log at `location` does not contain yet. Never overwrite a log."""
    workload, queues = (
        (files("playhead.replay") / "data" / name).read_bytes() for name in (WORKLOAD_FILE, QUEUE_FILE)
    )
    identity = f"demo-{sha256(workload + queues).hexdigest()[:8]}"
    queue_file = read_queue_file(queues, QUEUE_FILE)
    steps = [TimedInput(0, ConfigObserved(queue_file.config, queue_file.source))]
    steps += Workload([(BytesIO(workload), WORKLOAD_FILE)]).steps
    first_term = Simulation(Cluster.create_empty(), steps, identity)
    records = list(chain.from_iterable(first_term.run_cycles(until=RESTART_AT)))
    with open_log(location, create=True) as log:
        header = read_log_header(log)
        if header is None and not log.inbox.read_records(0, 1, 0):
            log.acquire_writer_epoch()
            log.append_commits(records)
        elif header is None or (header.source, header.identity) != ("simulation", identity):
            raise PlayheadError(f"{log.location} is not the demo's log; use a new one, such as --log demo.db")
    with open_log(location) as log:
        cluster = rebuild_state(log)
        if cluster.epoch == first_term.cluster.epoch:
            elapsed = (cluster.now - START_TIME) / SECOND
            remaining_steps = [step._replace(at=step.at - elapsed) for step in steps if step.at > RESTART_AT]
            second_term = Simulation(cluster, remaining_steps).run_cycles(
                leader=_SUCCESSOR_PREFIX + compute_state_digest(first_term.cluster)
            )
            log.acquire_writer_epoch()
            log.append_commits(list(chain.from_iterable(second_term)))
        return _read_demo_result(log)


def _read_demo_result(log: Log) -> DemoResult:
    cluster, restart = Cluster.create_empty(), None
    for commit in log.read_commits():
        event = commit.events[0]
        if isinstance(event, TermStarted) and event.leader.startswith(_SUCCESSOR_PREFIX):
            states = {app.id: app.state for app in cluster.apps.values()}
            digest_in_memory = event.leader.removeprefix(_SUCCESSOR_PREFIX)
            restart = RestartReport(
                commit.timestamp, cluster.position, digest_in_memory, compute_state_digest(cluster), states, 0
            )
        elif restart and commit.timestamp == restart.time:
            restart = restart._replace(new_event_count=restart.new_event_count + len(commit.events))
        commit.mutate(cluster)
    if restart is None:
        raise PlayheadError(f"{log.location} has no second demo term; use a new log, such as --log demo.db")
    return DemoResult(cluster, restart)
