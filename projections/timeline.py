"""Usage, capacity and pending pods over a log's whole history, in bounded memory, preserving peaks."""

import gc
from bisect import bisect_left
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import groupby, zip_longest

import msgspec

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import PENDING
from playhead.aggregates.resources import Vector
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import apply_commit, read_first_commit, rebuild_state_at
from playhead.events.commit import Commit
from playhead.events.subjects import POD_EVENTS
from playhead.projections.views import convert_to_datetime

MAX_SAMPLES = 8192
MAX_RESOURCE_SERIES = 512  # each one widens every later sample
MAX_POINTS = 2000
DEFAULT_POINTS = 600

Levels = tuple[int, ...]  # pending pods, then the usage and the capacity of each resource


class Series(msgspec.Struct, frozen=True):
    """In thousandths of a core for cpu, and otherwise in bytes or units."""

    used: list[int]
    capacity: list[int]


class Chart(msgspec.Struct, frozen=True):
    """The time from `start` to `end` in equal parts, each with its highest values."""

    event: int = 0  # the last that has been read
    time: datetime | None = None  # of that event
    complete: bool = True  # otherwise the lists stop at `time`
    first: datetime | None = None  # where the log begins and ends; None while it is empty
    last: datetime | None = None
    start: datetime | None = None
    end: datetime | None = None
    points: int = 0
    waiting: list[int] = []
    resources: dict[str, Series] = {}


class _Sample(msgspec.Struct, frozen=True, gc=False):
    """One change of the levels, or several merged ones."""

    start: int
    end: int
    peak: Levels
    after: Levels


class _Accumulator:
    """A private cluster state, with its pending pod count and the usage of other schedulers' pods."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._recount_all_pods()

    def _recount_all_pods(self) -> None:
        self._waiting: set[str] = set()
        self._foreign: dict[str, Vector] = {}
        self._foreign_used = 0
        self._recount_pods(self.cluster.pods)

    def apply_commit(self, commit: Commit, log: Log) -> None:
        cluster = self.cluster
        needs_recount = cluster.source is None or commit.originator_version != cluster.version + 1
        generation = cluster.resource_registry.generation
        apply_commit(cluster, commit, log)
        if needs_recount or generation != cluster.resource_registry.generation:
            self._recount_all_pods()
        else:
            self._recount_pods({event.pod for event in commit.events if type(event) in POD_EVENTS})  # type: ignore[union-attr]

    def _recount_pods(self, keys: Iterable[str]) -> None:
        pods, waiting, foreign = self.cluster.pods, self._waiting, self._foreign
        for key in keys:
            pod = pods.get(key)
            if pod is not None and pod.state is PENDING and pod.app is not None:
                waiting.add(key)
            else:
                waiting.discard(key)
            if key in foreign:
                self._foreign_used -= foreign.pop(key)
            if pod is not None and pod.app is None and pod.node is not None:
                foreign[key] = pod.shape.vector
                self._foreign_used += pod.shape.vector

    def get_totals(self) -> tuple[int, Vector, Vector]:
        return len(self._waiting), self.cluster.queues.root.used + self._foreign_used, self.cluster.capacity


class Timeline:
    """Not thread-safe."""

    def __init__(self, log: Log, max_samples: int = MAX_SAMPLES) -> None:
        self._log, self._max_samples = log, max_samples
        self._accumulator: _Accumulator | None = None
        self._samples: list[_Sample] = []
        self._resource_names: dict[str, None] = {}
        self._totals: tuple[int, Vector, Vector, int] | None = None
        self._version = self._position = self._now = 0
        self._complete = False

    def read_commits(self, should_stop: Callable[[], bool] = lambda: False) -> bool:
        """Read commits until the log ends or `should_stop()` is true. Return True if the log ended."""
        for commit in self._log.read_commits(after=self._version):
            accumulator = self._accumulator or self._create_accumulator(commit)
            self._accumulator = None  # discarded if the commit fails partway
            accumulator.apply_commit(commit, self._log)
            self._accumulator = accumulator
            self._version, self._position = commit.originator_version, commit.last
            if not commit.more:
                self._record_sample(accumulator)
                if should_stop():
                    self._complete = False
                    return False
        self._complete = True
        return True

    def release_state(self) -> None:
        """Free the private state, which is nearly all of the memory. `read_commits` rebuilds it."""
        self._accumulator = None
        gc.collect()  # the state has reference cycles, in a generation that is rarely collected

    def _create_accumulator(self, commit: Commit) -> _Accumulator:
        if commit.originator_version == self._log.read_first_version():
            cluster = Cluster.create_empty()
        else:
            cluster = rebuild_state_at(self._log, event=self._position)
        return _Accumulator(cluster)

    def _record_sample(self, accumulator: _Accumulator) -> None:
        self._now = now = accumulator.cluster.now
        totals = (*accumulator.get_totals(), accumulator.cluster.resource_registry.generation)
        if totals == self._totals:
            return
        self._totals = totals
        used, capacity = (
            accumulator.cluster.resource_registry.unpack_vector(totals[1]),
            accumulator.cluster.resource_registry.unpack_vector(totals[2]),
        )
        for name in (*capacity, *used):
            if name != "pods" and len(self._resource_names) < MAX_RESOURCE_SERIES:
                self._resource_names[name] = None
        levels = (
            totals[0],
            *(amounts.get(name, 0) for name in self._resource_names for amounts in (used, capacity)),
        )
        samples = self._samples
        if samples and samples[-1].start == now:
            samples.pop()  # its duration is zero
        samples.append(_Sample(now, now, levels, levels))
        if len(samples) > self._max_samples:
            self._downsample_history()

    def _downsample_history(self) -> None:
        """Merge the older half into time buckets. Widths are powers of two, so old buckets nest in new."""
        half = len(self._samples) // 2
        old = self._samples[:half]
        shift = ((old[-1].end - old[0].start) // max(1, half // 2)).bit_length()
        buckets = (list(bucket) for _, bucket in groupby(old, lambda sample: sample.start >> shift))
        self._samples[:half] = [
            _Sample(
                bucket[0].start,
                bucket[-1].end,
                _compute_peak_levels([sample.peak for sample in bucket]),
                bucket[-1].after,
            )
            for bucket in buckets
        ]

    def build_chart(
        self, start: int | None = None, end: int | None = None, points: int = DEFAULT_POINTS
    ) -> Chart:
        """`start` and `end` are in microseconds, and are clamped to the log's time range."""
        first_record, last_record = (
            read_first_commit(self._log),
            self._log.read_record(self._log.read_last_version()),
        )
        if first_record is None or last_record is None:
            return Chart()
        first, last = first_record.timestamp, last_record.timestamp
        start = first if start is None else min(max(start, first), last)
        end = last if end is None else min(max(end, start), last)
        columns = self._build_columns(start, end, points)
        rows = [list(row) for row in zip_longest(*columns, fillvalue=0)]
        rows += [[0] * len(columns)] * (1 + 2 * len(self._resource_names) - len(rows))
        series = {
            name: Series(rows[2 * n + 1], rows[2 * n + 2]) for n, name in enumerate(self._resource_names)
        }
        times = (
            convert_to_datetime(first),
            convert_to_datetime(last),
            convert_to_datetime(start),
            convert_to_datetime(end),
        )
        read_until = convert_to_datetime(self._now) if self._position else None
        return Chart(self._position, read_until, self._complete, *times, points, rows[0], series)

    def _build_columns(self, start: int, end: int, points: int) -> list[Levels]:
        samples, columns = self._samples, []
        index = bisect_left(samples, start, key=lambda sample: sample.end)
        for point in range(points):
            left, right = (start + (end - start) * n // points for n in (point, point + 1))
            if left > self._now and not self._complete:
                break
            right = max(right, left + 1) if point < points - 1 else end + 1
            while index < len(samples) and samples[index].end < left:
                index += 1
            stop = bisect_left(samples, right, lo=index, key=lambda sample: sample.start)
            peaks = [sample.peak for sample in samples[index:stop]]
            if index and (not peaks or samples[index].start > left):
                peaks.append(samples[index - 1].after)
            columns.append(_compute_peak_levels(peaks))
        return columns


def _compute_peak_levels(levels: list[Levels]) -> Levels:
    return tuple(map(max, zip_longest(*levels, fillvalue=0)))
