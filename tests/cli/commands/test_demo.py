"""The demo's one screen, checked against the log that it wrote."""

import re

from playhead.aggregates.checkpoint import compute_state_digest
from playhead.aggregates.cluster import Cluster
from playhead.eventlog.factory import open_log
from playhead.events.cluster import TermStarted
from playhead.replay.simulation import demo
from tests.support.process import read_events
from tests.support.producers import run_cli, run_cli_json


def test_demo_output_fits_one_screen_and_matches_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = tmp_path / "playhead.db"
    stdout = run_cli("demo").stdout
    lines, text = stdout.splitlines(), " ".join(stdout.split())
    assert len(lines) <= 40 and max(map(len, lines)) <= 100

    pods = {pod["name"]: pod for pod in run_cli_json("get", "pods", "--log", log)}
    for name, reason, cause in [
        ("ring-0", "ResourceReservationTimeout", "timed out after 30 s"),
        ("stray-0", "ApplicationRejected", "root.bacth does not exist"),
        ("giant-0", "ApplicationRejected", "the max of queue root.ml is 12"),
    ]:
        assert pods[name]["reason"] == reason and cause in pods[name]["message"]
        assert f"{name} {reason}: {pods[name]['message']}" in text
    assert "ApplicationFailed: Application sweep" in text
    assert {pod["state"] for pod in pods.values() if pod["app"] in ("etl", "report")} == {"Finished"}
    assert "nightly New > Waiting 3:30" in text
    assert re.search(r"Running \S+ > Waiting \S+ > Completed", text)
    assert "notebook New > Accepted 5:00 > Starting 5:00 > Running 10:00" in text

    cluster = Cluster.create_empty()
    with open_log(str(log)) as stored:
        for commit in stored.read_commits():
            if commit.epoch == 1:
                commit.mutate(cluster)
    prefix = compute_state_digest(cluster)[:12]
    assert len(read_events(log, TermStarted)) == 2
    assert f"{prefix} in memory before, {prefix} after replay: equal." in text
    assert "events, and the new leader changes nothing" in text
    assert "stray is still Rejected" in text and "notebook is still Starting, then Running at 10:00" in text

    assert "is in root.~unplaced: legacy-0 on cpu-1" in text
    assert pods["legacy-1"]["reason"] == "ApplicationRejected"


def test_interrupted_demo_resumes_to_same_state(tmp_path):
    complete_log, partial_log = str(tmp_path / "whole.db"), str(tmp_path / "half.db")
    expected = demo.run_demo(complete_log)
    with open_log(complete_log) as source, open_log(partial_log, create=True) as target:
        target.acquire_writer_epoch()
        target.append_commits([commit for commit in source.read_commits() if commit.epoch == 1])
    resumed = demo.run_demo(partial_log)
    assert (resumed.restart, compute_state_digest(resumed.cluster)) == (
        expected.restart,
        compute_state_digest(expected.cluster),
    )
