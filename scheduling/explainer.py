"""Records the wait reason of each unschedulable class, after a delay and again after state changes."""

from collections.abc import Callable

from playhead.aggregates.state import WaitKey
from playhead.events.base import SECOND
from playhead.events.queues import WaitEnded, WaitExplained
from playhead.scheduling.cache.quota import Limit
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.queue.ordering import EquivalenceClass
from playhead.scheduling.quota_demand import QuotaDemand
from playhead.scheduling.reasons import UNSCHEDULABLE, WaitReason
from playhead.scheduling.timers import RetryTimers

STABLE_AFTER = SECOND // 2
_MIN_REFRESH = 5 * SECOND
_MAX_REFRESH = 60 * SECOND
_REFRESH_PER_CLASS = SECOND // 20  # bounds CPU time and log growth when many classes are pending
_MAX_CLASSES_PER_CYCLE = 32


class Explainer:
    def __init__(
        self, indexes: Indexes, get_wait_reason: Callable[[EquivalenceClass], WaitReason | None]
    ) -> None:
        self._indexes = indexes
        self._get_wait_reason = get_wait_reason
        self._timers: RetryTimers[EquivalenceClass] = RetryTimers()
        # The cause, and when the first reason was recorded.
        self._last_explained: dict[EquivalenceClass, tuple[object, int]] = {}
        self._quota_demand = QuotaDemand()
        self._inherited_keys: list[WaitKey] = list(indexes.cluster.waits)

    def get_next_deadline(self) -> int | None:
        return self._timers.get_next_deadline(self._indexes.cluster.now)

    def record_wait_reasons(self, newly_unschedulable: list[EquivalenceClass], changed: bool) -> None:
        scheduling_queue, cluster = self._indexes.scheduling_queue, self._indexes.cluster
        for equivalence_class in scheduling_queue.removed_classes:
            self._timers.cancel_timer(equivalence_class)
            self._quota_demand.remove_class(equivalence_class)
            self._last_explained.pop(equivalence_class, None)
        for key in (
            *self._inherited_keys,
            *(equivalence_class.key for equivalence_class in scheduling_queue.removed_classes),
        ):
            if key in cluster.waits and key not in scheduling_queue.equivalence_classes:
                self._indexes.journal.record_event(WaitEnded(*key))
        self._inherited_keys, scheduling_queue.removed_classes = [], []
        for equivalence_class in newly_unschedulable:
            if equivalence_class not in self._last_explained or self._last_explained[equivalence_class][
                0
            ] is not _get_wait_cause(equivalence_class):
                self.schedule_refresh(equivalence_class)
        for equivalence_class in self._timers.pop_due(cluster.now, changed, _MAX_CLASSES_PER_CYCLE):
            self._record_wait_reason(equivalence_class)

    def schedule_refresh(self, equivalence_class: EquivalenceClass) -> None:
        self._timers.set_timer(self._indexes.cluster.now + STABLE_AFTER, equivalence_class)

    def _record_wait_reason(self, equivalence_class: EquivalenceClass) -> None:
        cluster = self._indexes.cluster
        reason = self._get_wait_reason(equivalence_class) if equivalence_class.wait_condition else None
        self._quota_demand.remove_class(equivalence_class)
        if reason is None:
            self._last_explained.pop(equivalence_class, None)  # the class is requeued
            return
        excess = self._quota_demand.add_class(equivalence_class) if reason.reason == UNSCHEDULABLE else None
        wait = WaitExplained(*equivalence_class.key, *reason, excess)
        if wait != cluster.waits.get(equivalence_class.key):
            self._indexes.journal.record_event(wait)
        first_explained_at = (
            self._last_explained[equivalence_class][1]
            if equivalence_class in self._last_explained
            else cluster.now
        )
        self._last_explained[equivalence_class] = (_get_wait_cause(equivalence_class), first_explained_at)
        # Under a quota, new pods change the demand that autoscalers should see.
        max_interval = _MIN_REFRESH if equivalence_class in self._quota_demand.by_class else _MAX_REFRESH
        # A simulated wait can last for months, so its refresh interval has no upper bound.
        interval = (
            cluster.now - first_explained_at
            if cluster.source == "simulation"
            else min(cluster.now - first_explained_at, max_interval)
        )
        interval = max(interval, _MIN_REFRESH, len(self._last_explained) * _REFRESH_PER_CLASS)
        self._timers.set_timer_after_change(cluster.now + interval, equivalence_class)


def _get_wait_cause(equivalence_class: EquivalenceClass) -> object:
    return (
        equivalence_class.wait_condition
        if isinstance(equivalence_class.wait_condition, Limit)
        else type(equivalence_class.wait_condition)
    )
