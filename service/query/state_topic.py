"""Keeps NAME.apps up to date from the query process, while that process's scheduler leads."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web

from playhead.common.backoff import compute_backoff
from playhead.common.errors import PlayheadError
from playhead.events.commit import Commit
from playhead.projections.application_states import AppStateProjection, compute_fingerprints
from playhead.service.query.follower import Follower

logger = logging.getLogger(__name__)

T = TypeVar("T")

_BATCH_SIZE = 2000
_PUBLISH_INTERVAL_SECONDS = 0.25  # batches the changes of a busy scheduler into few transactions
_RETRY_SECONDS = 0.5
_MAX_RETRY_SECONDS = 30.0


class StateTopicPublisher:
    def __init__(self, follower: Follower, leader_name: str) -> None:
        self.position: int | None = None  # the last event that this writer has published to the topic
        self._follower = follower
        self._leader_name = leader_name
        self._states: AppStateProjection | None = None
        self._executor = ThreadPoolExecutor(1, "state-topic")
        self._failure_count = 0
        follower.on_commit.append(self._on_commit)

    @property
    def is_writer(self) -> bool:
        follower = self._follower
        return (
            follower.loaded.is_set()
            and follower.cluster.leader == self._leader_name
            and follower.log.location.startswith("kafka://")
        )

    async def publish_while_leading(self) -> None:
        await self._follower.loaded.wait()
        while self._follower.log.location.startswith("kafka://"):
            try:
                if self.is_writer:
                    await self._publish_changes()
                await asyncio.sleep(_PUBLISH_INTERVAL_SECONDS)
            except Exception as error:  # a failure of the topic must not stop queries
                is_unexpected = not isinstance(error, PlayheadError)
                message = "the state topic is not up to date: %s; trying again in %g s"
                delay = compute_backoff(self._failure_count, _RETRY_SECONDS, _MAX_RETRY_SECONDS)
                self._failure_count += 1
                logger.warning(message, error, delay, exc_info=is_unexpected)
                await asyncio.sleep(delay)

    async def _publish_changes(self) -> None:
        from playhead.eventlog.kafka.state_topic import KafkaStateTopic  # slow to import

        follower = self._follower
        topic = KafkaStateTopic(follower.log.location)
        try:
            published = await self._run_in_executor(
                lambda: compute_fingerprints(topic.acquire_writer_epoch())
            )
            # A fenced writer had read at most up to `head`, so no published value can regress.
            head = await self._run_in_executor(follower.log.read_last_version)
            await follower.wait_for_version_after(head - 1)
            states = self._states = AppStateProjection(follower.cluster, published)
            while self.is_writer and follower.cluster is states.cluster:
                records = states.pop_records(_BATCH_SIZE)
                published_position = None if states.has_pending_changes else follower.cluster.position
                if records:
                    await self._run_in_executor(lambda: topic.write_records(records))  # noqa: B023
                if published_position is not None:
                    self.position, self._failure_count = published_position, 0
                await asyncio.sleep(0 if published_position is None else _PUBLISH_INTERVAL_SECONDS)
        finally:
            self._states = None
            self._executor.submit(topic.close)

    def _on_commit(self, commit: Commit) -> None:
        if self._states:
            self._states.apply_commit(commit)

    def _run_in_executor(self, function: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._executor, function)


STATE_TOPIC = web.AppKey("state_topic", StateTopicPublisher)


def add_state_publisher(app: web.Application, follower: Follower, leader_name: str) -> None:
    """`leader_name` is the name under which this process's scheduler leads."""
    topic = app[STATE_TOPIC] = StateTopicPublisher(follower, leader_name)

    async def run_publisher(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(topic.publish_while_leading())
        yield
        task.cancel()

    app.cleanup_ctx.append(run_publisher)
