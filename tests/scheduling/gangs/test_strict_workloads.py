"""Random workloads of Strict gangs with mixed member sizes, priorities, quotas, restarts and node loss."""

import random
from collections import Counter

import pytest

from playhead.events.gangs import Gang, TaskGroup
from playhead.events.pods import PodAllocated
from playhead.events.shapes import Shape
from playhead.inputs.observations import NodeDeleted, PodEnded
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

NODE_SIZES = (4, 6, 8)


def build_job(rng, app):
    """Every job fits the empty cluster and either queue."""
    sizes = [rng.randint(1, 3) for _ in range(rng.randint(1, 4))]
    priority, timeout = rng.choice([0, 0, 5]), rng.choice([0, 0, 20])
    groups = tuple(
        TaskGroup(str(cpu), count, Shape({"cpu": cpu * 1000}, priority=priority))
        for cpu, count in Counter(sizes).items()
    )
    gang = rng.choice(
        [Gang(groups, strict=True, timeout=timeout), Gang((), len(sizes), strict=True, timeout=timeout)]
    )
    fields = {"gang": gang if len(sizes) > 1 else None, "shape": {"priority": priority}}
    queue = rng.choice(["root.a", "root.b"])
    return [
        make_pod(f"{app}-{i}", app, queue, task_group=str(cpu), cpu=cpu, **fields)
        for i, cpu in enumerate(sizes)
    ]


def check_no_gang_is_split(harness):
    for app in harness.cluster.apps.values():
        assert app.pending_pod_count in (0, len(app.pods)), app


def finish_random_job(rng, harness):
    running = [app for app in harness.cluster.apps.values() if app.pods and not app.pending_pod_count]
    if running:
        harness.finish_pods(*rng.choice(running).pods)
    return bool(running)


def replace_random_node(rng, harness):
    """The jobs on the lost node are deleted, as their controllers would do before a restart."""
    index = rng.randrange(len(NODE_SIZES))
    apps = {pod.app.id: pod.app for pod in harness.cluster.nodes[f"n{index}"].pods.values()}
    ended = [PodEnded(pod_id, "Deleted") for app in apps.values() for pod_id in app.pods]
    harness.apply_observations(NodeDeleted(f"n{index}"), *ended)
    check_no_gang_is_split(harness)
    harness.advance_time(rng.choice([0, 1000]))
    harness.apply_observations(make_node(f"n{index}", cpu=NODE_SIZES[index]))


@pytest.mark.parametrize("seed", range(40))
def test_strict_gangs_all_start_and_none_is_split(seed):
    rng = random.Random(seed)
    queues = make_config(make_queue("root.a", max={"cpu": 12}), make_queue("root.b", order="fair"))
    harness = SchedulerHarness(
        *(make_node(f"n{i}", cpu=cpu) for i, cpu in enumerate(NODE_SIZES)), config=queues
    )
    submitted = []
    for job_index in range(10):
        pods = build_job(rng, f"j{job_index}")
        submitted += [pod.pod for pod in pods]
        harness.apply_observations(*pods)
        if rng.random() < 0.1:
            harness.restart_scheduler()
        if rng.random() < 0.1:
            replace_random_node(rng, harness)
        if rng.random() < 0.4:
            finish_random_job(rng, harness)
        harness.advance_time(rng.choice([0, 3, 40, 1000]))
        check_no_gang_is_split(harness)
    while finish_random_job(rng, harness):
        check_no_gang_is_split(harness)
        harness.advance_time(rng.choice([0, 40]))
    assert sorted(event.pod for event in harness.list_events(PodAllocated)) == sorted(submitted)
