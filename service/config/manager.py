"""The latest queue configuration that was read, and the observations of it that are not yet delivered."""

import asyncio
import logging
from collections.abc import Callable
from hashlib import sha256

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput, PlayheadError
from playhead.inputs.observations import ConfigObserved, InvalidConfigObserved, Observation
from playhead.inputs.queue_config.loader import LoadedQueueConfig

logger = logging.getLogger(__name__)


class ConfigManager:
    """One instance serves all terms of a process."""

    def __init__(self) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._has_first_result = asyncio.Event()
        self._valid_config: ConfigObserved | None = None
        self._origin = ""  # of `_valid_config`
        self._missing_maps: frozenset[str] = frozenset()  # absent when `_valid_config` was read
        self._rejection: InvalidConfigObserved | None = None  # set only if newer than `_valid_config`
        self._has_pending_changes = False
        self._is_started = False
        self._was_recorded = False  # whether `_valid_config` has been observed in the log

    def use_recorded_config(self) -> None:
        self._has_first_result.set()

    async def load_config(
        self,
        load: Callable[[], LoadedQueueConfig],
        content: bytes,
        origin: str,
        missing_maps: frozenset[str] = frozenset(),
    ) -> InvalidConfigObserved | None:
        """Call `load`, which parses `content`. Return the rejection if it raises BadInput."""
        try:
            self._accept_config(await asyncio.to_thread(load), origin, missing_maps)
        except BadInput as error:
            self._reject_config(InvalidConfigObserved(sha256(content).hexdigest(), str(error)))
        return self._rejection

    def observe_state(self, cluster: Cluster) -> None:
        """`cluster` must reflect only stored commits."""
        self._was_recorded = self._was_recorded or self._is_recorded_in(cluster)

    def begin_term(self, cluster: Cluster) -> None:
        """Discard `_valid_config` if the log recorded and then replaced it: this process's copy is stale."""
        if self._was_recorded and self._valid_config and not self._is_recorded_in(cluster):
            logger.warning("the log has a newer queue configuration, which stays until this one changes")
            self._valid_config = None
        self._has_pending_changes = True

    def _is_recorded_in(self, cluster: Cluster) -> bool:
        if not (self._valid_config and cluster.config):
            return False
        has_same_text = cluster.config_source in (None, self._valid_config.source)  # format 1 has no text
        return has_same_text and self._valid_config.config.checksum == cluster.config.checksum

    async def check_initial_config(self, cluster: Cluster) -> None:
        """Wait for the first load. Raise if it is invalid and the log has no earlier configuration."""
        await self._has_first_result.wait()
        if self._rejection and not self._is_started:
            if not (self._valid_config or (cluster.config and cluster.config.checksum)):
                raise PlayheadError(
                    f"{self._rejection.cause}\nThe log has no earlier queue configuration to fall back on; "
                    "correct this one and start again."
                )
            self._log_rejection(self._rejection)
        self._is_started = True

    def pop_observations(self, cluster: Cluster) -> list[Observation]:
        has_pending_changes, self._has_pending_changes = self._has_pending_changes, False
        if not has_pending_changes:
            return []
        if cause := self._explain_deletion(cluster):
            rejection = InvalidConfigObserved(sha256(cause.encode()).hexdigest(), cause)
            self._log_rejection(rejection)
            return [self._rejection or rejection]
        # With a rejection, `_valid_config` is delivered only if it is not in the log yet.
        is_recorded = self._rejection and self._valid_config and self._valid_config.config == cluster.config
        return [
            observation
            for observation in (None if is_recorded else self._valid_config, self._rejection)
            if observation
        ]

    def _explain_deletion(self, cluster: Cluster) -> str | None:
        """Return an error message if `_valid_config` results from deleting the log's configuration."""
        if not (self._valid_config and cluster.config and cluster.config.checksum):
            return None
        if deleted := [name for name in cluster.config.config_maps if name in self._missing_maps]:
            return f"ConfigMap {deleted[0]} was deleted; create it again (empty, if it is no longer needed)"
        if not self._valid_config.config.checksum:
            return f"there are no queues in {self._origin}; define them there, or give --queues FILE"
        return None

    def _accept_config(self, loaded: LoadedQueueConfig, origin: str, missing_maps: frozenset[str]) -> None:
        observation = ConfigObserved(loaded.config, loaded.source)
        if self._rejection is None and (self._valid_config, self._missing_maps) == (
            observation,
            missing_maps,
        ):
            return
        for warning in loaded.warnings:
            logger.warning("%s", warning)
        if loaded.config.checksum:
            logger.info("loaded %d queues from %s", len(loaded.config.queues), origin)
        else:
            logger.info("no queues in %s: using the log's, or else a queue per namespace", origin)
        self._valid_config, self._rejection, self._was_recorded = observation, None, False
        self._origin, self._missing_maps = origin, missing_maps
        self._notify_change()

    def _reject_config(self, rejection: InvalidConfigObserved) -> None:
        if rejection != self._rejection:
            self._rejection = rejection
            if self._is_started:
                self._log_rejection(rejection)
            self._notify_change()

    def _notify_change(self) -> None:
        self._has_pending_changes = True
        self._has_first_result.set()
        self.on_change()

    def _log_rejection(self, rejection: InvalidConfigObserved) -> None:
        logger.error("the queue configuration was refused, and the last good one stays: %s", rejection.cause)
