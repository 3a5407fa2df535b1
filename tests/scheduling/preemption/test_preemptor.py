import pytest
from msgspec.structs import replace

from playhead.events.cluster import Budget
from playhead.events.pods import Owner
from playhead.events.queues import UserLimit
from playhead.events.shapes import HostPort, NodeRules, NodeTerm, PeerRules, Requirement
from playhead.inputs.observations import BudgetObserved, ConfigObserved, PodEnded
from tests.scheduling.gangs.builders import build_gang, build_members
from tests.scheduling.preemption.builders import (
    BORROWING_QUEUE,
    GUARANTEED_QUEUE,
    build_full_cluster,
    list_victims,
    submit_preemptor,
)
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


def test_priority_without_guarantee_evicts_nothing():
    harness = build_full_cluster(make_config(make_queue("root.a"), BORROWING_QUEUE))
    harness.apply_observations(make_pod("same-queue", queue="root.b", cpu=1, shape={"priority": 1000}))
    assert submit_preemptor(harness, shape={"priority": 1000}) == []


def test_newest_pod_is_evicted_after_delay_despite_opt_out():
    harness = build_full_cluster(make_config(GUARANTEED_QUEUE, BORROWING_QUEUE), shape={"spare": True})
    assert submit_preemptor(harness, 29) == []
    harness.advance_time(1)
    assert list_victims(harness) == ["b3"]
    harness.wait_for_reasons()
    assert harness.get_pod_reason("b3") == (
        "Preempted",
        "Preempted by pod default/preemptor of application preemptor in queue root.a: "
        "queue root.a is under its guarantee.",
    )
    assert harness.get_pod_reason("preemptor").reason == "WaitingForPreemption"
    harness.restart_scheduler()
    harness.advance_time(600)
    harness.apply_observations(make_pod("b4", "b", "root.b", cpu=1, shape={"priority": 5}))
    harness.finish_pods("b3", outcome="Deleted")
    assert (harness.get_pod_node("preemptor"), harness.get_pod_node("b4"), list_victims(harness)) == (
        "n",
        None,
        ["b3"],
    )
    assert harness.get_pod("b3").outcome == "Preempted"


@pytest.mark.parametrize(
    ("queues", "evicts"),
    [
        (make_config(GUARANTEED_QUEUE, make_queue("root.b", preemption="disabled")), False),
        (
            make_config(make_queue("root.a", guaranteed={"cpu": 2}, preemption="fence"), BORROWING_QUEUE),
            False,
        ),
        (make_config(GUARANTEED_QUEUE, make_queue("root.b", preemption="fence")), True),
        (make_config(GUARANTEED_QUEUE, BORROWING_QUEUE, preemption=False), False),
        (make_config(GUARANTEED_QUEUE, make_queue("root.b", guaranteed={"cpu": 4})), False),
        (make_config(GUARANTEED_QUEUE, make_queue("root.b", guaranteed={"cpu": 3})), True),
        (make_config(GUARANTEED_QUEUE, make_queue("root.b", priority_offset=1)), False),
        (make_config(GUARANTEED_QUEUE, make_queue("root.b", priority_fence=True, priority_offset=1)), False),
        (
            make_config(
                make_queue("root.a", guaranteed={"cpu": 2}, priority_offset=1),
                make_queue("root.b", priority_offset=1),
            ),
            True,
        ),
        (
            make_config(
                make_queue("root.a", guaranteed={"cpu": 2}, limits=[UserLimit(("*",), max={"cpu": 500})]),
                BORROWING_QUEUE,
            ),
            False,
        ),
    ],
)
def test_fences_guarantees_and_offsets_restrict_eviction(queues, evicts):
    assert bool(submit_preemptor(build_full_cluster(queues))) is evicts


@pytest.mark.parametrize(
    "fields", [{"cpu": 3}, {"shape": {"may_preempt": False}}, {"shape": {"priority": -1}}]
)
def test_ineligible_preemptor_evicts_nothing(fields):
    assert (
        submit_preemptor(build_full_cluster(make_config(GUARANTEED_QUEUE, BORROWING_QUEUE)), **fields) == []
    )


def test_queue_preempts_only_up_to_its_guarantee():
    harness = build_full_cluster(make_config(GUARANTEED_QUEUE, BORROWING_QUEUE))
    harness.apply_observations(*(make_pod(f"a{i}", "a", "root.a", cpu=1) for i in range(4)))
    harness.advance_time(100)
    harness.finish_pods(*list_victims(harness), outcome="Deleted")
    harness.advance_time(100)
    assert (list_victims(harness), harness.get_queue_usage("root.a")) == (["b3", "b2"], {"cpu": 2000})


def test_daemonset_pod_preempts_without_delay():
    pinned = NodeRules(affinity=(NodeTerm(names=(Requirement("metadata.name", "In", ("n",)),)),))
    harness = build_full_cluster(
        make_config(make_queue("root.a"), make_queue("root.b", guaranteed={"cpu": 4}), preemption=False)
    )
    assert submit_preemptor(harness, 0, shape={"nodes": pinned}, owner=Owner("DaemonSet", "d")) == ["b3"]


def test_victim_queue_keeps_its_guarantee():
    queues = make_config(
        make_queue("root.a", guaranteed={"gpu": 6}), make_queue("root.b", guaranteed={"gpu": 10})
    )
    running = [make_pod("a0", queue="root.a", gpu=8), make_pod("b0", queue="root.b", gpu=2)]
    harness = SchedulerHarness(make_node("m", gpu=8), make_node("n", gpu=8), *running, config=queues)
    harness.apply_observations(make_pod("b1", queue="root.b", gpu=8))
    harness.advance_time(600)
    assert list_victims(harness) == []
    harness.wait_for_reasons()
    assert "1 pod is in queue root.a, which must keep its guarantee" in harness.get_pod_reason("b1").message


def test_nothing_is_evicted_unless_preemptor_would_fit():
    running = [
        make_pod(f"{n}{i}", queue="root.q", gpu=1, node=n, shape={"priority": 100 if i < 5 else 0})
        for n in "abc"
        for i in range(8)
    ]
    queues = make_config(make_queue("root.q", preempt_by_priority=True))
    harness = SchedulerHarness(*(make_node(n, gpu=8) for n in "abc"), *running, config=queues)
    harness.apply_observations(make_pod("large", queue="root.q", gpu=8, shape={"priority": 50}))
    harness.advance_time(100)
    assert list_victims(harness) == []
    harness.wait_for_reasons()
    assert (
        "15 pods have an equal or higher priority; 9 can be evicted"
        in harness.get_pod_reason("large").message
    )
    harness.apply_observations(make_pod("small", queue="root.q", gpu=1, shape={"priority": 50}))
    harness.advance_time(100)
    harness.finish_pods(*list_victims(harness))
    assert (list_victims(harness), harness.get_pod_node("small")) == (["a7"], "a")


def test_victim_count_is_minimal_given_free_capacity():
    running = [
        make_pod("large", queue="root.b", cpu=3),
        *(make_pod(f"s{i}", queue="root.b", cpu=1) for i in range(4)),
    ]
    harness = SchedulerHarness(
        make_node("n", cpu=8),
        *running,
        config=make_config(make_queue("root.a", guaranteed={"cpu": 4}), BORROWING_QUEUE),
    )
    assert submit_preemptor(harness, cpu=4) == ["large"]


def test_disruption_budget_is_respected_when_alternative_exists():
    harness = build_full_cluster(make_config(GUARANTEED_QUEUE, BORROWING_QUEUE), 3, labels={"db": "1"})
    harness.apply_observations(make_node("m", cpu=1), make_pod("free", queue="root.b", cpu=1))
    harness.apply_observations(
        BudgetObserved("default/db", Budget("default", (Requirement("db", "Exists"),), 0))
    )
    assert submit_preemptor(harness, 31) == ["free"]
    harness.apply_observations(make_pod("second", queue="root.a", cpu=1))
    harness.advance_time(31)
    assert list_victims(harness) == ["free", "b2"]


def test_surplus_member_is_evicted_before_entire_gang():
    queues = make_config(make_queue("root.a", guaranteed={"cpu": 3}), BORROWING_QUEUE)
    harness = SchedulerHarness(
        make_node("m", cpu=2),
        make_node("n", cpu=2),
        *build_members("g", build_gang(3), 4, queue_path="root.b"),
        config=queues,
    )
    assert len(submit_preemptor(harness)) == 1
    harness.apply_observations(make_pod("second", queue="root.a", cpu=1))
    harness.advance_time(31)
    assert sorted(list_victims(harness)) == ["g0", "g1", "g2", "g3"]


@pytest.mark.parametrize(("guarantee", "evicted"), [(3, 3), (2, 0)])
def test_gang_preempts_for_all_members_or_none(guarantee, evicted):
    harness = build_full_cluster(
        make_config(make_queue("root.a", guaranteed={"cpu": guarantee}), BORROWING_QUEUE)
    )
    harness.apply_observations(*build_members("g", build_gang(3, timeout=900.0), queue_path="root.a"))
    harness.advance_time(31)
    assert len(list_victims(harness)) == evicted
    for victim in list_victims(harness):
        harness.apply_observations(make_pod(f"{victim}-again", "b", "root.b", cpu=1))
        harness.finish_pods(victim)
    assert (harness.get_queue_usage("root.a").get("cpu", 0), len(list_victims(harness))) == (
        evicted * 1000,
        evicted,
    )


def test_evicted_gang_is_rescheduled_as_gang():
    """Its controller replaces the victims while they are still terminating."""
    queues, first = (
        make_config(make_queue("root.a", guaranteed={"cpu": 3}), BORROWING_QUEUE),
        build_members("g", build_gang(4), 4, queue_path="root.b"),
    )
    harness = SchedulerHarness(make_node("m", cpu=2), make_node("n", cpu=2), *first, config=queues)
    assert len(submit_preemptor(harness)) == 4
    replacements = [replace(item, pod=f"{item.pod}-again") for item in first]
    harness.apply_observations(*replacements)
    harness.finish_pods(*list_victims(harness), outcome="Deleted")
    harness.advance_time(5)
    assert harness.get_pod_node("preemptor") and not any(
        harness.get_pod_node(item.pod) for item in replacements
    )
    harness.finish_pods("preemptor")
    assert all(harness.get_pod_node(item.pod) for item in replacements)


def test_preempting_gang_members_report_waiting_for_preemption():
    harness = build_full_cluster(make_config(make_queue("root.a", guaranteed={"cpu": 3}), BORROWING_QUEUE))
    harness.apply_observations(*build_members("g", build_gang(3, timeout=900.0), queue_path="root.a"))
    harness.advance_time(31)
    harness.wait_for_reasons()
    assert {harness.get_pod_reason(f"g{i}").reason for i in range(3)} == {"WaitingForPreemption"}


def test_quota_freed_under_parent_max_is_reserved_for_preemptor():
    parent = make_queue("root.p", max={"cpu": 2}, leaf=False)
    queues = make_config(
        parent, make_queue("root.p.a", guaranteed={"cpu": 1}), make_queue("root.p.b"), BORROWING_QUEUE
    )
    running = [
        make_pod("outside", queue="root.b", cpu=1),
        *(make_pod(f"b{i}", "b", "root.p.b", cpu=1) for i in range(3)),
    ]
    harness = SchedulerHarness(make_node("n", cpu=9), *running, config=queues)
    harness.apply_observations(make_pod("preemptor", queue="root.p.a", cpu=1))
    harness.advance_time(31)
    harness.finish_pods(*list_victims(harness))
    assert (list_victims(harness), harness.get_pod_node("preemptor"), harness.get_pod_node("b2")) == (
        ["b1"],
        "n",
        None,
    )


def test_pod_using_host_port_is_only_victim():
    port = {"peers": PeerRules(ports=(HostPort(80),))}
    running = [make_pod("web", queue="root.b", cpu=1, shape=port), make_pod("other", queue="root.b", cpu=1)]
    harness = SchedulerHarness(
        make_node("n", cpu=9), *running, config=make_config(GUARANTEED_QUEUE, BORROWING_QUEUE)
    )
    assert submit_preemptor(harness, shape=port) == ["web"]


@pytest.mark.parametrize("enabled", [True, False])
def test_reduced_max_is_enforced_after_delay_if_enabled(enabled):
    harness = build_full_cluster(make_config(BORROWING_QUEUE))
    reduced_queue = make_queue("root.b", max={"cpu": 2}, quota_preemption_delay=60.0)
    harness.apply_observations(ConfigObserved(make_config(reduced_queue, quota_preemption=enabled)))
    harness.advance_time(59)
    harness.restart_scheduler()
    assert list_victims(harness) == []
    harness.advance_time(600)
    assert list_victims(harness) == (["b3", "b2"] if enabled else [])


def test_victim_deleted_before_binding_ends_as_preempted():
    unbound = make_pod("unbound", queue="root.b", cpu=1)
    harness = SchedulerHarness(
        make_node("n", cpu=1),
        unbound,
        config=make_config(GUARANTEED_QUEUE, BORROWING_QUEUE),
        source="kubernetes",
    )
    assert submit_preemptor(harness) == ["unbound"]
    harness.apply_observations(replace(unbound, terminating=True))
    assert harness.get_pod("unbound").outcome == "Preempted"


@pytest.mark.parametrize("restart", [False, True])
def test_reservation_ends_when_foreign_pod_takes_freed_capacity(restart):
    harness = build_full_cluster(make_config(GUARANTEED_QUEUE, BORROWING_QUEUE), 1)
    assert submit_preemptor(harness) == ["b0"]
    if restart:
        harness.restart_scheduler()
    harness.apply_observations(
        PodEnded("b0", "Deleted"), replace(make_pod("foreign", cpu=1, node="n"), app=None)
    )
    assert not harness.cluster.reservations
