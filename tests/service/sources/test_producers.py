"""`playhead run` with no cluster."""

import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from playhead.eventlog.factory import open_log
from playhead.events.applications import AppState
from playhead.events.cluster import RecordRefused, TermStarted
from playhead.events.pods import PodAllocated, PodFinished, PodSubmitted
from tests.support.jobs import build_queue_file
from tests.support.process import PLAYHEAD, wait_until
from tests.support.producers import build_node_added, build_pod_submitted, build_record, send_records

NODE = build_node_added(cpu=100)


def build_pod_record(name):
    return build_pod_submitted(name, app="etl", queue="root.batch")


def test_each_record_is_applied_once_across_kill(any_log, run_playhead):
    first = run_playhead(log=any_log)
    names = [f"p{i}" for i in range(6000)]
    # A pod that has finished may be submitted again, so a record that was applied twice would be detected.
    records = [
        event for name in names for event in (build_pod_record(name), build_record("PodFinished", pod=name))
    ]
    send_records(any_log, NODE, build_record("Nonsense"), *records[:4000])
    wait_until(lambda: first.list_events(PodSubmitted))
    send_records(any_log, *records[4000:8000])
    first.kill_process()
    send_records(any_log, *records[8000:], build_pod_record("last"))
    second = run_playhead(log=any_log)
    wait_until(lambda: PodAllocated("last", "n1") in second.list_events(PodAllocated))
    assert [event.pod for event in second.list_events(PodSubmitted)] == [*names, "last"]
    assert [event.pod for event in second.list_events(PodFinished)] == names
    assert len(second.list_events(RecordRefused)) == 1


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_timers_fire_without_input_and_signal_stops_process_cleanly(run_playhead, signal_number):
    playhead = run_playhead(None, "--starting-timeout", "0.2")
    send_records(playhead.log, NODE, build_pod_record("only"))
    wait_until(lambda: any(app.state is AppState.RUNNING for app in playhead.read_state().apps.values()))
    before = playhead.list_events()
    assert playhead.stop_process(signal_number) == 0
    assert playhead.list_events() == before


def test_fenced_leader_rereads_log_and_starts_new_term(any_log, run_playhead):
    playhead = run_playhead(log=any_log)
    with open_log(any_log) as log:
        log.acquire_writer_epoch()
    send_records(any_log, NODE, build_pod_record("p"))
    assert wait_until(lambda: playhead.list_events(PodAllocated)) == [PodAllocated("p", "n1")]
    assert "this process is fenced" in playhead.output
    assert len(playhead.list_events(TermStarted)) == 2


def test_standby_with_stale_queue_file_does_not_revert_config(run_playhead, tmp_path):
    def write_queue_file(name, vcore):
        (tmp_path / name).write_text(build_queue_file(ml={"vcore": str(vcore)}))

    def read_cpu_limit():
        return standby.read_state().queues["root.ml"].spec.quota.max["cpu"]

    write_queue_file("a.yaml", 1)
    write_queue_file("b.yaml", 1)
    leader, standby = (run_playhead(None, "--queues", name) for name in ("a.yaml", "b.yaml"))
    one_cpu = read_cpu_limit()
    write_queue_file("a.yaml", 2)
    wait_until(lambda: read_cpu_limit() == 2 * one_cpu)
    assert leader.stop_process() == 0
    wait_until(lambda: "ready: serving" in standby.output)
    assert read_cpu_limit() == 2 * one_cpu
    write_queue_file("b.yaml", 3)
    wait_until(lambda: read_cpu_limit() == 3 * one_cpu)


def test_leader_rereads_log_and_resumes_after_failed_append(run_playhead):
    playhead = run_playhead()
    with closing(sqlite3.connect(playhead.log, timeout=60, isolation_level=None)) as database:
        database.execute(
            "CREATE TRIGGER fault BEFORE INSERT ON stored_events BEGIN SELECT RAISE(ABORT, 'no'); END"
        )
        send_records(playhead.log, NODE, build_pod_record("p"))
        wait_until(lambda: "nothing is scheduled" in playhead.output)
        assert playhead.get_http_status() == 503
        database.execute("DROP TRIGGER fault")
    assert wait_until(lambda: playhead.list_events(PodAllocated)) == [PodAllocated("p", "n1")]
    playhead.wait_until_ready()


def test_process_that_cannot_listen_does_not_fence_leader(run_playhead):
    first = run_playhead()
    second = run_playhead(None, "--listen", f"127.0.0.1:{first.port}", ready=False)
    assert second.wait_for_exit() == 1
    assert "cannot listen" in second.output
    assert len(first.list_events(TermStarted)) == 1


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (["--listen", "9080"], "HOST:PORT"),
        (["--waiting-timeout", "nan"], "above 0"),
        (["--kubeconfig", "config", "--in-cluster"], "not both"),
        (["--kubeconfig", "config"], "line 2 is not valid YAML"),
    ],
)
def test_invalid_options_are_rejected_before_log_is_created(tmp_path, options, expected_error):
    (tmp_path / "config").write_text("users: []\ntoken: a: s3cret\n")
    result = subprocess.run([*PLAYHEAD, "run", *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode and expected_error in result.stderr and "s3cret" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["config"]
