"""An asyncio wrapper of `Log`: each blocking call runs in a worker thread."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import TypeVar

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import PlayheadError
from playhead.eventlog.commit_subscription import CommitSubscription
from playhead.eventlog.factory import open_log
from playhead.eventlog.inbox_reader import InboxBatch, InboxReader
from playhead.eventlog.log import Log, LogUnavailable
from playhead.eventlog.recovery import apply_commit, apply_new_commits, rebuild_state
from playhead.events.commit import Commit
from playhead.service.store_monitor import StoreMonitor

logger = logging.getLogger(__name__)

PROGRESS_SECONDS = 3
_CHECK_SECONDS = 1.0
T = TypeVar("T")


class _ReplayCancelled(Exception):
    """Aborts a replay after `close` was called."""


class AsyncLog:
    """One connection to the log, which is discarded after any failure."""

    def __init__(self, monitor: StoreMonitor) -> None:
        self.on_append: Callable[[Sequence[Commit], float], None] = lambda commits, seconds: None
        self._executor = ThreadPoolExecutor(1, "log")
        self._poll_executor = ThreadPoolExecutor(1, "log-poll")  # so that a poll cannot delay a failover
        self._check_executor = ThreadPoolExecutor(1, "log-check")
        self._monitor = monitor
        self._is_loaded = asyncio.Event()
        self._inbox: InboxReader | None = None
        self._log: Log | None = None
        self._is_closed = False

    @property
    def log(self) -> Log:
        assert self._log is not None
        return self._log

    async def connect_to_log(self, location: str, create: bool) -> None:
        def open_connection() -> None:
            self._log = open_log(location, create=create)

        await self._run_in_executor(open_connection)

    async def rebuild_state(self) -> Cluster:
        def load_state() -> Cluster:
            self._monitor.check_connection(self.log)
            cluster = rebuild_state(self.log, self._build_progress_callback())
            self._monitor.last_commit = self._monitor.last_commit or self.log.read_record(cluster.version)
            return cluster

        cluster = await self._run_in_executor(load_state)
        self._is_loaded.set()
        return cluster

    async def watch_for_change(self) -> None:
        """Raise LogUnavailable once the store is replaced or rolled back, even if this process is idle."""
        await self._is_loaded.wait()
        loop, change = asyncio.get_running_loop(), None
        while change is None:
            await asyncio.sleep(_CHECK_SECONDS)
            topic_ids = self._inbox.topic_ids if self._inbox else None
            change = await loop.run_in_executor(
                self._check_executor, self._monitor.find_change, self.log, topic_ids
            )
        raise LogUnavailable(change)

    async def apply_new_commits(self, cluster: Cluster) -> None:
        await self._run_in_executor(
            lambda: apply_new_commits(cluster, self.log, self._build_progress_callback())
        )

    def poll_commits(
        self, subscription: CommitSubscription, timeout: float
    ) -> asyncio.Future[list[list[Commit]]]:
        return asyncio.get_running_loop().run_in_executor(
            self._poll_executor, subscription.poll_commits, timeout
        )

    async def apply_commits(self, cluster: Cluster, commits: list[list[Commit]]) -> None:
        """Apply `commits`, a result of `poll_commits`, to `cluster`."""

        def apply_records() -> None:
            for record in chain.from_iterable(commits):
                apply_commit(cluster, record, self.log)
                self._monitor.last_commit = record

        await self._run_in_executor(apply_records)

    async def read_last_version(self) -> int:
        return await self._run_in_executor(self.log.read_last_version)

    def _build_progress_callback(self) -> Callable[[Commit], None]:
        next_report_time = time.monotonic() + PROGRESS_SECONDS

        def report_progress(commit: Commit) -> None:
            nonlocal next_report_time
            if self._is_closed:
                raise _ReplayCancelled
            self._monitor.last_commit = commit
            if time.monotonic() >= next_report_time:
                next_report_time = time.monotonic() + PROGRESS_SECONDS
                logger.info("reading the log: at event %d", commit.last)

        return report_progress

    async def acquire_writer_epoch(self) -> None:
        await self._run_in_executor(self.log.acquire_writer_epoch)

    async def append_commits(self, commits: Sequence[Commit]) -> None:
        if commits:
            start_time = time.monotonic()
            await self._run_in_executor(lambda: self.log.append_commits(commits))
            self._monitor.last_commit = commits[-1]
            self.on_append(commits, time.monotonic() - start_time)

    async def read_inbox(self, cluster: Cluster, limit: int, timeout: float) -> InboxBatch:
        def read_batch() -> InboxBatch:
            self._inbox = self._inbox or InboxReader(self.log)
            return self._inbox.read_batch(cluster, limit, timeout)

        return await self._run_in_executor(read_batch)

    async def close(self) -> None:
        """Waits for an append in flight."""

        def close_connection() -> None:
            if self._log is not None:
                with suppress(PlayheadError):
                    self._log.close()

        self._is_closed = True
        await self._run_in_executor(close_connection)
        self._executor.shutdown()
        self._poll_executor.shutdown(wait=False)
        self._check_executor.shutdown(wait=False)

    def _run_in_executor(self, function: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._executor, function)
