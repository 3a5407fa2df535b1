"""Minimal forms of random workloads that once exposed a missed requeue or a scheduling loop."""

from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import Shape
from playhead.inputs.observations import NodeDeleted, PodEnded
from tests.scheduling.workloads import build_harness, build_inter_pod_rules, check_invariants
from tests.support.scheduler_harness import make_pod


def build_pods(app, queue, count, cpu, priority=0, rule=None, task_group=None, pod_group=None, timeout=200.0):
    """`task_group` is (members, CPUs per member), and `pod_group` is (minimum members, total CPUs)."""
    rules, labels, gang = build_inter_pod_rules(rule, app), {"app": app}, None
    if task_group:
        shape = Shape({"cpu": task_group[1] * 1000}, peers=rules)
        gang = Gang((TaskGroup("w", task_group[0], shape, labels),), timeout=timeout)
    if pod_group:
        gang = Gang(min_members=pod_group[0], min_resources={"cpu": pod_group[1] * 1000}, timeout=timeout)
    fields = {
        "gang": gang,
        "task_group": "w",
        "labels": labels,
        "shape": {"peers": rules, "priority": priority},
    }
    return [make_pod(f"{app}{i}", app, queue, cpu=cpu, **fields) for i in range(count)]


def apply_batches(harness, *batches):
    """Apply each of `batches` in its own cycle. A string is the name of a pod that ends."""
    for batch in batches:
        harness.apply_observations(*(PodEnded(item) if isinstance(item, str) else item for item in batch))
        check_invariants(harness)


def test_class_is_requeued_if_its_limit_is_raised_in_the_cycle_that_blocked_it():
    harness = build_harness(4)
    large = build_pods("large", "root.c", 3, 3, priority=5, rule="host port", pod_group=(3, 9))
    apply_batches(
        harness,
        build_pods("small", "root.c", 2, 1, task_group=(3, 1)),
        build_pods("pair", "root.a", 2, 2, pod_group=(2, 4)),
        large[:2],
        [large[2], *build_pods("single", "root.b", 1, 2, priority=5)],
    )
    assert harness.get_pod_node("single0") is not None


def test_gang_behind_partial_gang_is_requeued_although_reservations_exceed_free_capacity():
    harness = build_harness(3)
    apply_batches(
        harness,
        build_pods("first", "root.c", 1, 3, priority=9, rule="host port", task_group=(1, 2)),
        build_pods("partial", "root.c", 2, 3, task_group=(3, 2)),
        [
            build_pods("mixed", "root.a", 2, 3, pod_group=(2, 6))[0],
            build_pods("mixed", "root.a", 2, 3, priority=9, pod_group=(2, 6))[1],
        ],
        ["first0"],
        build_pods("filler", "root.c", 1, 1, rule="spread"),
    )
    harness.advance_time(40)
    small = build_pods("small", "root.a", 2, 1, pod_group=(2, 2))
    apply_batches(harness, small[:1], small[1:], ["filler0"])
    assert all(harness.get_pod_node(pod.pod) for pod in small)


def test_gang_is_retried_when_its_new_placeholder_satisfies_another_members_spread():
    harness = build_harness(4)
    first = build_pods("first", "root.c", 3, 3, rule="spread", pod_group=(2, 9))
    undersized = build_pods("undersized", "root.c", 3, 3, rule="spread", task_group=(3, 2))
    apply_batches(
        harness,
        build_pods("b", "root.b", 1, 1),
        first[:1],
        first[1:],
        [*build_pods("urgent", "root.a", 1, 1, priority=5, task_group=(1, 2)), *undersized[:2]],
        [undersized[2], *build_pods("spread", "root.c", 1, 1, rule="spread")],
        build_pods("filler", "root.b", 1, 2),
        ["first0"],
        ["b0"],
        build_pods("port", "root.a", 1, 2, rule="host port"),
        ["first1"],
        ["undersized0"],
        ["port0", "spread0"],
    )
    assert harness.get_pod_node("undersized1") and harness.get_pod_node("undersized2")


def test_oversized_gang_with_member_smaller_than_declared_does_not_loop():
    harness = build_harness(2)
    apply_batches(harness, build_pods("g", "root.a", 1, 1, rule="anti-affinity", task_group=(3, 2)))
    record_count = len(harness.records)
    harness.advance_time(10)
    assert harness.list_allocated_pods() == []
    assert len(harness.records) <= record_count + 1  # the wait reason


def test_reservation_is_retried_when_gang_releases_unassigned_resources():
    harness = build_harness(4)
    plain = build_pods("plain", "root.c", 2, 1)
    large = build_pods("large", "root.c", 3, 3, priority=5, pod_group=(1, 9), timeout=20.0)
    medium = build_pods("medium", "root.a", 3, 2, pod_group=(1, 6), timeout=20.0)
    urgent = build_pods("urgent", "root.a", 2, 3, priority=5)
    apply_batches(
        harness,
        build_pods("first", "root.a", 1, 3, task_group=(1, 3), timeout=20.0),
        plain[:1],
        plain[1:],
        [*large, *medium[:2]],
        medium[2:],
        [NodeDeleted("n3")],
        [*build_pods("single", "root.c", 1, 2, task_group=(1, 2), timeout=20.0), urgent[0]],
        ["plain1", "first0"],
        ["plain0", "large1"],
        [urgent[1], *build_pods("apart", "root.b", 1, 1, rule="anti-affinity", pod_group=(1, 1))],
        build_pods("late", "root.b", 1, 2),
        ["medium0", "large2"],
    )
    harness.advance_time(40)
    reserved = set(harness.cluster.reservations)
    apply_batches(harness, ["urgent0", "apart0"])
    assert reserved & set(harness.list_allocated_pods())
