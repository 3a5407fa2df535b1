"""Serves producers from the log's inbox."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence

from playhead.eventlog.inbox_reader import describe_inbox_loss
from playhead.events.base import SECOND
from playhead.events.cluster import Source
from playhead.events.store import InboxRecordsLost
from playhead.inputs.observations import Observation
from playhead.scheduling.inbox import apply_inbox_records
from playhead.scheduling.scheduler import Scheduler
from playhead.service.async_log import AsyncLog
from playhead.service.clock import Clock
from playhead.service.config.manager import ConfigManager

logger = logging.getLogger(__name__)

RECORDS_PER_CYCLE = 2000
_MAX_READ_TIMEOUT_SECONDS = 0.25  # shutdown waits for the read in progress


class ProducerSource:
    source_type: Source = "producers"
    has_synced = True
    is_disconnected = False

    def __init__(self, config_manager: ConfigManager, clock: Clock) -> None:
        self._config_manager = config_manager
        self.is_reconciled = False
        self.resource_versions: Mapping[str, int] = {}
        self._clock = clock

    async def resync_watches(self, resource_versions: Mapping[str, int]) -> None:
        """Does nothing: the log records the inbox position."""

    def resume_writes(self) -> None:
        """Does nothing: the only writes are appends, which the log fences."""

    async def run_watches(self) -> None:
        await asyncio.Future()

    async def wait_for_identity(self) -> str:
        return ""

    async def run_term(
        self,
        scheduler: Scheduler,
        async_log: AsyncLog,
        initial_observations: Sequence[Observation],
        can_write: Callable[[], bool],
    ) -> None:
        try:
            while True:
                deadline = scheduler.get_next_deadline()
                remaining_seconds = (
                    _MAX_READ_TIMEOUT_SECONDS if deadline is None else (deadline - self._clock()) / SECOND
                )
                timeout = min(max(remaining_seconds, 0), _MAX_READ_TIMEOUT_SECONDS)
                batch = await async_log.read_inbox(scheduler.cluster, RECORDS_PER_CYCLE, timeout)
                now = self._clock()
                observations = [
                    *initial_observations,
                    *self._config_manager.pop_observations(scheduler.cluster),
                ]
                if not (batch.records or batch.event or observations) and (
                    deadline is None or deadline > now
                ):
                    continue
                scheduler.begin_cycle(now)
                scheduler.apply_observations(observations)
                if batch.event:
                    scheduler.journal.record_event(batch.event)
                apply_inbox_records(scheduler, batch.records, batch.fingerprint)
                await async_log.append_commits(scheduler.finish_cycle())
                if isinstance(batch.event, InboxRecordsLost):
                    logger.error("%s: %s", async_log.log.location, describe_inbox_loss(batch.event))
                if not self.is_reconciled:
                    self.is_reconciled, initial_observations = True, ()
                    logger.info("ready: serving producers")
        finally:
            self.is_reconciled = False
