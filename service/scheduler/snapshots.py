"""Takes snapshots in a child process that reads the log: they block no cycle and hold only stored events."""

import logging
import sys

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import apply_commit, pause_garbage_collection
from playhead.eventlog.snapshots import SnapshotPolicy, load_latest_snapshot, save_snapshot
from playhead.service import log_config
from playhead.service.child_process import ChildProcess, attach_to_parent

logger = logging.getLogger(__name__)

_NICENESS = 10
_MIN_FINAL_PROGRESS = 0.25  # the fraction of a snapshot interval from which the final state is saved


class Snapshotter:
    def __init__(self, location: str) -> None:
        self._location = location
        self._policy = SnapshotPolicy()
        self._child: ChildProcess | None = None

    def start_if_due(self, cluster: Cluster) -> None:
        """Call after each stored commit. Start a child if a snapshot is due and no child is running."""
        if self._child is not None:
            if (status := self._child.exit_status) is None:
                return
            if status:
                logger.warning("a snapshot failed with status %d; a restart will replay more", status)
            self._child = None
        if self._policy.advance_if_due(cluster):
            try:
                self._child = ChildProcess(__name__, self._location, niceness=_NICENESS)
            except OSError as error:
                logger.warning("cannot start a snapshot: %s", error)

    async def close(self) -> None:
        if self._child is not None:
            await self._child.close()


def take_snapshots(log: Log) -> None:
    """Save each snapshot that is due after the latest valid one, and one of the final state."""
    cluster = load_latest_snapshot(log) or Cluster.create_empty()
    policy = SnapshotPolicy(cluster)
    for commit in log.read_commits(after=cluster.version):
        apply_commit(cluster, commit, log)
        if not commit.more and policy.advance_if_due(cluster):
            save_snapshot(log, cluster)
    if policy.compute_progress(cluster) >= _MIN_FINAL_PROGRESS:
        save_snapshot(log, cluster)


def main(connection_fd: str, location: str) -> None:
    attach_to_parent(connection_fd).close()
    log_config.configure_logging()
    try:
        with pause_garbage_collection(), open_log(location) as log:
            take_snapshots(log)
    except PlayheadError as error:
        logger.error("cannot take a snapshot: %s", error)
        sys.exit(1)
