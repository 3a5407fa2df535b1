"""Schedules a Kubernetes cluster: the asyncio shell around `ClusterTerm`."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence

from playhead.aggregates.cluster import Cluster
from playhead.events.base import SECOND
from playhead.events.cluster import Source
from playhead.inputs.observations import Observation
from playhead.kube.api.client import ApiClient
from playhead.kube.api.health_check import HealthCheck
from playhead.kube.api.operations import Write
from playhead.kube.api.placeholder_manifest import PausePodOptions
from playhead.kube.controllers.leader_term import ClusterTerm, LeaderTerm
from playhead.kube.controllers.writer import Writer
from playhead.kube.informers.core import InformerSet
from playhead.kube.informers.reflector import run_reflector
from playhead.kube.informers.watch_progress import WatchProgress
from playhead.scheduling.applications.admission import is_ready_for_admission
from playhead.scheduling.scheduler import Scheduler
from playhead.service.async_log import PROGRESS_SECONDS, AsyncLog
from playhead.service.clock import Clock
from playhead.service.config.manager import ConfigManager
from playhead.service.tasks import run_until_first_completes

logger = logging.getLogger(__name__)

# While bindings are queued, a new allocation would be queued too, so batching commits adds no latency.
_MAX_BATCH_DELAY_SECONDS = 0.5
_BATCH_POLL_SECONDS = 0.01
_LIST_STALL_SECONDS = 3.0


class _GuardedTerm(ClusterTerm):
    """The log cannot fence a write to a pod, so writes are suspended while the lease may have expired."""

    can_write: Callable[[], bool]

    def take_writes(self, now: int) -> list[Write]:
        return super().take_writes(now) if self.can_write() else []

    def get_next_retry_time(self, now: int) -> int | None:
        return super().get_next_retry_time(now) if self.can_write() else None


class KubernetesSource:
    source_type: Source = "kubernetes"

    def __init__(
        self,
        api: ApiClient,
        scheduler_names: Sequence[str],
        pause_pod_options: PausePodOptions,
        config_manager: ConfigManager,
        clock: Clock,
    ) -> None:
        self._api = api
        self._scheduler_names = scheduler_names
        self._pause_pod_options = pause_pod_options
        self._config_manager = config_manager
        self._observations = InformerSet(scheduler_names, shadow=self.source_type == "shadow")
        self._watch_progress = {
            informer.name: WatchProgress(api, informer) for informer in self._observations.informers
        }
        self._health_check = HealthCheck(api, self._on_observation)
        self._has_admitted_apps = False
        self._clock = clock
        self._changed = asyncio.Event()
        config_manager.on_change = self._changed.set
        self._term: ClusterTerm | None = None
        self._writer: Writer | None = None

    @property
    def is_reconciled(self) -> bool:
        return (
            self._term is not None
            and self._term.is_reconciled
            and self._has_admitted_apps
            and self.has_synced
        )

    @property
    def pending_writes(self) -> int:
        return self._term.status.pending_write_count if self._term else 0

    @property
    def has_synced(self) -> bool:
        return self._health_check.is_healthy and self._observations.has_synced

    @property
    def is_disconnected(self) -> bool:
        """A list that makes progress does not count, or two listing processes would keep failing over."""
        stalled_before = time.monotonic() - _LIST_STALL_SECONDS
        return not self._health_check.is_healthy or any(
            not informer.has_synced and self._watch_progress[informer.name].page_received_at < stalled_before
            for informer in self._observations.informers
        )

    @property
    def resource_versions(self) -> Mapping[str, int]:
        return {name: int(progress.last_change_version) for name, progress in self._watch_progress.items()}

    async def resync_watches(self, resource_versions: Mapping[str, int]) -> None:
        async def resync_watch(progress: WatchProgress, version: int | None) -> None:
            progress.is_version_unconfirmed = False
            if version is None:
                await progress.await_current_state()
            elif version and not progress.has_reached_version(version):
                await run_until_first_completes(
                    progress.await_version(version), progress.await_current_state()
                )

        await asyncio.gather(
            *(
                resync_watch(progress, resource_versions.get(name))
                for name, progress in self._watch_progress.items()
            )
        )

    def resume_writes(self) -> None:
        if self._writer:
            self._writer.wakeup.set()

    async def run_watches(self) -> None:
        watches = [
            run_reflector(self._api, informer, self._on_observation, self._watch_progress[informer.name])
            for informer in self._observations.informers
        ]
        await run_until_first_completes(*watches, self._health_check.run_probes(), self._log_list_progress())

    async def wait_for_identity(self) -> str:
        while not self._observations.has_synced:
            self._changed.clear()
            await self._changed.wait()
        return self._observations.namespaces.cluster_uid

    async def run_term(
        self,
        scheduler: Scheduler,
        async_log: AsyncLog,
        initial_observations: Sequence[Observation],
        can_write: Callable[[], bool],
    ) -> None:
        term = self._term = _GuardedTerm(
            scheduler,
            self._observations,
            initial_observations,
            self._scheduler_names,
            self._pause_pod_options.bind_placeholders,
        )
        term.can_write, self._has_admitted_apps = lambda: can_write() and self.has_synced, False
        self._mark_unverified_watches()
        writer = self._writer = Writer(
            self._api, term, scheduler.cluster.leader, self._pause_pod_options, self._clock, self._changed.set
        )
        try:
            await run_until_first_completes(
                self._run_cycles(scheduler, term, async_log, writer), writer.run_write_loop()
            )
        finally:
            self._term = self._writer = None
            self._observations.reset_reconciliation()

    async def _run_cycles(
        self, scheduler: Scheduler, term: ClusterTerm, async_log: AsyncLog, writer: Writer
    ) -> None:
        cluster = scheduler.cluster
        while True:
            now = await self._wait_for_next_cycle(term, cluster)
            was_ready = self.is_reconciled
            commits = term.run_cycle(now)
            await async_log.append_commits(commits)
            term.on_commits_stored(commits, now)
            writer.wakeup.set()
            self._has_admitted_apps = self._has_admitted_apps or not any(
                map(is_ready_for_admission, cluster.apps.values())
            )
            if self.is_reconciled and not was_ready:
                logger.info("ready: in step with the cluster at %s", self._api.server)
            await asyncio.sleep(0)  # let the writer start requests up to its concurrency limit
            await self._delay_next_cycle(term, more_to_allocate=scheduler.get_next_deadline() == cluster.now)

    async def _delay_next_cycle(self, term: ClusterTerm, more_to_allocate: bool) -> None:
        """The requests in flight keep the API server busy through the commit that follows."""
        deadline = (
            self._clock() + (_BATCH_POLL_SECONDS if more_to_allocate else _MAX_BATCH_DELAY_SECONDS) * SECOND
        )
        while term.status.has_queued_bindings and self._clock() < deadline:
            await asyncio.sleep(_BATCH_POLL_SECONDS)

    def _mark_unverified_watches(self) -> None:
        """Set `predates_term` on informers whose watch was idle during the resync, and so may be stale."""
        for informer in self._observations.informers:
            informer.predates_term = self._watch_progress[informer.name].is_version_unconfirmed

    async def _wait_for_next_cycle(self, term: LeaderTerm, cluster: Cluster) -> int:
        """Wait until a cycle is due, and return the current time."""
        while True:
            term.enqueue_observations(self._config_manager.pop_observations(cluster))
            now, next_cycle_time = (
                self._clock(),
                term.get_next_cycle_time() if self._health_check.is_healthy else None,
            )
            if next_cycle_time is not None and next_cycle_time <= now:
                return now
            await self._wait_for_change(None if next_cycle_time is None else (next_cycle_time - now) / SECOND)

    async def _wait_for_change(self, timeout: float | None) -> None:
        self._changed.clear()
        loop = asyncio.get_running_loop()
        timer = None if timeout is None else loop.call_later(timeout + 0.001, self._changed.set)
        await self._changed.wait()
        if timer:
            timer.cancel()

    def _on_observation(self) -> None:
        self._changed.set()
        self.resume_writes()
        if self._term is None:  # a new term reconciles all placeholders and PodGroups
            self._observations.pods.changed_pause_pods.clear()
            self._observations.clear_changed_groups()

    async def _log_list_progress(self) -> None:
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            incomplete = [informer for informer in self._observations.informers if not informer.has_synced]
            if incomplete and self._health_check.is_healthy:
                counts = [f"{len(informer)} {informer.name}" for informer in incomplete]
                logger.info("listing the cluster: %s so far", ", ".join(counts))
