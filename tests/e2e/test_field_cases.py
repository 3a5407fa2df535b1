"""Failures that occur in production clusters, against a real API server."""

import pytest

from playhead.aggregates.pod_state import PodState
from playhead.events.pods import AllocationRecalled, PodAllocated, PodBound, PodFinished
from tests.support.kube import get_pod_path
from tests.support.process import wait_until

GPU = "nvidia.com/gpu"


def get_uid(pod):
    return pod["metadata"]["uid"]


def wait_until_unschedulable(kube, name):
    return wait_until(
        lambda: kube.get_pod_condition(name).get("reason") == "Unschedulable"
    ) and not kube.get_pod_node(name)


def wait_for_bound_events(playhead, pod):
    return wait_until(
        lambda: [event for event in playhead.list_events(PodBound) if event.pod == get_uid(pod)]
    )


def test_foreign_pod_is_charged_to_node_only(kube, run_playhead):
    kube.add_node("n1", cpu=8)
    outside = kube.add_pod("outside", cpu=6, scheduler="other")
    playhead = run_playhead(kube)
    kube.bind_pod("outside", "n1")
    kube.add_pod("ours", cpu=4)
    assert wait_until_unschedulable(kube, "ours")
    state = playhead.read_state()
    assert state.nodes["n1"].used == state.pods[get_uid(outside)].shape.vector
    assert state.queues["root"].used == 0
    kube.set_phase("outside", "Succeeded")
    assert wait_until(lambda: kube.get_pod_node("ours")) == "n1"


def test_recreated_pod_has_separate_history(kube, proxy, run_playhead):
    kube.add_node("n1", cpu=4)
    old = kube.add_pod("worker", cpu=4)
    playhead = run_playhead(proxy)
    wait_for_bound_events(playhead, old)
    proxy.cut_watches()
    wait_until(lambda: playhead.get_http_status() == 503)
    kube.delete_pod("worker")
    new = kube.add_pod("worker", cpu=2)
    proxy.restore_watches()
    wait_for_bound_events(playhead, new)
    assert kube.get_pod_node("worker") == "n1"
    assert playhead.list_events(PodFinished) == [PodFinished(get_uid(old), "Deleted")]
    state = playhead.read_state()
    assert list(state.pods) == [get_uid(new)]
    assert state.nodes["n1"].used == state.pods[get_uid(new)].shape.vector


@pytest.mark.parametrize(("write", "cpu"), [("binding", 4), ("status", 100)])
def test_delayed_write_does_not_modify_recreated_pod(kube, proxy, run_playhead, write, cpu):
    kube.add_node("n1", cpu=4)
    kube.add_pod("worker", cpu=cpu)
    proxy.faults[f"worker/{write}"] = "block"
    run_playhead(proxy)
    wait_until(lambda: proxy.faulted_paths)
    kube.delete_pod("worker")
    new = kube.add_pod("worker", cpu=2, scheduler="other")
    proxy.faults.clear()
    assert wait_until(lambda: proxy.write_responses)[0] == (f"{get_pod_path('worker')}/{write}", 409)
    assert kube.get_pod("worker") == new


@pytest.mark.parametrize("fault", ["drop-before", "drop-after"])
def test_binding_without_response_keeps_allocation_until_confirmed(kube, proxy, run_playhead, fault):
    kube.add_node("n1", gpu=1)
    first = kube.add_pod("first", gpu=1)
    proxy.faults["first/binding"] = fault
    playhead = run_playhead(proxy)
    wait_until(lambda: proxy.faulted_paths)
    kube.add_pod("second", gpu=1)
    assert wait_until_unschedulable(kube, "second")
    if fault == "drop-before":
        wait_until(lambda: len(proxy.faulted_paths) > 3)
        assert playhead.read_state().pods[get_uid(first)].state is PodState.ALLOCATED
        proxy.faults.clear()
    assert len(wait_for_bound_events(playhead, first)) == 1
    assert playhead.list_events(PodAllocated) == [PodAllocated(get_uid(first), "n1")]
    assert (kube.get_pod_node("first"), kube.get_pod_node("second")) == ("n1", None)
    kube.set_phase("first", "Succeeded")
    assert wait_until(lambda: kube.get_pod_node("second")) == "n1"


def test_node_recreated_during_binding_is_charged_once(kube, proxy, run_playhead):
    kube.add_node("n1")
    pod = kube.add_pod("worker", cpu=3)
    proxy.faults["worker/binding"] = "drop-before"
    playhead = run_playhead(proxy)
    wait_until(lambda: proxy.faulted_paths)
    kube.call_api("DELETE", "/api/v1/nodes/n1")
    kube.add_node("n1")
    wait_until(lambda: len(playhead.list_events(PodAllocated)) == 2)
    assert len(playhead.list_events(AllocationRecalled)) == 1
    assert playhead.list_events(PodBound) == []
    proxy.faults.clear()
    assert len(wait_for_bound_events(playhead, pod)) == 1
    state = playhead.read_state()
    assert kube.get_pod_node("worker") == "n1"
    assert state.nodes["n1"].used == state.queues["root"].used == state.pods[get_uid(pod)].shape.vector


def test_binding_from_killed_leader_fails_after_reallocation(kube, proxy, run_playhead):
    kube.add_node("n1", cpu=4)
    kube.add_pod("first", cpu=4)
    proxy.faults["first/binding"] = "block"
    old = run_playhead(proxy)
    wait_until(lambda: proxy.faulted_paths)
    old.kill_process()
    kube.call_api("DELETE", "/api/v1/nodes/n1")
    kube.add_node("n1", cpu=3)
    kube.add_pod("second", cpu=3)
    run_playhead(kube)
    wait_until(lambda: kube.get_pod_node("second"))
    proxy.faults.clear()
    assert wait_until(lambda: proxy.write_responses) == [(get_pod_path("first") + "/binding", 409)]
    assert wait_until_unschedulable(kube, "first")


def test_node_stays_schedulable_when_gpu_capacity_drops_below_usage(kube, run_playhead):

    def report_gpu_capacity(gpus):
        amounts = {GPU: str(gpus)}
        kube.call_api(
            "PATCH", "/api/v1/nodes/n1/status", {"status": {"capacity": amounts, "allocatable": amounts}}
        )
        wait_until(lambda: bool(playhead.read_state().nodes["n1"].spec.capacity.get(GPU)) == bool(gpus))

    kube.add_node("n1", cpu=32, gpu=8)
    training = kube.add_pod("training", gpu=6)
    playhead = run_playhead(kube)
    wait_for_bound_events(playhead, training)
    report_gpu_capacity(0)
    gpu_pods = ["gpu-0", "gpu-1", "gpu-2"]
    for name in gpu_pods:
        kube.add_pod(name, gpu=1)
    kube.add_pod("plugin", nodeSelector={"kubernetes.io/hostname": "n1"})
    assert wait_until(lambda: kube.get_pod_node("plugin")) == "n1"
    assert all(wait_until_unschedulable(kube, name) for name in gpu_pods)
    report_gpu_capacity(8)
    wait_until(lambda: sum(bool(kube.get_pod_node(name)) for name in gpu_pods) == 2)
    assert len(playhead.list_events(PodAllocated)) == 4
    assert playhead.list_events(PodFinished) == []
