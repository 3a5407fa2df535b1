import pytest

from playhead.events.applications import Submission
from playhead.events.gangs import Gang, RoomHeld, TaskGroup
from playhead.events.shapes import PeerRules, PodTerm, Requirement, Shape
from playhead.inputs.observations import ApplicationObserved, NodeDeleted
from tests.scheduling.gangs.builders import build_gang, build_members
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


def count_placeholders(harness, app):
    return len(harness.cluster.apps[app].placeholders)


def test_gang_that_fits_creates_no_placeholders():
    harness = SchedulerHarness(make_node("n", cpu=4), *build_members("g", build_gang(4)))
    assert (
        len(harness.list_allocated_pods()),
        harness.list_events(RoomHeld),
        harness.get_app_state("g"),
    ) == (4, [], "Running")


def test_partially_reserved_gang_runs_no_member_and_keeps_its_capacity():
    harness = SchedulerHarness(make_node("n", cpu=4), make_pod("x", cpu=2))
    harness.apply_observations(*build_members("g", build_gang(3)), make_pod("late", cpu=1))
    assert (harness.list_allocated_pods(), count_placeholders(harness, "g")) == (["x"], 2)
    harness.wait_for_reasons()
    assert harness.get_pod_reason("g0") == (
        "Unschedulable",
        "The gang has placeholders for 2 of 3 members. "
        "For its next member, 0/1 nodes are available: 1 Insufficient cpu (it needs 1).",
    )
    harness.finish_pods("x")
    assert sorted(harness.list_allocated_pods()) == ["g0", "g1", "g2", "late", "x"]


def test_gang_above_queue_max_is_rejected():
    harness = SchedulerHarness(
        make_node("n", cpu=9),
        *build_members("g", build_gang(5)),
        config=make_config(make_queue("root.q", max={"cpu": 4})),
    )
    assert (harness.get_app_state("g"), harness.get_pod("g0").state) == ("Rejected", "Failed")
    harness.wait_for_reasons()
    assert "needs cpu 5, and the max of queue root.q is 4" in harness.get_pod_reason("g4").message


def test_oversized_soft_gang_reserves_nothing_and_falls_back_after_timeout():
    """YuniKorn would keep four placeholders until the timeout."""
    harness = SchedulerHarness(
        make_node("n", cpu=4), *build_members("g", build_gang(5, timeout=0.0)), make_pod("small", cpu=1)
    )
    assert (harness.list_allocated_pods(), count_placeholders(harness, "g")) == (["small"], 0)
    harness.wait_for_reasons()
    assert (
        harness.get_pod_reason("g0").message
        == "Insufficient cpu. The gang needs cpu 5, and the whole cluster has 4."
    )
    harness.advance_time(899)
    assert harness.get_app_state_history("g") == ["Accepted", "Resuming", "Accepted", "Starting", "Running"]
    assert len(harness.list_allocated_pods()) == 4


def test_gang_timeout_starts_at_first_placeholder_and_survives_restart():
    fillers = [make_pod(f"x{i}", "x", "root.q", cpu=1) for i in range(3)]
    harness = SchedulerHarness(
        make_node("n", cpu=9), *fillers, config=make_config(make_queue("root.q", max={"cpu": 3}))
    )
    harness.apply_observations(*build_members("g", build_gang(3, hard=True)))
    harness.advance_time(600)
    harness.wait_for_reasons()
    assert (harness.get_app_state("g"), harness.get_pod_reason("g0").reason) == (
        "Accepted",
        "QueueLimitReached",
    )
    harness.finish_pods("x0")
    harness.advance_time(40)
    harness.now += 10_000_000
    harness.restart_scheduler()
    harness.advance_time(9)
    assert (harness.get_app_state("g"), count_placeholders(harness, "g")) == ("Accepted", 1)
    harness.advance_time(1)
    assert harness.get_app_state_history("g") == ["Accepted", "Failing", "Failed"]
    harness.wait_for_reasons()
    reason, message = harness.get_pod_reason("g2")
    assert reason == "ResourceReservationTimeout"
    assert (
        "placeholders for 1 of 3 members. Not enough queue quota. The limit of queue root.q is cpu 3"
        in message
    )
    assert harness.get_queue_usage() == {"cpu": 2000}


@pytest.mark.parametrize(("cpu", "used"), [(1, 3000), (2, 4000)])
def test_satisfied_gang_releases_only_unused_placeholders_at_timeout(cpu, used):
    """A pod larger than declared releases one placeholder; YuniKorn releases all."""
    harness = SchedulerHarness(
        make_node("n", cpu=9), *build_members("g", build_gang(3, hard=True), 1, cpu=cpu)
    )
    assert (count_placeholders(harness, "g"), harness.get_queue_usage()) == (2, {"cpu": used})
    harness.advance_time(60)
    assert (count_placeholders(harness, "g"), harness.get_queue_usage(), harness.get_app_state("g")) == (
        0,
        {"cpu": cpu * 1000},
        "Starting",
    )


def test_late_member_larger_than_its_placeholder_uses_free_capacity():
    harness = SchedulerHarness(make_node("n", cpu=4), *build_members("g", build_gang(3), 1))
    harness.apply_observations(*build_members("g", build_gang(3), 2, start=1, cpu=2))
    assert (harness.list_allocated_pods(), harness.get_queue_usage()) == (["g0", "g1"], {"cpu": 3000})
    harness.wait_for_reasons()
    assert harness.get_pod_reason("g2").reason == "Unschedulable"


def test_gang_runs_in_fair_queue():
    """YuniKorn rejects it."""
    harness = SchedulerHarness(
        make_node("n", cpu=2),
        *build_members("g", build_gang(2)),
        config=make_config(make_queue("root.q", order="fair")),
    )
    assert harness.get_app_state("g") == "Running"


def test_malformed_gang_is_rejected_with_cause():
    harness = SchedulerHarness(
        make_node("n", cpu=1), make_pod("p", gang=Gang(malformed="minMember is missing"))
    )
    assert harness.list_allocated_pods() == []
    harness.wait_for_reasons()
    assert "its gang is malformed: minMember is missing" in harness.get_pod_reason("p").message


def test_only_one_conflicting_gang_reserves_partially():
    harness = SchedulerHarness(make_node("n", cpu=4), *(make_pod(f"x{i}", "x", cpu=1) for i in range(4)))
    harness.apply_observations(
        *build_members("a", build_gang(3)), *build_members("b", build_gang(3), queue_path="root.other")
    )
    for name in ("x0", "x1"):
        harness.finish_pods(name)
    assert sorted([count_placeholders(harness, "a"), count_placeholders(harness, "b")]) == [0, 2]
    harness.restart_scheduler()
    harness.finish_pods("x2")
    first, second = sorted("ab", key=harness.get_app_state, reverse=True)
    assert (harness.get_app_state(first), harness.get_app_state(second)) == ("Running", "Accepted")


def test_gangs_blocked_by_different_quotas_both_reserve_partially():
    queues = make_config(make_queue("root.a", max={"cpu": 2}), make_queue("root.b", max={"cpu": 2}))
    harness = SchedulerHarness(
        make_node("n", cpu=9), *(make_pod(q, queue=f"root.{q}", cpu=1) for q in "ab"), config=queues
    )
    harness.apply_observations(
        *build_members("ga", build_gang(2), queue_path="root.a"),
        *build_members("gb", build_gang(2), queue_path="root.b"),
    )
    assert (count_placeholders(harness, "ga"), count_placeholders(harness, "gb")) == (1, 1)


@pytest.mark.parametrize("loss", [make_pod("intruder", None, cpu=1, node="b"), NodeDeleted("b")])
def test_placeholder_moves_when_its_capacity_is_lost(loss):
    harness = SchedulerHarness(
        make_node("a", cpu=1), make_node("b", cpu=1), *build_members("g", build_gang(2), 1)
    )
    harness.apply_observations(make_node("c", cpu=1), loss)
    assert [placeholder.node for placeholder in harness.cluster.apps["g"].placeholders.values()] == ["c"]


def test_member_anti_affinity_applies_to_placeholders():
    anti_affinity_rules = PeerRules(
        anti_affinity=(PodTerm("host", (Requirement("job", "Exists"),), ("default",)),)
    )
    gang_spec = Gang((TaskGroup("w", 3, Shape(peers=anti_affinity_rules), {"job": "g"}),))
    fields = {
        "gang": gang_spec,
        "task_group": "w",
        "labels": {"job": "g"},
        "shape": {"peers": anti_affinity_rules},
    }
    harness = SchedulerHarness(
        *(make_node(n, {"host": n}, cpu=9) for n in "ab"), make_pod("g0", "g", **fields)
    )
    harness.wait_for_reasons()
    assert "would fit only 2 of the gang's 3 identical members" in harness.get_pod_reason("g0").message
    harness.apply_observations(make_node("c", {"host": "c"}, cpu=9))
    harness.apply_observations(make_pod("g1", "g", **fields), make_pod("g2", "g", **fields))
    assert sorted(harness.get_pod_node(f"g{i}") for i in range(3)) == ["a", "b", "c"]


def test_timed_out_gang_releases_its_capacity():
    gang_spec = Gang(min_members=4, min_resources={"gpu": 32}, hard=True, timeout=60.0)
    harness = SchedulerHarness(
        make_node("n", gpu=64), config=make_config(make_queue("root.q", max={"gpu": 32}))
    )
    harness.apply_observations(*build_members("a", gang_spec, gpu=8))
    harness.finish_pods("a0", "a1", "a2", "a3", outcome="Deleted")
    harness.apply_observations(
        *build_members("a", gang_spec, 2, start=4, gpu=8), *build_members("b", gang_spec, gpu=8)
    )
    assert (harness.get_pod_node("a4"), harness.get_pod_node("b0"), harness.get_queue_usage()) == (
        None,
        None,
        {"gpu": 32},
    )
    harness.wait_for_reasons()
    assert harness.get_pod_reason("a4").reason == "WaitingForGang"
    harness.advance_time(60)
    assert (harness.get_app_state("a"), harness.get_app_state("b"), harness.get_queue_usage()) == (
        "Failed",
        "Running",
        {"gpu": 32},
    )


SPARK_GANG = Gang(
    (TaskGroup("driver", 1, Shape({"cpu": 1000})), TaskGroup("executor", 2, Shape({"cpu": 2000})))
)


@pytest.mark.parametrize("gang_spec", [SPARK_GANG, Gang(min_members=1, min_resources={"cpu": 5000})])
def test_drivers_leave_capacity_for_executors(gang_spec):
    apps = [f"s{i}" for i in range(10)]
    harness = SchedulerHarness(
        make_node("n", cpu=99), config=make_config(make_queue("root.q", max={"cpu": 10}))
    )
    harness.apply_observations(
        *(make_pod(app, app, "root.q", cpu=1, gang=gang_spec, task_group="driver") for app in apps)
    )
    for pair in zip(apps[::2], apps[1::2], strict=True):
        assert tuple(p.id for p in harness.cluster.pods.values() if p.node) == pair
        executors = [
            make_pod(f"{app}-{i}", app, cpu=2, task_group="executor") for app in pair for i in range(2)
        ]
        harness.apply_observations(*executors)
        assert all(harness.get_pod_node(e.pod) for e in executors)
        harness.finish_pods(*pair, *(e.pod for e in executors))
    assert harness.get_queue_usage() == {}


def test_unassigned_resources_count_against_cluster_capacity():
    gang_spec = Gang(min_members=1, min_resources={"cpu": 4000})
    harness = SchedulerHarness(make_node("n", cpu=5), make_pod("driver", "g", cpu=1, gang=gang_spec))
    harness.apply_observations(make_pod("big", cpu=2), make_pod("small", cpu=1))
    assert harness.list_allocated_pods() == ["driver", "small"]
    harness.wait_for_reasons()
    assert (
        harness.get_pod_reason("big").message
        == "Insufficient cpu. Excluding capacity reserved for gangs, the cluster has cpu 0 free, "
        "and the pod needs cpu 2."
    )
    harness.apply_observations(make_pod("executor", "g", cpu=3))
    assert harness.get_pod_node("executor") == "n"


def test_pod_is_pending_until_its_pod_group_exists():
    harness = SchedulerHarness(
        make_node("n", cpu=2), make_pod("p", "g", cpu=1, gang=Gang(awaited="PodGroup g")), source="kubernetes"
    )
    harness.wait_for_reasons()
    assert harness.get_pod_reason("p") == (
        "WaitingForGang",
        "The pod belongs to PodGroup g, which does not exist yet.",
    )
    harness.apply_observations(ApplicationObserved("g", Submission(), Gang(min_members=1)))
    assert harness.get_pod_node("p") == "n"


@pytest.mark.parametrize("order", [1, -1])
def test_adopted_gang_reserves_only_for_missing_members(order):
    observations = [make_pod("e0", "s", cpu=2, node="n", task_group="executor")]
    observations += [make_pod("d", "s", cpu=1, node="n", task_group="driver", gang=SPARK_GANG)]
    harness = SchedulerHarness(make_node("n", cpu=9))
    for observation in observations[::order]:
        harness.apply_observations(observation)
    assert (harness.get_app_state("s"), count_placeholders(harness, "s"), harness.get_queue_usage()) == (
        "Running",
        1,
        {"cpu": 5000},
    )


@pytest.mark.parametrize("restart", [False, True])
def test_gangs_with_different_shapes_do_not_deadlock(restart):
    harness = SchedulerHarness(make_node("n", cpu=6), make_pod("x", cpu=1))
    harness.apply_observations(*build_members("a", build_gang(3, cpu=2), cpu=2))
    harness.apply_observations(*build_members("b", build_gang(3), queue_path="root.other"))
    if restart:
        harness.restart_scheduler()
        harness.advance_time(0)
    assert (count_placeholders(harness, "a"), count_placeholders(harness, "b")) == (2, 0)
    harness.wait_for_reasons()
    assert (
        "The gang of application a reserves the same capacity first" in harness.get_pod_reason("b0").message
    )
    harness.finish_pods("x")
    assert harness.get_app_state("a") == "Running"
    harness.finish_pods("a0", "a1", "a2")
    assert harness.get_app_state("b") == "Running"


def test_gang_blocked_by_quota_is_not_reported_unschedulable():
    queues = make_config(make_queue("root.q", max={"cpu": 6}))
    harness = SchedulerHarness(make_node("n", cpu=4), make_pod("x", queue="root.q", cpu=3), config=queues)
    harness.apply_observations(*build_members("g", build_gang(5)))
    harness.wait_for_reasons()
    assert harness.get_pod_reason("g0").reason == "QueueLimitReached"
    harness.finish_pods("x")
    harness.advance_time(10)
    harness.wait_for_reasons()
    assert harness.get_pod_reason("g0").reason == "Unschedulable"


def test_pod_group_without_min_resources_is_sized_by_its_pods():
    harness = SchedulerHarness(
        make_node("n", cpu=99), config=make_config(make_queue("root.q", max={"cpu": 8}))
    )
    for member in build_members("g", Gang(min_members=3), cpu=4):
        harness.apply_observations(member)
    harness.wait_for_reasons()
    reason, message = harness.get_pod_reason("g0")
    assert (reason, harness.list_allocated_pods()) == ("ApplicationRejected", [])
    assert "needs cpu 12, and the max of queue root.q is 8" in message
    harness.apply_observations(*build_members("elastic", Gang(min_members=2), 5, cpu=4))
    assert len(harness.list_allocated_pods()) == 2


def test_members_above_queue_max_report_queue_limit():
    queues = make_config(make_queue("root.q", max={"cpu": 4}))
    harness = SchedulerHarness(
        make_node("n", cpu=9), *build_members("g", build_gang(3), cpu=2), config=queues
    )
    harness.wait_for_reasons()
    assert harness.get_pod_reason("g0") == (
        "QueueLimitReached",
        "Not enough queue quota. The gang needs cpu 6, and the limit of queue root.q is 4.",
    )


@pytest.mark.parametrize(("field", "reason"), [("gates", "SchedulingGated"), ("unsupported", "Unsupported")])
def test_only_blocked_member_reports_pre_enqueue_reason(field, reason):
    fields = {"queue": "root.q", "task_group": "w", "gang": build_gang(2), "cpu": 1}
    harness = SchedulerHarness(
        make_node("n", cpu=9),
        make_pod("odd", "g", shape={field: ("x",)}, **fields),
        make_pod("peer", "g", **fields),
    )
    harness.wait_for_reasons()
    assert (harness.get_pod_reason("odd").reason, harness.get_pod_reason("peer").reason) == (
        reason,
        "WaitingForGang",
    )
    assert harness.get_pod_reason("peer").message.startswith("A member of the gang ")


def test_gated_member_keeps_its_placeholder():
    harness = SchedulerHarness(
        make_node("n", cpu=2), *build_members("g", build_gang(2), 1), source="kubernetes"
    )
    fields = {"queue": "root.q", "task_group": "w", "cpu": 1}
    harness.apply_observations(
        make_pod("late", "g", shape={"gates": ("x",)}, **fields), make_pod("other", cpu=1)
    )
    harness.apply_observations(make_pod("late", "g", **fields))
    assert harness.list_allocated_pods() == ["g0", "late"]


@pytest.mark.parametrize("hard", [False, True])
def test_gated_gang_does_not_time_out(hard):
    fields = {"queue": "root.q", "task_group": "w", "gang": build_gang(2, hard=hard), "cpu": 1}
    gated = (make_pod(name, "g", shape={"gates": ("x",)}, **fields) for name in "ab")
    harness = SchedulerHarness(make_node("n", cpu=1), *gated, source="kubernetes")
    harness.advance_time(600)
    harness.apply_observations(*(make_pod(name, "g", **fields) for name in "ab"))
    harness.advance_time(30)
    assert (harness.get_app_state_history("g"), harness.list_allocated_pods()) == (["Accepted"], [])
    harness.apply_observations(make_node("m", cpu=1))
    assert harness.get_app_state("g") == "Running"
