import pytest
from msgspec.structs import replace

from playhead.events.pods import RoomReserved
from playhead.events.shapes import NodeRules, NodeTerm, Requirement
from playhead.inputs.observations import NodeDeleted, PodEnded
from tests.scheduling.gangs.builders import build_gang, build_members
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


def test_one_node_is_reserved_for_pod_bypassed_by_smaller_pods():
    harness = SchedulerHarness(
        make_node("a", cpu=4),
        make_node("b", cpu=4),
        make_pod("x", cpu=3),
        make_pod("y", cpu=3),
        make_pod("big", cpu=2),
    )
    harness.advance_time(3)
    harness.apply_observations(make_pod("s0", cpu=1), make_pod("s1", cpu=1))
    assert (harness.get_pod_node("s0"), harness.get_pod_node("s1")) == ("b", None)
    harness.wait_for_reasons()
    assert "1 node(s) reserved for big" in harness.get_pod_reason("s1").message
    harness.restart_scheduler()
    harness.finish_pods("x")
    assert (harness.get_pod_node("big"), harness.get_pod_node("s1"), harness.cluster.reservations) == (
        "a",
        "a",
        {},
    )


def test_full_cluster_delays_reservation():
    harness = SchedulerHarness(make_node("a", cpu=4), make_pod("x", cpu=3), make_pod("big", cpu=2))
    harness.advance_time(3)
    harness.apply_observations(make_pod("small", cpu=1))
    assert harness.get_pod_node("small") == "a"


@pytest.mark.parametrize(
    "large", [[make_pod("g0", cpu=4)], build_members("g", build_gang(2, timeout=900.0, cpu=4), cpu=4)]
)
def test_small_pods_do_not_starve_large_pod_or_gang(large):
    """YuniKorn reserves nothing on a full cluster, so this pod would starve there."""
    harness = SchedulerHarness(
        make_node("a", cpu=4), make_node("b", cpu=4), *(make_pod(f"s{i}", "s", cpu=1) for i in range(8))
    )
    harness.apply_observations(*large)
    for i in range(20):
        harness.advance_time(10)
        running = [p.id for p in harness.cluster.pods.values() if p.node and p.app.id == "s"]
        harness.apply_observations(make_pod(f"s{i + 8}", "s", cpu=1))
        harness.finish_pods(*running[:1])
    assert all(harness.get_pod_node(observation.pod) for observation in large)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    "large", [[make_pod("g0", cpu=4)], build_members("g", build_gang(2, timeout=900.0, cpu=4), cpu=4)]
)
def test_small_gangs_do_not_starve_large_pod_or_gang(large, size, restarts):
    harness = SchedulerHarness(
        *(make_node(name, cpu=4) for name in "abc"), *(make_pod(f"s{i}", "s", cpu=1) for i in range(12))
    )
    harness.apply_observations(*large)
    for i in range(30):
        harness.advance_time(10)
        harness.apply_observations(*build_members(f"small{i}-", build_gang(size, timeout=900.0)))
        running = [p for p in harness.cluster.pods.values() if p.node and not p.id.startswith("g")]
        harness.finish_pods(*(p.id for p in running[:1]))
        if restarts:
            harness.restart_scheduler()
    assert all(harness.get_pod_node(observation.pod) for observation in large)


def test_gang_reserves_nothing_while_another_is_partially_reserved():
    harness = SchedulerHarness(
        make_node("a", cpu=4),
        make_node("b", cpu=4),
        make_pod("x", cpu=3, node="a"),
        make_pod("y", cpu=1, node="b"),
    )
    harness.apply_observations(*build_members("g", build_gang(2, timeout=900.0, cpu=4), cpu=4))
    harness.apply_observations(*build_members("r", build_gang(2, timeout=900.0, cpu=2), cpu=2))
    harness.advance_time(31)
    harness.apply_observations(make_pod("small", cpu=1))
    assert harness.get_pod_node("small")
    assert not harness.cluster.reservations.keys() & {"g0", "g1"}


def test_gang_with_reservation_precedes_later_gangs():
    harness = SchedulerHarness(
        make_node("a", cpu=4),
        make_node("b", cpu=4),
        make_pod("x", cpu=3, node="a"),
        make_pod("y", cpu=2, node="b"),
    )
    harness.apply_observations(*build_members("g", build_gang(1, timeout=900.0, cpu=4), cpu=4))
    harness.advance_time(31)
    harness.apply_observations(*build_members("r", build_gang(4, hard=True, timeout=60.0)))
    harness.advance_time(100)
    harness.wait_for_reasons()
    assert (
        "The gang of application g reserves the same capacity first" in harness.get_pod_reason("r0").message
    )
    harness.finish_pods("y", "x")
    assert sorted(harness.list_allocated_pods()) == ["g0", "r0", "r1", "r2", "r3"]


def test_gang_blocked_by_foreign_pods_precedes_no_gang():
    harness = SchedulerHarness(
        make_node("a", cpu=4), make_pod("agent", None, cpu=1, node="a"), make_pod("x", cpu=2)
    )
    harness.apply_observations(*build_members("g", build_gang(1, timeout=900.0, cpu=4), cpu=4))
    harness.advance_time(31)
    harness.apply_observations(*build_members("r", build_gang(2, timeout=900.0)))
    assert (len(harness.cluster.apps["r"].placeholders), harness.cluster.reservations) == (1, {})


def test_pod_reserves_no_node_that_would_deadlock_with_gang():
    harness = SchedulerHarness(make_node("a", cpu=8), make_pod("x", cpu=4), make_pod("big", cpu=8))
    harness.apply_observations(*build_members("g", build_gang(2, hard=True, timeout=900.0, cpu=3), cpu=3))
    harness.advance_time(31)
    harness.apply_observations(make_pod("small", cpu=1))
    harness.finish_pods("x")
    assert [harness.get_pod_node(name) for name in ("g0", "g1")] == ["a", "a"]


def test_reservation_moves_from_node_that_never_drains():
    harness = SchedulerHarness(
        make_node("a", cpu=4),
        make_node("b", cpu=4),
        make_pod("service", cpu=1, node="a"),
        make_pod("s0", "s", cpu=2, node="b"),
    )
    harness.apply_observations(make_pod("big", cpu=4))
    for i in range(12):
        harness.advance_time(10)
        harness.apply_observations(make_pod(f"s{i + 1}", "s", cpu=2))
        harness.finish_pods(f"s{i}")
    assert [node for event in harness.list_events(RoomReserved) for node, _ in event.rooms] == ["a", "b"]
    assert harness.get_pod_node("big") == "b"


def test_reservation_yields_to_higher_priority():
    harness = SchedulerHarness(make_node("a", cpu=4), make_pod("x", cpu=3), make_pod("big", cpu=2))
    harness.advance_time(31)
    harness.apply_observations(make_pod("small", cpu=1))
    harness.apply_observations(make_pod("urgent", cpu=1, shape={"priority": 9}))
    assert harness.list_allocated_pods() == ["x", "urgent"]


def test_pod_larger_than_every_node_reserves_nothing():
    harness = SchedulerHarness(
        *(make_node(n, memory="30Gi") for n in "abc"), make_pod("huge", "job", memory="40Gi")
    )
    harness.advance_time(600)
    harness.apply_observations(make_pod("small", "job", memory="1Gi"))
    assert (harness.list_allocated_pods(), harness.list_events(RoomReserved)) == (["small"], [])
    harness.wait_for_reasons()
    assert "it needs 40Gi, and the largest node offers 30Gi" in harness.get_pod_reason("huge").message
    harness.apply_observations(make_node("d", memory="64Gi"))
    assert harness.get_pod_node("huge") == "d"


def test_reservation_on_node_with_free_capacity_is_retried():
    """Only a queue's first pending pod is requeued immediately, so the second can be bypassed."""
    running = make_pod("x", queue="root.b", cpu=3, node="a"), make_pod("y", queue="root.b", cpu=5, node="b")
    pending = make_pod("first", queue="root.b", cpu=3), make_pod("big", queue="root.b", cpu=2)
    queues = make_config(make_queue("root.a"), make_queue("root.b"))
    harness = SchedulerHarness(
        make_node("a", cpu=4), make_node("b", cpu=5), *running, *pending, config=queues
    )
    harness.advance_time(3)
    on_a = NodeRules(affinity=(NodeTerm(names=(Requirement("metadata.name", "In", ("a",)),)),))
    harness.apply_observations(PodEnded("y"), make_pod("small", queue="root.a", cpu=1, shape={"nodes": on_a}))
    assert [harness.get_pod_node(name) for name in ("small", "first", "big")] == ["a", "b", "b"]


def test_mixed_priority_gang_keeps_reservation_against_equal_priority():
    low, high = build_members("g", build_gang(2, timeout=900.0, cpu=4), cpu=4)
    harness = SchedulerHarness(
        make_node("a", cpu=4), make_node("b", cpu=4), make_pod("x", cpu=3), make_pod("y", cpu=3)
    )
    harness.apply_observations(low, replace(high, shape=replace(high.shape, priority=5)))
    harness.advance_time(31)
    harness.apply_observations(make_pod("small", cpu=1, shape={"priority": 5}))
    assert list(harness.cluster.reservations) == ["g1"]


def build_starving_pod_harness(queues, queue_path="root.a", **fields):
    """Return a harness in which `big` has waited long enough to reserve the node's one free CPU."""
    filler = make_pod("x", queue="root.x", cpu=3, shape={"priority": 9})
    harness = SchedulerHarness(
        make_node("n", cpu=4), filler, make_pod("big", queue=queue_path, cpu=2, **fields), config=queues
    )
    harness.advance_time(31)
    return harness


def test_reservation_does_not_yield_to_equal_priority_under_priority_preemption():
    harness = build_starving_pod_harness(
        make_config(make_queue("root.a", preempt_by_priority=True), make_queue("root.x"))
    )
    harness.apply_observations(make_pod("small", queue="root.a", cpu=1))
    harness.advance_time(100)
    assert (harness.list_allocated_pods(), list(harness.cluster.reservations)) == (["x"], ["big"])


@pytest.mark.parametrize(
    ("queue_path", "priority", "is_overridden"),
    [
        ("root.b", 0, True),
        ("root.b", 1, False),
        ("root.a", 0, False),
        ("root.shielded", 0, False),
        ("root.guaranteed", 0, False),
    ],
)
def test_reservation_yields_to_guarantee_only_if_its_pod_is_preemptible(queue_path, priority, is_overridden):
    others = (
        make_queue("root.shielded", preemption="disabled"),
        make_queue("root.guaranteed", guaranteed={"cpu": 2}),
    )
    queues = make_config(
        make_queue("root.a", guaranteed={"cpu": 1}), make_queue("root.b"), make_queue("root.x"), *others
    )
    harness = build_starving_pod_harness(queues, queue_path, shape={"priority": priority})
    harness.apply_observations(make_pod("small", queue="root.a", cpu=1))
    assert list(harness.cluster.reservations) == ["big"]
    harness.advance_time(100)
    assert harness.list_allocated_pods() == (["x", "small"] if is_overridden else ["x"])


def test_reservations_yield_only_to_preemptors_within_guarantee():
    preempting_queue = make_queue("root.a", guaranteed={"cpu": 1}, preempt_by_priority=True)
    harness = build_starving_pod_harness(
        make_config(preempting_queue, make_queue("root.b"), make_queue("root.x")), "root.b"
    )
    fillers = [make_pod(f"x{n}", queue="root.x", cpu=4, node=n, shape={"priority": 9}) for n in "kl"]
    fillers.append(make_pod("xm", queue="root.x", cpu=3, node="m", shape={"priority": 9}))
    harness.apply_observations(
        *(make_node(name, cpu=4) for name in "klm"), *fillers, make_pod("bigger", queue="root.b", cpu=3)
    )
    harness.advance_time(31)
    harness.apply_observations(*(make_pod(f"small{i}", queue="root.a", cpu=1) for i in range(2)))
    assert sorted(harness.cluster.reservations) == ["big", "bigger"]
    harness.advance_time(100)
    assert harness.list_allocated_pods() == ["x", "small0"]


def test_starving_pod_counts_its_reservation_when_preempting():
    queues = make_config(make_queue("root.a", preempt_by_priority=True, preemption_delay=60.0))
    harness = SchedulerHarness(
        make_node("n", cpu=4), *(make_pod(f"low{i}", queue="root.a", cpu=1) for i in range(3)), config=queues
    )
    harness.apply_observations(make_pod("big", queue="root.a", cpu=2, shape={"priority": 5}))
    harness.advance_time(31)
    harness.apply_observations(make_pod("small", queue="root.a", cpu=1))
    assert list(harness.cluster.reservations) == ["big"]
    harness.advance_time(30)
    assert [victim.id for victim in harness.cluster.terminating_pods] == ["low2"]


def test_gang_larger_than_shrunk_cluster_reserves_nothing():
    harness = SchedulerHarness(
        make_node("a", cpu=4),
        make_node("b", cpu=4),
        make_pod("x", cpu=3, node="a"),
        make_pod("y", cpu=3, node="b"),
    )
    harness.apply_observations(*build_members("g", build_gang(2, timeout=900.0, cpu=4), cpu=4))
    harness.advance_time(31)
    harness.apply_observations(NodeDeleted("b"))
    harness.apply_observations(make_pod("small", cpu=1))
    assert (harness.get_pod_node("small"), harness.list_events(RoomReserved)) == ("a", [])
