"""Application states, and the statuses of their pods, on a real API server."""

from playhead.events.applications import ApplicationStateChanged
from tests.support.jobs import (
    POD_GROUPS,
    add_pod_group,
    build_gang_pod,
    build_queue_file,
    get_kubectl_statuses,
    install_pod_groups,
    list_pause_pods,
)
from tests.support.kube import get_pod_path
from tests.support.process import wait_until

HARD = "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=2"


def wait_for_reason(kube, name, reason):
    wait_until(lambda: kube.get_pod_condition(name).get("reason") == reason)
    return kube.get_pod_condition(name)["message"]


def test_failure_reason_and_cause_appear_in_kubectl(kube, run_playhead, tmp_path):
    (tmp_path / "queues.yaml").write_text(build_queue_file(small={"vcore": "2"}, large={"vcore": "100"}))
    kube.add_node("n1", cpu=4)
    kube.add_pod("running", cpu=2, app="running", labels={"queue": "root.large"})
    playhead = run_playhead(kube, "--queues", "queues.yaml")
    wait_until(lambda: kube.get_pod_node("running"))
    for n in (0, 1):
        kube.create_object(build_gang_pod(f"slow-{n}", "slow", 4, "root.large", HARD))
        kube.create_object(build_gang_pod(f"huge-{n}", "huge", 3, "root.small"))
        kube.add_pod(f"lost-{n}", app="lost", labels={"queue": "root.nowhere"})
    expected = {
        "slow": ("Failed", "ResourceReservationTimeout", "placeholders for 2 of 4 members"),
        "huge": ("Rejected", "ApplicationRejected", "needs cpu 3, and the max of queue root.small is 2"),
        "lost": ("Rejected", "ApplicationRejected", "root.nowhere"),
    }
    wait_until(lambda: [pod["status"]["phase"] for pod in kube.list_pods()].count("Failed") == 6)
    wait_until(lambda: not list_pause_pods(kube))
    statuses, apps = get_kubectl_statuses(kube), playhead.read_state().apps
    for app, (state, reason, cause) in expected.items():
        assert apps[app].state == state
        for name in (f"{app}-0", f"{app}-1"):
            assert statuses[name] == reason
            assert cause in kube.get_pod(name)["status"]["message"]
            assert kube.get_pod_condition(name, "playhead/ApplicationFailed")["status"] == "True"
    assert statuses["running"] == "Pending"  # there is no kubelet


def test_application_is_waiting_before_first_pod_and_after_last(kube, run_playhead, request):
    install_pod_groups(kube)
    request.addfinalizer(lambda: kube.call_api("DELETE", POD_GROUPS))
    kube.add_node("n1")
    add_pod_group(kube, "empty", 2)
    playhead = run_playhead(kube, "--waiting-timeout", "0.5")
    assert [app.state for app in playhead.read_state().apps.values()] == ["Waiting"]

    def has_app_state(state):
        return kube.get_pod("driver")["metadata"].get("annotations", {}).get("playhead/app-state") == state

    kube.add_pod("driver", app="etl")
    wait_until(lambda: has_app_state("Starting"))
    kube.add_pod("executor", app="etl")
    wait_until(lambda: has_app_state("Running") and kube.get_pod_node("executor"))
    kube.set_phase("executor", "Succeeded")
    kube.set_phase("driver", "Succeeded")
    wait_until(lambda: playhead.read_state().apps["etl"].state == "Completed")
    steps = [
        step.state for step in playhead.list_events(ApplicationStateChanged) if step.originator_id == "etl"
    ]
    assert steps == ["Accepted", "Starting", "Running", "Waiting", "Completed"]

    kube.add_pod("early", cpu=5, labels={"scheduling.x-k8s.io/pod-group": "late"})
    assert "does not exist yet" in wait_for_reason(kube, "early", "WaitingForGang")
    add_pod_group(kube, "late", 3)
    wait_for_reason(kube, "early", "WaitingForGang")
    wait_until(lambda: "does not exist" not in kube.get_pod_condition("early")["message"])
    kube.add_pod("next", cpu=5, labels={"scheduling.x-k8s.io/pod-group": "late"})
    wait_for_reason(kube, "next", "Unschedulable")
    (pause,) = wait_until(lambda: list_pause_pods(kube))
    assert pause["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "5"}
    assert list(pause["metadata"]["labels"]) == ["playhead/placeholder"]


def test_wait_reason_is_updated_and_gated_pod_is_unchanged(kube, run_playhead, tmp_path):
    file = tmp_path / "queues.yaml"
    file.write_text(build_queue_file(default={"vcore": "8"}))
    kube.add_node("n1", cpu=4)
    gated = kube.add_pod("gated", cpu=6, schedulingGates=[{"name": "example.com/hold"}])
    kube.add_pod("wide", cpu=6)
    run_playhead(kube, "--queues", file)
    wait_for_reason(kube, "wide", "Unschedulable")
    kube.add_pod("narrow", cpu=3)
    assert "of which 3 is in use" in wait_for_reason(kube, "wide", "QueueLimitReached")
    kube.delete_pod("narrow")
    wait_for_reason(kube, "wide", "Unschedulable")
    assert kube.get_pod("gated")["status"] == gated["status"]
    kube.call_api("PATCH", get_pod_path("gated"), {"spec": {"schedulingGates": None}})
    wait_for_reason(kube, "gated", "Unschedulable")
