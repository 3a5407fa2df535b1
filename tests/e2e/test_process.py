"""Start-up, start-up errors, and loss of the API server."""

import pytest

from playhead.aggregates.cluster import Cluster
from playhead.eventlog.factory import open_log
from playhead.scheduling.scheduler import Scheduler
from tests.support.process import read_events, wait_until


@pytest.mark.parametrize(
    ("source", "identity", "expected_error"),
    [("kubernetes", "other-uid", "another Kubernetes cluster"), ("producers", "", "records producers")],
)
def test_log_of_another_source_is_rejected_unmodified(
    kube, run_playhead, tmp_path, source, identity, expected_error
):
    with open_log(str(tmp_path / "log.db"), create=True) as log:
        log.append_commits(Scheduler(Cluster.create_empty()).start_term(1, "earlier", source, identity))
    before = read_events(tmp_path / "log.db")
    playhead = run_playhead(kube, ready=False)
    assert playhead.wait_for_exit() == 1
    assert expected_error in playhead.output
    assert playhead.list_events() == before


def test_invalid_token_fails_without_printing_token(kube, run_playhead):
    kubeconfig = kube.write_kubeconfig("wrong-token", kube.url, token="not-the-token")
    playhead = run_playhead(None, "--kubeconfig", kubeconfig, ready=False)
    assert playhead.wait_for_exit() == 1
    assert "401" in playhead.output and "not-the-token" not in playhead.output


def test_process_is_unready_until_cluster_is_listed(kube, proxy, run_playhead):
    proxy.faults["/api/v1/pods"] = "block"
    playhead = run_playhead(proxy, ready=False)
    wait_until(lambda: "listing the cluster: 0 pods" in playhead.output)
    assert (playhead.get_http_status("/healthz"), playhead.get_http_status()) == (200, 503)
    assert playhead.list_events() == []
    proxy.faults.clear()
    playhead.wait_until_ready()


def test_scheduling_resumes_after_api_server_restart(kube, run_playhead):
    kube.add_node("n1")
    playhead = run_playhead(kube)
    before = playhead.list_events()
    kube.restart_apiserver()
    playhead.wait_until_ready()
    assert "cannot watch pods" in playhead.output
    assert "403" not in "".join(line for line in playhead.output.splitlines() if "continuing without" in line)
    assert playhead.list_events() == before
    kube.add_pod("after")
    assert wait_until(lambda: kube.get_pod_node("after")) == "n1"
