"""Volumes on a real control plane. Its own controller binds them, and the test acts as the provisioner."""

import pytest

from playhead.events.pods import AllocationRecalled, PodAllocated
from playhead.kube.convert.storage import BOUND_BY_CONTROLLER, SELECTED_NODE
from tests.e2e.accounts import RBAC, create_account, get_chart_rules
from tests.support.process import wait_until
from tests.support.storage import (
    PATHS,
    ZONE,
    build_claim_object,
    build_claim_spec,
    build_claim_volumes,
    build_storage_class,
    build_volume_object,
)

CLAIMS, VOLUMES = PATHS["PersistentVolumeClaim"], PATHS["PersistentVolume"]


@pytest.fixture
def cluster(kube):
    for name in "ab":
        kube.add_node(name, labels={ZONE: name})
    create_storage_objects(
        kube, build_storage_class("local"), build_storage_class("fast", "disks.example.com")
    )
    kube.start_controller_manager("persistentvolume-binder,ephemeral-volume")
    yield kube
    kube.stop_component("kube-controller-manager")
    for path in PATHS.values():
        kube.call_api("DELETE", path)
        for item in kube.call_api("GET", path)["items"]:
            kube.send_api_request(
                "PATCH", f"{path}/{item['metadata']['name']}", {"metadata": {"finalizers": None}}
            )


def create_storage_objects(kube, *items):
    for item in items:
        kube.call_api("POST", PATHS[item["kind"]], item)


def get_selected_node(kube, claim):
    response = kube.send_api_request("GET", f"{CLAIMS}/{claim}")
    return response.status == 200 and response.json()["metadata"].get("annotations", {}).get(SELECTED_NODE)


def provision_volume(kube, claim, zone):
    uid = kube.call_api("GET", f"{CLAIMS}/{claim}")["metadata"]["uid"]
    reference = {"namespace": "default", "name": claim, "uid": uid}
    create_storage_objects(kube, build_volume_object(f"for-{claim}", "fast", zone, claimRef=reference))


def get_chart_permissions():
    return get_chart_rules("ClusterRole") + get_chart_rules("Role")


def test_static_and_ephemeral_volumes_start_with_the_documented_permissions(cluster, run_playhead):
    create_storage_objects(
        cluster, build_volume_object("disk", "local", "b"), build_claim_object("data", "local")
    )
    playhead = run_playhead(None, *create_account(cluster, "storage", get_chart_permissions()))
    cluster.add_pod("static", volumes=build_claim_volumes("data"))
    template = {"volumeClaimTemplate": {"spec": build_claim_spec("fast")}}
    cluster.add_pod("brief", volumes=[{"name": "scratch", "ephemeral": template}])
    assert wait_until(lambda: cluster.get_pod_node("static")) == "b"
    assert cluster.call_api("GET", f"{CLAIMS}/data")["spec"]["volumeName"] == "disk"
    assert cluster.call_api("GET", f"{VOLUMES}/disk")["metadata"]["annotations"][BOUND_BY_CONTROLLER] == "yes"
    node = wait_until(lambda: get_selected_node(cluster, "brief-scratch"))
    assert not cluster.get_pod_node("brief")
    provision_volume(cluster, "brief-scratch", node)
    assert wait_until(lambda: cluster.get_pod_node("brief")) == node
    assert not playhead.list_events(AllocationRecalled) and "WARNING" not in playhead.output


def test_provisioning_survives_kill_and_failure_selects_new_node(cluster, run_playhead):
    create_storage_objects(cluster, build_claim_object("data", "fast"))
    cluster.add_pod("p", volumes=build_claim_volumes("data"))
    first = run_playhead(cluster)
    assert wait_until(lambda: get_selected_node(cluster, "data")) == "a"
    wait_until(lambda: "allocated to node a" in cluster.get_pod_condition("p").get("message", ""))
    assert cluster.get_pod_condition("p")["reason"] == "WaitingForVolume"
    first.kill_process()
    second = run_playhead(cluster)
    cluster.add_pod("plain")
    wait_until(lambda: cluster.get_pod_node("plain"))
    assert not cluster.get_pod_node("p") and not second.list_events(AllocationRecalled)

    cluster.call_api("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": True}})
    wait_until(lambda: second.read_state().nodes["a"].spec.cordoned)  # nodes and claims have separate watches
    cluster.call_api("PATCH", f"{CLAIMS}/data", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    wait_until(lambda: get_selected_node(cluster, "data") == "b")
    assert [entry.cause for entry in second.list_events(AllocationRecalled)] == [
        "The provisioning of claim default/data on node a failed"
    ]
    second.kill_process()
    provision_volume(cluster, "data", "b")
    third = run_playhead(cluster)
    assert wait_until(lambda: cluster.get_pod_node("p")) == "b"
    assert len(third.list_events(PodAllocated)) == 3


def test_missing_storage_permission_blocks_only_pods_with_claims(cluster, run_playhead):
    create_storage_objects(cluster, build_claim_object("data", "fast"))
    rules = get_chart_permissions()
    partial = [rule | {"resources": [r for r in rule["resources"] if r != "csinodes"]} for rule in rules]
    run_playhead(None, *create_account(cluster, "partial", partial))
    cluster.add_pod("with-claim", volumes=build_claim_volumes("data"))
    cluster.add_pod("plain")
    wait_until(lambda: cluster.get_pod_node("plain"))
    assert (
        "may not list and watch csinodes"
        in wait_until(lambda: cluster.get_pod_condition("with-claim"))["message"]
    )
    assert not get_selected_node(cluster, "data")
    cluster.call_api("PATCH", f"{RBAC}/clusterroles/partial", {"rules": rules})
    wait_until(lambda: get_selected_node(cluster, "data"))
