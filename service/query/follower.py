"""The state that queries read: a separate fold of the log, so that no response shows an unstored event."""

import asyncio
import gc
import logging
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast

from playhead.aggregates.cluster import Cluster
from playhead.common.backoff import compute_backoff
from playhead.common.errors import PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.log import Log, LogUnavailable
from playhead.eventlog.recovery import build_gap_error, rebuild_state
from playhead.events.commit import Commit
from playhead.projections.history.index import History
from playhead.service.store_monitor import StoreMonitor

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_CACHED_VALUES = 64
_POLL_TIMEOUT_SECONDS = 0.25  # shutdown waits for the poll in progress
_BATCH_INTERVAL_SECONDS = 0.02  # batches the reads of a busy log
_IDLE_CHECK_SECONDS = 2.0
_INDEX_INTERVAL_SECONDS = 5.0
_RETRY_SECONDS = 1.0
_MAX_RETRY_SECONDS = 30.0


class _CheckedSubscription:
    """Raises LogUnavailable once `log` is rolled back or recreated, so that the state is rebuilt."""

    def __init__(self, log: Log, version: int) -> None:
        self._log = log
        self._subscription = log.subscribe_to_commits(version)
        self._monitor = StoreMonitor()
        self._monitor.check_log_id(log)
        self._monitor.last_commit = log.read_record(version)
        self._checked_at = time.monotonic()

    def poll_commits(self) -> list[list[Commit]]:
        commits = self._subscription.poll_commits(_POLL_TIMEOUT_SECONDS)
        check_interval = self._log.min_restart_seconds if commits else _IDLE_CHECK_SECONDS
        if time.monotonic() - self._checked_at >= check_interval:
            if change := self._monitor.find_change(self._log, None):
                raise LogUnavailable(change)
            self._checked_at = time.monotonic()
        if commits:
            self._monitor.last_commit = commits[-1][-1]
        return commits


class Follower:
    """`cluster` changes only on the event loop, a whole commit at a time: read it without awaiting."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.cluster = Cluster.create_empty()
        self.loaded = asyncio.Event()  # set while `log` and `cluster` are usable
        self.error: str | None = None  # set while the log cannot be read; `cluster` is then stale
        self.on_commit: list[Callable[[Commit], None]] = []  # per record, after its whole commit
        self.on_reset: list[Callable[[], None]] = []  # `cluster` was replaced, without `on_commit` calls
        self._log: Log | None = None
        self._history: History | None = None
        self._read_executor = ThreadPoolExecutor(1, "follow")
        self._index_executor = ThreadPoolExecutor(1, "index")
        self._closed = threading.Event()
        self._index_cancelled = threading.Event()  # one for each connection
        self._state_changed = asyncio.Event()
        self._cache: dict[Hashable, Any] = {}

    @property
    def log(self) -> Log:
        """Its methods may block, so call them outside the event loop."""
        if self._log is None:
            raise LogUnavailable(self.error or "the log is being opened")
        return self._log

    def get_cached(self, key: Hashable, build: Callable[[Cluster], T]) -> T:
        """Return `build(cluster)`, cached under `key` until the next commit."""
        if key not in self._cache:
            if len(self._cache) >= _MAX_CACHED_VALUES:
                self._cache.clear()
            self._cache[key] = build(self.cluster)
        return cast(T, self._cache[key])

    async def wait_for_version_after(self, version: int) -> None:
        while self.cluster.version <= version:
            await self._state_changed.wait()

    async def follow_log(self) -> None:
        index_task, failure_count = asyncio.create_task(self._update_index_periodically()), 0
        try:
            while True:
                try:
                    is_reload = self._log is not None
                    await self._load_state()
                    failure_count = 0
                    if is_reload:
                        gc.collect()  # free the replaced state
                    await self._apply_new_commits()
                except PlayheadError as error:
                    if str(error) != self.error:
                        logger.warning("queries cannot follow the log: %s", error)
                    self.error = str(error)
                    await asyncio.sleep(compute_backoff(failure_count, _RETRY_SECONDS, _MAX_RETRY_SECONDS))
                    if not isinstance(error, LogUnavailable):  # each retry of a corrupt log costs a replay
                        failure_count += 1
        finally:
            self._closed.set()
            index_task.cancel()
            self._close_connection()
            self._read_executor.shutdown(wait=False)
            self._index_executor.shutdown(wait=False)

    async def _load_state(self) -> None:
        def open_and_rebuild() -> tuple[Log, Cluster]:
            log = open_log(self.location)
            try:
                return log, rebuild_state(log, lambda _: _raise_if_set(self._closed))
            except BaseException:
                _close_log(log)
                gc.collect()  # free the partial states of earlier attempts
                raise

        log, cluster = await self._run_in_executor(open_and_rebuild)
        self._close_connection()
        self._log, self._history, self.cluster, self.error = log, History(log), cluster, None
        self._index_cancelled = threading.Event()
        self._notify_state_changed()
        for callback in self.on_reset:
            callback()
        self.loaded.set()

    def _close_connection(self) -> None:
        """Close the log once the index update in progress, if any, has stopped."""
        if (log := self._log) and (history := self._history):
            self._index_cancelled.set()
            close_future = self._index_executor.submit(history.close)
            close_future.add_done_callback(lambda _: _close_log(log))

    async def _apply_new_commits(self) -> None:
        """Return if the next record has been pruned, so that the state must be rebuilt."""
        cluster = self.cluster
        subscription = await self._run_in_executor(lambda: _CheckedSubscription(self.log, cluster.version))
        while True:
            commits = await self._run_in_executor(subscription.poll_commits)
            for records in commits:
                if (version := records[0].originator_version) != cluster.version + 1:
                    if await self._run_in_executor(self.log.read_first_version) >= version:
                        return
                    raise build_gap_error(self.log, cluster.version, version)
                try:
                    for record in records:
                        record.mutate(cluster)
                except PlayheadError:
                    self.loaded.clear()  # queries must not see a partially applied commit
                    raise
                self._notify_state_changed()
                for record in records:
                    for callback in self.on_commit:
                        callback(record)
                await asyncio.sleep(0)
            await asyncio.sleep(_BATCH_INTERVAL_SECONDS)

    def _run_in_executor(self, function: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._read_executor, function)

    def _notify_state_changed(self) -> None:
        self._cache.clear()
        self._state_changed.set()
        self._state_changed = asyncio.Event()

    async def _update_index_periodically(self) -> None:
        indexed_version = 0
        while True:
            await self.wait_for_version_after(indexed_version)
            await asyncio.sleep(_INDEX_INTERVAL_SECONDS)
            with suppress(PlayheadError):  # the next update resumes from the saved progress
                version = self.cluster.version
                assert self._history  # the version has advanced, so the state is loaded
                await asyncio.get_running_loop().run_in_executor(
                    self._index_executor, _update_index, self._history, self._index_cancelled
                )
                indexed_version = version


def _update_index(history: History, cancelled: threading.Event) -> None:
    history.update_index(on_progress=lambda *_: _raise_if_set(cancelled))


def _raise_if_set(cancelled: threading.Event) -> None:
    if cancelled.is_set():
        raise LogUnavailable("the read was cancelled")


def _close_log(log: Log) -> None:
    with suppress(PlayheadError):
        log.close()
