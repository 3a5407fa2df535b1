"""Pause pods on a real API server."""

from tests.support.jobs import POD_GROUPS, build_gang_pod, install_pod_groups, list_pause_pods
from tests.support.process import wait_until

HOST_TERM = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"role": "worker"}}}
RULES = {
    "labels": {"role": "worker"},
    "nodeSelector": {"pool": "batch"},
    "tolerations": [{"key": "batch", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [HOST_TERM]}},
    "topologySpreadConstraints": [HOST_TERM | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}],
}


def wait_for_unschedulable_pause_pods(kube, count):
    def list_pods_if_unschedulable():
        pods = list_pause_pods(kube)
        reasons = [item["reason"] for pod in pods for item in pod["status"].get("conditions", [])]
        return len(pods) == count and reasons == ["Unschedulable"] * count and pods

    return wait_until(list_pods_if_unschedulable)


def test_pause_pods_represent_missing_members_until_gang_is_placed(kube, run_playhead):
    kube.add_node("n0", labels={"pool": "batch"})
    driver = kube.create_object(build_gang_pod("driver", "Train_1", 4, cpu=2, **RULES))
    playhead = run_playhead(kube, "--pause-image", "example.com/pause:1")
    first = wait_for_unschedulable_pause_pods(kube, 3)
    spec, metadata = first[0]["spec"], first[0]["metadata"]
    (container,) = spec["containers"]
    assert (container["image"], container["resources"]["requests"]) == ("example.com/pause:1", {"cpu": "2"})
    assert (spec["schedulerName"], spec["nodeSelector"]) == ("playhead", RULES["nodeSelector"])
    assert RULES["tolerations"][0] in spec["tolerations"] and spec["affinity"]["podAntiAffinity"]
    assert metadata["ownerReferences"][0]["uid"] == driver["metadata"]["uid"]
    wait_until(lambda: kube.get_pod_condition("driver").get("reason") == "Unschedulable")
    assert [pod.name for pod in playhead.read_state().pods.values()] == ["driver"]

    kube.delete_pod(metadata["name"])
    assert [pod["metadata"]["name"] for pod in wait_for_unschedulable_pause_pods(kube, 3)] == [
        pod["metadata"]["name"] for pod in first
    ]
    kube.create_object(build_gang_pod("worker", "Train_1", 4, cpu=2, **RULES))
    wait_for_unschedulable_pause_pods(kube, 2)
    playhead.kill_process()
    for n in (1, 2, 3):
        kube.add_node(f"n{n}", labels={"pool": "batch"})
    run_playhead(kube)
    wait_until(
        lambda: kube.get_pod_node("driver") and kube.get_pod_node("worker") and not list_pause_pods(kube)
    )


def test_rejected_pause_pod_backs_off_without_blocking_scheduling(kube, proxy, run_playhead):
    kube.add_node("n1")
    kube.create_object(build_gang_pod("driver", "train", 41))
    proxy.faults["default/pods"] = 403
    playhead = run_playhead(proxy)
    wait_until(lambda: "refused by policy" in playhead.output)
    kube.add_pod("other")
    wait_until(lambda: kube.get_pod_node("other"))
    assert len(proxy.faulted_paths) < 40
    proxy.faults.clear()
    wait_for_unschedulable_pause_pods(kube, 40)


def test_bound_pause_pods_keep_kube_scheduler_off_reserved_nodes(kube, run_playhead):
    def list_pause_pod_nodes():
        return sorted(pod["spec"]["nodeName"] for pod in list_pause_pods(kube))

    nodes = ["n0", "n1", "n2"]
    for node in nodes:
        kube.add_node(node, cpu=4)
    kube.start_kube_scheduler()
    kube.create_object(build_gang_pod("driver", "job", 3, cpu=4))
    playhead = run_playhead(kube)
    nodes.remove(wait_until(lambda: kube.get_pod_node("driver")))
    wait_until(lambda: list_pause_pod_nodes() == nodes)
    kube.add_pod("foreign", cpu="100m", scheduler="default-scheduler")
    wait_until(lambda: kube.get_pod_condition("foreign").get("reason") == "Unschedulable")
    assert [pod.name for pod in playhead.read_state().pods.values() if pod.node] == ["driver"]
    kube.delete_pod("foreign")

    kube.create_object(build_gang_pod("executor-0", "job", 3, cpu=4))
    nodes.remove(wait_until(lambda: kube.get_pod_node("executor-0")))
    assert list_pause_pod_nodes() == nodes
    playhead.kill_process()
    run_playhead(kube, "--no-bound-pause-pods")
    wait_until(lambda: not list_pause_pods(kube))
    kube.create_object(build_gang_pod("executor-1", "job", 3, cpu=4))
    assert [wait_until(lambda: kube.get_pod_node("executor-1"))] == nodes


def test_pause_pods_cover_remaining_min_resources(kube, run_playhead):
    install_pod_groups(kube)
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "etl"}}
    kube.call_api("POST", POD_GROUPS, group | {"spec": {"minMember": 1, "minResources": {"cpu": "9"}}})
    try:
        kube.add_node("n0", cpu=4)
        kube.add_pod("driver", labels={"scheduling.x-k8s.io/pod-group": "etl"})
        run_playhead(kube)
        pods = wait_for_unschedulable_pause_pods(kube, 8)
        assert [pod["spec"]["containers"][0]["resources"]["requests"] for pod in pods] == [{"cpu": "1"}] * 8
        kube.add_node("n1", cpu=5)
        wait_until(lambda: kube.get_pod_node("driver") and not list_pause_pods(kube))
    finally:
        kube.call_api("DELETE", f"{POD_GROUPS}/etl")
