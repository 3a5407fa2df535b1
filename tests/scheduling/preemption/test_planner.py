"""Every eviction is necessary, and results in the preemptor's allocation."""

import random
from itertools import combinations

import pytest

from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import HostPort, PeerRules, PodTerm, Requirement, Shape, Spread
from playhead.events.storage import Claim
from playhead.inputs.observations import NodeDeleted, PodEnded
from tests.scheduling.gangs.builders import build_gang, build_members
from tests.scheduling.plugins.volume_builders import (
    LOCAL_STORAGE_CLASS,
    ZONE,
    build_local_volume,
    build_pod_with_claims,
    observe_storage,
)
from tests.scheduling.preemption.builders import (
    BORROWING_QUEUE,
    GUARANTEED_QUEUE,
    build_full_cluster,
    list_victims,
    submit_preemptor,
)
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod, parse_amounts

HOST_PORT_RULES = PeerRules(ports=(HostPort(80),))
ANTI_AFFINITY_RULES = PeerRules(
    anti_affinity=(PodTerm("host", (Requirement("web", "Exists"),), ("default",)),)
)
WEB_LABELS = {"web": "1"}


@pytest.mark.slow
def test_victim_count_matches_exhaustive_search():
    for seed in range(400):
        rng = random.Random(seed)
        guarantees = {name: rng.choice([2, 4, 6]) for name in "bc"}
        pods = {f"p{i}": (rng.choice("bc"), rng.randint(1, 4), rng.randint(1, 4)) for i in range(6)}
        cpu, gpu = rng.randint(3, 8), rng.randint(3, 8)

        def is_valid_victim_set(names, pods=pods, guarantees=guarantees, cpu=cpu, gpu=gpu):
            evicted, remaining = [pods[n] for n in names], [p for n, p in pods.items() if n not in names]
            keeps_guarantees = all(
                sum(p[1] for p in remaining if p[0] == q) >= guarantees[q] for q, *_ in evicted
            )
            return (
                keeps_guarantees and sum(p[1] for p in evicted) >= cpu and sum(p[2] for p in evicted) >= gpu
            )

        others = (
            make_queue(f"root.{q}", guaranteed={"cpu": guarantee}) for q, guarantee in guarantees.items()
        )
        harness = SchedulerHarness(
            make_node("n", cpu=sum(p[1] for p in pods.values()), gpu=sum(p[2] for p in pods.values())),
            *(make_pod(name, queue=f"root.{q}", cpu=c, gpu=g) for name, (q, c, g) in pods.items()),
            config=make_config(make_queue("root.a", guaranteed={"cpu": 99}), *others),
        )
        actual_victims = submit_preemptor(harness, cpu=cpu, gpu=gpu)
        min_victim_count = next(
            (k for k in range(1, 7) if any(map(is_valid_victim_set, combinations(pods, k)))), 0
        )
        assert len(actual_victims) == min_victim_count and (
            not actual_victims or is_valid_victim_set(actual_victims)
        ), seed


def test_victim_is_reprieved_when_later_victim_frees_enough():
    running = [
        make_pod("small", queue="root.b", cpu=1),
        *build_members("old", build_gang(2), queue_path="root.b"),
    ]
    harness = SchedulerHarness(
        make_node("n", cpu=3), *running, config=make_config(GUARANTEED_QUEUE, BORROWING_QUEUE)
    )
    harness.apply_observations(*build_members("g", build_gang(2, timeout=900.0), queue_path="root.a"))
    harness.advance_time(31)
    assert list_victims(harness) == ["old0", "old1"]
    harness.finish_pods(*list_victims(harness))
    assert harness.get_pod_node("g0") == harness.get_pod_node("g1") == "n"


@pytest.mark.parametrize("rules", [HOST_PORT_RULES, ANTI_AFFINITY_RULES])
def test_conflicting_preemptors_do_not_evict_on_same_node(rules):
    running = [make_pod(f"b{i}", queue="root.b", cpu=1) for i in range(3)]
    harness = SchedulerHarness(
        make_node("n", {"host": "n"}, cpu=3), *running, config=make_config(GUARANTEED_QUEUE, BORROWING_QUEUE)
    )
    submit_preemptor(harness, shape={"peers": rules}, labels=WEB_LABELS)
    harness.apply_observations(
        make_pod("second", queue="root.a", cpu=1, shape={"peers": rules}, labels=WEB_LABELS)
    )
    harness.advance_time(100)
    assert list_victims(harness) == ["b2"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("rules", "later_rules"), [(HOST_PORT_RULES, HOST_PORT_RULES), (ANTI_AFFINITY_RULES, None)]
)
def test_pod_conflicting_with_nominated_preemptor_is_not_allocated(rules, later_rules, restart):
    harness = SchedulerHarness(
        make_node("n", {"host": "n"}, cpu=1),
        make_pod("b", queue="root.b", cpu=1),
        config=make_config(GUARANTEED_QUEUE, BORROWING_QUEUE),
    )
    assert submit_preemptor(harness, shape={"peers": rules}) == ["b"]
    if restart:
        harness.restart_scheduler()
    harness.apply_observations(
        make_pod("late", queue="root.b", shape={"peers": later_rules}, labels=WEB_LABELS)
    )
    harness.wait_for_reasons()
    assert "1 node(s) reserved for a preempting pod" in harness.get_pod_reason("late").message
    harness.finish_pods("preemptor" if restart else "b")
    assert harness.get_pod_node("late" if restart else "preemptor") == "n"


def test_gang_with_conflicting_members_preempts_once_and_is_allocated():
    nodes = [make_node(name, {"host": name}, cpu=2) for name in "mn"]
    harness = SchedulerHarness(
        *nodes,
        *(make_pod(f"b{i}", queue="root.b", cpu=1) for i in range(4)),
        config=make_config(GUARANTEED_QUEUE, BORROWING_QUEUE),
    )
    gang_spec = Gang((TaskGroup("w", 2, Shape(parse_amounts(cpu=1), peers=HOST_PORT_RULES)),), timeout=900.0)
    harness.apply_observations(
        *build_members("g", gang_spec, queue_path="root.a", cpu=1, shape={"peers": HOST_PORT_RULES})
    )
    harness.advance_time(31)
    for victim in list_victims(harness):
        harness.finish_pods(victim)
        harness.advance_time(20)
    assert (len(list_victims(harness)), {harness.get_pod_node("g0"), harness.get_pod_node("g1")}) == (
        2,
        {"m", "n"},
    )


def test_preemptor_selects_new_victim_after_victim_timeout():
    harness = build_full_cluster(make_config(GUARANTEED_QUEUE, BORROWING_QUEUE))
    assert submit_preemptor(harness, 3600) == ["b3"]
    harness.advance_time(60)
    assert list_victims(harness) == ["b3", "b2"]
    harness.finish_pods("b2")
    assert harness.get_pod_node("preemptor") == "n"


@pytest.mark.parametrize("volume_count", [1, 2])
def test_gang_preempts_only_if_each_member_has_volume(volume_count):
    running = [make_pod(f"b{i}", queue="root.b", cpu=1) for i in range(2)]
    storage = [LOCAL_STORAGE_CLASS, *(build_local_volume(f"v{i}", "a") for i in range(volume_count))]
    storage += [observe_storage(f"d/c{i}", Claim(storage_class="local")) for i in range(2)]
    harness = SchedulerHarness(
        make_node("a", {ZONE: "a"}, cpu=2),
        *storage,
        *running,
        config=make_config(GUARANTEED_QUEUE, BORROWING_QUEUE),
    )
    fields = {"app": "g", "queue": "root.a", "gang": build_gang(2, timeout=900.0), "task_group": "w"}
    harness.apply_observations(*(build_pod_with_claims(f"g{i}", f"d/c{i}", **fields) for i in range(2)))
    harness.advance_time(31)
    assert len(list_victims(harness)) == (2 if volume_count == 2 else 0)
    harness.finish_pods("b0", "b1")
    assert [harness.get_pod_node("g0"), harness.get_pod_node("g1")] == [
        "a" if volume_count == 2 else None
    ] * 2


def test_preemptor_selects_new_quota_victim_after_victim_timeout():
    parent = make_queue("root.p", max={"cpu": 2}, leaf=False)
    queues = make_config(parent, make_queue("root.p.a", guaranteed={"cpu": 1}), make_queue("root.p.b"))
    nodes = [make_node(name, cpu=1) for name in "abc"]
    harness = SchedulerHarness(
        *nodes, *(make_pod(f"b{i}", queue="root.p.b", cpu=1) for i in range(2)), config=queues
    )
    harness.apply_observations(make_pod("preemptor", queue="root.p.a", cpu=1))
    harness.advance_time(3700)
    assert list_victims(harness) == ["b1", "b0"]
    harness.finish_pods("b0")
    assert harness.get_pod_node("preemptor")


@pytest.mark.parametrize("change", ["victim ends", "node goes", "preemptor goes"])
def test_inactive_reservation_reacts_to_node_and_pod_changes(change):
    others = [make_node("other", cpu=1), make_pod("elsewhere", queue="root.b", cpu=1, node="other")]
    harness = SchedulerHarness(
        make_node("n", cpu=2),
        make_pod("b", queue="root.b", cpu=2, node="n"),
        *others,
        config=make_config(GUARANTEED_QUEUE, BORROWING_QUEUE),
    )
    assert submit_preemptor(harness, cpu=2) == ["b"]
    harness.finish_pods("elsewhere")
    harness.advance_time(100)
    assert list(harness.cluster.reservations) == ["preemptor"]
    harness.apply_observations(
        {
            "victim ends": PodEnded("b"),
            "node goes": NodeDeleted("n"),
            "preemptor goes": PodEnded("preemptor"),
        }[change]
    )
    assert not harness.cluster.reservations
    if change == "victim ends":
        assert harness.get_pod_node("preemptor") == "n"


@pytest.mark.parametrize("restart", [False, True])
def test_older_partial_gang_does_not_take_nominated_capacity(restart):
    queues = make_config(make_queue("root.a", guaranteed={"cpu": 4}), BORROWING_QUEUE)
    harness = SchedulerHarness(
        make_node("n0", cpu=4),
        make_node("n1", cpu=4),
        make_pod("victim", queue="root.b", cpu=2),
        config=queues,
    )
    harness.apply_observations(
        *build_members("old", build_gang(2, timeout=900.0, cpu=3), queue_path="root.b", cpu=3)
    )
    harness.apply_observations(
        *build_members("g", build_gang(2, timeout=900.0, cpu=2), queue_path="root.a", cpu=2)
    )
    harness.advance_time(35)
    if restart:
        harness.restart_scheduler()
        harness.advance_time(0)
    harness.finish_pods("victim")
    assert (list_victims(harness), harness.get_pod_node("g0"), harness.get_pod_node("g1")) == (
        ["victim"],
        "n0",
        "n0",
    )
    assert len(harness.cluster.apps["old"].placeholders) == 1


def test_preemptor_keeps_reservation_while_other_victim_counts_against_max():
    parent = make_queue("root.p", max={"cpu": 2}, leaf=False)
    queues = make_config(parent, make_queue("root.p.a", guaranteed={"cpu": 2}), make_queue("root.p.b"))
    running = [make_pod(f"b{name}", queue="root.p.b", cpu=1, node=name) for name in "mn"]
    harness = SchedulerHarness(make_node("m", cpu=1), make_node("n", cpu=1), *running, config=queues)
    harness.apply_observations(*(make_pod(f"a{i}", queue="root.p.a", cpu=1) for i in range(2)))
    harness.advance_time(31)
    first, second = list_victims(harness)
    harness.finish_pods(first)
    harness.apply_observations(make_pod("outsider", queue="root.p.b", cpu=1))
    assert all(harness.get_pod_node(name) or name in harness.cluster.reservations for name in ("a0", "a1"))
    harness.finish_pods(second)
    assert {harness.get_pod_node("a0"), harness.get_pod_node("a1")} == {"m", "n"}


def test_gang_does_not_preempt_if_unassigned_resources_would_not_fit():
    queues = make_config(make_queue("root.a", guaranteed={"cpu": 9}), BORROWING_QUEUE)
    protected = make_pod("protected", queue="root.b", cpu=2, node="m", shape={"priority": 9})
    running = protected, make_pod("b", queue="root.b", cpu=2, node="n")
    harness = SchedulerHarness(make_node("m", cpu=2), make_node("n", cpu=3), *running, config=queues)
    gang_spec = Gang(min_members=1, min_resources=parse_amounts(cpu=4), timeout=900.0)
    harness.apply_observations(*build_members("g", gang_spec, queue_path="root.a", cpu=3))
    harness.advance_time(31)
    assert list_victims(harness) == []


def test_small_member_does_not_take_capacity_nominated_for_large_member():
    queues = make_config(make_queue("root.a", guaranteed={"cpu": 4}), BORROWING_QUEUE)
    harness = SchedulerHarness(
        make_node("m", cpu=1),
        make_node("n", cpu=3),
        make_pod("b", queue="root.b", cpu=1, node="n"),
        config=queues,
    )
    harness.apply_observations(
        make_pod("busy", queue="root.b", cpu=1, node="m"), make_pod("other", queue="root.b", cpu=2, node="n")
    )
    gang_spec = Gang(min_members=2, timeout=900.0)
    harness.apply_observations(
        *build_members("g", gang_spec, 1, "root.a", cpu=3),
        *build_members("g", gang_spec, 1, "root.a", 1, cpu=1),
    )
    harness.advance_time(31)
    harness.finish_pods("b")
    harness.finish_pods("busy", "other")
    assert (harness.get_pod_node("g0"), harness.get_pod_node("g1")) == ("n", "m")


def test_topology_spread_counts_earlier_preemptor():
    spread = {"peers": PeerRules(spread=(Spread("zone", 1, (Requirement("web", "Exists"),)),))}
    running = [make_pod(f"b{i}", queue="root.b", cpu=1, node="m") for i in range(2)]
    running.append(make_pod("protected", queue="root.b", cpu=1, node="n", shape={"priority": 9}))
    harness = SchedulerHarness(
        make_node("m", {"zone": "a"}, cpu=2),
        make_node("n", {"zone": "b"}, cpu=1),
        *running,
        config=make_config(GUARANTEED_QUEUE, BORROWING_QUEUE),
    )
    for name in ("first", "second"):
        harness.apply_observations(make_pod(name, queue="root.a", cpu=1, shape=spread, labels={"web": "1"}))
        harness.advance_time(31)
    assert list_victims(harness) == ["b1"]
