"""Queries through real processes: access, the child process, and restarts."""

import os
import re
import signal
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import urllib3

from playhead.eventlog.factory import open_log
from tests.support.jobs import build_queue_file
from tests.support.process import PLAYHEAD, wait_until
from tests.support.producers import build_node_added, build_pod_submitted, run_cli
from tests.support.services import find_free_port

TOKEN = "correct-horse"


def send_get_request(process, path, **headers):
    with urllib3.HTTPConnectionPool("127.0.0.1", process.port, retries=False, timeout=60) as pool:
        return pool.request("GET", path, headers=headers)


def find_child_pids(process):
    return [int(pid) for pid in re.findall(r"answered by process (\d+)", process.output)]


def has_exited(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


@pytest.mark.parametrize("command", ["run", "ui"])
def test_non_loopback_address_requires_token(command, tmp_path):
    """The address cannot be bound, so nothing listens even if the check fails."""
    arguments = command, "--log", tmp_path / "log.db", "--listen", f"240.0.0.1:{find_free_port()}"
    assert "--no-auth" in run_cli(*arguments, status=2).stderr
    (tmp_path / "token").write_text("\n")
    assert "must hold one token" in run_cli(*arguments, "--token-file", tmp_path / "token", status=2).stderr


def test_token_is_required_except_for_health_metrics_and_page(run_playhead, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    process = run_playhead(None, "--token-file", tmp_path / "token")
    for path in ("/api/v1/pods", "/api/v1/openapi.json", "/ws/v1/partitions"):
        assert send_get_request(process, path).status == 401
        assert send_get_request(process, path, Authorization=f"Bearer {TOKEN}x").status == 401
        assert send_get_request(process, path, Authorization=f"Bearer {TOKEN}").status == 200
    assert send_get_request(process, "/static/%2e%2e%2fapi/v1/pods").status == 401
    page = send_get_request(process, "/").data.decode()
    files = re.findall(r'(?:src|href)="\.?/?([\w/.-]+\.\w+)"', page)
    assert files
    for path in ("healthz", "readyz", "metrics", "ws/v1/metrics", *files):
        assert send_get_request(process, f"/{path}").status == 200, path
    arguments = "get", "queues", "--server", f"127.0.0.1:{process.port}"
    assert "PLAYHEAD_TOKEN" in run_cli(*arguments, status=1).stderr
    monkeypatch.setenv("PLAYHEAD_TOKEN", TOKEN)
    assert "root" in run_cli(*arguments).stdout
    assert send_get_request(process, "/api/v1/pods", Authorization=f"Bearer {TOKEN}\x01").status in (400, 401)
    assert process.stop_process() == 0 and TOKEN not in process.output


def test_ui_accepts_only_loopback_host_headers(tmp_path):
    run_cli("demo", "--log", log := tmp_path / "log.db")
    assert "absent.db" in run_cli("ui", "--log", tmp_path / "absent.db", status=1).stderr
    port = find_free_port()
    command = [*PLAYHEAD, "ui", "--log", log, "--listen", f"127.0.0.1:{port}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as ui:
        try:
            ui.port = port
            assert f"http://127.0.0.1:{port}/" in ui.stderr.readline()
            for host, status in {"localhost:1": 200, "[::1]": 200, "localhost.example": 403}.items():
                assert send_get_request(ui, "/api/v1/pods", Host=host).status == status
        finally:
            ui.terminate()
    assert ui.returncode == 0


def test_application_state_survives_kill_of_either_process(run_playhead):
    def read_app_states(process):
        native_state = send_get_request(process, "/api/v1/apps/etl").json().get("item", {}).get("state")
        yunikorn_response = send_get_request(process, "/ws/v1/partition/default/applications/active")
        yunikorn_response = yunikorn_response.json() if yunikorn_response.status == 200 else []
        return [native_state, *(app["applicationState"] for app in yunikorn_response)]

    process = run_playhead()
    with open_log(process.log) as log:
        log.inbox.send_records(
            [build_node_added(), build_pod_submitted("a", app="etl"), build_pod_submitted("b", app="etl")]
        )
    wait_until(lambda: read_app_states(process) == ["Running", "Running"])
    os.kill(find_child_pids(process)[0], signal.SIGKILL)
    wait_until(lambda: len(find_child_pids(process)) == 2)
    assert read_app_states(process) == ["Running", "Running"]
    process.kill_process()
    wait_until(lambda: has_exited(find_child_pids(process)[1]))
    assert read_app_states(run_playhead()) == ["Running", "Running"]


def test_query_process_restarts_with_backoff(run_playhead):
    def get_status_after_kill(count):
        wait_until(lambda: len(find_child_pids(process)) == count)
        os.kill(find_child_pids(process)[-1], signal.SIGKILL)
        wait_until(lambda: f"started again in {2 ** (count - 1)} s" in process.output)
        return send_get_request(process, "/api/v1/pods").status

    process = run_playhead()
    assert get_status_after_kill(1) == 200  # during the first back-off, a request waits
    # On a slow machine a back-off may end before the request arrives. The next is twice as long.
    assert any(get_status_after_kill(count) == 503 for count in range(2, 6))
    assert b"playhead_leader 1" in send_get_request(process, "/metrics").data
    wait_until(lambda: send_get_request(process, "/api/v1/pods").status == 200)


def test_pod_overhead_is_counted_equally_by_all_endpoints(kube, run_playhead, tmp_path):
    runtime = {
        "metadata": {"name": "sandbox"},
        "handler": "sandbox",
        "overhead": {"podFixed": {"cpu": "500m"}},
    }
    assert kube.send_api_request("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime).status in (201, 409)
    (tmp_path / "queues.yaml").write_text(build_queue_file(batch={"vcore": 10}))
    kube.add_node("n1", cpu=32)
    process = run_playhead(kube, "--queues", tmp_path / "queues.yaml")
    for n in range(5):
        sandboxed = {"runtimeClassName": "sandbox", "overhead": {"cpu": "500m"}}
        kube.add_pod(f"p{n}", cpu=2, app="etl", labels={"queue": "root.batch"}, **sandboxed)

    def list_pods(state):
        return send_get_request(process, f"/api/v1/pods?state={state}").json()["items"]

    wait_until(
        lambda: len(list_pods("bound")) == 4 and [pod for pod in list_pods("pending") if pod["message"]]
    )
    queue = send_get_request(process, "/api/v1/queues/root.batch").json()
    assert queue["item"]["used"]["cpu"] == "10"
    assert send_get_request(process, f"/api/v1/queues/root.batch?at={queue['event']}").json() == queue
    yunikorn_response = send_get_request(process, "/ws/v1/partition/default/queue/root.batch").json()
    assert yunikorn_response["allocatedResource"]["vcore"] == 10_000
    lines = send_get_request(process, "/metrics").data.decode().splitlines()
    substrings = "queue_resource", "batch", '"allocated"', '"vcore"'
    assert {float(line.split()[-1]) for line in lines if all(word in line for word in substrings)} == {10_000}
    usage = send_get_request(process, f"/api/v1/usage?from={queue['event']}").json()
    hours = (datetime.fromisoformat(usage["end"]) - datetime.fromisoformat(usage["start"])) / timedelta(
        hours=1
    )
    assert usage["total"]["used"]["cpu"] == pytest.approx(10 * hours)
    (pending_pod,) = list_pods("pending")
    assert re.search(r"\b10\b", pending_pod["message"]), pending_pod
    (shortfall,) = send_get_request(process, f"/api/v1/why/{pending_pod['name']}").json()["blocked"][0][
        "obstacles"
    ][0]["shortfalls"]
    assert (shortfall["used"], shortfall["max"], shortfall["needed"]) == ("10", "10", "2500m")
