"""Pod conditions, annotations and events, on a real API server."""

import json

from playhead.aggregates.cluster import Cluster
from playhead.eventlog.factory import open_log
from playhead.events.pods import AllocationReleased
from playhead.inputs.observations import ApplicationAborted
from playhead.kube.informers.core import InformerSet
from playhead.scheduling.scheduler import Scheduler
from tests.support.kube import build_pod_object
from tests.support.process import wait_until


def get_annotations(kube, name):
    return kube.get_pod(name)["metadata"].get("annotations", {})


def test_bound_pod_is_annotated_with_queue_and_application_state(kube, run_playhead):
    kube.add_node("n1")
    playhead = run_playhead(kube, "--scheduler-name", "yunikorn", "--scheduler-name", "playhead")
    kube.add_pod("driver", app="etl")
    wait_until(lambda: kube.get_pod_node("driver"))
    assert get_annotations(kube, "driver") == {
        "playhead/app-state": "Starting",
        "playhead/queue": "root.default",
    }
    kube.add_pod("executor", app="etl", scheduler="yunikorn")
    wait_until(lambda: get_annotations(kube, "driver")["playhead/app-state"] == "Running")
    wait_until(lambda: kube.list_kube_events("driver") and kube.list_kube_events("executor"))
    assert playhead.stop_process() == 0
    run_playhead(kube)
    kube.add_pod("later")
    wait_until(lambda: kube.list_kube_events("later"))
    playhead_events = [
        event for event in kube.list_kube_events() if event.get("reportingController") == "playhead"
    ]
    assert [event["reason"] for event in playhead_events] == ["Scheduled"] * 3


def test_pod_with_unsupported_feature_is_pending_with_reason(kube, run_playhead):
    kube.add_node("n1")
    kube.add_pod("with-disk", volumes=[{"name": "data", "gcePersistentDisk": {"pdName": "data"}}])
    run_playhead(kube)
    condition = wait_until(lambda: kube.get_pod_condition("with-disk"))
    assert (condition["status"], condition["reason"]) == ("False", "Unsupported")
    assert "inline cloud disks" in condition["message"]
    (event,) = wait_until(lambda: kube.list_kube_events("with-disk"))
    assert (event["reason"], event["note"]) == ("FailedScheduling", condition["message"])
    assert kube.get_pod_node("with-disk") is None


def test_repeatedly_rejected_binding_releases_allocation(kube, proxy, run_playhead):
    kube.add_node("n1", cpu=4)
    kube.add_pod("barred", cpu=4)
    proxy.faults["barred/binding"] = 403
    playhead = run_playhead(proxy)
    wait_until(lambda: proxy.faulted_paths)
    kube.add_pod("next", cpu=4)
    assert wait_until(lambda: kube.get_pod_node("next")) == "n1"
    assert playhead.list_events(AllocationReleased)
    assert "playhead/recalled" in get_annotations(kube, "barred")
    assert "refused by policy" in playhead.output
    wait_until(lambda: kube.get_pod_condition("barred").get("reason") == "Unschedulable")
    proxy.faults.clear()
    kube.delete_pod("next")
    assert wait_until(lambda: kube.get_pod_node("barred")) == "n1"


def test_recalled_annotation_from_another_log_is_ignored(kube, run_playhead):
    kube.add_node("n1")
    pod = build_pod_object("marked")
    pod["metadata"]["annotations"] = {"playhead/recalled": "999999"}
    kube.create_object(pod)
    run_playhead(kube)
    assert wait_until(lambda: kube.get_pod_node("marked")) == "n1"


def test_application_failure_fails_only_unbound_pods(kube, run_playhead, tmp_path):
    observed = InformerSet(["playhead"])
    for name in ("unbound", "bound-meanwhile"):
        observed.pods.on_update(json.dumps(kube.add_pod(name, app="doomed")).encode())
    identity = kube.call_api("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
    scheduler = Scheduler(Cluster.create_empty())
    with open_log(str(tmp_path / "log.db"), create=True) as log:
        log.append_commits(scheduler.start_term(1, "earlier", "kubernetes", identity))
        observations = [
            *observed.take_observations(scheduler.cluster),
            ApplicationAborted("doomed", "é" * 900),
        ]
        log.append_commits(scheduler.run_cycle(2, observations))
    kube.bind_pod("bound-meanwhile", "n1")
    playhead = run_playhead(kube)
    (event,) = wait_until(lambda: kube.list_kube_events("unbound"))
    status = kube.get_pod("unbound")["status"]
    assert (status["phase"], status["reason"], event["reason"]) == ("Failed", *["ApplicationFailed"] * 2)
    assert status["message"].startswith(event["note"]) and 1000 < len(event["note"].encode()) <= 1024
    assert kube.get_pod_condition("unbound", "playhead/ApplicationFailed")["status"] == "True"
    wait_until(lambda: [pod.name for pod in playhead.read_state().pods.values()] == ["bound-meanwhile"])
    assert kube.get_pod("bound-meanwhile")["status"]["phase"] == "Pending"
