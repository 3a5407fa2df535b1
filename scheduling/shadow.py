"""The shadow mode cycle: records observations, queue placement and application states only."""

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.events.commit import Commit
from playhead.scheduling import retention
from playhead.scheduling.applications import lifecycle
from playhead.scheduling.applications.admission import admit_application, is_ready_for_admission
from playhead.scheduling.scheduler import ATTEMPTS_PER_CYCLE, Scheduler
from playhead.scheduling.timers import Timers


class ShadowScheduler(Scheduler):
    """Another scheduler binds the pods, so this one has no scheduling queue, filters or reservations."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._timers: Timers[Application] = Timers()
        self.journal.changed_apps = {app: None for app in cluster.all_apps.values() if not app.is_terminated}

    def finish_cycle(self, max_attempts: int = ATTEMPTS_PER_CYCLE) -> list[Commit]:
        journal, cluster = self.journal, self.cluster
        journal.changed_apps.update(dict.fromkeys(self._timers.pop_due(cluster.now)))
        paths_to_check = list(cluster.queues) if journal.reconfigured else []
        for app in list(journal.changed_apps):
            if is_ready_for_admission(app):
                admit_application(journal, app)
            lifecycle.advance_application(journal, app)
            self._timers.replace_timer(app.deadline if app.deadline > cluster.now else None, app)
            if app.is_terminated:
                paths_to_check.append(app.queue_path)
        for path in paths_to_check:
            retention.remove_empty_queues(journal, cluster.queues.get(path))
        retention.purge_ended(journal)
        journal.changed_nodes, journal.changed_apps, journal.changed_pods = {}, {}, {}
        journal.changed_storage = {}
        journal.reconfigured = self._has_work = False
        return journal.build_commit()

    def get_next_deadline(self) -> int | None:
        if self._has_work:
            return self.cluster.now
        deadlines = (self._timers.get_next_deadline(), retention.get_purge_deadline(self.cluster))
        return min((deadline for deadline in deadlines if deadline is not None), default=None)
