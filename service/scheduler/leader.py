"""Follows the log as a standby, and leads a term whenever this process acquires the lease."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from playhead.aggregates.cluster import Cluster
from playhead.common.backoff import compute_backoff
from playhead.common.errors import CorruptHistory
from playhead.eventlog.factory import open_lease_store
from playhead.eventlog.lease.elector import LeaderElector
from playhead.eventlog.log import AppendFailed, LogUnavailable
from playhead.eventlog.rollback import describe_rollback
from playhead.events.commit import Commit
from playhead.inputs.observations import Observation
from playhead.scheduling.scheduler import Scheduler, check_source
from playhead.scheduling.shadow import ShadowScheduler
from playhead.service.async_log import PROGRESS_SECONDS, AsyncLog
from playhead.service.clock import Clock, format_step
from playhead.service.config.manager import ConfigManager
from playhead.service.scheduler.metrics import LeaderMetrics
from playhead.service.scheduler.snapshots import Snapshotter
from playhead.service.sources.base import WorkSource
from playhead.service.store_monitor import StoreMonitor
from playhead.service.tasks import run_until_first_completes

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_MAX_RETRY_SECONDS = 3.0
_POLL_SECONDS = 0.5


class _LeadershipLost(Exception):
    """Another process has acquired the lease or written to the log."""


class _ClockStepDue(Exception):
    """Only a new term can step the log's time, since in-memory timers have deadlines in the old time."""


class Leader:
    def __init__(
        self,
        location: str,
        source: WorkSource,
        clock: Clock,
        config_manager: ConfigManager,
        initial_observations: Sequence[Observation],
    ) -> None:
        # In a container, the host name and the process id are the same after a restart.
        self.name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.role: Literal["starting", "standby", "leader"] = "starting"
        self.metrics = LeaderMetrics()
        self._location = location
        self._source = source
        self._clock = clock
        self._config_manager = config_manager
        self._initial_observations = initial_observations
        self._has_opened_log = False
        self._failure_count = 0
        self._loop = asyncio.get_running_loop()
        self._lease = LeaderElector(
            self.name, lambda: open_lease_store(self._location), self._on_lease_change
        )
        self._lease.get_log_time, self._lease.on_log_time = clock.get_heartbeat_time, clock.observe_heartbeat
        self._lease_changed = asyncio.Event()
        self._monitor = StoreMonitor()
        self._snapshotter = Snapshotter(location)
        # The log version that was read before the current resync started, and the task of that resync.
        self._resync: tuple[int, asyncio.Task[None]] | None = None

    @property
    def is_ready(self) -> bool:
        if self.role == "leader":
            return self._source.is_reconciled and self._lease.is_valid
        return self.role == "standby" and self._source.has_synced and self._lease.has_other_holder

    async def run_forever(self) -> None:
        try:
            await run_until_first_completes(self._run_terms(), self._report_liveness())
        finally:
            await asyncio.to_thread(self._lease.close)
            await self._snapshotter.close()

    async def _report_liveness(self) -> None:
        while self._lease.permanent_error is None:
            self._lease.record_liveness()
            self._lease.is_disconnected = self._source.is_disconnected
            self._source.resume_writes()  # the lease can expire and be renewed between two polls
            await asyncio.sleep(_POLL_SECONDS)
        raise self._lease.permanent_error

    async def _run_terms(self) -> None:
        while True:
            async_log, delay = AsyncLog(self._monitor), 0.0
            try:
                await run_until_first_completes(
                    self._follow_then_lead(async_log), async_log.watch_for_change()
                )
            except (AppendFailed, LogUnavailable, _LeadershipLost, _ClockStepDue) as error:
                delay = compute_backoff(self._failure_count, _RETRY_SECONDS, _MAX_RETRY_SECONDS)
                self._failure_count += 1
                logger.warning("%s; nothing is scheduled; reading the log again in %g s", error, delay)
            finally:
                self.role = "starting"
                self._cancel_resync()
                self._lease.release_lease(self._source.resource_versions)
                await async_log.close()
            await asyncio.sleep(delay)

    async def _follow_then_lead(self, async_log: AsyncLog) -> None:
        source = self._source
        await async_log.connect_to_log(self._location, create=not self._has_opened_log)
        self._location, self._has_opened_log = async_log.log.location, True
        self._lease.start_thread()  # a dead holder's lease expires during the replay and the initial list
        cluster = await async_log.rebuild_state()
        check_source(cluster, source.source_type, cluster.identity)  # before waiting for the API server
        identity = await source.wait_for_identity()
        # Before the election, so that a start-up error does not fence a running leader.
        await self._config_manager.check_initial_config(cluster)
        await self._follow_until_elected(async_log, cluster, identity)
        self.role = "leader"
        await run_until_first_completes(
            self._lead_term(async_log, cluster, identity), self._raise_when_leadership_is_lost()
        )

    async def _follow_until_elected(self, async_log: AsyncLog, cluster: Cluster, identity: str) -> None:
        """Returns once this process holds the lease."""
        lease, followed_holder = self._lease, ""
        poll_future: asyncio.Future[list[list[Commit]]] | None = None
        self._config_manager.observe_state(cluster)
        await async_log.apply_new_commits(cluster)
        self._check_state(cluster, identity)
        subscription = async_log.log.subscribe_to_commits(cluster.version)
        self.role = "standby"
        try:
            while not lease.is_valid:
                self._lease_changed.clear()
                lease.set_candidate(self._source.has_synced)
                heartbeat = lease.last_heartbeat
                if lease.is_holder_suspect:  # start now, to finish the resync by the time the lease expires
                    self._start_resync(cluster)
                elif self.is_ready and not heartbeat.released and followed_holder != heartbeat.holder:
                    followed_holder, self._failure_count = heartbeat.holder, 0
                    self._monitor.clear_loss()
                    logger.info("ready: standing by for %s at event %d", followed_holder, cluster.position)
                poll_future = poll_future or async_log.poll_commits(subscription, _POLL_SECONDS)
                await run_until_first_completes(asyncio.wait([poll_future]), self._lease_changed.wait())
                if poll_future.done():
                    if commits := poll_future.result():
                        await async_log.apply_commits(cluster, commits)
                        self._check_state(cluster, identity)
                    poll_future = None
        finally:
            if poll_future and not poll_future.cancel():
                poll_future.exception()

    def _check_state(self, cluster: Cluster, identity: str) -> None:
        """Call after stored commits were applied to `cluster`."""
        check_source(cluster, self._source.source_type, identity)
        self._config_manager.observe_state(cluster)

    async def _lead_term(self, async_log: AsyncLog, cluster: Cluster, identity: str) -> None:
        def on_append(commits: Sequence[Commit], seconds: float) -> None:
            self._lease.stored_event = commits[-1].last
            self.metrics.observe_append(commits, seconds)
            self._config_manager.observe_state(cluster)
            self._snapshotter.start_if_due(cluster)

        await async_log.acquire_writer_epoch()
        await async_log.apply_new_commits(cluster)
        self._check_state(cluster, identity)
        # Observations older than the log would finish unobserved pods, and resubmit finished ones.
        if cluster.leader not in ("", self.name):
            resync_task = self._start_resync(cluster)
            while not (await asyncio.wait([resync_task], timeout=PROGRESS_SECONDS))[0]:
                logger.info("waiting for the watches to catch up with the cluster")
            resync_task.result()
        self._config_manager.begin_term(cluster)
        self._clock.start_term(cluster.now)
        scheduler = (ShadowScheduler if self._source.source_type == "shadow" else Scheduler)(cluster)
        self._monitor.add_lease_evidence(self._lease.last_event)
        loss = self._monitor.find_loss(cluster)
        step = self._clock.check_system_clock()
        commits = scheduler.start_term(
            self._clock() + step, self.name, self._source.source_type, identity, step
        )
        if loss:
            logger.error("%s: %s", self._location, describe_rollback(loss))
            scheduler.journal.record_event(loss)
        await async_log.append_commits([*commits, *scheduler.journal.build_commit()])
        if step:
            self._clock.apply_step(step)
            logger.warning("stepped the log's time forward by %s, to the system clock", format_step(step))
        self._monitor.clear_loss()
        self._lease.stored_event = cluster.position
        logger.info("leading term %d of %s from event %d", cluster.epoch, self._location, cluster.position)
        self.metrics.counts.set_cluster(cluster)
        async_log.on_append, self._failure_count = on_append, 0
        try:
            term_coroutine = self._source.run_term(
                scheduler, async_log, self._initial_observations, lambda: self._lease.is_valid
            )
            await run_until_first_completes(term_coroutine, self._watch_system_clock())
        except CorruptHistory as error:  # another leader may have consumed and pruned the inbox
            if await async_log.read_last_version() > cluster.version:
                raise _LeadershipLost(f"another process has written to {self._location}") from error
            raise

    async def _watch_system_clock(self) -> None:
        while not (step := self._clock.check_system_clock()):
            await asyncio.sleep(_POLL_SECONDS)
        raise _ClockStepDue(f"the system clock has stayed ahead by {format_step(step)}")

    def _start_resync(self, cluster: Cluster) -> asyncio.Task[None]:
        """Return the task that makes the observations at least as recent as `cluster.version`."""
        if self._resync is None or self._resync[0] != cluster.version:
            self._cancel_resync()
            last_release = self._lease.last_release
            is_direct_handover = (
                self._lease.is_held and last_release.generation + 1 == self._lease.last_heartbeat.generation
            )
            resource_versions = (
                last_release.seen if is_direct_handover and last_release.holder == cluster.leader else {}
            )
            self._resync = (
                cluster.version,
                asyncio.create_task(self._source.resync_watches(resource_versions)),
            )
        return self._resync[1]

    def _cancel_resync(self) -> None:
        if self._resync:
            self._resync[1].cancel()
        self._resync = None

    async def _raise_when_leadership_is_lost(self) -> None:
        generation = self._lease.last_heartbeat.generation
        while self._lease.is_held and self._lease.last_heartbeat.generation == generation:
            self._lease_changed.clear()
            await self._lease_changed.wait()
        raise _LeadershipLost(
            f"another process ({self._lease.last_heartbeat.holder}) has taken over {self._location}"
        )

    def _on_lease_change(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._lease_changed.set)
            self._loop.call_soon_threadsafe(self._source.resume_writes)
