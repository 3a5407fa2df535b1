"""In a Kubernetes log, a controller's replacement pod shares the task of the pod that it replaces."""

import pytest

from playhead.events.base import SECOND
from playhead.events.pods import Owner
from playhead.inputs.observations import NodeDeleted
from playhead.replay.whatif.trace_builder import REPLACEMENT_WINDOW
from tests.support.producers import run_cli_json, store_log
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

JOB = Owner("Job", "train", "job-uid")


def record_node_loss(directory, delay=5, **overrides):
    """A pod loses its node after 20 s. After `delay` s a second is submitted, waits 30 s, and runs 100 s."""
    common_fields = {"app": "train", "owner": JOB, "cpu": 2}
    harness = SchedulerHarness(
        make_node("n1", cpu=4), make_pod("uid-1", **common_fields), source="kubernetes"
    )
    harness.advance_time(20)
    harness.apply_observations(NodeDeleted("n1"))
    harness.finish_pods("uid-1", outcome="Deleted")
    harness.advance_time(delay)
    harness.apply_observations(make_pod("uid-2", **common_fields | overrides))
    harness.advance_time(30)
    harness.apply_observations(make_node("n2", cpu=4))
    harness.advance_time(100)
    harness.finish_pods("uid-2")
    return store_log(harness, directory)


def test_pod_and_replacement_count_as_one(tmp_path):
    report = run_cli_json("whatif", "--log", record_node_loss(tmp_path))
    assert report["repeated_placements"] == report["recorded_placements"] == 2
    overall = report["overall"]["unchanged"]
    assert (overall["pods"], overall["wait"]["max"]) == (1, 30)


def test_uninterrupted_pod_uses_run_time_of_recorded_replacement(tmp_path):
    log = record_node_loss(tmp_path)
    change = "--remove-nodes", "n1,n2", "--add-nodes", "1:cpu=4"
    report = run_cli_json("whatif", "--log", log, *change)
    (delta,) = report["gainers"]
    assert (delta["app"], delta["unchanged"]["wait"], delta["changed"]["wait"]) == ("train", 30, 0)
    assert report["overall"]["changed"]["utilisation"] == {
        "cpu": pytest.approx(2 * 100 / (4 * 155), abs=1e-6)
    }


def test_period_ends_at_last_event_by_default(tmp_path):
    log = record_node_loss(tmp_path)
    report = run_cli_json("whatif", "--log", log)
    assert report["end"] == run_cli_json("events", "--log", log)[-1]["time"]
    assert report["overall"]["unchanged"]["utilisation"] == {"cpu": 0.5}
    assert run_cli_json("whatif", "--log", log, "--to", "now")["end"] > report["end"]


@pytest.mark.parametrize(
    "overrides",
    [
        {"owner": Owner("Job", "train", "another-uid")},
        {"owner": None},
        {"cpu": 3},
        {"app": "other"},
        {"delay": REPLACEMENT_WINDOW / SECOND + 1},
    ],
    ids=["controller", "no controller", "size", "application", "late"],
)
def test_non_matching_pod_is_not_a_replacement(tmp_path, overrides):
    report = run_cli_json("whatif", "--log", record_node_loss(tmp_path, **overrides))
    assert report["overall"]["unchanged"]["pods"] == 2
