"""In-memory timers. The deadlines are in the cluster state, so a stale timer has no effect."""

from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, islice
from typing import Generic, TypeVar

T = TypeVar("T")


class Timers(Generic[T]):
    """At most one timer for each subject: the earliest."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, T]] = []
        self._times: dict[T, int] = {}
        self._serial = count()

    def set_timer(self, time: int, subject: T) -> None:
        if time < self._times.get(subject, time + 1):
            self._times[subject] = time
            heappush(self._heap, (time, next(self._serial), subject))

    def replace_timer(self, time: int | None, subject: T) -> None:
        """Move the timer of `subject` to `time`, or cancel it if None. An unchanged time adds no entry."""
        if time != self._times.get(subject):
            self.cancel_timer(subject)
            if time is not None:
                self.set_timer(time, subject)

    def cancel_timer(self, subject: T) -> None:
        self._times.pop(subject, None)

    def get_next_deadline(self) -> int | None:
        heap = self._heap
        while heap and self._times.get(heap[0][2]) != heap[0][0]:
            heappop(heap)
        return heap[0][0] if heap else None

    def pop_due(self, now: int) -> Iterator[T]:
        while self._heap and (time := self.get_next_deadline()) is not None and time <= now:
            subject = heappop(self._heap)[2]
            del self._times[subject]
            yield subject


class RetryTimers(Generic[T]):
    """Timers that can be deferred until the state changes, so that an idle scheduler runs no cycles."""

    def __init__(self) -> None:
        self._timers: Timers[T] = Timers()
        self._deferred: deque[tuple[int, int, T]] = deque()
        self._deferred_subjects: set[T] = set()
        self._change_count = 0

    def set_timer(self, time: int, subject: T) -> None:
        self._timers.set_timer(time, subject)

    def set_timer_after_change(self, time: int, subject: T) -> None:
        if subject not in self._deferred_subjects:
            self._deferred_subjects.add(subject)
            self._deferred.append((self._change_count, time, subject))

    def cancel_timer(self, subject: T) -> None:
        self._timers.cancel_timer(subject)
        self._deferred_subjects.discard(subject)

    def get_next_deadline(self, now: int) -> int | None:
        return (
            now
            if self._deferred and self._deferred[0][0] != self._change_count
            else self._timers.get_next_deadline()
        )

    def pop_due(self, now: int, changed: bool, max_count: int) -> list[T]:
        self._change_count += changed
        if not self._deferred and self._timers.get_next_deadline() is None:
            return []
        for _ in range(8 * max_count):
            if not self._deferred or self._deferred[0][0] == self._change_count:
                break
            _, time, subject = self._deferred.popleft()
            if subject in self._deferred_subjects:
                self._deferred_subjects.remove(subject)
                self._timers.set_timer(time, subject)
        return list(islice(self._timers.pop_due(now), max_count))
