"""A kubelet reports a final phase for a deleted pod too, which is not that pod's outcome."""

import pytest

from playhead.events.pods import PodFinished, PodPreempted
from playhead.kube.informers.core import InformerSet
from tests.support.kube import build_pod_object
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod
from tests.support.watch_frames import WatchHarness

DISRUPTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}


def build_bound_pod(phase="Running", grace_seconds=None, conditions=()):
    pod = build_pod_object("p", nodeName="n") | {"status": {"phase": phase, "conditions": conditions}}
    if grace_seconds is not None:
        pod["metadata"]["deletionTimestamp"] = "2023-11-14T22:14:00Z"
        pod["metadata"]["deletionGracePeriodSeconds"] = grace_seconds
    return pod


def list_outcomes(harness):
    return [event.outcome for event in harness.list_events(PodFinished)]


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
@pytest.mark.parametrize("shadow", [False, True])
def test_pod_deleted_while_running_ends_as_deleted(phase, shadow):
    harness = WatchHarness()
    harness.observed = InformerSet(["playhead"], shadow)
    harness.relist_objects(build_bound_pod())
    harness.observe_objects(build_bound_pod(grace_seconds=30))
    harness.observe_objects(build_bound_pod(phase, grace_seconds=0), deleted=True)
    assert list_outcomes(harness) == ["Deleted"]


def test_pod_recorded_as_terminating_ends_as_deleted_after_restart():
    harness = WatchHarness(build_bound_pod(grace_seconds=30))
    harness.restart_scheduler()
    harness.relist_objects(build_bound_pod("Succeeded", grace_seconds=0))
    assert list_outcomes(harness) == ["Deleted"]


@pytest.mark.parametrize(
    ("pod", "expected_outcome"),
    [
        (build_bound_pod("Succeeded", 30), "Deleted"),
        (build_bound_pod("Failed", 30), "Deleted"),
        (build_bound_pod("Succeeded", 0, [DISRUPTED]), "Deleted"),
        (build_bound_pod("Succeeded", 0), "Succeeded"),
        (build_bound_pod("Failed", None, [DISRUPTED]), "Failed"),
    ],
)
def test_relist_infers_deletion_that_the_watch_missed(pod, expected_outcome):
    harness = WatchHarness(build_bound_pod())
    harness.relist_objects(pod)
    assert list_outcomes(harness) == [expected_outcome]


@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.parametrize(
    ("first_change", "expected_outcome"),
    [(build_bound_pod(grace_seconds=30), "Deleted"), (build_bound_pod("Succeeded"), "Succeeded")],
)
def test_new_leader_uses_changes_that_it_watched_as_standby(first_change, expected_outcome, is_removed):
    harness = WatchHarness(build_bound_pod())
    harness.observed.reset_reconciliation()
    harness.enqueue_object(first_change)
    harness.observe_objects(build_bound_pod("Succeeded", grace_seconds=0), deleted=is_removed)
    assert list_outcomes(harness) == [expected_outcome]


@pytest.mark.parametrize(
    ("source", "expected_outcome"), [("kubernetes", "Preempted"), ("producers", "Succeeded")]
)
def test_victim_succeeds_only_if_its_producer_says_so(source, expected_outcome):
    harness = SchedulerHarness(make_node("n", cpu=1), make_pod("p", cpu=1, node="n"), source=source)
    harness.scheduler.journal.record_event(PodPreempted("p", "", "quota"))
    harness.finish_pods("p")
    assert list_outcomes(harness) == [expected_outcome]
