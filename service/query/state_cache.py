"""A cache of past states for slow queries, and the garbage collection of evicted ones."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

from playhead.aggregates.cluster import Cluster
from playhead.eventlog.log import Log
from playhead.replay.log_position import LogPosition, load_state_at, resolve_event_number

_MAX_CACHED_STATES = 8
_MAX_CACHED_PODS = 100_000  # in all the states but the latest
_GC_INTERVAL_CPU_SECONDS = 1.0


class StateCache:
    """An LRU cache. It is not thread-safe."""

    def __init__(self) -> None:
        self._states: dict[tuple[int, bool], Cluster] = {}
        self._cpu_seconds_since_gc = 0.0

    def get_state(self, log: Log, position: LogPosition) -> Cluster:
        states, by_time = self._states, position.event is None
        cluster = states.pop((resolve_event_number(log, position), by_time), None) or load_state_at(
            log, position
        )
        while (
            len(states) >= _MAX_CACHED_STATES
            or sum(len(state.pods) for state in states.values()) > _MAX_CACHED_PODS
        ):
            del states[next(iter(states))]
        states[cluster.position, by_time] = cluster
        return cluster

    @contextmanager
    def collect_garbage_afterwards(self) -> Iterator[None]:
        """An evicted state has reference cycles in the oldest generation, which is rarely collected."""
        start_time = time.thread_time()
        try:
            yield
        finally:
            self._cpu_seconds_since_gc += time.thread_time() - start_time
            if self._cpu_seconds_since_gc > _GC_INTERVAL_CPU_SECONDS:
                self._cpu_seconds_since_gc = 0
                gc.collect()
