"""A Strict gang starts whole or waits, and a running gang is repaired first."""

import pytest
from msgspec.structs import replace

from playhead.events.gangs import Gang, GangPhase, TaskGroup
from playhead.events.shapes import Shape
from playhead.inputs.observations import ConfigObserved, NodeDeleted
from playhead.inputs.producer import schema
from playhead.inputs.producer.gangs import convert_gang
from playhead.kube.convert import pod_groups
from playhead.replay.why.diagnosis import Diagnoser
from tests.scheduling.gangs.builders import build_gang, build_members, build_strict_members
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

DAY = 86_400


def build_half_full_cluster():
    """Four nodes, of which `a` and `b` run one pod each."""
    return SchedulerHarness(
        *(make_node(name, cpu=4) for name in "abcd"),
        *(make_pod(f"on-{name}", queue="root.q", node=name, cpu=4) for name in "ab"),
    )


@pytest.mark.parametrize(
    ("fields", "style"),
    [
        ({}, "Strict"),
        ({"timeout": 5}, "Soft"),
        ({"style": "Soft"}, "Soft"),
        ({"style": "Hard"}, "Hard"),
        ({"style": "Strict", "timeout": 5}, "Strict"),
    ],
)
def test_producer_gang_is_strict_without_style_or_timeout(fields, style):
    assert convert_gang(schema.Gang(min_members=2, **fields)).style == style


@pytest.mark.parametrize("dialect", pod_groups.DIALECTS.values())
@pytest.mark.parametrize("timeout", [0, 10])
def test_pod_group_is_strict(dialect, timeout):
    group = pod_groups.PodGroup(spec={"minMember": 2, "scheduleTimeoutSeconds": timeout})
    gang = pod_groups.convert_pod_group(dialect, group).gang
    assert (gang.style, gang.timeout) == ("Strict", timeout)


@pytest.mark.parametrize("timeout", [0, 10])
def test_strict_gang_is_neither_split_nor_failed(timeout):
    harness = build_half_full_cluster()
    harness.apply_observations(*build_strict_members("g", 4, timeout))
    harness.advance_time(3600)
    harness.finish_pods("on-a")
    harness.restart_scheduler()
    harness.advance_time(3600)
    assert (harness.list_allocated_pods(), harness.cluster.apps["g"].pending_pod_count) == ([], 4)
    harness.finish_pods("on-b")
    assert sorted(harness.list_allocated_pods()) == ["g0", "g1", "g2", "g3"]


def test_strict_timeout_releases_placeholders_for_other_pods():
    harness = build_half_full_cluster()
    harness.apply_observations(*build_strict_members("g", 4, timeout=10))
    harness.apply_observations(make_pod("small", queue="root.q", cpu=1))
    harness.advance_time(9)
    assert harness.list_allocated_pods() == []
    harness.advance_time(1)
    assert (harness.list_allocated_pods(), harness.cluster.apps["g"].placeholders) == (["small"], {})
    harness.advance_time(10)
    harness.finish_pods("on-a")
    assert len(harness.cluster.apps["g"].placeholders) == 2


def test_strict_gang_reserves_nothing_until_its_pods_exist():
    harness = build_half_full_cluster()
    harness.apply_observations(*build_strict_members("g", 3)[:2], make_pod("later", queue="root.q", cpu=4))
    assert (harness.list_allocated_pods(), harness.cluster.apps["g"].placeholders) == (["later"], {})


def test_strict_gang_reserves_nothing_while_foreign_pods_make_the_cluster_too_small():
    harness = SchedulerHarness(
        *(make_node(n, cpu=4) for n in "abc"), make_pod("agent", None, node="a", cpu=1)
    )
    harness.apply_observations(*build_strict_members("g", 3))
    harness.advance_time(60)
    harness.apply_observations(make_pod("later", queue="root.q", cpu=4))
    assert harness.list_allocated_pods() == ["later"]
    harness.finish_pods("later")
    harness.finish_pods("agent")
    assert harness.list_allocated_pods() == ["later", "g0", "g1", "g2"]


def test_restarted_strict_gang_starts_whole_while_old_members_terminate():
    harness = SchedulerHarness(*(make_node(name, cpu=4) for name in "abc"))
    old_members = build_strict_members("g", 2)
    harness.apply_observations(*old_members)
    harness.apply_observations(
        *(replace(pod, node=harness.get_pod_node(pod.pod), terminating=True) for pod in old_members)
    )
    harness.apply_observations(*build_strict_members("g", 2, start=2))
    assert harness.list_allocated_pods() == ["g0", "g1"]
    harness.finish_pods("g0", outcome="Deleted")
    assert sorted(harness.list_allocated_pods()) == ["g0", "g1", "g2", "g3"]


@pytest.mark.parametrize("hard", [False, True])
def test_accepted_gang_waits_through_a_quota_cut(hard):
    def build_config(cpu):
        return ConfigObserved(make_config(make_queue("root.q", max={"cpu": cpu})))

    harness = SchedulerHarness(
        make_node("n", cpu=8), build_config(8), make_pod("busy", queue="root.q", cpu=8)
    )
    harness.apply_observations(*build_members("g", build_gang(2, hard, cpu=4), cpu=4))
    harness.apply_observations(build_config(1))
    harness.finish_pods("busy")
    harness.advance_time(DAY)
    assert harness.get_pod_reason("g0").reason == "QueueLimitReached"
    harness.apply_observations(build_config(8))
    assert harness.list_allocated_pods() == ["busy", "g0", "g1"]


def test_accepted_hard_gang_waits_through_a_cordon():
    harness = SchedulerHarness(make_node("n", cpu=8), make_pod("busy", queue="root.q", cpu=8))
    harness.apply_observations(*build_members("g", build_gang(2, hard=True, cpu=4), cpu=4))
    harness.apply_observations(make_node("n", cordoned=True, cpu=8))
    harness.finish_pods("busy")
    harness.advance_time(DAY)
    harness.apply_observations(make_node("n", cpu=8))
    assert harness.list_allocated_pods() == ["busy", "g0", "g1"]


def test_higher_priority_gang_takes_a_partial_reservation():
    harness = build_half_full_cluster()
    harness.apply_observations(*build_strict_members("low", 3))
    harness.apply_observations(*build_strict_members("high", 3, priority=10))
    assert [len(harness.cluster.apps[app].placeholders) for app in ("low", "high")] == [0, 2]
    harness.finish_pods("on-a")
    assert sorted(harness.list_allocated_pods()) == ["high0", "high1", "high2"]


def test_displaced_gang_that_had_only_reserved_a_node_starts_later():
    harness = SchedulerHarness(
        *(make_node(name, cpu=4) for name in "ab"),
        *(make_pod(f"on-{name}", queue="root.q", node=name, cpu=2) for name in "ab"),
    )
    harness.apply_observations(*build_strict_members("low", 2))
    harness.advance_time(60)
    harness.apply_observations(make_pod("small", queue="root.q", cpu=1))
    assert list(harness.cluster.reservations) == ["low0"]
    harness.apply_observations(*build_strict_members("high", 3, priority=10, cpu=2))
    harness.finish_pods("on-a", "on-b", "small")
    harness.finish_pods("high0", "high1", "high2")
    assert harness.list_allocated_pods()[-2:] == ["low0", "low1"]


def test_higher_priority_pod_takes_only_the_placeholder_it_needs():
    harness = build_half_full_cluster()
    harness.apply_observations(*build_strict_members("g", 4))
    harness.apply_observations(
        make_pod("equal", queue="root.q", cpu=1),
        make_pod("urgent", queue="root.q", shape={"priority": 1}, cpu=4),
    )
    assert (harness.list_allocated_pods(), len(harness.cluster.apps["g"].placeholders)) == (["urgent"], 1)


def test_higher_priority_pod_takes_reserved_quota():
    config = make_config(make_queue("root.q", max={"cpu": 12}))
    harness = SchedulerHarness(make_node("n", cpu=64), make_pod("busy", queue="root.q", cpu=4), config=config)
    harness.apply_observations(*build_strict_members("g", 3))
    harness.apply_observations(make_pod("urgent", queue="root.q", shape={"priority": 1}, cpu=4))
    assert harness.list_allocated_pods() == ["busy", "urgent"]
    assert harness.get_queue_usage("root.q") == {"cpu": 12_000}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("restart", [False, True])
def test_replacement_member_is_allocated_before_older_pods(strict, restart):
    gang = Gang(min_members=3, strict=strict)
    config = make_config(make_queue("root.q", order="fair"))
    harness = SchedulerHarness(*(make_node(name, cpu=4) for name in "abc"), config=config)
    harness.apply_observations(*build_members("g", gang, cpu=4))
    harness.apply_observations(make_pod("single", queue="root.q", cpu=4))
    harness.apply_observations(NodeDeleted(harness.get_pod_node("g0")))
    harness.finish_pods("g0", outcome="Deleted")
    harness.apply_observations(*build_members("g", gang, 1, start=3, cpu=4))
    if restart:
        harness.restart_scheduler()
    harness.apply_observations(make_node("d", cpu=4))
    assert (harness.get_pod_node("g3"), harness.get_pod_node("single")) == ("d", None)


def test_why_reports_a_gang_below_its_minimum_and_does_not_wait_for_its_members():
    harness = SchedulerHarness(*(make_node(name, cpu=4) for name in "abcd"))
    harness.apply_observations(*build_strict_members("g", 4))
    harness.apply_observations(make_node(harness.get_pod_node("g0"), cordoned=True, cpu=4))
    harness.finish_pods("g0", outcome="Deleted")
    harness.apply_observations(build_strict_members("g", 4, start=4)[0])
    [blocked] = Diagnoser(harness.replica).diagnose_application(harness.replica.apps["g"])
    assert blocked.message.endswith("The running gang is 1 member below its minimum.")
    assert [remedy.kind for remedy in blocked.obstacles[0].remedies] == ["AddNode", "Uncordon"]


def test_surplus_member_has_no_precedence():
    gang = Gang((TaskGroup("w", 2, Shape({"cpu": 4000})),), strict=True)
    config = make_config(make_queue("root.q", order="fair"))
    harness = SchedulerHarness(*(make_node(name, cpu=4) for name in "ab"), config=config)
    harness.apply_observations(*build_members("g", gang, 3, cpu=4))
    harness.apply_observations(make_pod("single", queue="root.q", cpu=4))
    harness.apply_observations(make_node("c", cpu=4))
    assert (harness.cluster.apps["g"].gang_phase, harness.get_pod_node("single")) == (GangPhase.SPENT, "c")
