"""Random mixes of gangs, limits and node changes: no limit is exceeded, and every pod eventually runs."""

import os
import random

import pytest
from msgspec.structs import replace

from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import Shape
from playhead.inputs.observations import NodeDeleted
from playhead.scheduling.preemption.policies import PriorityPolicy
from tests.scheduling.workloads import (
    INTER_POD_RULE_KINDS,
    build_harness,
    build_inter_pod_rules,
    build_zoned_node,
    check_invariants,
    wait_until_evictions_stop,
)
from tests.support.scheduler_harness import make_pod

NODE_COUNT = 4
ACTIONS = ["submit"] * 4 + ["finish"] * 2 + ["wait"] * 3 + ["change node", "restart", "delete", "end victims"]


def build_random_application(rng, app):
    rules = build_inter_pod_rules(rng.choice([*[None] * 5, *INTER_POD_RULE_KINDS]), app)
    count, cpu, labels = rng.randint(1, 3), rng.randint(1, 3), {"app": app}
    style = {"hard": rng.random() < 0.3, "timeout": rng.choice([20.0, 200.0])}
    group = TaskGroup("w", count, Shape({"cpu": rng.choice([cpu, cpu, 2]) * 1000}, peers=rules), labels)
    pod_group = Gang(min_members=rng.randint(1, count), min_resources={"cpu": count * cpu * 1000}, **style)
    fields = {
        "queue": rng.choice(["root.a", "root.b", "root.c"]),
        "user": rng.choice("uv"),
        "gang": rng.choice([None, None, Gang((group,), **style), pod_group]),
        "shape": {"peers": rules, "priority": rng.choice([0, 0, 0, 5])},
    }
    pods = [
        make_pod(f"{app}-{i}", app, cpu=cpu, task_group="w", labels=labels, **fields) for i in range(count)
    ]
    if rng.random() < 0.2:
        pods[-1] = replace(pods[-1], shape=replace(pods[-1].shape, priority=9))
    return pods


def list_running_pods(harness):
    return [pod.id for pod in harness.cluster.pods.values() if pod.node]


def check_pending_pods_have_reasons(harness):
    """A reason is recorded after a delay, and a timer may change the state meanwhile: allow two delays."""
    unexplained = set(harness.cluster.pods)
    for _ in range(2):
        harness.wait_for_reasons()
        pending = {pod.id for pod in harness.cluster.pods.values() if pod.node is None}
        unexplained = {name for name in unexplained & pending if harness.get_pod_reason(name) is None}
    assert not unexplained


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLAYHEAD_TEST_SEEDS", "12"))))
def test_random_workload_runs_to_completion(seed):
    rng, harness = random.Random(seed), build_harness(NODE_COUNT)
    unsent, submitted = [], {}
    for iteration in range(40):
        cluster, running = harness.cluster, list_running_pods(harness)
        match rng.choice(ACTIONS):
            case "submit":
                unsent += build_random_application(rng, f"app{iteration}")
                submitted |= {observation.pod: observation for observation in unsent}
                split_index = rng.randint(1, len(unsent))
                harness.apply_observations(*unsent[:split_index])
                del unsent[:split_index]
            case "finish":
                harness.finish_pods(*rng.sample(running, min(len(running), 2)))
            case "end victims":
                harness.finish_pods(*(pod.id for pod in cluster.terminating_pods), outcome="Deleted")
            case "delete":
                names = rng.sample(list(cluster.pods), min(len(cluster.pods), 1))
                harness.finish_pods(*names, outcome="Deleted")
            case "wait":
                harness.advance_time(rng.choice([1, 3, 40]))
                check_pending_pods_have_reasons(harness)
            case "change node":
                node = build_zoned_node(rng.randrange(NODE_COUNT))
                harness.apply_observations(rng.choice([NodeDeleted(node.node), node, node]))
            case "restart":
                harness.restart_scheduler()
                harness.advance_time(0)
        check_invariants(harness)
    harness.apply_observations(*map(build_zoned_node, range(NODE_COUNT)), *unsent)
    wait_until_evictions_stop(harness, submitted)
    for _ in range(100):
        if running := list_running_pods(harness):
            harness.finish_pods(*running)
        else:
            harness.advance_time(100)
        check_invariants(harness)
    cluster = harness.cluster
    assert (cluster.pods, harness.get_queue_usage(), cluster.waits, cluster.reservations) == ({}, {}, {}, {})


def test_eviction_loop_is_detected(monkeypatch):
    monkeypatch.setattr(PriorityPolicy, "allows_victim", lambda policy, pod, app: app is not policy.preemptor)
    submitted = {name: make_pod(name, queue="root.c", cpu=4) for name in "xy"}
    harness = build_harness(1)
    harness.apply_observations(*submitted.values())
    with pytest.raises(AssertionError, match="eviction loop"):
        wait_until_evictions_stop(harness, submitted)


def test_evictions_spaced_by_stateaware_queue_are_not_reported_as_loop():
    harness = build_harness(4)
    submitted = {f"low{i}": make_pod(f"low{i}", "low", "root.c", cpu=4) for i in range(4)}
    harness.apply_observations(*submitted.values())
    urgent = (make_pod(f"high{i}", queue="root.c", cpu=4, shape={"priority": 5}) for i in range(4))
    harness.apply_observations(*urgent)
    assert wait_until_evictions_stop(harness, submitted) == dict.fromkeys(submitted, 1)
