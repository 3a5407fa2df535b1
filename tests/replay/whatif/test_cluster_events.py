"""The unchanged run reproduces nominations, derived application ids, leader restarts and clock steps."""

import random

import pytest

from playhead.eventlog.factory import open_log
from playhead.events.applications import generate_application_id
from playhead.events.base import SECOND
from playhead.events.cluster import DeviceResourcesChanged, ObservationRefused
from playhead.events.pods import PodAllocated, PodSubmitted
from playhead.events.queues import ConfigRefused
from playhead.inputs.observations import DeviceResourcesObserved, InvalidConfigObserved, PodEnded
from playhead.replay.log_position import LogPosition
from playhead.replay.whatif.change import ClusterChange
from playhead.replay.whatif.runner import TraceRunner
from playhead.replay.whatif.trace_reader import read_trace
from tests.support.producers import store_log
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

HOUR = 3600
QUEUES = make_config(
    make_queue("root.a"), make_queue("root.b", max={"cpu": 4}), make_queue("root.one", apps=1)
)


def list_events(commits, event_type):
    return [
        (commit.timestamp, event)
        for commit in commits
        for event in commit.events
        if isinstance(event, event_type)
    ]


def run_unchanged(harness, directory, since=None):
    """Return the recorded commits and those of the unchanged run."""
    with open_log(store_log(harness, directory)) as log:
        recorded, trace = list(log.read_commits()), read_trace(log, since)
    runner = TraceRunner(trace, ClusterChange())
    return recorded, [commit for commits in runner.run_cycles() for commit in commits]


@pytest.mark.parametrize("starts_during_nomination", [False, True])
@pytest.mark.parametrize(
    "ending",
    [PodEnded("foreign", "Deleted"), make_pod("foreign", app=None, cpu=2, node="n1")],
    ids=["deleted", "bound"],
)
def test_nominated_pod_delays_allocation_as_recorded(tmp_path, ending, starts_during_nomination):
    harness = SchedulerHarness(
        make_node("n1", cpu=4), make_pod("foreign", app=None, cpu=4, nominated_node="n1")
    )
    harness.advance_time(10)
    harness.apply_observations(make_pod("pending", cpu=2))
    harness.advance_time(10)
    since = LogPosition(time=harness.now) if starts_during_nomination else None
    harness.advance_time(10)
    harness.apply_observations(ending)
    _, repeated = run_unchanged(harness, tmp_path, since)
    assert list_events(repeated, PodAllocated) == [(harness.now, PodAllocated("pending", "n1"))]


@pytest.mark.parametrize("seed", range(8))
def test_derived_application_ids_are_repeated(tmp_path, seed):
    rng = random.Random(seed)
    harness = SchedulerHarness(make_node("n1", cpu=6), make_node("n2", cpu=6), config=QUEUES)
    for index in range(14):
        harness.advance_time(10)
        if rng.random() < 0.2:
            harness.restart_scheduler()
        namespace = rng.choice(["red", "blue"])
        pod = make_pod(
            f"p{index}",
            app=rng.choice(["train", "etl", generate_application_id(namespace)]),
            queue=rng.choice(["root.a", "root.b", "root.one", "root.one", "root.missing"]),
            namespace=namespace,
            user=rng.choice(["ann", "bob"]),
            node=rng.choice([None, "n1"]),
            cpu=1,
        )
        harness.apply_observations(pod)
    recorded, repeated = run_unchanged(harness, tmp_path)
    assert any("~" in event.app or "@" in event.app for _, event in list_events(recorded, PodSubmitted))
    event_types = PodSubmitted | PodAllocated
    assert list_events(repeated, event_types) == list_events(recorded, event_types)


def test_application_started_while_no_leader_ran_may_exceed_application_limit(tmp_path):
    harness = SchedulerHarness(make_node("n1", cpu=4), make_pod("a-0", "a", "root.one", cpu=1), config=QUEUES)
    harness.advance_time(10)
    harness.restart_scheduler()
    harness.apply_observations(make_pod("b-0", "b", "root.one", cpu=1, node="n1"))
    harness.advance_time(10)
    harness.apply_observations(make_pod("b-1", "b", "root.one", cpu=1))
    recorded, repeated = run_unchanged(harness, tmp_path)
    assert harness.get_pod_node("b-1") == "n1"
    assert list_events(repeated, PodAllocated) == list_events(recorded, PodAllocated)


def test_device_resources_and_rejected_inputs_are_repeated(tmp_path):
    harness = SchedulerHarness(make_node("n1", cpu=4), make_pod("p", cpu=1))
    harness.advance_time(10)
    harness.apply_observations(
        DeviceResourcesObserved(("example.com/gpu",)), InvalidConfigObserved("0", "bad")
    )
    harness.scheduler.begin_cycle(harness.now)
    harness.scheduler.journal.record_event(ObservationRefused("n2", "too large"))
    harness.apply_observations()
    recorded, repeated = run_unchanged(harness, tmp_path)
    for event_type in (DeviceResourcesChanged, ConfigRefused, ObservationRefused):
        assert list_events(repeated, event_type) == list_events(recorded, event_type) != []


@pytest.mark.parametrize("hours_into_step", [0, 5])
def test_run_time_excludes_clock_step_that_contains_start_of_period(tmp_path, hours_into_step):
    harness = SchedulerHarness(make_node("n1", cpu=1), make_pod("a", cpu=1))
    harness.advance_time(HOUR)
    since = LogPosition(time=harness.now + hours_into_step * HOUR * SECOND)
    harness.restart_scheduler()
    step = 10 * HOUR * SECOND
    harness.now += step
    harness._store_commits(harness.scheduler.start_term(harness.now, "test", "producers", clock_step=step))
    harness.advance_time(HOUR)
    harness.finish_pods("a")
    with open_log(store_log(harness, tmp_path)) as log:
        trace = read_trace(log, since)
    assert trace.initial_pods["a"].task.runs_for == 2 * HOUR * SECOND
    assert trace.end - trace.start == HOUR * SECOND
