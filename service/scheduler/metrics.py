"""The metrics of the scheduler process.

Only commits that this process stored are counted, so a replay adds nothing and replicas can be summed.
"""

from collections.abc import Sequence

from prometheus_client import Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from playhead.events.commit import Commit
from playhead.projections.metrics.collector import collect_counters, format_metrics
from playhead.projections.metrics.counters import EventCounters

_LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15)


class LeaderMetrics:
    def __init__(self) -> None:
        self.counts = EventCounters()
        self._event_count = 0
        self._commit_latency = Histogram(
            "playhead_commit_seconds", "The time to store a commit.", buckets=_LATENCY_BUCKETS, registry=None
        )
        self._process_collector = ProcessCollector(registry=None)

    def observe_append(self, commits: Sequence[Commit], seconds: float) -> None:
        self._commit_latency.observe(seconds)
        self._event_count += commits[-1].last - commits[0].first + 1
        self.counts.count_commits(commits)

    def render_metrics(
        self, *, is_leader: bool, is_ready: bool, pending_writes: int, root_only: bool
    ) -> bytes:
        return format_metrics(
            [
                GaugeMetricFamily("playhead_leader", "1 while this process leads.", is_leader),
                GaugeMetricFamily("playhead_ready", "1 while /readyz answers 200.", is_ready),
                GaugeMetricFamily(
                    "playhead_pending_pod_writes", "Queued, in flight or to be tried again.", pending_writes
                ),
                CounterMetricFamily(
                    "playhead_events_total", "Events stored by this process.", self._event_count
                ),
                *self._commit_latency.collect(),
                *collect_counters(self.counts, root_only=root_only),
                *self._process_collector.collect(),
            ]
        )
