"""The interface between the leader and a source of work."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from playhead.events.cluster import Source
from playhead.inputs.observations import Observation
from playhead.scheduling.scheduler import Scheduler
from playhead.service.async_log import AsyncLog


class WorkSource(Protocol):
    source_type: Source

    @property
    def is_reconciled(self) -> bool:
        """Whether a term is running and its state has been reconciled with the source."""

    @property
    def has_synced(self) -> bool:
        """Whether all watches of the source are connected and have completed their list."""

    @property
    def is_disconnected(self) -> bool:
        """Whether requests to the source fail or hang, so that a connected standby should take over."""

    @property
    def resource_versions(self) -> Mapping[str, int]:
        """The last version observed by each watch, which the next leader passes to `resync_watches`."""

    async def resync_watches(self, resource_versions: Mapping[str, int]) -> None:
        """Wait until each watch is current, or has reached its entry in `resource_versions`."""

    def resume_writes(self) -> None:
        """Called when the result of `can_write` may have changed."""

    async def run_watches(self) -> None:
        """Runs for the life of the process, through all terms."""

    async def wait_for_identity(self) -> str:
        """Wait for the initial list, and return the source's identity."""

    async def run_term(
        self,
        scheduler: Scheduler,
        async_log: AsyncLog,
        initial_observations: Sequence[Observation],
        can_write: Callable[[], bool],
    ) -> None:
        """Run cycles until the log fails, starting with `initial_observations`. Writes need `can_write`."""
