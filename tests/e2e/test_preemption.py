"""Preemption on a real API server. A victim terminates until the test's kubelet ends it."""

import pytest
import yaml

from playhead.events.pods import PodAllocated, PodPreempted
from tests.support.kube import build_pod_object, get_pod_path
from tests.support.kubelet import Kubelet
from tests.support.process import wait_until

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
A, B = {"queue": "root.a"}, {"queue": "root.b"}


@pytest.fixture
def queue_options(tmp_path):
    a = {"name": "a", "resources": {"guaranteed": {"vcore": 2}}, "properties": {"preemption.delay": "100ms"}}
    root = {"name": "root", "submitacl": "*", "queues": [a, {"name": "b"}]}
    partition = {"name": "default", "queues": [root]}
    (tmp_path / "queues.yaml").write_text(yaml.safe_dump({"partitions": [partition]}))
    return "--queues", "queues.yaml"


def list_terminating_pods(kube):
    return [pod["metadata"]["name"] for pod in kube.list_pods() if "deletionTimestamp" in pod["metadata"]]


def test_victim_has_disruption_condition_and_capacity_is_reserved_for_preemptor(
    kube, run_playhead, queue_options
):
    kube.add_node("n1", cpu=2)
    kube.add_pod("victim", cpu=2, app="b", labels=B, nodeName="n1", terminationGracePeriodSeconds=77)
    playhead = run_playhead(kube, *queue_options)
    kube.add_pod("preemptor", cpu=2, app="a", labels=A)
    assert wait_until(lambda: list_terminating_pods(kube)) == ["victim"]
    expected_message = "Preempted by pod default/preemptor of application a in queue root.a: "
    expected_message += "queue root.a is under its guarantee."
    target = kube.get_pod_condition("victim", "DisruptionTarget")
    assert (target["status"], target["reason"], target["message"]) == (
        "True",
        "PreemptionByScheduler",
        expected_message,
    )
    assert kube.get_pod("victim")["metadata"]["deletionGracePeriodSeconds"] == 77
    assert [(e["reason"], e["note"]) for e in wait_until(lambda: kube.list_kube_events("victim"))] == [
        ("Preempted", expected_message)
    ]
    wait_until(lambda: kube.get_pod_condition("preemptor").get("reason") == "WaitingForPreemption")
    kube.add_pod("replacement", cpu=2, app="b", labels=B)
    wait_until(lambda: kube.get_pod_condition("replacement"))
    assert not playhead.list_events(PodAllocated)
    Kubelet(kube).finish_terminating_pods("victim")
    assert wait_until(lambda: kube.get_pod_node("preemptor")) == "n1"
    assert kube.get_pod_node("replacement") is None
    assert [pod.outcome for pod in playhead.read_state().ended_pods] == ["Preempted"]


def test_rejected_eviction_does_not_block_and_is_retried_after_restart(
    kube, proxy, run_playhead, queue_options
):
    kube.add_node("n1", cpu=3)
    kube.add_pod("victim", cpu=3, app="b", labels=B, nodeName="n1")
    kube.add_pod("preemptor", cpu=2, app="a", labels=A)
    proxy.faults["victim/status"] = 403
    playhead = run_playhead(proxy, *queue_options)
    wait_until(lambda: "SetDisruptionTarget request" in playhead.output)
    kube.add_node("n2", cpu=1)
    kube.add_pod("small", app="b", labels=B)
    assert wait_until(lambda: kube.get_pod_node("small")) == "n2"
    assert not list_terminating_pods(kube)
    playhead.kill_process()
    playhead = run_playhead(kube, *queue_options)
    assert wait_until(lambda: list_terminating_pods(kube)) == ["victim"]
    assert (
        len(playhead.list_events(PodPreempted))
        == len(wait_until(lambda: kube.list_kube_events("victim")))
        == 1
    )


def test_daemonset_preemption_avoids_budgeted_and_opted_out_pods(kube, run_playhead, queue_options, request):
    opted_out = {"name": "precious", "annotations": {"yunikorn.apache.org/allow-preemption": "false"}}
    kube.call_api("POST", CLASSES, {"metadata": opted_out, "value": 0})
    request.addfinalizer(lambda: kube.call_api("DELETE", f"{CLASSES}/precious"))
    probe = build_pod_object(
        "probe", priorityClassName="precious"
    )  # admission reads the classes from a cache
    wait_until(lambda: kube.send_api_request("POST", get_pod_path("") + "?dryRun=All", probe).status == 201)
    spec = {"selector": {"matchLabels": {"applicationId": "guarded"}}, "maxUnavailable": 0}
    kube.call_api("POST", BUDGETS, {"metadata": {"name": "guard"}, "spec": spec})
    request.addfinalizer(lambda: kube.call_api("DELETE", BUDGETS))
    kube.add_node("n1", cpu=3)
    kube.add_node("n2", cpu=3)
    for name, fields in (("a-plain", {}), ("guarded", {}), ("precious", {"priorityClassName": "precious"})):
        kube.add_pod(name, app=name, labels=B, nodeName="n1", **fields)
    run_playhead(kube, *queue_options)
    node_term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [node_term]}}
    }
    daemon = build_pod_object("daemon", app="daemon", labels=B, affinity=affinity)
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}
    daemon["metadata"]["ownerReferences"] = [owner]
    kube.create_object(daemon)
    assert wait_until(lambda: list_terminating_pods(kube)) == ["a-plain"]
    assert (
        "a DaemonSet pod needs this node" in kube.get_pod_condition("a-plain", "DisruptionTarget")["message"]
    )
    Kubelet(kube).finish_terminating_pods("a-plain", exit_code=143)
    assert wait_until(lambda: kube.get_pod_node("daemon")) == "n1"


def test_resize_frees_capacity_only_after_kubelet_applies_it(kube, run_playhead):

    def build_memory_resources(amount):
        return {"requests": {"memory": amount}}

    def add_pod(name, amount, **spec):
        kube.add_pod(
            name,
            containers=[{"name": "main", "image": "pause", "resources": build_memory_resources(amount)}],
            **spec,
        )

    def resize_pod(amount):
        patch = {"spec": {"containers": [{"name": "main", "resources": build_memory_resources(amount)}]}}
        kube.call_api("PATCH", get_pod_path("running") + "/resize", patch)

    def report_container_status(amount, *conditions):
        main = {
            "name": "main",
            "resources": build_memory_resources(amount),
            "allocatedResources": {"memory": amount},
        }
        main |= {"state": {"running": {}}, "ready": True, "restartCount": 0, "image": "pause", "imageID": "i"}
        status = {"phase": "Running", "containerStatuses": [main], "conditions": list(conditions)}
        kube.call_api("PATCH", get_pod_path("running") + "/status", {"status": status})

    def get_charged_memory():
        """Return the charged memory in GiB, after a later pod confirms that the log is current."""
        name = f"probe-{len(kube.list_pods())}"
        add_pod(name, "0")
        wait_until(lambda: kube.get_pod_node(name))
        (pod,) = (pod for pod in playhead.read_state().pods.values() if pod.name == "running")
        return pod.shape.spec.requests["memory"] / 2**30

    kube.add_node("n1", memory="16Gi")
    add_pod("running", "12Gi", nodeName="n1")
    report_container_status("12Gi")
    add_pod("waiting", "8Gi")
    playhead = run_playhead(kube)
    resize_pod("4Gi")
    assert (get_charged_memory(), kube.get_pod_node("waiting")) == (12, None)
    report_container_status("4Gi")
    assert wait_until(lambda: kube.get_pod_node("waiting")) == "n1"
    resize_pod("6Gi")
    assert get_charged_memory() == 6
    resize_pod("64Gi")
    report_container_status("4Gi", {"type": "PodResizePending", "status": "True", "reason": "Infeasible"})
    assert get_charged_memory() == 4
