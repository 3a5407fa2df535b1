"""Counts the started applications of each `maxapplications` limit, within one cycle."""

from collections.abc import Sequence
from itertools import islice

from playhead.aggregates.cluster import Cluster
from playhead.events.applications import ApplicationStateChanged
from playhead.events.commit import AnyEvent
from playhead.events.queues import QueueQuotaChanged, QueuesConfigured
from playhead.events.subjects import POD_EVENTS
from playhead.scheduling.cache.quota import QuotaIndex, QuotaTracker


class StartedApplicationIndex:
    """Follows `events`, the cycle's growing list. The scheduler's own index is updated only after ingest."""

    def __init__(self, cluster: Cluster, events: Sequence[AnyEvent]) -> None:
        self._cluster, self._events = cluster, events
        self._event_count, self._ended_pod_count = len(events), len(cluster.ended_pods)
        self._reset_counts()

    def _reset_counts(self) -> None:
        self.quotas = QuotaIndex(self._cluster)
        self._trackers: dict[str, QuotaTracker] = {}
        self._stale_ids = dict.fromkeys(self._cluster.apps)

    def pop_stale_ids(self) -> list[str]:
        """Return the ids of the applications that may have started or stopped since the last call."""
        cluster = self._cluster
        for event in self._events[self._event_count :]:
            if isinstance(event, QueuesConfigured | QueueQuotaChanged):
                self._reset_counts()
            elif isinstance(event, ApplicationStateChanged):
                self._stale_ids[event.originator_id] = None
            elif type(event) in POD_EVENTS and (pod := cluster.pods.get(event.pod)) and pod.app:  # type: ignore[union-attr]
                self._stale_ids[pod.app.id] = None
        ended_pods = islice(reversed(cluster.ended_pods), len(cluster.ended_pods) - self._ended_pod_count)
        self._stale_ids.update((pod.app.id, None) for pod in ended_pods if pod.app)
        self._event_count, self._ended_pod_count = len(self._events), len(cluster.ended_pods)
        stale_ids, self._stale_ids = list(self._stale_ids), {}
        return stale_ids

    def sync_application(self, app_id: str) -> None:
        if tracker := self._trackers.pop(app_id, None):
            for limit in tracker.count_limits:
                del limit.applications[tracker.app]
        app = self._cluster.apps[app_id]
        if app.has_started:
            tracker = self._trackers[app_id] = self.quotas.get_tracker(app)
            for limit in tracker.count_limits:
                limit.applications[app] = None
