"""Builders for a full node, and for a preemptor in a queue with a guarantee."""

from playhead.events.pods import PodPreempted
from tests.support.queues import make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

GUARANTEED_QUEUE = make_queue("root.a", guaranteed={"cpu": 2})
BORROWING_QUEUE = make_queue("root.b")


def list_victims(harness):
    return [event.pod for event in harness.list_events(PodPreempted)]


def build_full_cluster(queues, count=4, **fields):
    """One node, filled by an application in root.b."""
    fillers = [make_pod(f"b{i}", "b", "root.b", cpu=1, **fields) for i in range(count)]
    return SchedulerHarness(make_node("n", cpu=count), *fillers, config=queues)


def submit_preemptor(harness, seconds=31, **fields):
    harness.apply_observations(make_pod("preemptor", **{"queue": "root.a", "cpu": 1} | fields))
    harness.advance_time(seconds)
    return list_victims(harness)
