import pytest

from playhead.common.errors import PlayheadError
from playhead.events.applications import Submission
from playhead.events.cluster import Settings
from playhead.inputs.observations import (
    ApplicationAborted,
    ApplicationDeleted,
    ApplicationObserved,
    BindFenced,
    BindRejected,
    NodeDeleted,
    PodEnded,
    SettingsObserved,
)
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


def test_application_is_running_after_second_allocation_and_waiting_after_last_release():
    harness = SchedulerHarness(make_node("n", cpu=2), make_pod("a", "app", cpu=1))
    assert harness.get_app_state("app") == "Starting"
    harness.apply_observations(make_pod("b", "app", cpu=1))
    harness.finish_pods("a", "b")
    harness.advance_time(29)
    assert harness.get_app_state("app") == "Waiting"
    harness.advance_time(1)
    assert harness.get_app_state_history("app") == ["Accepted", "Starting", "Running", "Waiting", "Completed"]


def test_single_pod_application_is_running_after_five_minutes_across_restart():
    harness = SchedulerHarness(make_node("n", cpu=1), make_pod("a"))
    harness.advance_time(200)
    harness.restart_scheduler()
    harness.advance_time(99)
    assert harness.get_app_state("a") == "Starting"
    harness.advance_time(1)
    assert harness.get_app_state("a") == "Running"


@pytest.mark.parametrize(("cpu", "state"), [(1, "Running"), (9, "Accepted")])
def test_new_pod_ends_waiting_state(cpu, state):
    harness = SchedulerHarness(make_node("n", cpu=1), make_pod("a", "app", cpu=cpu))
    harness.finish_pods("a")
    harness.apply_observations(make_pod("b", "app", cpu=9))
    harness.advance_time(60)
    assert harness.get_app_state("app") == state


def test_application_without_pods_is_waiting_until_withdrawn():
    harness = SchedulerHarness(ApplicationObserved("app", Submission()))
    harness.advance_time(10_000)
    assert harness.get_app_state_history("app") == ["Waiting"]
    harness.apply_observations(ApplicationDeleted("app"))
    assert harness.get_app_state("app") == "Completed"


def test_pod_submitted_and_ended_in_one_cycle_starts_completion_timer():
    harness = SchedulerHarness(ApplicationObserved("app", Submission()))
    harness.apply_observations(make_pod("a", "app"), PodEnded("a"))
    harness.advance_time(30)
    assert harness.get_app_state("app") == "Completed"


def test_aborted_application_fails_pending_pods_and_keeps_allocated_pods():
    harness = SchedulerHarness(
        make_node("n", cpu=1), make_pod("a", "app", cpu=1), make_pod("b", "app", cpu=1)
    )
    harness.apply_observations(ApplicationAborted("app", "bad input"))
    assert harness.get_app_state_history("app")[-2:] == ["Failing", "Failed"]
    assert (harness.get_pod("a").state, harness.get_pod("b").state) == ("Allocated", "Failed")
    harness.wait_for_reasons()
    assert harness.get_pod_reason("b").reason == "ApplicationFailed"
    harness.apply_observations(make_pod("c", "app", cpu=1))
    harness.finish_pods("a")
    assert harness.get_app_state_history("app") == ["Accepted", "Starting"]
    assert harness.get_queue_usage() == {"cpu": 1000}


def test_ended_objects_are_purged_after_retention():
    harness = SchedulerHarness(
        SettingsObserved(Settings(retention=100)), make_node("n", cpu=1), make_pod("a", cpu=1)
    )
    harness.finish_pods("a")
    harness.advance_time(99)
    assert harness.get_pod("a").state == "Finished"
    harness.advance_time(60)
    cluster = harness.cluster
    assert not (cluster.ended_pods or cluster.all_apps or cluster.apps or cluster.shapes.by_id)
    assert list(cluster.queues) == ["root"]


def test_idle_scheduler_appends_nothing_for_repeated_observations():
    observations = [
        make_node("n", cpu=1),
        make_pod("a", "app", cpu=1),
        make_pod("b", "app", cpu=1),
        PodEnded("unknown"),
    ]
    harness = SchedulerHarness(*observations)
    harness.advance_time(400)
    records = len(harness.records)
    harness.apply_observations(*observations)
    harness.advance_time(100_000)
    assert (len(harness.records), harness.scheduler.get_next_deadline()) == (records, None)


def test_log_rejects_different_source():
    harness = SchedulerHarness()
    harness.source = "kubernetes"
    with pytest.raises(PlayheadError, match="records producers, not a Kubernetes cluster"):
        harness.restart_scheduler()


def test_revoked_allocation_keeps_capacity_until_binding_is_fenced():
    harness = SchedulerHarness(
        make_node("n", gpu=1), make_pod("a", gpu=1), make_pod("b", gpu=1), source="kubernetes"
    )
    allocation = harness.get_pod("a").allocation_event_number
    harness.apply_observations(BindRejected("a", allocation, "forbidden"))
    assert (harness.get_pod("a").state, harness.get_pod_node("b")) == ("Recalled", None)
    harness.apply_observations(BindFenced("a", allocation))
    assert (harness.get_pod_node("a"), harness.get_pod_node("b")) == (None, "n")
    harness.apply_observations(BindFenced("a", allocation), PodEnded("b"))
    harness.advance_time(1)
    assert harness.get_pod_node("a") == "n"


def test_pod_is_charged_once_when_node_flaps_during_bind():
    harness = SchedulerHarness(make_node("n", cpu=2, uid="1"), make_pod("a", cpu=1), source="kubernetes")
    harness.apply_observations(NodeDeleted("n"), make_node("n", cpu=2, uid="2"))
    assert harness.get_pod("a").state == "Recalled"
    harness.apply_observations(make_pod("a", cpu=1, node="n"))
    assert (harness.get_pod("a").state, harness.get_queue_usage()) == ("Bound", {"cpu": 1000})


def test_observed_binding_overrides_allocation():
    harness = SchedulerHarness(
        make_node("a", cpu=1),
        make_node("b", cpu=1, cordoned=True),
        make_pod("p", cpu=1),
        make_pod("q", cpu=1),
        source="kubernetes",
    )
    harness.apply_observations(make_pod("p", cpu=1, node="b"))
    assert (harness.get_pod_node("p"), harness.get_pod_node("q")) == ("b", "a")


def test_producer_application_in_parent_queue_is_rejected():
    harness = SchedulerHarness(
        make_node("n", cpu=2), make_pod("a", queue="team.etl"), make_pod("b", queue="root.team")
    )
    assert (harness.get_app_state("b"), harness.list_allocated_pods()) == ("Rejected", ["a"])
    harness.wait_for_reasons()
    assert "queue root.team is a parent queue" in harness.get_pod_reason("b").message
