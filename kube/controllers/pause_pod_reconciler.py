"""Compares desired pause pods with observed ones, and limits and retries the resulting writes."""

import heapq
import re
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from hashlib import blake2b

import msgspec

from playhead.common.backoff import compute_backoff
from playhead.events.base import SECOND, Labels
from playhead.events.shapes import PeerRules, Shape
from playhead.kube.api.operations import (
    NamespacedName,
    ObservedPausePod,
    PausePodTemplate,
    PausePodWrite,
    WriteResponse,
)
from playhead.kube.api.placeholder_manifest import PAUSE_POD_PREFIX

MAX_IN_FLIGHT = 8
_WATCH_TIMEOUT = 5 * SECOND  # a write is repeated if the watch does not report it in this time
_MAX_BACKOFF = 60 * SECOND
_BACKOFF_RESET_DELAY = 60 * SECOND  # from the end of a backoff, unless another write fails

GroupPrefix = tuple[str, str]  # the namespace, and the pod name without its index
BackoffKey = tuple[GroupPrefix, str]  # a task group, and the type of the write that failed


class _BackoffState(msgspec.Struct):
    """Shared by a task group: its pods are identical, so an error for one applies to all."""

    failure_count: int = 0
    retry_at: int = 0
    waiting: dict[NamespacedName, None] = {}


class PausePodReconciler(ABC):
    def __init__(self) -> None:
        self._desired: dict[NamespacedName, PausePodTemplate] = {}
        self._has_stale_counts = False
        self._observed: dict[NamespacedName, ObservedPausePod] = {}
        self._names_by_uid: dict[str, NamespacedName] = {}  # by UID
        self._dirty: OrderedDict[NamespacedName, None] = OrderedDict()
        self._in_flight: set[NamespacedName] = set()
        # The deadline of each write that the watch has not reported.
        self._awaiting_watch: OrderedDict[NamespacedName, int] = OrderedDict()
        self._backoffs: dict[BackoffKey, _BackoffState] = {}
        self._retry_heap: list[tuple[int, BackoffKey]] = []
        self._expired_backoffs: deque[tuple[int, BackoffKey]] = deque()

    @abstractmethod
    def _update_counts(self) -> None:
        """Recompute `_desired`, and clear `_has_stale_counts`."""

    @abstractmethod
    def _select_write(self, name: NamespacedName, now: int) -> PausePodWrite | None:
        """Return the write that the pod `name` needs at `now`, or None."""

    def clear_observed_pods(self) -> None:
        """Call after a relist, then call `on_pod_observed` for every pause pod."""
        self._has_stale_counts = True  # the quotas may have changed too
        self._observed.clear()
        self._names_by_uid.clear()
        self._dirty.update(dict.fromkeys(self._desired))

    def on_pod_observed(self, name: NamespacedName, observed: ObservedPausePod) -> None:
        self._names_by_uid[observed.uid], self._observed[name] = name, observed
        self._mark_dirty(name)

    def on_pod_deleted(self, uid: str) -> None:
        name = self._names_by_uid.pop(uid, None)
        if name in self._observed and self._observed[name].uid == uid:
            del self._observed[name]
            self._mark_dirty(name)

    def take_writes(self, now: int, max_in_flight: int = MAX_IN_FLIGHT) -> list[PausePodWrite]:
        """Return the writes to send at `now`. Each must be passed to `handle_response`."""
        if self._has_stale_counts:
            self._update_counts()
        while self._awaiting_watch and next(iter(self._awaiting_watch.values())) <= now:
            self._dirty[self._awaiting_watch.popitem(last=False)[0]] = None
        if self._backoffs:
            self._expire_backoffs(now)
        writes = []
        while self._dirty and len(self._in_flight) < max_in_flight:
            name = self._dirty.popitem(last=False)[0]
            if (
                name in self._in_flight
                or name in self._awaiting_watch
                or not (write := self._select_write(name, now))
            ):
                continue
            if (backoff := self._backoffs.get(_get_backoff_key(write))) and backoff.retry_at > now:
                backoff.waiting[name] = None
            else:
                self._in_flight.add(name)
                writes.append(write)
        return writes

    def get_next_retry_time(self) -> int | None:
        times = [self._retry_heap[0][0]] if self._retry_heap else []
        return min(
            [*times, next(iter(self._awaiting_watch.values()))] if self._awaiting_watch else times,
            default=None,
        )

    def handle_response(self, write: PausePodWrite, response: WriteResponse, now: int) -> None:
        name = write.pod
        self._in_flight.remove(name)
        self._dirty[name] = None
        if response.ok or response.is_conflict:
            if self._observed.get(name) == write.observed:
                self._awaiting_watch[name] = now + _WATCH_TIMEOUT
            return
        backoff = self._backoffs.setdefault(backoff_key := _get_backoff_key(write), _BackoffState())
        if backoff.retry_at <= now:
            backoff.retry_at = now + compute_backoff(backoff.failure_count, SECOND, _MAX_BACKOFF)
            backoff.failure_count += 1
            heapq.heappush(self._retry_heap, (backoff.retry_at, backoff_key))

    def _mark_dirty(self, name: NamespacedName) -> None:
        self._awaiting_watch.pop(name, None)
        self._dirty[name] = None

    def _expire_backoffs(self, now: int) -> None:
        while self._retry_heap and self._retry_heap[0][0] <= now:
            self._expired_backoffs.append(expired := heapq.heappop(self._retry_heap))
            backoff = self._backoffs[expired[1]]
            self._dirty.update(backoff.waiting)
            backoff.waiting = {}
        while self._expired_backoffs and self._expired_backoffs[0][0] + _BACKOFF_RESET_DELAY <= now:
            retry_at, backoff_key = self._expired_backoffs.popleft()
            if self._backoffs[backoff_key].retry_at == retry_at:
                del self._backoffs[backoff_key]


def filter_selected_labels(shape: Shape, labels: Labels) -> Labels:
    """Return the `labels` that `shape` selects on. Others could match the member's controller's selector."""
    inter_pod_rules = shape.peers or PeerRules()
    selectors = [
        term.selector
        for term in (*inter_pod_rules.affinity, *inter_pod_rules.anti_affinity, *inter_pod_rules.preferred)
    ]
    selectors += [spread.selector for spread in inter_pod_rules.spread]
    keys = {requirement.key for selector in selectors for requirement in selector or ()}
    return {key: value for key, value in labels.items() if key in keys}


def build_group_prefix(template: PausePodTemplate) -> GroupPrefix:
    """The prefix includes a hash of `template`, since a pod's spec is immutable."""
    digest = blake2b(msgspec.json.encode(template, order="sorted"), digest_size=5).hexdigest()
    words = re.findall("[a-z0-9]+", f"{template.app[:18]} {template.group[:12]}".lower())
    return template.namespace, PAUSE_POD_PREFIX + "-".join([*words, digest])


def build_pod_name(prefix: GroupPrefix, index: int) -> NamespacedName:
    return NamespacedName(prefix[0], f"{prefix[1]}-{index}")


def _get_backoff_key(write: PausePodWrite) -> BackoffKey:
    return (write.pod.namespace, write.pod.name.rpartition("-")[0]), type(write).__name__
