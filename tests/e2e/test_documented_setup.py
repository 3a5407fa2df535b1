"""The chart's permissions and the YAML in docs/kubernetes.md, on a real control plane."""

import re
from pathlib import Path

import yaml

from tests.e2e.accounts import create_account, get_chart_rules, grant_role
from tests.support.jobs import build_gang_pod, build_queue_file, list_pause_pods
from tests.support.kube import build_pod_object
from tests.support.process import wait_until

PAGE = Path(__file__).parents[2] / "docs" / "kubernetes.md"


def find_documented_yaml(key):
    blocks = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL))
    return next(block for block in blocks if key in block)


def test_documented_permissions_are_sufficient(kube, run_playhead):
    options = (
        *create_account(kube, "documented", get_chart_rules("ClusterRole")),
        "--config-namespace=default",
    )
    denied = run_playhead(None, *options, ready=False)
    assert denied.wait_for_exit() == 1 and "Allow list and watch on the ConfigMaps" in denied.output
    grant_role(kube, "documented", "Role", get_chart_rules("Role"))
    kube.add_node("n1")
    kube.create_object(build_gang_pod("driver", "gang", 2, cpu=100))
    kube.add_pod("small")
    kube.add_pod("large", cpu=100)
    playhead = run_playhead(None, *options)
    assert wait_until(lambda: kube.list_kube_events("small"))[0]["reason"] == "Scheduled"
    assert wait_until(lambda: kube.list_kube_events("large"))[0]["reason"] == "FailedScheduling"
    wait_until(lambda: [pod for pod in list_pause_pods(kube) if pod["status"].get("conditions")])
    kube.delete_pod("driver")
    wait_until(lambda: not list_pause_pods(kube))
    assert "WARNING" not in playhead.output


def test_documented_failure_policy_fails_rejected_job(kube, run_playhead, tmp_path):
    (tmp_path / "queues.yaml").write_text(build_queue_file(other={"vcore": "1"}))
    kube.start_controller_manager()
    run_playhead(kube, "--queues", "queues.yaml")
    template = {"spec": build_pod_object("", restartPolicy="Never")["spec"]}
    job = {
        "metadata": {"name": "doomed"},
        "spec": {"template": template} | find_documented_yaml("podFailurePolicy"),
    }
    jobs = "/apis/batch/v1/namespaces/default/jobs"
    kube.call_api("POST", jobs, job)
    conditions = wait_until(lambda: kube.call_api("GET", f"{jobs}/doomed")["status"].get("conditions"))
    assert conditions[0]["reason"] == "PodFailurePolicy"
    assert [pod["status"]["reason"] for pod in kube.list_pods()] == ["ApplicationRejected"]
