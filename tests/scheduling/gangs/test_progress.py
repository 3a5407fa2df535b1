"""Gangs that each fit the cluster all run, without a timeout to break a deadlock."""

import random

import pytest

from playhead.aggregates.pod_state import PENDING
from playhead.events.gangs import Gang
from playhead.inputs.observations import BindFenced, BindRejected, ConfigObserved, NodeDeleted
from tests.scheduling.gangs.builders import build_gang, build_members
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

LONG_TIMEOUT = 1e6


def build_random_job(rng, name):
    queue_path, cpu, count = rng.choice(["root.a", "root.b", "root.c"]), rng.randint(1, 3), rng.randint(1, 3)
    gang_spec = rng.choice(
        [
            None,
            build_gang(count, timeout=LONG_TIMEOUT, cpu=cpu),
            Gang(min_members=count, timeout=LONG_TIMEOUT),
            Gang(min_members=count, min_resources={"cpu": (cpu * count + 1) * 1000}, timeout=LONG_TIMEOUT),
        ]
    )
    return (
        build_members(name, gang_spec, count, queue_path, cpu=cpu)
        if gang_spec
        else [make_pod(name, queue=queue_path, cpu=cpu)]
    )


def finish_random_job(rng, harness):
    """Finish a random job that has no pending pod. Return whether there was one."""
    running = [app for app in harness.cluster.apps.values() if app.pods and not app.pending_pod_count]
    if running:
        harness.finish_pods(*rng.choice(running).pods)
    return bool(running)


@pytest.mark.parametrize("seed", range(25))
def test_random_gangs_have_wait_reasons_and_all_run(seed):
    rng = random.Random(seed)
    queues = make_config(
        make_queue("root.a", max={"cpu": 10}), make_queue("root.b", max={"cpu": 11}), make_queue("root.c")
    )
    harness = SchedulerHarness(*(make_node(name, cpu=rng.randint(4, 5)) for name in "xyz"), config=queues)
    for job_index in range(10):
        pods = build_random_job(rng, f"j{job_index}-")
        for batch in rng.choice([[pods], [[item] for item in pods]]):
            harness.apply_observations(*batch)
        if rng.random() < 0.1:
            harness.restart_scheduler()
        if rng.random() < 0.3:
            finish_random_job(rng, harness)
        harness.advance_time(rng.choice([0, 3, 40]))
    harness.advance_time(1)
    harness.wait_for_reasons()
    assert all(
        harness.get_pod_reason(item.id)
        for item in list(harness.cluster.pods.values())
        if item.state is PENDING
    )
    while finish_random_job(rng, harness):
        harness.advance_time(rng.choice([0, 3]))
    harness.wait_for_reasons()
    assert {name: harness.get_pod_reason(name) for name in list(harness.cluster.pods)} == {}
    assert harness.get_queue_usage() == {}


def test_unused_placeholder_capacity_goes_to_pending_pod():
    gang_spec = build_gang(2, cpu=2)
    harness = SchedulerHarness(make_node("n", cpu=4), *build_members("g", gang_spec, 1, cpu=2))
    harness.apply_observations(make_pod("other", cpu=1))
    assert harness.get_pod_node("other") is None
    harness.apply_observations(*build_members("g", gang_spec, 1, start=1, cpu=1))
    assert harness.get_pod_node("g1") == harness.get_pod_node("other") == "n"


def test_placeholder_of_declared_size_does_not_satisfy_larger_pod():
    gang_spec = build_gang(2, timeout=900.0, cpu=2)
    busy = [make_pod(f"busy{i}", cpu=2, node=f"n{i}") for i in range(2)]
    harness = SchedulerHarness(make_node("n0", cpu=4), make_node("n1", cpu=4), *busy)
    harness.apply_observations(*build_members("g", gang_spec, 1, cpu=3))
    harness.advance_time(100)
    harness.apply_observations(*build_members("g", gang_spec, 1, start=1, cpu=2))
    assert harness.get_pod_node("g0") is harness.get_pod_node("g1") is None
    harness.finish_pods("busy0", "busy1")
    assert {harness.get_pod_node("g0"), harness.get_pod_node("g1")} == {"n0", "n1"}


def test_undersized_placeholders_are_replaced_while_gang_reserves():
    gang_spec = build_gang(3, timeout=900.0, cpu=2)
    busy = [make_pod(f"busy{i}", cpu=cpu, node=f"n{i}") for i, cpu in enumerate([2, 2, 4])]
    harness = SchedulerHarness(
        *(make_node(f"n{i}", cpu=4) for i in range(3)), *busy, *build_members("g", gang_spec, 1, cpu=2)
    )
    assert len(harness.cluster.apps["g"].placeholders) == 2
    harness.apply_observations(*build_members("g", gang_spec, 2, start=1, cpu=3))
    harness.finish_pods("busy2")
    assert harness.list_allocated_pods() == []
    harness.finish_pods("busy0", "busy1")
    assert {harness.get_pod_node(f"g{i}") for i in range(3)} == {"n0", "n1", "n2"}


def test_large_surplus_pod_does_not_block_gang():
    gang_spec = build_gang(2, timeout=900.0, cpu=2)
    busy = make_pod("busy0", cpu=2, node="n0"), make_pod("busy1", cpu=4, node="n1")
    harness = SchedulerHarness(
        make_node("n0", cpu=4), make_node("n1", cpu=4), *busy, *build_members("g", gang_spec, cpu=2)
    )
    harness.apply_observations(*build_members("g", gang_spec, 1, start=2, cpu=3))
    harness.finish_pods("busy0")
    assert sorted(harness.list_allocated_pods()) == ["g0", "g1"]


@pytest.mark.parametrize("disruption", ["restart", "new queues", "new label", "lost node", "both"])
def test_member_that_released_its_placeholder_takes_no_other(disruption):
    gang_spec = build_gang(3, cpu=2)
    harness = SchedulerHarness(
        *(make_node(f"n{i}", cpu=2) for i in range(3)), *build_members("g", gang_spec, 1, cpu=2)
    )
    harness.apply_observations(*build_members("g", gang_spec, 1, start=1, cpu=3))
    harness.apply_observations(make_pod("first", cpu=2), make_pod("second", cpu=2))
    harness.advance_time(1)
    if disruption == "restart":
        harness.restart_scheduler()
        harness.advance_time(0)
    elif disruption == "new queues":
        harness.apply_observations(
            ConfigObserved(make_config(make_queue("root.q"), make_queue("root.default")))
        )
    elif disruption == "new label":
        harness.apply_observations(*build_members("g", gang_spec, 1, start=1, cpu=3, labels={"new": "label"}))
    elif disruption == "both":
        harness.restart_scheduler()
        harness.apply_observations(*build_members("g", gang_spec, 1, start=1, cpu=3, labels={"new": "label"}))
    else:
        (placeholder,) = harness.cluster.apps["g"].placeholders.values()
        harness.apply_observations(NodeDeleted(placeholder.node), make_node("n3", cpu=2))
    harness.apply_observations(*build_members("g", gang_spec, 1, start=2, cpu=2))
    assert harness.list_allocated_pods() == ["g0", "first", "g2"]


@pytest.mark.parametrize("was_gated", [False, True])
def test_member_replaces_its_placeholder_after_restart(was_gated):
    gang_spec = build_gang(2, cpu=2)
    harness = SchedulerHarness(make_node("n", cpu=4), *build_members("g", gang_spec, 1, cpu=2))
    if was_gated:
        harness.apply_observations(
            *build_members("g", gang_spec, 1, start=1, cpu=2, shape={"gates": ("wait",)})
        )
    harness.advance_time(1)
    harness.restart_scheduler()
    harness.apply_observations(*build_members("g", gang_spec, 1, start=1, cpu=2))
    assert sorted(harness.list_allocated_pods()) == ["g0", "g1"]


def test_oversized_member_does_not_take_nominated_capacity():
    gang_spec = build_gang(2, timeout=900.0, cpu=1)
    queues = make_config(
        make_queue("root.q"), make_queue("root.a", guaranteed={"cpu": 2}), make_queue("root.b")
    )
    high_priority_fields = {"queue": "root.q", "task_group": "w", "gang": gang_spec, "shape": {"priority": 5}}
    harness = SchedulerHarness(
        make_node("n", cpu=4),
        make_pod("g0", "g", cpu=1, **high_priority_fields),
        make_pod("victim", queue="root.b", cpu=1),
        config=queues,
    )
    harness.apply_observations(make_pod("preemptor", queue="root.a", cpu=2))
    harness.advance_time(31)
    assert harness.get_pod("victim").is_terminating
    harness.apply_observations(make_pod("g1", "g", cpu=2, **high_priority_fields))
    harness.finish_pods("victim")
    assert harness.get_pod_node("preemptor") == "n"


def test_small_member_placeholder_does_not_satisfy_older_larger_member():
    gang_spec = build_gang(2, timeout=900.0, cpu=3)
    harness = SchedulerHarness(make_node("n", cpu=4), make_pod("busy", cpu=2, node="n"))
    harness.apply_observations(
        *build_members("g", gang_spec, 1, cpu=3), *build_members("g", gang_spec, 1, start=1, cpu=1)
    )
    harness.advance_time(10)
    assert harness.list_allocated_pods() == []
    harness.finish_pods("busy")
    assert sorted(harness.list_allocated_pods()) == ["g0", "g1"]


@pytest.mark.parametrize("rejected_pod", ["g0", "g1"])
def test_member_with_rejected_binding_backs_off_and_takes_no_other_placeholder(rejected_pod):
    gang_spec = build_gang(3, cpu=2)
    harness = SchedulerHarness(make_node("n", cpu=6), *build_members("g", gang_spec, 1, cpu=2))
    harness.apply_observations(*build_members("g", gang_spec, 1, start=1, cpu=2))
    allocation = harness.get_pod(rejected_pod).allocation_event_number
    harness.apply_observations(BindRejected(rejected_pod, allocation, "a webhook said no"))
    harness.apply_observations(BindFenced(rejected_pod, allocation))
    assert (harness.get_pod_node(rejected_pod), len(harness.cluster.apps["g"].placeholders)) == (None, 1)
    harness.advance_time(1)
    assert (harness.get_pod_node(rejected_pod), len(harness.cluster.apps["g"].placeholders)) == ("n", 1)


def test_member_that_released_its_placeholder_is_placed_when_gang_reserves_again():
    gang_spec = build_gang(3, timeout=900.0, cpu=2)
    harness = SchedulerHarness(
        *(make_node(f"n{i}", cpu=2) for i in range(3)), *build_members("g", gang_spec, 1, cpu=2)
    )
    harness.apply_observations(*build_members("g", gang_spec, 1, start=1, cpu=3))
    harness.apply_observations(*(NodeDeleted(f"n{i}") for i in range(3)))
    assert not harness.get_pod("g1").placeholder_released
    harness.apply_observations(make_node("large", cpu=7))
    assert (harness.get_pod_node("g1"), len(harness.cluster.apps["g"].placeholders)) == ("large", 2)


@pytest.mark.parametrize("loss", ["lost node", "larger pods"])
def test_gang_that_lost_its_partial_reservation_blocks_no_other_gang(loss):
    gang_spec = build_gang(3, timeout=900.0, cpu=2)
    busy = [make_pod(f"busy{i}", cpu=cpu, node=f"n{i}") for i, cpu in enumerate([2, 3, 3, 3])]
    harness = SchedulerHarness(
        *(make_node(f"n{i}", cpu=4) for i in range(4)), *busy, *build_members("g", gang_spec, 1, cpu=3)
    )
    assert len(harness.cluster.apps["g"].placeholders) == 1
    harness.apply_observations(
        *([NodeDeleted("n0")] if loss == "lost node" else build_members("g", gang_spec, 2, start=1, cpu=3))
    )
    assert not harness.cluster.apps["g"].placeholders
    harness.apply_observations(*build_members("h", Gang(min_members=2, timeout=900.0), 1, cpu=1))
    assert len(harness.cluster.apps["h"].placeholders) == 1
