"""The run time of a pod that was preempted or deleted is not that of its work."""

import msgspec
import pytest

from playhead.aggregates.cluster import Cluster
from playhead.events.base import SECOND
from playhead.events.codec import decode_record
from playhead.events.pods import PodFinished, PodPreempted
from playhead.kube.informers.shadow_filter import convert_shadowed_pod
from playhead.kube.models.core import Pod
from playhead.replay.whatif.trace import Trace
from playhead.replay.whatif.trace_builder import TraceBuilder
from playhead.scheduling.shadow import ShadowScheduler
from tests.support.kube import build_pod_object
from tests.support.scheduler_harness import START, SchedulerHarness, make_node, make_pod


def compute_run_times(harness):
    builder = TraceBuilder(Cluster.create_empty(), Trace("", START, harness.now, None))
    for record in harness.records:
        builder.apply_commit(decode_record(record), harness.cluster.position)
    return {
        pod.id: trace_pod.task.runs_for / SECOND for trace_pod, pod in builder.finalize_trace().recorded_pods
    }


def start_pods(*names):
    pods = (make_pod(name, cpu=1, node="n") for name in names)
    return SchedulerHarness(make_node("n", cpu=len(names)), *pods, source="kubernetes")


@pytest.mark.parametrize("is_recorded_as_succeeded", [False, True])
def test_victim_that_exits_zero_takes_run_time_of_similar_pods(is_recorded_as_succeeded):
    harness = start_pods("victim", "similar")
    harness.advance_time(10)
    harness.scheduler.journal.record_event(PodPreempted("victim", "", "quota"))
    harness.apply_observations(make_pod("victim", cpu=1, node="n", terminating=True))
    if is_recorded_as_succeeded:  # as in format 1
        harness.scheduler.journal.mark_pod_changed(harness.get_pod("victim"))
        harness.scheduler.journal.record_event(PodFinished("victim"))
    harness.finish_pods("victim")
    harness.advance_time(90)
    harness.finish_pods("similar")
    assert compute_run_times(harness) == {"victim": 100, "similar": 100}


def test_shadowed_victim_is_preempted_and_takes_run_time_of_its_replacement():
    def observe_pod(uid, conditions=(), **metadata):
        pod = build_pod_object(uid, nodeName="n") | {"status": {"conditions": conditions}}
        owner = {"kind": "Job", "name": "train", "uid": "7", "controller": True}
        pod["metadata"] |= {"uid": uid, "ownerReferences": [owner], **metadata}
        harness.apply_observations(convert_shadowed_pod(msgspec.convert(pod, Pod), ["*"]))

    harness = SchedulerHarness(source="shadow")
    harness.scheduler = ShadowScheduler(harness.cluster)
    harness.apply_observations(make_node("n", cpu=2))
    observe_pod("victim")
    harness.advance_time(10)
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    observe_pod("victim", [condition], deletionTimestamp="2023-11-14T22:14:00Z")
    observe_pod("replacement")
    harness.finish_pods("victim")
    harness.advance_time(100)
    harness.finish_pods("replacement")
    assert harness.get_pod("victim").outcome == "Preempted"
    assert compute_run_times(harness) == {"victim": 100, "replacement": 100}


def test_deleted_pods_do_not_shorten_estimates():
    harness = start_pods("a", "b", "complete")
    harness.advance_time(10)
    harness.apply_observations(*(make_pod(name, cpu=1, node="n", terminating=True) for name in "ab"))
    harness.finish_pods("a", "b")
    harness.advance_time(90)
    harness.finish_pods("complete")
    harness.apply_observations(make_pod("pending", cpu=100))
    assert compute_run_times(harness) == {"a": 10, "b": 10, "complete": 100, "pending": 100}
