"""Pod-level resize, declared node features and DRA-backed extended resources (Kubernetes 1.36 and later)."""

import json

import pytest

from playhead.kube.api.operations import CreatePausePod
from playhead.projections.wait_reasons import get_wait_reason
from tests.support.jobs import build_gang_pod
from tests.support.kube import build_node_object, build_pod_object
from tests.support.term_harness import LeaderTermHarness

GPU = "example.com/gpu"
INFEASIBLE = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}


def get_reason(harness, name):
    harness.run_cycles()
    harness.run_cycles(6)
    return get_wait_reason(harness.cluster, harness.cluster.pods[name])


@pytest.mark.parametrize(
    ("spec_cpu", "actual_cpu", "allocated_cpu", "conditions", "expected_cpu"),
    [(1, 8, 1, {}, 8), (1, 2, 6, {}, 6), (4, 2, 2, {}, 4), (64, 2, 2, INFEASIBLE, 2)],
)
def test_pod_level_resize_costs_largest_amount(spec_cpu, actual_cpu, allocated_cpu, conditions, expected_cpu):
    harness = LeaderTermHarness()
    pod = build_pod_object("p", cpu="100m", nodeName="n1", resources={"requests": {"cpu": str(spec_cpu)}})
    harness.observe_object(pod)
    status = {
        "resources": {"requests": {"cpu": str(actual_cpu)}},
        "allocatedResources": {"cpu": str(allocated_cpu)},
    }
    harness.observe_object(pod | {"status": status | conditions})
    harness.run_cycles()
    assert harness.cluster.pods["p"].shape.spec.requests == {"cpu": expected_cpu * 1000}


RESTART_RULES = {"restartPolicyRules": [{"action": "RestartAllContainers"}]}
BIND_MOUNT = {"volumeMounts": [{"name": "data", "bindMountOptions": ["noexec"]}]}


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        ("RestartAllContainersOnContainerExits", {"containers": [RESTART_RULES]}),
        ("RestartAllContainersOnContainerExits", {"initContainers": [RESTART_RULES]}),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        ("VolumeBindMountOptions", {"containers": [BIND_MOUNT]}),
    ],
)
def test_pod_waits_for_node_that_declares_its_feature(feature, spec):
    harness = LeaderTermHarness()
    harness.observe_object(build_pod_object("host-network", hostNetwork=True))
    harness.observe_object(build_pod_object("user-namespace", hostUsers=False))
    harness.observe_object(build_pod_object("p", **spec))
    assert f"didn't match Pod's required features ({feature})" in get_reason(harness, "p").message
    assert [pod.node for pod in harness.cluster.pods.values()] == ["n1", "n1", None]
    node = build_node_object("n2")
    node["status"]["declaredFeatures"] = ["OtherFeature", feature]
    harness.observe_object(node)
    harness.run_cycles()
    assert harness.cluster.pods["p"].node == "n2"


def observe_device_class(harness, deleted=False):
    device_class = {"metadata": {"name": "gpu"}, "spec": {"extendedResourceName": GPU}}
    for informer in harness.observations.informers:
        if informer.name == "deviceclasses":
            informer.on_update(json.dumps(device_class).encode(), deleted)


def add_device_pod(harness, name, resource):
    harness.observe_object(build_pod_object(name, containers=[{"resources": {"requests": {resource: "1"}}}]))


def test_resource_of_device_class_is_unsupported_until_device_plugin_advertises_it():
    harness = LeaderTermHarness()
    observe_device_class(harness)
    for name in ("first", "second"):
        add_device_pod(harness, name, GPU)
    add_device_pod(harness, "implicit", "deviceclass.resource.kubernetes.io/gpu")
    add_device_pod(harness, "unbacked", "example.com/fpga")
    assert get_reason(harness, "first").reason == get_reason(harness, "implicit").reason == "Unsupported"
    assert get_reason(harness, "unbacked").reason == "Unschedulable"
    harness.observe_object(build_node_object("n2", **{GPU: 1}))
    assert get_reason(harness, "second").reason == "Unschedulable"
    assert harness.cluster.pods["first"].node == "n2"


def test_wait_reason_follows_creation_and_deletion_of_device_class():
    harness = LeaderTermHarness()
    add_device_pod(harness, "p", GPU)
    assert get_reason(harness, "p").reason == "Unschedulable"
    observe_device_class(harness)
    assert get_reason(harness, "p").reason == "Unsupported"
    observe_device_class(harness, deleted=True)
    harness.run_cycles(60)
    assert get_reason(harness, "p").reason == "Unschedulable"


def test_gang_that_needs_device_class_gets_no_pause_pods():
    harness = LeaderTermHarness()
    observe_device_class(harness)
    harness.observe_object(build_gang_pod("driver", "train", 4, minResource={GPU: "1"}))
    writes = harness.run_cycles() + harness.run_cycles(1)
    assert get_reason(harness, "driver").reason == "Unsupported"
    assert not any(isinstance(write, CreatePausePod) for write in writes)
