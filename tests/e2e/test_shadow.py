"""`run --shadow` beside the real kube-scheduler."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from playhead.events.gangs import GangDeclared
from playhead.events.pods import PodAllocated, PodBound, PodFinished
from tests.e2e.accounts import create_account
from tests.support.jobs import CONFIG_MAPS, build_gang_pod, build_queue_file, put_config_map
from tests.support.kube import build_pod_object
from tests.support.kubelet import Kubelet
from tests.support.process import PLAYHEAD, wait_until

PAGE = Path(__file__).parents[2] / "docs" / "shadow.md"
OTHER_SCHEDULER = "default-scheduler"


def create_read_only_account(kube):
    role = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"list", "watch"}
    return create_account(kube, "shadow", role["rules"])


def run_cli_json(shadow, *arguments):
    command = [*PLAYHEAD, *arguments, "--log", shadow.log, "-o", "json"]
    return json.loads(subprocess.check_output(command, timeout=60))


def test_shadow_records_kube_scheduler_with_documented_role(kube, run_playhead, tmp_path):
    (tmp_path / "queues.yaml").write_text(build_queue_file(batch={"vcore": "1"}))
    kube.add_node("n1", cpu=4)
    kube.start_kube_scheduler()
    shadow = run_playhead(None, "--shadow", *create_read_only_account(kube), "--queues", "queues.yaml")
    daemon = build_pod_object("daemon", cpu="0", scheduler=OTHER_SCHEDULER)
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1", "controller": True}
    daemon["metadata"]["ownerReferences"] = [owner]
    kube.create_object(daemon)
    for name in ("first", "second"):
        kube.add_pod(name, cpu=1, app=name, labels={"queue": "root.batch"}, scheduler=OTHER_SCHEDULER)
    wait_until(lambda: len(shadow.list_events(PodBound)) == 3)
    kube.add_pod("stray", cpu=3, app="stray", labels={"queue": "root.absent"}, scheduler=OTHER_SCHEDULER)
    submitted = wait_until(lambda: run_cli_json(shadow, "get", "pods", "--app", "stray"))[0]["submitted_at"]
    Kubelet(kube).delete_pods("first")
    wait_until(lambda: len(shadow.list_events(PodBound)) == 4)
    pods = {pod["name"]: pod for pod in run_cli_json(shadow, "get", "pods")}
    assert {name: (pod["queue"], pod["state"]) for name, pod in pods.items()} == {
        "daemon": (None, "Bound"),
        "first": ("root.batch", "Finished"),
        "second": ("root.batch", "Bound"),
        "stray": ("root.@recovery@", "Bound"),
    }
    assert pods["stray"]["submitted_at"] == submitted
    Kubelet(kube).delete_pods("second", "stray")
    wait_until(lambda: len(shadow.list_events(PodFinished)) == 3)
    assert {event.outcome for event in shadow.list_events(PodFinished)} == {"Deleted"}
    assert (
        shadow.stop_process() == 0 and "WARNING" not in shadow.output and not shadow.list_events(PodAllocated)
    )

    (tmp_path / "roomy.yaml").write_text(build_queue_file(batch={"vcore": "2"}, absent={"vcore": "4"}))
    report = run_cli_json(shadow, "whatif", "--queues", tmp_path / "roomy.yaml")
    assert {side: each["rejections"] for side, each in report["overall"].items()} == {
        "recorded": 0,
        "unchanged": 1,
        "changed": 0,
    }
    batch = report["queues"]["root.batch"]  # under its max of one cpu, the second waits for the first
    assert batch["changed"]["pods"] == 2 and batch["changed"]["never_placed"] == 0
    assert max(batch["changed"]["wait"].values()) < max(batch["unchanged"]["wait"].values())
    used = {row["name"] for row in run_cli_json(shadow, "usage")["rows"]}
    assert used == {"root.batch", "root.@recovery@"}

    scheduler = run_playhead(kube, "--queues", "queues.yaml", ready=False)
    assert scheduler.wait_for_exit() == 1 and "another scheduler runs (--shadow), not" in scheduler.output


def test_shadow_with_write_permission_sends_only_get_requests(kube, proxy, run_playhead):
    """Each object would cause a write: a binding, a failure, pause pods, a reason, and an Event."""
    put_config_map(kube, build_queue_file(batch={"vcore": "1000"}))
    try:
        kube.add_node("n1")
        kube.add_pod("fits", labels={"queue": "root.batch"})
        kube.add_pod("rejected", app="rejected")
        kube.create_object(build_gang_pod("driver", "gang", 2, queue="root.batch", cpu=100))
        kube.add_pod("unnamed", scheduler=OTHER_SCHEDULER)
        shadow = run_playhead(proxy, "--shadow", "--scheduler-name=playhead", "--config-namespace=default")
        put_config_map(kube, "partitions: nonsense")
        wait_until(lambda: shadow.read_state().rejected_config)
        kube.bind_pod("fits", "n1")
        wait_until(lambda: shadow.list_events(PodBound))
        assert shadow.stop_process() == 0
    finally:
        kube.call_api("DELETE", f"{CONFIG_MAPS}/yunikorn-configs")
    assert proxy.write_responses == []
    assert {pod.name for pod in shadow.read_state().pods.values()} == {"fits", "rejected", "driver"}
    assert [event.app for event in shadow.list_events(GangDeclared)] == ["gang"]
