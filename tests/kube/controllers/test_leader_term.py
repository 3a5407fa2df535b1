"""The order and preconditions of pod writes, with no server and no clock."""

import json
from collections import Counter

import pytest

from playhead.aggregates.pod_state import PodState
from playhead.kube.api.operations import Bind, Fence, KubeEvent, UpdateStatus
from tests.support.gang_jobs import YUNIKORN_PREFIX, build_task_group, set_annotations
from tests.support.kube import build_pod_object
from tests.support.term_harness import LeaderTermHarness


def test_binding_is_not_sent_before_commit_is_stored():
    harness = LeaderTermHarness()
    harness.observe_object(build_pod_object("p"))
    commits = harness.term.run_cycle(harness.now)
    assert harness.term.take_writes(harness.now) == []
    harness.term.on_commits_stored(commits, harness.now)
    assert [type(write) for write in harness.term.take_writes(harness.now)] == [Bind]


def test_accepted_binding_is_not_repeated_and_pod_stays_allocated():
    harness = LeaderTermHarness()
    harness.observe_object(build_pod_object("p"))
    harness.respond_to_write(*harness.run_cycles(), 201)
    assert harness.run_cycles(60) == []
    assert harness.cluster.pods["p"].state is PodState.ALLOCATED


def test_conflict_is_retried_immediately_after_next_observation():
    harness = LeaderTermHarness()
    harness.observe_object(build_pod_object("p"))
    harness.respond_to_write(*harness.run_cycles(), 409)
    assert harness.run_cycles() == []
    harness.observe_object(build_pod_object("p"))
    assert [write.observed.version for write in harness.term.take_writes(harness.now)] == [
        str(harness.version)
    ]


def test_capacity_stays_allocated_until_fence_is_observed():
    harness = LeaderTermHarness()
    harness.observe_object(build_pod_object("p"))
    for _ in range(3):
        harness.respond_to_write(*harness.run_cycles(1), 403)
    (fence,) = harness.run_cycles()
    assert type(fence) is Fence
    harness.respond_to_write(fence, 0)
    assert harness.run_cycles() == [] and harness.cluster.nodes["n1"].used
    harness.observe_object(
        build_pod_object("p"), annotations={"playhead/recalled": str(fence.pod.allocation)}
    )
    harness.term.take_writes(harness.now)
    (write,) = harness.run_cycles()
    assert not harness.cluster.nodes["n1"].used
    assert write.pod.reason.reason == "BindFailed"


def test_revoked_resized_or_failed_pod_is_not_bound():
    harness = LeaderTermHarness()
    for name in ("recalled", "resized", "failed"):
        harness.observe_object(build_pod_object(name))
    harness.term.on_commits_stored(harness.term.run_cycle(harness.now), harness.now)
    annotation = str(harness.cluster.pods["recalled"].allocation_event_number)
    harness.observe_object(build_pod_object("recalled"), annotations={"playhead/recalled": annotation})
    harness.observe_object(build_pod_object("resized", cpu=2000))
    harness.observe_object(build_pod_object("failed") | {"status": {"phase": "Failed"}})
    assert harness.term.take_writes(harness.now) == []
    assert Bind not in map(type, harness.run_cycles())


def test_status_updates_are_throttled_while_bindings_are_queued():
    harness = LeaderTermHarness()
    for i in range(200):
        harness.observe_object(build_pod_object(f"large-{i}", cpu=2000))
    harness.run_cycles()
    for i in range(200):
        harness.observe_object(build_pod_object(f"small-{i}"))
    assert Counter(map(type, harness.run_cycles(1))) == {Bind: 64, UpdateStatus: 1}


def test_term_makes_no_decision_or_write_while_informer_is_unsynced():
    harness = LeaderTermHarness()
    harness.observe_object(build_pod_object("p"))
    harness.respond_to_write(*harness.run_cycles(), 0)
    harness.observations.nodes.clear_cache()
    position = harness.cluster.position
    assert harness.run_cycles(1000) == []
    assert harness.cluster.position == position


@pytest.mark.parametrize(("group_name", "warning_count"), [("typo", 1), ("workers", 0), ("empty", 0)])
def test_unknown_task_group_name_binds_the_pod_with_one_warning_event(group_name, warning_count):
    harness = LeaderTermHarness()
    groups = json.dumps([build_task_group("workers", 1), build_task_group("empty", 0)])
    item = set_annotations(
        build_pod_object("p"),
        {YUNIKORN_PREFIX + "task-groups": groups, YUNIKORN_PREFIX + "task-group-name": group_name},
    )
    harness.observe_object(item)
    writes = harness.run_cycles()
    harness.observe_object(item)
    writes += harness.run_cycles(1)
    assert [write.pod.uid for write in writes if type(write) is Bind] == ["p"]
    events = [write for write in writes if type(write) is KubeEvent]
    expected = [("UnknownTaskGroup", True, True)] * warning_count
    assert [(event.reason, event.warning, "'typo'" in event.note) for event in events] == expected
