import pytest

from playhead.scheduling.queue.scheduling_queue import SchedulingQueue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


def test_missed_requeue_is_detected(monkeypatch):
    monkeypatch.setattr(SchedulingQueue, "notify_capacity_increased", lambda *arguments: None)
    harness = SchedulerHarness(make_node("n", cpu=1), make_pod("first", cpu=1), make_pod("second", cpu=1))
    harness.advance_time(100)
    with pytest.raises(AssertionError, match="only the explainer requeued"):
        harness.finish_pods("first")
