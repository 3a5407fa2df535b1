"""Checks, for the life of a process, that the log is still the one that the process has read and written."""

import logging
import time
from math import inf

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import CorruptHistory
from playhead.eventlog.log import Log, LogReplaced, LogUnavailable, TopicIds
from playhead.eventlog.rollback import describe_rollback, find_rollback, is_commit_lost, read_evidence
from playhead.events.commit import Commit
from playhead.events.store import LogRecordsLost

logger = logging.getLogger(__name__)


class StoreMonitor:
    """Its methods that take a log may block."""

    def __init__(self) -> None:
        self.last_commit: Commit | None = None  # the latest that is known to have been stored
        self._log_id: str | None = None
        self._evidence: list[LogRecordsLost] = []
        self._observed_loss: LogRecordsLost | None = None
        self._last_check_time = -inf

    def check_log_id(self, log: Log) -> None:
        """Remember the id of the first `log`, and raise LogReplaced if a later one has another."""
        log_id = log.read_topic_ids().log
        if self._log_id not in (None, log_id):
            raise LogReplaced(log.location)
        self._log_id = log_id

    def check_connection(self, log: Log) -> None:
        """Call it for each new connection of a scheduler, before the state is rebuilt."""
        self.check_log_id(log)
        if self.last_commit and is_commit_lost(log, self.last_commit):
            self._observed_loss = LogRecordsLost(self.last_commit.last, "Memory")
            logger.error("%s: %s", log.location, describe_rollback(self._observed_loss))
        self.last_commit = None
        self._evidence = read_evidence(log)

    def find_change(self, log: Log, expected_ids: TopicIds | None) -> str | None:
        """Return why the log must be opened again, if it must. An unreachable store gives None."""
        commit, start_time = self.last_commit, time.monotonic()
        try:
            ids = log.read_topic_ids()
            if ids.log != self._log_id:
                return f"the topic of {log.location} was deleted or recreated"
            if expected_ids not in (None, ids):
                return f"the inbox of {log.location} was deleted or recreated"
            is_lost = log.has_lost_tail()
            if commit and not is_lost and time.monotonic() - self._last_check_time >= log.min_restart_seconds:
                is_lost = is_commit_lost(log, commit)
        except LogUnavailable:
            return None
        except CorruptHistory as error:
            return str(error)
        self._last_check_time = start_time
        return f"{log.location} no longer has its last records" if is_lost else None

    def add_lease_evidence(self, event: int) -> None:
        self._evidence.append(LogRecordsLost(event, "Lease"))

    def find_loss(self, cluster: Cluster) -> LogRecordsLost | None:
        """Return the loss to record. `cluster` has caught up since this process became the writer."""
        return self._observed_loss or find_rollback(self._evidence, cluster.position, cluster.max_lost_event)

    def clear_loss(self) -> None:
        """Call it once a term has started, in this process or another, whose leader recorded the loss."""
        self._observed_loss, self._evidence = None, []
