"""Checks `maxapplications` for a pod that is already bound, and so bypasses the allocator."""

from playhead.aggregates.application import Application
from playhead.aggregates.lifecycle import NEW
from playhead.events.applications import Submission
from playhead.scheduling.applications.admission import admit_application, find_queue
from playhead.scheduling.applications.placement_rules import find_nearest_queue
from playhead.scheduling.cache.quota import ApplicationCountLimit, QuotaIndex
from playhead.scheduling.cache.started_applications import StartedApplicationIndex
from playhead.scheduling.journal import Journal


def is_application_limit_reached(journal: Journal, app: Application | None, submission: Submission) -> bool:
    """Whether starting `app`, or a new application for `submission` if it is None, exceeds a limit."""
    cluster = journal.cluster
    if app is not None:
        if app.has_started:
            return False
        submission = app.submitted_event.submission
    path = (app and app.queue_path) or find_queue(cluster, submission)
    if path is None or not (queue := find_nearest_queue(cluster, path)).counts_applications:
        return False
    return any(
        isinstance(limit, ApplicationCountLimit)
        and not limit.only_starting
        and len(limit.applications) >= limit.max
        for limit in _count_started_applications(journal).find_applicable_limits(queue.ancestors, submission)
    )


def _count_started_applications(journal: Journal) -> QuotaIndex:
    """The first call in a cycle visits every application, and later calls only those that changed."""
    index = journal.cycle_caches.get(StartedApplicationIndex)
    if not isinstance(index, StartedApplicationIndex):
        index = StartedApplicationIndex(journal.cluster, journal.events)
        journal.cycle_caches[StartedApplicationIndex] = index
    while stale_ids := index.pop_stale_ids():
        for app_id in stale_ids:
            app = journal.cluster.apps[app_id]
            if app.state is NEW and app.has_started:
                admit_application(journal, app)  # it started in this cycle, and has no queue yet
            index.sync_application(app_id)
    return index.quotas
