"""A Strict gang has no timeout, so its reservation must never block other work or itself indefinitely."""

import pytest
from msgspec.structs import replace

from playhead.events.gangs import Gang
from playhead.events.pods import PodPreempted
from playhead.events.shapes import ClaimUse, HostPort, PeerRules, PodTerm, Requirement
from playhead.inputs.observations import BindFenced, BindRejected, PodEnded
from tests.scheduling.gangs.builders import build_members, build_strict_members
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


def build_nodes(*names):
    return [make_node(name, {"zone": name[0]}, cpu=4) for name in names]


def build_running_pods(*nodes):
    return [make_pod(f"on-{node}", queue="root.q", node=node, cpu=4) for node in nodes]


def build_zone_affinity(app):
    return PeerRules(affinity=(PodTerm("zone", (Requirement("app", "In", (app,)),), ("default",)),))


def build_zone_gang(app, count, priority=0):
    return [
        replace(pod, labels={"app": app}, shape=replace(pod.shape, peers=build_zone_affinity(app)))
        for pod in build_strict_members(app, count, priority=priority)
    ]


def test_reservation_is_released_when_a_foreign_pod_makes_the_cluster_too_small():
    harness = SchedulerHarness(*build_nodes(*"abc"), make_pod("busy", queue="root.q", node="a", cpu=1))
    harness.apply_observations(*build_strict_members("g", 3), make_pod("later", queue="root.q", cpu=4))
    assert harness.list_allocated_pods() == []
    harness.apply_observations(make_pod("agent", None, node="a", cpu=1))
    assert (harness.list_allocated_pods(), harness.cluster.apps["g"].placeholders) == (["later"], {})


def test_min_resources_are_not_reserved_while_foreign_pods_leave_too_little():
    harness = SchedulerHarness(*build_nodes(*"abc"), make_pod("agent", None, node="a", cpu=1))
    harness.apply_observations(*build_members("g", Gang((), 2, {"cpu": 12_000}, strict=True)))
    harness.apply_observations(make_pod("later", queue="root.q", cpu=1))
    assert harness.list_allocated_pods() == ["later"]


@pytest.mark.parametrize(
    "fields", [{"claims": (ClaimUse("default/missing"),)}, {"peers": build_zone_affinity("missing")}]
)
def test_nothing_is_reserved_while_a_filter_excludes_a_member(fields):
    harness = SchedulerHarness(*build_nodes(*"abc"))
    *members, last = build_strict_members("g", 3)
    harness.apply_observations(*members, replace(last, shape=replace(last.shape, **fields)))
    assert harness.cluster.apps["g"].placeholders == {}


def test_gang_reserves_nothing_until_a_foreign_pod_frees_its_host_port():
    shape = {"peers": PeerRules(ports=(HostPort(80),))}
    harness = SchedulerHarness(*build_nodes(*"abc"), make_pod("ingress", None, node="a", shape=shape))
    harness.apply_observations(*build_members("g", Gang((), 3, strict=True), cpu=3, shape=shape))
    assert harness.cluster.apps["g"].placeholders == {}
    harness.finish_pods("ingress")
    assert len(harness.list_allocated_pods()) == 3


def test_gang_does_not_reserve_in_a_zone_that_foreign_pods_make_too_small():
    harness = SchedulerHarness(
        *build_nodes("a1", "a2", "b1", "b2"),
        make_pod("agent", None, node="a1", cpu=1),
        *build_running_pods("b1", "b2"),
    )
    harness.apply_observations(*build_zone_gang("g", 2))
    harness.finish_pods("on-b1")
    assert [placeholder.node for placeholder in harness.cluster.apps["g"].placeholders.values()] == ["b1"]


def test_gang_does_not_take_over_a_reservation_outside_its_zone():
    harness = SchedulerHarness(*build_nodes("a1", "b1", "b2"), *build_running_pods("b1", "b2"))
    harness.apply_observations(*build_strict_members("low", 2))
    placeholder_numbers = list(harness.cluster.apps["low"].placeholders)
    harness.apply_observations(*build_zone_gang("high", 2, priority=5))
    assert list(harness.cluster.apps["low"].placeholders) == placeholder_numbers != []


def test_replacement_member_displaces_a_higher_priority_reservation():
    harness = SchedulerHarness(*build_nodes(*"abc"))
    harness.apply_observations(*build_strict_members("run", 2))
    harness.apply_observations(*build_strict_members("high", 3, priority=5))
    harness.finish_pods("run0", outcome="Failed")
    harness.apply_observations(build_strict_members("run", 2, start=2)[0])
    assert harness.list_allocated_pods() == ["run0", "run1", "run2"]


def test_gang_whose_bindings_are_all_rejected_starts_whole():
    harness = SchedulerHarness(*build_nodes(*"ab"))
    harness.apply_observations(*build_strict_members("g", 2))
    harness.apply_observations(make_pod("other", queue="root.q", cpu=4))
    for name in ("g0", "g1"):
        allocation = harness.get_pod(name).allocation_event_number
        harness.apply_observations(BindRejected(name, allocation, "denied"))
        harness.apply_observations(BindFenced(name, allocation))
        harness.advance_time(0.5)
    harness.advance_time(60)
    assert harness.cluster.apps["g"].pending_pod_count == 2
    harness.finish_pods("other")
    assert harness.cluster.apps["g"].pending_pod_count == 0


def test_attempt_does_not_expire_while_its_victim_terminates():
    harness = SchedulerHarness(
        *build_nodes(*"ab"),
        *build_running_pods("a"),
        config=make_config(make_queue("root.q", preempt_by_priority=True)),
    )
    harness.apply_observations(*build_strict_members("g", 2, timeout=40, priority=5))
    harness.apply_observations(make_pod("other", queue="root.q", cpu=4))
    harness.advance_time(120)
    harness.apply_observations(PodEnded("on-a", "Deleted"))
    assert sorted(harness.list_allocated_pods()) == ["g0", "g1"]
    assert [event.pod for event in harness.list_events(PodPreempted)] == ["on-a"]


def test_gang_is_retried_when_only_its_smaller_pods_fit():
    harness = SchedulerHarness(
        make_node("n", cpu=8), *(make_pod(f"busy{cpu}", queue="root.q", node="n", cpu=cpu) for cpu in (2, 6))
    )
    gang = Gang(min_members=2, strict=True)
    harness.apply_observations(
        *(make_pod(f"g{index}", "g", "root.q", gang=gang, cpu=cpu) for index, cpu in enumerate((4, 4, 1, 1)))
    )
    harness.finish_pods("busy2")
    assert harness.list_allocated_pods() == ["g2", "g3"]
