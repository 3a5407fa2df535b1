"""Task groups and PodGroups on a real API server."""

import pytest

from playhead.events.pods import PodFinished
from tests.support.gang_jobs import PLUGINS, VOLCANO, build_pod_group, build_spark_pod, join_pod_group
from tests.support.kube import build_pod_object
from tests.support.kubelet import Kubelet
from tests.support.process import wait_until

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
QUEUES = """
partitions:
  - name: default
    queues:
      - {name: root, submitacl: "*", queues: [{name: q, resources: {max: {vcore: 10}}}]}
"""
PREEMPTION_QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - {name: owner, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 100ms}}
          - {name: borrower}
"""


def get_pod_groups_path(dialect):
    return f"/apis/{dialect}/namespaces/default/podgroups"


def install_crd(kube, dialect, **version_fields):
    group, version = dialect.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "podgroups", "kind": "PodGroup"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema} | version_fields],
    }
    annotations = {"api-approved.kubernetes.io": "unapproved, for a test"}
    kube.call_api(
        "POST", CRDS, {"metadata": {"name": f"podgroups.{group}", "annotations": annotations}, "spec": spec}
    )
    wait_until(lambda: kube.send_api_request("GET", get_pod_groups_path(dialect)).status == 200)


def uninstall_crd(kube, dialect):
    path = f"{CRDS}/podgroups.{dialect.split('/')[0]}"
    kube.send_api_request("DELETE", path)
    wait_until(lambda: kube.send_api_request("GET", path).status == 404)


def create_pod_group(kube, dialect, name, **spec):
    wait_until(
        lambda: (
            kube.send_api_request(
                "POST", get_pod_groups_path(dialect), build_pod_group(dialect, name, **spec)
            ).status
            == 201
        )
    )


def get_group_status(kube, name):
    return kube.call_api("GET", f"{get_pod_groups_path(VOLCANO)}/{name}").get("status", {})


def create_members(kube, prefix, **fields):
    names = [f"{prefix}-{index}" for index in range(4)]
    kube.create_objects(
        [join_pod_group(build_pod_object(name, **fields), VOLCANO, "train") for name in names]
    )
    return names


def get_app_state(playhead, app):
    return getattr(playhead.read_state().apps.get(app), "state", None)


@pytest.fixture(autouse=True)
def remove_crds(kube):
    def uninstall_crds():
        for dialect in (VOLCANO, PLUGINS):
            uninstall_crd(kube, dialect)

    uninstall_crds()
    yield
    uninstall_crds()


def test_pod_group_crd_can_be_installed_and_removed_at_runtime(kube, run_playhead):
    kube.add_node("n1")
    playhead = run_playhead(kube)
    kube.create_objects([join_pod_group(build_pod_object(name), VOLCANO, "train") for name in "ab"])
    assert "PodGroup default/train" in wait_until(lambda: kube.get_pod_condition("a"))["message"]
    install_crd(kube, VOLCANO)
    create_pod_group(kube, VOLCANO, "train", minMember=2, queue="default")
    wait_until(lambda: kube.get_pod_node("a") and kube.get_pod_node("b"))
    create_pod_group(kube, VOLCANO, "empty", minMember=2)
    wait_until(lambda: get_app_state(playhead, "volcano:default:empty") == "Waiting")
    uninstall_crd(kube, VOLCANO)
    wait_until(lambda: get_app_state(playhead, "volcano:default:empty") == "Completed")
    kube.add_pod("plain")
    wait_until(lambda: kube.get_pod_node("plain") and playhead.get_http_status() == 200)


@pytest.mark.parametrize("subresources", [{}, {"status": {}}])
def test_volcano_group_is_inqueue_then_running_then_completed(kube, run_playhead, subresources):
    kube.add_node("n1")
    install_crd(kube, VOLCANO, subresources=subresources)
    create_pod_group(kube, VOLCANO, "train", minMember=4, minResources={"cpu": "4"})
    create_pod_group(kube, VOLCANO, "malformed", minMember=-1)
    run_playhead(kube)
    assert wait_until(lambda: get_group_status(kube, "train"), timeout=30)["phase"] == "Inqueue"
    status = wait_until(lambda: get_group_status(kube, "malformed"))
    assert status["phase"] == "Pending" and "spec.minMember" in status["conditions"][0]["message"]
    names = create_members(kube, "worker")
    Kubelet(kube).start_pods(*names)
    expected_status = {"phase": "Running", "running": 4, "succeeded": 0, "failed": 0}
    wait_until(lambda: get_group_status(kube, "train") == expected_status)
    for name in names:
        kube.set_phase(name, "Succeeded")
    expected_status = {"phase": "Completed", "running": 0, "succeeded": 4, "failed": 0}
    wait_until(lambda: get_group_status(kube, "train") == expected_status)


def test_shadow_writes_no_group_status(kube, proxy, run_playhead):
    install_crd(kube, VOLCANO)
    shadow = run_playhead(proxy, "--shadow")
    for name in ("first", "second"):
        create_pod_group(kube, VOLCANO, name, minMember=1)
        wait_until(lambda name=name: get_app_state(shadow, f"volcano:default:{name}") == "Waiting")
    assert (shadow.stop_process(), proxy.write_responses, get_group_status(kube, "first")) == (0, [], {})


@pytest.mark.parametrize("expected_outcome", ["Deleted", "Preempted"])
def test_gang_whose_members_exit_zero_on_sigterm_does_not_restart_in_part(
    kube, run_playhead, tmp_path, expected_outcome
):
    (tmp_path / "queues.yaml").write_text(PREEMPTION_QUEUES)
    kube.add_node("n1", cpu=4)
    install_crd(kube, VOLCANO)
    create_pod_group(kube, VOLCANO, "train", minMember=4, queue="borrower")
    playhead, kubelet = run_playhead(kube, "--queues", "queues.yaml"), Kubelet(kube)
    first_names = create_members(kube, "first")
    kubelet.start_pods(*first_names)
    if expected_outcome == "Deleted":
        kubelet.delete_pods(*first_names)
    kube.add_pod("owner", cpu=2, app="owner", labels={"queue": "root.owner"})
    if expected_outcome == "Preempted":
        kubelet.finish_terminating_pods(*first_names)
    kubelet.start_pods("owner")
    second_names = create_members(kube, "second")
    wait_until(lambda: all(map(kube.get_pod_condition, second_names)))
    assert not any(map(kube.get_pod_node, second_names))
    assert [event.outcome for event in playhead.list_events(PodFinished)] == [expected_outcome] * 4
    kubelet.delete_pods("owner")
    kubelet.start_pods(*second_names)


def test_permission_for_pod_groups_is_not_needed(kube, proxy, run_playhead):
    proxy.faults["podgroups"] = 403
    kube.add_node("n1")
    kube.add_pod("plain")
    playhead = run_playhead(proxy)
    wait_until(lambda: kube.get_pod_node("plain"))
    assert "continuing without podgroups.scheduling.volcano.sh: 403" in playhead.output


@pytest.mark.parametrize("dialect", [None, PLUGINS])
def test_drivers_leave_quota_for_executors(kube, run_playhead, tmp_path, dialect):
    (tmp_path / "queues.yaml").write_text(QUEUES)
    kube.add_node("n1", cpu=100)
    remaining_apps = {f"job{index}" for index in range(10)}
    if dialect:
        install_crd(kube, dialect)
        for app in remaining_apps:
            create_pod_group(kube, dialect, f"{app}-pg", minMember=1, minResources={"cpu": "5"})
    kube.create_objects([build_spark_pod(app, "driver", dialect=dialect) for app in remaining_apps])
    run_playhead(kube, "--queues", tmp_path / "queues.yaml")

    def list_started_apps():
        return {
            pod["metadata"]["name"].split("-")[0] for pod in kube.list_pods() if pod["spec"].get("nodeName")
        }

    while remaining_apps:
        wait_until(lambda remaining_apps=remaining_apps: len(list_started_apps() & remaining_apps) >= 2)
        running = list_started_apps() & remaining_apps
        executors = [build_spark_pod(app, "executor", index, dialect) for app in running for index in (1, 2)]
        names = [pod["metadata"]["name"] for pod in kube.create_objects(executors)]
        wait_until(lambda names=names: all(map(kube.get_pod_node, names)))
        assert len(list_started_apps() & remaining_apps) == 2
        for name in (*names, *(f"{app}-driver" for app in running)):
            kube.set_phase(name, "Succeeded")
        remaining_apps -= running
