"""Counts the events of applied commits, for Prometheus counters."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import FINAL_STATES
from playhead.events.applications import ApplicationStateChanged, ApplicationSubmitted, Cause
from playhead.events.commit import Commit
from playhead.events.pods import AllocationRecalled, PodAllocated, PodFailed, PodPreempted
from playhead.events.queues import QueueRemoved
from playhead.projections.ended_pods import EndedPodCursor

_COUNTER_NAMES = {
    ApplicationSubmitted: "new",
    AllocationRecalled: "recalled",
    PodFailed: "refused",
    PodPreempted: "preempted",
}


class EventCounters:
    """A queue's counters are deleted when the queue is removed."""

    def __init__(self) -> None:
        self.overall: Counter[str] = Counter()
        self.by_queue: dict[str, Counter[str]] = defaultdict(Counter)
        self.set_cluster(Cluster.create_empty())

    def set_cluster(self, cluster: Cluster) -> None:
        """Follow `cluster` from its current position. Earlier events are not counted."""
        self._cluster, self._ended = cluster, EndedPodCursor(cluster)
        for path in self.by_queue.keys() - cluster.queues.keys():
            del self.by_queue[path]

    def count_commits(self, commits: Sequence[Commit]) -> None:
        """`commits` must be all that the cluster has applied since the previous call."""
        cluster, ended = self._cluster, self._ended.read_new_pods()
        allocated = []
        for commit in commits:
            for event in commit.events:
                if type(event) is PodAllocated:
                    allocated.append(event.pod)
                elif type(event) is ApplicationStateChanged:
                    if event.state in FINAL_STATES:
                        app = cluster.apps.get(event.originator_id)
                        self._increment_counter(event.state.lower(), app.queue_path if app else "")
                    elif event.cause in (Cause.PLACED, Cause.PLACED_EMPTY):
                        self.overall["accepted"] += 1
                elif type(event) is QueueRemoved:
                    self.by_queue.pop(event.queue, None)
                elif type(event) in _COUNTER_NAMES:
                    self.overall[_COUNTER_NAMES[type(event)]] += 1
        if allocated:
            pods, ended_pods = cluster.pods, {pod.id: pod for pod in ended}
            allocated_pods = (pods.get(key) or ended_pods.get(key) for key in allocated)
            apps = Counter(pod.app if pod else None for pod in allocated_pods)
            for app, count in apps.items():
                self._increment_counter("allocated", app.queue_path if app else "", count)
        if ended:
            for app, count in Counter(pod.app for pod in ended if pod.node).items():
                self._increment_counter("released", app.queue_path if app else "", count)

    def _increment_counter(self, name: str, queue: str, count: int = 1) -> None:
        self.overall[name] += count
        if queue in self._cluster.queues:
            self.by_queue[queue][name] += count
