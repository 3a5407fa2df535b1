"""The label keys that inter-pod rules select by: what adding one costs, and when it is dropped."""

from unittest import mock

from playhead.aggregates.checkpoint import capture_checkpoint, compute_state_digest
from playhead.aggregates.cluster import Cluster, restore_cluster
from playhead.events import cluster as log_events
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.pods import PodFinished, PodSubmitted, ShapeDefined
from playhead.events.shapes import PeerRules, PodTerm, Requirement, Shape
from playhead.scheduling import scheduler
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


def build_rules(key):
    return PeerRules(anti_affinity=(PodTerm("host", (Requirement(key, "Exists"),), ("default",)),))


def build_anti_affinity_pod(key, **fields):
    return make_pod(f"anti-affinity-{key}", shape={"peers": build_rules(key)}, **fields)


def get_label_keys(cluster):
    return set(capture_checkpoint(cluster).selected_keys) - {""}


def test_new_key_rebuilds_no_index():
    harness = SchedulerHarness(make_node("n1", {"host": "n1"}, cpu=8), build_anti_affinity_pod("first"))
    with mock.patch.object(scheduler, "Indexes", wraps=scheduler.Indexes) as build_indexes:
        for index in range(5):
            harness.apply_observations(build_anti_affinity_pod(f"key-{index}"))
        assert len(harness.list_allocated_pods()) == 6
        harness.finish_pods(*harness.cluster.pods)
        harness.advance_time(7200)
        harness.apply_observations(build_anti_affinity_pod("last"))
    assert build_indexes.call_count == 0
    assert get_label_keys(harness.cluster) == {"last"}


def test_pending_pods_are_split_by_new_key_and_merged_in_order_when_it_is_dropped():
    harness = SchedulerHarness(
        make_node("n1", {"host": "n1"}, cpu=1), build_anti_affinity_pod("other"), make_pod("running", cpu=1)
    )
    harness.apply_observations(
        *(make_pod(f"p{n}", "app", cpu=1, labels={"key": "x"} if n % 2 == 0 else {}) for n in range(4))
    )
    harness.apply_observations(build_anti_affinity_pod("key", app=None, node="n1"))
    harness.finish_pods("running")
    assert harness.list_allocated_pods()[-1] == "p1"
    harness.finish_pods("anti-affinity-key")
    assert get_label_keys(harness.cluster) == {"other"}
    harness.wait_for_reasons()
    assert {harness.get_pod_reason(name).reason for name in ("p0", "p2", "p3")} == {"Unschedulable"}
    assert len(harness.cluster.waits) == 1
    for _ in range(3):
        harness.finish_pods(harness.list_allocated_pods()[-1])
    assert harness.list_allocated_pods()[-4:] == ["p1", "p0", "p2", "p3"]


def test_pod_keeps_wait_reason_when_key_expires_with_ended_pods():
    harness = SchedulerHarness(make_node("n1", {"host": "n1"}, cpu=1), build_anti_affinity_pod("key"))
    harness.apply_observations(make_pod("large", cpu=2, labels={"key": "x"}))
    harness.finish_pods("anti-affinity-key")
    harness.advance_time(7200)
    assert get_label_keys(harness.cluster) == set()
    harness.wait_for_reasons()
    assert harness.get_pod_reason("large").reason == "Unschedulable"


def test_key_of_task_group_lasts_as_long_as_its_gang():
    groups = (
        TaskGroup("driver", 1, Shape({"cpu": 1000})),
        TaskGroup("workers", 1, Shape({"cpu": 1000}, peers=build_rules("key"))),
    )
    harness = SchedulerHarness(
        make_node("n1", {"host": "n1"}, cpu=1),
        make_pod("driver", cpu=1, task_group="driver", gang=Gang(groups)),
    )
    assert get_label_keys(harness.cluster) == {"key"}
    harness.finish_pods("driver")
    harness.advance_time(7200)
    assert get_label_keys(harness.cluster) == set()


def test_format_1_keeps_unused_keys_until_upgrade():
    replayed = Cluster.create_empty()
    for event in (
        log_events.LogOpened("producers"),
        ShapeDefined(1, Shape(peers=build_rules("key"))),
        PodSubmitted("a", 1),
        PodFinished("a", "Succeeded"),
    ):
        replayed.apply_event(event)
    restored = restore_cluster(capture_checkpoint(replayed), 0, 0)
    assert get_label_keys(replayed) == get_label_keys(restored) == {"key"}
    for cluster in (replayed, restored):
        cluster.apply_event(log_events.FormatUpgraded(2))
        assert get_label_keys(cluster) == set()
    assert compute_state_digest(replayed) == compute_state_digest(restored)
