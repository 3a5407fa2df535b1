"""Records a Kubernetes cluster that another scheduler runs. It has no writer."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from playhead.events.cluster import Source
from playhead.inputs.observations import Observation
from playhead.kube.controllers.leader_term import ShadowTerm
from playhead.scheduling.scheduler import Scheduler
from playhead.service.async_log import AsyncLog
from playhead.service.sources.kubernetes import KubernetesSource

logger = logging.getLogger(__name__)


class ShadowSource(KubernetesSource):
    source_type: Source = "shadow"
    _is_recording = False

    @property
    def is_reconciled(self) -> bool:
        return self._is_recording and self._observations.reconciled and self.has_synced

    async def run_term(
        self,
        scheduler: Scheduler,
        async_log: AsyncLog,
        initial_observations: Sequence[Observation],
        can_write: Callable[[], bool],
    ) -> None:
        term = ShadowTerm(scheduler, self._observations, initial_observations)
        self._mark_unverified_watches()
        try:
            while True:
                now = await self._wait_for_next_cycle(term, scheduler.cluster)
                await async_log.append_commits(term.run_cycle(now))
                if not self._is_recording:
                    logger.info("ready: recording the cluster at %s, read-only", self._api.server)
                self._is_recording = True
                await asyncio.sleep(0)
        finally:
            self._is_recording = False
            self._observations.reset_reconciliation()
