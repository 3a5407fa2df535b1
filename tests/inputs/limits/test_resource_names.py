"""Many resource names in pods and nodes neither stall the leader nor block an ordinary GPU pod."""

import json
from pathlib import Path

import pytest

from tests.inputs.limits.child import run_with_resource_limits
from tests.inputs.limits.harness import KubeHarness, ProducerHarness, build_pod
from tests.support.kube import build_node_object
from tests.support.producers import run_cli, run_cli_json, store_log
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

GPU, TPU = "nvidia.com/gpu", "google.com/tpu"
MANY_NAMES = {f"example.com/r{n}": 1 for n in range(5000)}


def check_bound_pod_with_many_names(scheduler):
    harness = KubeHarness()
    large = build_pod("large", MANY_NAMES | {GPU: 8}, scheduler=scheduler, nodeName="n1")
    harness.observe_object("pods", large)
    assert harness.schedule_pod("train", {GPU: 1}) is None  # its GPUs count, although they sort last
    harness.assert_ordinary_pod_is_bound()
    harness.restart_leader()
    harness.observe_object("pods", large, deleted=True)
    harness.run_cycles()
    assert harness.bindings["train"] == "n1"
    assert len(harness.cluster.resource_registry.names) < 50


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["playhead", "other"])
def test_bound_pod_with_many_names_counts_against_its_node(scheduler):
    run_with_resource_limits(check_bound_pod_with_many_names, scheduler, cpu_seconds=15)


@pytest.mark.parametrize(("name_count", "reason"), [(63, "Unschedulable"), (64, "Unsupported")])
def test_pending_pod_past_the_name_limit_waits_with_a_reason(name_count, reason):
    harness = KubeHarness()
    assert harness.schedule_pod("large", {f"example.com/r{n}": 1 for n in range(name_count)}) is None
    actual = harness.get_reason("large")
    assert (actual.reason, "limit of 64 kinds of resource" in actual.message) == (reason, name_count == 64)


def test_waiting_pods_with_new_names_do_not_keep_a_later_accelerator_out():
    harness = KubeHarness()
    for index in range(100):
        harness.observe_object(
            "pods", build_pod(f"p{index}", {f"example.com/r{index}-{n}": 1 for n in range(3)})
        )
    harness.run_cycles()
    assert len(harness.cluster.resource_registry.names) < 50
    assert harness.schedule_pod("train", {TPU: 4}) is None
    for _ in range(4):  # a cycle explains only some of the waits
        harness.run_cycles()
    assert f"{TPU} (it needs 4" in harness.get_reason("train").message
    harness.observe_object("nodes", build_node_object("tpu", **{TPU: 4}))
    assert harness.schedule_pod("second", {TPU: 1}) is None
    assert harness.schedule_pod("train", {TPU: 4}) == "tpu"  # the watch shows the write of its reason
    harness.restart_leader()


def test_names_of_ended_pods_and_removed_nodes_are_released():
    harness = ProducerHarness()
    for index in range(20):
        names = {f"r{index}-{n}": 1 for n in range(60)}
        harness.observe_object("inbox", {"type": "NodeAdded", "node": "temporary", "capacity": names})
        harness.observe_object("inbox", {"type": "PodSubmitted", "pod": f"p{index}", "requests": names})
        assert harness.cluster.pods[f"p{index}"].node == "temporary"
        harness.observe_object("inbox", {"type": "NodeRemoved", "node": "temporary"})
    assert len(harness.cluster.resource_registry.names) < 80
    harness.observe_object("inbox", {"type": "NodeAdded", "node": "gpu", "capacity": {GPU: 1}})
    harness.observe_object("inbox", {"type": "PodSubmitted", "pod": "train", "requests": {GPU: 1}})
    assert harness.cluster.pods["train"].node == "gpu"
    harness.restart_leader()


def test_usage_is_attributed_by_name_when_fields_are_reassigned(tmp_path):
    harness = SchedulerHarness(
        make_pod("waiting", **{f"r{n}": 1 for n in range(60)}), make_node("a", cpu=4, fpga=2)
    )
    harness.apply_observations(make_pod("first", cpu=1, fpga=2))
    harness.advance_time(3600)
    harness.finish_pods("first")
    harness.apply_observations(make_node("a", cpu=4, gpu=3), make_pod("second", cpu=1, gpu=3))
    harness.advance_time(3600)
    harness.finish_pods("second")
    used = run_cli_json("usage", "--log", store_log(harness, tmp_path), "--by", "app")["total"]["used"]
    assert used == {"cpu": 2, "fpga": 2, "gpu": 3, "pods": 2}


def check_format_1_log_with_many_names(directory, is_deleted):
    capacity = {"cpu": 8000, "memory": 2**30, "pods": 110}
    events = [
        {"type": "LogOpened", "source": "kubernetes"},
        {"type": "NodeAdded", "node": "old", "spec": {"capacity": capacity}},
        {"type": "ShapeDefined", "shape": 1, "spec": {"requests": {"cpu": 1000} | MANY_NAMES}},
        {"type": "PodSubmitted", "pod": "large", "shape": 1},
        {"type": "PodBound", "pod": "large", "node": "old"},
        {"type": "NodeAdded", "node": "wide", "spec": {"capacity": {f"n{name}": 1 for name in MANY_NAMES}}},
        {"type": "NodeAdded", "node": "gpu", "spec": {"capacity": capacity | {GPU: 8}}},
        *([{"type": "PodFinished", "pod": "large"}] if is_deleted else []),
    ]
    header = {
        "format": 1,
        "stream": "cluster",
        "version": 1,
        "epoch": 1,
        "time": 1,
        "first": 1,
        "more": False,
    }
    harness = KubeHarness([json.dumps(header | {"events": events}).encode()])
    cluster = harness.cluster
    assert cluster.resource_registry.unpack_vector(cluster.nodes["old"].used).get("cpu") == (
        None if is_deleted else 1000
    )
    assert cluster.resource_registry.unpack_vector(cluster.capacity)[GPU] == 8
    location = store_log(harness, Path(directory))
    for command in (["get", "nodes"], ["get", "queues"], ["usage"], ["verify"]):
        run_cli(*command, "--log", location)
    if not is_deleted:
        harness.observe_object("pods", build_pod("large", MANY_NAMES, scheduler="other", nodeName="n1"))
    assert harness.schedule_pod("train", {GPU: 1}) == "n1"
    harness.restart_leader()


@pytest.mark.slow
@pytest.mark.parametrize("is_deleted", ["", "deleted"])
def test_format_1_log_with_many_names_opens_answers_and_schedules(tmp_path, is_deleted):
    run_with_resource_limits(check_format_1_log_with_many_names, str(tmp_path), is_deleted, cpu_seconds=15)
