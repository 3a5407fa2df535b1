"""A gang starts whenever some placement of some sufficient set of its members fits."""

import random
from itertools import product

import pytest

from playhead.events.gangs import Gang
from playhead.events.shapes import PeerRules, PodTerm, Requirement
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

SAME_ZONE = PeerRules(affinity=(PodTerm("zone", (Requirement("app", "In", ("g",)),), ("default",)),))


def build_sized_members(requests, min_members=None, tasks=None, min_task_members=None, **fields):
    gang = Gang(
        min_members=min_members or len(requests), min_task_members=min_task_members or {}, strict=True
    )
    return [
        make_pod(f"g{i}", "g", "root.q", gang=gang, task_group=tasks[i] if tasks else "", **amounts, **fields)
        for i, amounts in enumerate(requests)
    ]


def test_placeholder_is_moved_off_the_node_that_other_members_need():
    harness = SchedulerHarness(
        make_node("cpu-1", cpu=8),
        make_node("gpu-1", cpu=16, gpu=2),
        make_pod("old-cpu", queue="root.q", node="cpu-1", cpu=8),
        make_pod("old-gpu", queue="root.q", node="gpu-1", cpu=2, gpu=2),
    )
    harness.apply_observations(*build_sized_members([{"cpu": 1}, *[{"cpu": 8, "gpu": 1}] * 2]))
    assert [placeholder.node for placeholder in harness.cluster.apps["g"].placeholders.values()] == ["gpu-1"]
    harness.finish_pods("old-cpu", "old-gpu")
    assert [harness.get_pod_node(f"g{i}") for i in range(3)] == ["cpu-1", "gpu-1", "gpu-1"]


@pytest.mark.parametrize("node_sizes", [(4, 16), (16, 4)])
def test_mixed_sizes_fill_the_nodes_exactly(node_sizes):
    harness = SchedulerHarness(*(make_node(f"n{i}", cpu=cpu) for i, cpu in enumerate(node_sizes)))
    harness.apply_observations(*build_sized_members([{"cpu": 3}] * 4 + [{"cpu": 2}] * 4))
    assert len(harness.list_allocated_pods()) == 8


def has_assignment(member_sizes, node_sizes):
    return any(
        all(
            sum(size for size, chosen in zip(member_sizes, nodes, strict=True) if chosen == node) <= capacity
            for node, capacity in enumerate(node_sizes)
        )
        for nodes in product(range(len(node_sizes)), repeat=len(member_sizes))
    )


def test_gang_starts_exactly_if_exhaustive_search_finds_a_placement():
    rng, outcomes = random.Random(0), set()
    for _ in range(60):
        member_sizes = [rng.randint(2, 6) for _ in range(6)]
        first, second = sorted(rng.sample(range(1, sum(member_sizes)), 2))
        node_sizes = [first, second - first, sum(member_sizes) - second + rng.randint(0, 1)]
        harness = SchedulerHarness(*(make_node(f"n{i}", cpu=cpu) for i, cpu in enumerate(node_sizes)))
        harness.apply_observations(*build_sized_members([{"cpu": cpu} for cpu in member_sizes]))
        expected_count = 6 * has_assignment(member_sizes, node_sizes)
        assert len(harness.list_allocated_pods()) == expected_count, (member_sizes, node_sizes)
        outcomes.add(expected_count)
    assert outcomes == {0, 6}


def build_zones():
    return [make_node(name, {"zone": name[0]}, cpu=4) for name in ("a0", "a1", "b0", "b1", "b2")]


def build_zone_members():
    return build_sized_members([{"cpu": 4}] * 3, labels={"app": "g"}, shape={"peers": SAME_ZONE})


def test_gang_with_affinity_starts_in_the_zone_that_fits():
    harness = SchedulerHarness(*build_zones())
    harness.apply_observations(*build_zone_members())
    assert {harness.get_pod_node(f"g{i}") for i in range(3)} == {"b0", "b1", "b2"}


def test_gang_with_affinity_reserves_only_in_a_zone_that_is_large_enough():
    harness = SchedulerHarness(*build_zones(), make_pod("busy", queue="root.q", node="b0", cpu=4))
    harness.apply_observations(*build_zone_members())
    assert {placeholder.node for placeholder in harness.cluster.apps["g"].placeholders.values()} == {
        "b1",
        "b2",
    }
    harness.finish_pods("busy")
    assert len(harness.list_allocated_pods()) == 3


@pytest.mark.parametrize("first_size", [3, 99])
def test_any_members_that_fit_satisfy_the_minimum(first_size):
    harness = SchedulerHarness(make_node("n", cpu=4))
    harness.apply_observations(*build_sized_members([{"cpu": first_size}, {"cpu": 2}, {"cpu": 2}], 2))
    assert harness.list_allocated_pods() == ["g1", "g2"]


def test_task_minimums_select_the_members():
    harness = SchedulerHarness(make_node("n", cpu=3))
    *workers, server = build_sized_members(
        [{"cpu": 1}] * 4, 3, ["worker"] * 3 + ["server"], {"worker": 2, "server": 1}
    )
    harness.apply_observations(*workers)
    assert harness.list_allocated_pods() == []
    harness.apply_observations(server)
    assert harness.list_allocated_pods() == ["g0", "g1", "g3"]
