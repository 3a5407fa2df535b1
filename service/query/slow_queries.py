"""The slow queries of /api/v1, and the entry point of the child process that runs them."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import apply_new_commits, rebuild_state
from playhead.projections.history.index import History
from playhead.projections.pagination import Paginator
from playhead.projections.usage import GroupBy
from playhead.replay.log_position import LogPosition, resolve_timestamp
from playhead.replay.queries import LogSummary, UsageReport, build_usage_report, summarize_state
from playhead.replay.why.explain import explain_object
from playhead.replay.why.schema import Unresolved, Why
from playhead.service import log_config
from playhead.service.child_process import attach_to_parent
from playhead.service.query.state_cache import StateCache

T = TypeVar("T")


class SlowQueries:
    def __init__(self, location: str, state_cache: StateCache) -> None:
        self._log = open_log(location)
        self._history = History(self._log)
        self._state_cache = state_cache
        self._latest_state: Cluster | None = None

    def _get_state(self, position: LogPosition | None) -> Cluster:
        if position:
            return self._state_cache.get_state(self._log, position)
        self._latest_state = self._latest_state or rebuild_state(self._log)
        apply_new_commits(self._latest_state, self._log)
        return self._latest_state

    def read_pages(self, position: LogPosition, read: Callable[[Paginator], T]) -> T:
        return read(Paginator(self._get_state(position)))

    def explain_object(self, name: str, position: LogPosition | None) -> Why | str:
        """Return the explanation, or an error message if `name` does not resolve."""
        now = resolve_timestamp(self._log, position)
        try:
            return explain_object(self._get_state(position), self._log, name, now=now, history=self._history)
        except Unresolved as error:
            return str(error)

    def compute_usage(self, by: GroupBy, start: LogPosition | None, end: LogPosition | None) -> UsageReport:
        return build_usage_report(self._log, by, start, end)


def summarize_pages(pages: Paginator) -> LogSummary:
    return summarize_state(pages.cluster)


def main(connection_fd: str, location: str) -> None:
    connection = attach_to_parent(connection_fd)
    log_config.configure_logging()
    state_cache, queries = StateCache(), None
    with suppress(EOFError, ConnectionError):  # the parent has exited
        while True:
            method, arguments = connection.recv()
            with state_cache.collect_garbage_afterwards():
                try:
                    queries = queries or SlowQueries(location, state_cache)
                    connection.send(method(queries, *arguments))
                except PlayheadError as error:
                    connection.send(error)
