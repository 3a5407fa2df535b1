"""A trace that requests more GPUs than the cluster has, with a SIGKILL while pods are being bound."""

import os
import random
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from kubernetes.utils import parse_quantity

from benchmarks.openb import build_kube_objects
from playhead.aggregates.invariants import find_invariant_violations
from playhead.events.pods import PodBound
from tests.support.kube import build_node_object, build_pod_object
from tests.support.openb import write_openb_trace
from tests.support.process import wait_until


def generate_random_trace():
    rng = random.Random(7)
    nodes = [build_node_object(f"n{i}", labels={"model": "ab"[i % 2]}, cpu=32, gpu=8) for i in range(40)]
    pods = [
        build_pod_object(
            f"p{i}",
            cpu=rng.choice([1, 2, 4]),
            gpu=rng.choice([0, 0, 1, 1, 2, 4]),
            nodeSelector=rng.choice([{}, {}, {"model": "a"}]),
        )
        for i in range(500)
    ]
    return nodes, pods


def load_openb_trace():
    """Return the real trace if PLAYHEAD_OPENB is set, else generated data in its format."""
    if directory := os.environ.get("PLAYHEAD_OPENB"):
        return build_kube_objects(directory)
    with tempfile.TemporaryDirectory() as directory:
        return build_kube_objects(write_openb_trace(Path(directory), node_count=90, pod_count=300))


def parse_quantities(quantities):
    return Counter({name: parse_quantity(quantity) for name, quantity in quantities.items()})


def get_pod_requests(pod):
    return parse_quantities(pod["spec"]["containers"][0]["resources"].get("requests", {}) | {"pods": 1})


def matches_node_labels(pod, labels):
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = required.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return pod["spec"].get("nodeSelector", {}).items() <= labels.items() and any(
        all(labels.get(e["key"]) in e["values"] for e in term.get("matchExpressions", [])) for term in terms
    )


@pytest.mark.kube
@pytest.mark.timeout(900)
@pytest.mark.parametrize("load_trace", [generate_random_trace, load_openb_trace])
def test_scheduling_resumes_after_kill_until_no_pending_pod_fits(
    load_trace, request, kafka_log, run_playhead
):
    nodes, pods = load_trace()
    kube, proxy = request.getfixturevalue("kube"), request.getfixturevalue("proxy")
    kube.create_objects(nodes)
    kube.create_objects(pods)
    for pod in pods[len(pods) // 2 :: len(pods) // 100]:  # so that bindings are in flight at the kill
        proxy.faults[f"/{pod['metadata']['name']}/binding"] = "block"
    first = run_playhead(proxy, log=kafka_log)
    wait_until(
        lambda: proxy.faulted_paths and len(proxy.write_responses) > len(pods) // 3,
        timeout=300,
        interval=0.002,
    )
    first.kill_process()
    bound_at_kill = sum("nodeName" in pod["spec"] for pod in kube.list_pods())
    second = run_playhead(kube, log=kafka_log)
    proxy.faults.clear()

    def list_pods_if_all_attempted():
        listed = kube.list_pods()
        return all(pod["status"].get("conditions") for pod in listed) and listed

    listed = wait_until(list_pods_if_all_attempted, timeout=600, interval=len(pods) / 2000)
    bound = {pod["metadata"]["uid"]: pod["spec"]["nodeName"] for pod in listed if "nodeName" in pod["spec"]}
    assert 0 < bound_at_kill < len(bound) < len(pods)
    print(f"{len(pods)} pods: {bound_at_kill} bound at the kill, {len(bound)} in the end")

    free = {node["metadata"]["name"]: parse_quantities(node["status"]["allocatable"]) for node in nodes}
    for pod in listed:
        if "nodeName" in pod["spec"]:
            free[pod["spec"]["nodeName"]].subtract(get_pod_requests(pod))
    assert [name for name, available in free.items() if min(available.values()) < 0] == []
    for pod in listed:
        if "nodeName" not in pod["spec"]:
            assert pod["status"]["conditions"][0]["reason"] == "Unschedulable"
            requested = get_pod_requests(pod).items()
            for node in nodes:
                available, labels = free[node["metadata"]["name"]], node["metadata"]["labels"]
                assert not (
                    all(available[name] >= amount for name, amount in requested)
                    and matches_node_labels(pod, labels)
                )

    wait_until(lambda: len(second.list_events(PodBound)) >= len(bound))
    assert sorted((event.pod, event.node) for event in second.list_events(PodBound)) == sorted(bound.items())
    assert list(find_invariant_violations(second.read_state())) == []
