"""Wait reasons that are derived, not recorded, are also written to the pod."""

from playhead.inputs.observations import ConfigObserved
from playhead.inputs.queue_config.loader import read_queue_file
from playhead.kube.api.operations import FailPod, UpdateStatus
from tests.support.jobs import build_gang_pod, build_queue_file
from tests.support.kube import build_pod_object
from tests.support.term_harness import LeaderTermHarness


def test_pod_shows_reason_while_its_failure_is_delayed():
    harness = LeaderTermHarness()
    config = read_queue_file(build_queue_file(other={"vcore": "1"}).encode(), "queues.yaml").config
    harness.term.enqueue_observations([ConfigObserved(config)])
    owner = [{"kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}]
    writes = []
    for index in range(4):
        harness.observe_object(build_pod_object(f"web-{index}"), ownerReferences=owner)
        writes += harness.run_cycles()
    assert [type(write) for write in writes] == [FailPod, FailPod, FailPod, UpdateStatus]
    assert writes[-1].pod.reason.reason == "ApplicationRejected"
    harness.respond_to_write(writes[-1], 200)
    harness.observe_object(build_pod_object("web-3"), ownerReferences=owner)
    assert [write.pod.name for write in harness.run_cycles(2) if type(write) is FailPod] == ["web-3"]


def test_ungated_gang_member_shows_waiting_for_gang():
    harness = LeaderTermHarness()
    gated = build_gang_pod("gated", "train", 2)
    gated["spec"]["schedulingGates"] = [{"name": "example.com/hold"}]
    harness.observe_object(gated)
    harness.observe_object(build_gang_pod("free", "train", 2))
    harness.run_cycles()
    (write,) = harness.run_cycles(1)
    assert (write.pod.name, write.pod.reason.reason) == ("free", "WaitingForGang")
    assert "example.com/hold" in write.pod.reason.message
