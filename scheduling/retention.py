"""Purges ended pods, applications and empty queues, so that memory is proportional to live state."""

from collections.abc import Iterable
from itertools import takewhile

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.queue import Queue
from playhead.events.base import SECOND
from playhead.events.cluster import EndedForgotten
from playhead.events.queues import RECOVERY_QUEUE, QueueRemoved
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.journal import Journal

_BATCHING_FACTOR = 1.05  # retain 5% more than configured, so that one event purges many objects


def get_purge_deadline(cluster: Cluster) -> int | None:
    retention, pods, apps = cluster.settings.retention, cluster.ended_pods, cluster.terminated_apps
    if retention is None or not (pods or apps):
        return None
    oldest = pods[0].ended_at if pods else apps[0].terminated_at
    if apps:
        oldest = min(oldest, apps[0].terminated_at)
    return oldest + int(retention * _BATCHING_FACTOR * SECOND)


def purge_ended(journal: Journal) -> None:
    cluster = journal.cluster
    settings, pods, apps = cluster.settings, cluster.ended_pods, cluster.terminated_apps
    deadline = get_purge_deadline(cluster)
    if (deadline is None or deadline > cluster.now) and max(
        len(pods), len(apps)
    ) <= settings.retained * _BATCHING_FACTOR:
        return
    cutoff = -1 if settings.retention is None else cluster.now - int(settings.retention * SECOND)

    def count_expired(end_times: Iterable[int], retained_count: int) -> int:
        return max(
            retained_count - settings.retained,
            sum(1 for _ in takewhile(lambda end: end <= cutoff, end_times)),
        )

    journal.record_event(
        EndedForgotten(
            pods=count_expired((pod.ended_at for pod in pods), len(pods)),
            apps=count_expired((app.terminated_at for app in apps), len(apps)),
        )
    )


def remove_queue_if_empty(indexes: Indexes, queue: Queue | None) -> None:
    for removed in remove_empty_queues(indexes.journal, queue):
        indexes.scheduling_queue.remove_queue(removed)
        indexes.quotas.remove_queue(removed)


def remove_empty_queues(journal: Journal, queue: Queue | None) -> list[Queue]:
    """Remove `queue` and its ancestors while they are empty, and draining or dynamic. Return those."""
    cluster, removed = journal.cluster, []
    while (
        queue
        and cluster.queues.get(queue.path) is queue
        and not queue.application_count
        and not queue.children
    ):
        must_remove = queue.path == RECOVERY_QUEUE or any(ancestor.draining for ancestor in queue.ancestors)
        if not must_remove and (queue.configured or cluster.settings.keep_idle_queues):
            break
        journal.record_event(QueueRemoved(queue.path))
        removed.append(queue)
        queue = queue.parent
    return removed
