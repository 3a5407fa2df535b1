"""A pod is not allocated and then preempted at the same time."""

import random

import pytest

from playhead.aggregates.cluster import Cluster
from playhead.events.base import SECOND
from playhead.events.gangs import Gang
from playhead.events.pods import Owner
from playhead.events.shapes import NodeRules, NodeTerm, Requirement
from playhead.inputs.observations import ConfigObserved, PodEnded
from playhead.replay.simulation.simulator import Simulation, TimedInput
from tests.scheduling.gangs.builders import build_gang, build_members
from tests.scheduling.preemption.builders import BORROWING_QUEUE, list_victims
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

QUEUES = make_config(make_queue("root.a", guaranteed={"cpu": 8}), BORROWING_QUEUE)


def build_cluster_with_waiting_owner(*borrowers, seconds=80):
    """root.a fills the node and its guarantee. The `borrowers` arrive `seconds` after `a-next`."""
    running = (make_pod(name, queue="root.a", cpu=4) for name in ("a-long", "a-short"))
    harness = SchedulerHarness(make_node("n", cpu=8), *running, config=QUEUES)
    harness.apply_observations(make_pod("a-next", queue="root.a", cpu=4))
    harness.advance_time(seconds)
    harness.apply_observations(*borrowers)
    harness.advance_time(10)
    return harness


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("is_gang", [False, True])
def test_free_capacity_goes_to_pod_that_could_preempt_its_competitor(is_gang, restart):
    gang = build_members("b", build_gang(2, timeout=900.0), queue_path="root.b")
    harness = build_cluster_with_waiting_owner(*gang if is_gang else [make_pod("b0", queue="root.b", cpu=2)])
    if restart:
        harness.restart_scheduler()
    harness.finish_pods("a-short")
    harness.advance_time(60)
    assert (harness.list_allocated_pods(), list_victims(harness)) == (["a-long", "a-short", "a-next"], [])


def test_free_capacity_goes_to_owner_before_its_preemption_delay_has_passed():
    harness = build_cluster_with_waiting_owner(make_pod("b0", queue="root.b", cpu=2), seconds=1)
    harness.finish_pods("a-short")
    harness.advance_time(60)
    assert (harness.get_pod_node("a-next"), list_victims(harness)) == ("n", [])


def test_queue_order_is_kept_when_competitor_cannot_be_preempted():
    harness = build_cluster_with_waiting_owner(make_pod("b0", queue="root.b", cpu=2, shape={"priority": 5}))
    harness.finish_pods("a-short")
    assert (harness.get_pod_node("b0"), harness.get_pod_node("a-next")) == ("n", None)


def test_preemptor_claims_free_capacity_and_evicts_only_for_the_rest():
    running = [make_pod("a-short", queue="root.a", cpu=6), make_pod("b-old", queue="root.b", cpu=2)]
    harness = SchedulerHarness(make_node("n", cpu=8), *running, config=QUEUES)
    harness.apply_observations(make_pod("b-new", queue="root.b", cpu=2), make_pod("a", queue="root.a", cpu=8))
    harness.advance_time(60)
    harness.finish_pods("a-short")
    harness.advance_time(60)
    assert (list_victims(harness), harness.get_pod_node("b-new")) == (["b-old"], None)


def test_daemonset_pod_is_allocated_before_backlog_fills_new_node():
    harness = SchedulerHarness(*(make_pod(f"b{i}", queue="root.b", cpu=1) for i in range(2)), config=QUEUES)
    pinned = NodeRules(affinity=(NodeTerm(names=(Requirement("metadata.name", "In", ("n",)),)),))
    daemon = make_pod("daemon", queue="root.b", cpu=1, shape={"nodes": pinned}, owner=Owner("DaemonSet", "d"))
    harness.apply_observations(make_node("n", cpu=2), daemon)
    harness.advance_time(60)
    assert (harness.list_allocated_pods(), list_victims(harness)) == (["daemon", "b0"], [])


def test_pod_that_starts_as_delay_expires_is_preempted_only_later():
    harness = SchedulerHarness(make_node("n", cpu=2), make_pod("a0", queue="root.a", cpu=2), config=QUEUES)
    harness.apply_observations(make_pod("a1", queue="root.a", cpu=2))
    harness.advance_time(29)
    harness.now += SECOND  # the observations arrive before the cycle that is due
    harness.apply_observations(PodEnded("a0", "Succeeded"), make_pod("b", queue="root.b", cpu=2, node="n"))
    assert list_victims(harness) == []
    harness.advance_time(2)
    assert list_victims(harness) == ["b"]


def simulate_victim_run_times(seed, app_count=80):
    """Return the seconds that each victim of a random, overloaded workload had run."""
    rng = random.Random(seed)
    config = make_config(
        make_queue("root.a", guaranteed={"cpu": 12}),
        make_queue("root.b", guaranteed={"cpu": 8}, preempt_by_priority=seed % 2 == 1),
        make_queue("root.c"),
    )
    steps = [TimedInput(0, ConfigObserved(config)), *(TimedInput(0, make_node(n, cpu=8)) for n in "wxyz")]
    for index in range(app_count):
        at, runs_for, size = rng.randrange(app_count * 12), rng.randint(20, 300), rng.choice([1] * 6 + [2, 3])
        fields = {
            "queue": f"root.{rng.choice('abc')}",
            "cpu": rng.choice([1, 2, 4, 6] if size == 1 else [1, 2]),
            "gang": Gang(min_members=size, timeout=3600.0) if size > 1 else None,
            "shape": {"priority": rng.choice([0, 0, 0, 5]) * (seed % 2)},
        }
        steps += [
            TimedInput(at, make_pod(f"p{index}-{i}", f"p{index}", **fields), runs_for) for i in range(size)
        ]
    simulation = Simulation(Cluster.create_empty(), sorted(steps, key=lambda step: step.at))
    for _ in simulation.run_cycles():
        pass
    assert simulation.finished and not simulation.cluster.pods
    victims = (pod for pod in simulation.cluster.ended_pods if pod.outcome == "Preempted")
    return [(pod.ended_at - pod.allocated_at) / SECOND for pod in victims]


@pytest.mark.slow
def test_victims_of_random_workloads_have_run_before_their_preemption():
    run_times = [seconds for seed in range(10) for seconds in simulate_victim_run_times(seed)]
    assert len(run_times) > 50
    assert min(run_times) > 0
    assert sum(seconds < 2 for seconds in run_times) < 0.05 * len(run_times)
