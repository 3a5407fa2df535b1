"""Sends a term's writes to the API server and passes the responses back to the term."""

import asyncio
import logging
from collections.abc import Callable

from playhead.events.base import SECOND
from playhead.kube.api.client import ApiClient
from playhead.kube.api.operations import UpdatePodGroupStatus, Write, WriteResponse
from playhead.kube.api.placeholder_manifest import PausePodOptions
from playhead.kube.api.requests import build_write_request
from playhead.kube.controllers.leader_term import ClusterTerm

logger = logging.getLogger(__name__)

_WARNING_INTERVAL = 5 * SECOND


class Writer:
    def __init__(
        self,
        api: ApiClient,
        term: ClusterTerm,
        instance: str,
        pause_options: PausePodOptions,
        clock: Callable[[], int],
        notify: Callable[[], None],
    ) -> None:
        """`notify` is called when `term` has observations for the scheduler."""
        self.wakeup = asyncio.Event()  # set by the caller when the term may have new writes
        self._api = api
        self._term = term
        self._instance = instance
        self._pause_options = pause_options
        self._clock = clock
        self._notify = notify
        self._warned_at: dict[tuple[type, int], int] = {}

    async def run_write_loop(self) -> None:
        """Run until cancelled. Cancellation abandons the writes in flight."""
        term, loop = self._term, asyncio.get_running_loop()
        async with asyncio.TaskGroup() as task_group:
            while True:
                self.wakeup.clear()
                now = self._clock()
                for write in term.take_writes(now):
                    task_group.create_task(self._send_write(write))
                if term.status.pending_observations:
                    self._notify()
                retry_at = term.get_next_retry_time(now)
                timer = (
                    None
                    if retry_at is None
                    else loop.call_later((retry_at - now) / SECOND + 0.001, self.wakeup.set)
                )
                await self.wakeup.wait()
                if timer:
                    timer.cancel()

    async def _send_write(self, write: Write) -> None:
        response = await self._api.send_write(build_write_request(write, self._instance, self._pause_options))
        now = self._clock()
        self._term.handle_response(write, response, now)
        self.wakeup.set()
        if not (response.ok or response.is_conflict):
            self._log_failure(write, response, now)

    def _log_failure(self, write: Write, response: WriteResponse, now: int) -> None:
        failure_key = (type(write), response.status)
        if now - self._warned_at.get(failure_key, 0) >= _WARNING_INTERVAL:
            self._warned_at[failure_key] = now
            kind, subject = (
                ("PodGroup", write.group) if isinstance(write, UpdatePodGroupStatus) else ("pod", write.pod)
            )
            logger.warning(
                "%s request for %s %s/%s failed (%s): %s",
                type(write).__name__,
                kind,
                subject.namespace,
                subject.name,
                response.status or "no response",
                response.message or f"the {kind} was left unchanged",
            )
