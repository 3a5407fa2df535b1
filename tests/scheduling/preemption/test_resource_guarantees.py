"""A guarantee is judged for each resource."""

import random

import pytest

from tests.scheduling.preemption.builders import BORROWING_QUEUE, submit_preemptor
from tests.scheduling.workloads import wait_until_evictions_stop
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

OWNER_QUEUE = make_queue("root.a", guaranteed={"cpu": 8, "gpu": 2})


def build_cluster(*pods, cpu=64, queues=(OWNER_QUEUE, BORROWING_QUEUE), owner_path="root.a"):
    """One node with 4 GPUs, on which the owner exceeds its cpu guarantee."""
    cpu_job = make_pod("cpu-job", queue=owner_path, cpu=10)
    return SchedulerHarness(make_node("n", cpu=cpu, gpu=4), cpu_job, *pods, config=make_config(*queues))


def build_gpu_borrowers(cpu=1):
    return [make_pod(f"b{i}", queue="root.b", cpu=cpu, gpu=2) for i in range(2)]


@pytest.mark.parametrize("node_cpu", [64, 14])
def test_queue_that_borrows_cpu_reclaims_guaranteed_gpus(node_cpu):
    harness = build_cluster(*build_gpu_borrowers(cpu=2), cpu=node_cpu)
    assert submit_preemptor(harness, cpu=2, gpu=2) == ["b1"]
    harness.finish_pods("b1")
    assert harness.get_pod_node("preemptor") == "n"


def test_gpus_above_guarantee_are_not_reclaimed():
    assert submit_preemptor(build_cluster(*build_gpu_borrowers()), cpu=2, gpu=3) == []


def test_gpu_guarantee_of_parent_applies_when_leaf_borrows_cpu():
    queues = (
        make_queue("root.p", guaranteed={"gpu": 2}, leaf=False),
        make_queue("root.p.a", guaranteed={"cpu": 8, "pods": 10}),
        BORROWING_QUEUE,
    )
    harness = build_cluster(*build_gpu_borrowers(), queues=queues, owner_path="root.p.a")
    assert submit_preemptor(harness, queue="root.p.a", cpu=2, gpu=2) == ["b1"]


def test_nothing_is_evicted_when_only_borrowed_resource_is_lacking():
    harness = build_cluster(make_pod("b", queue="root.b", cpu=2, gpu=2), cpu=12)
    assert submit_preemptor(harness, cpu=2, gpu=2) == []
    assert (
        "1 uses nothing that is both lacking and guaranteed to queue root.a"
        in harness.get_pod_reason("preemptor").message
    )


def test_no_additional_victim_is_evicted_for_borrowed_resource():
    harness = build_cluster(*build_gpu_borrowers(), make_pod("cpu-only", queue="root.b", cpu=2), cpu=14)
    assert submit_preemptor(harness, cpu=2, gpu=2) == []


def test_pod_within_gpu_guarantee_is_not_evicted_for_gpus_when_its_queue_borrows_cpu():
    queues = (
        make_queue("root.a", guaranteed={"cpu": 8, "gpu": 6}),
        make_queue("root.b", guaranteed={"gpu": 2}),
    )
    harness = build_cluster(make_pod("gpu-job", queue="root.a", cpu=1, gpu=4), queues=queues)
    assert submit_preemptor(harness, queue="root.b", gpu=2) == []
    assert "must keep its guarantee" in harness.get_pod_reason("preemptor").message


@pytest.mark.parametrize("seed", range(20))
def test_replacements_do_not_preempt_back(seed):
    rng = random.Random(seed)
    queues = [
        make_queue(f"root.{name}", {"cpu": 10}, {"cpu": rng.randint(1, 8), "gpu": rng.randint(1, 8)})
        for name in "abc"
    ]
    harness = SchedulerHarness(*(make_node(n, cpu=6, gpu=6) for n in "mn"), config=make_config(*queues))
    submitted = {}
    for name in map("p{}".format, range(14)):
        requests = {"cpu": rng.randint(1, 3), "gpu": rng.randint(0, 3)}
        submitted[name] = make_pod(name, queue=rng.choice(queues).path, **requests)
        harness.apply_observations(submitted[name])
    assert max(wait_until_evictions_stop(harness, submitted).values(), default=0) <= 2
