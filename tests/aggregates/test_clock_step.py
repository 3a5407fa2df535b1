import pytest

from playhead.aggregates.cluster import Cluster
from playhead.events.cluster import TermStarted
from playhead.events.queues import ROOT, QueueOverMax


@pytest.mark.parametrize(("trim_at", "expected"), [(5, 1005), (0, 0), (-1, -1)])
def test_clock_step_shifts_only_scheduled_quota_preemption(trim_at, expected):
    cluster = Cluster.create_empty()
    cluster.apply_event(QueueOverMax(ROOT, trim_at))
    cluster.apply_event(TermStarted("leader", clock_step=1000))
    assert cluster.queues.root.quota_preemption_at == expected
