"""Paginates the views. A cursor identifies the last row returned, so added or removed rows shift no page."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, islice, takewhile
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec

from playhead.aggregates.application import Pod
from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput
from playhead.projections import views
from playhead.projections.reservations import collect_reservations
from playhead.projections.views import Row, RowFilter

R = TypeVar("R")
T = TypeVar("T")

_CHUNK_SIZE = 2048
_get_event_number = attrgetter("event_number")
_ROW_BUILDERS: dict[str, Callable[[Cluster, Any], Row]] = {
    "apps": views.build_app_row,
    "pods": views.build_pod_row,
    "reservations": views.build_reservation_row,
}


class Page(msgspec.Struct, Generic[R], frozen=True):
    event: int
    time: datetime | None
    items: list[R]
    next: str | None


class Single(msgspec.Struct, Generic[R], frozen=True):
    event: int
    time: datetime | None
    item: R


class Paginator:
    """Maintains the pods of one cluster in submission order, incrementally."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._pods: list[Pod] = []
        self._ended: deque[Pod] = deque()  # `cluster.ended_pods` at the last `sync_pods`
        self._purged: set[Pod] = set()  # removed from `_pods` in batches
        self._by_name: dict[str, tuple[Pod, ...]] | None = None  # also by id; built lazily
        self.sync_pods()

    def sync_pods(self) -> None:
        """Call it after each commit."""
        ended, known = self.cluster.ended_pods, self._ended
        while known and not (ended and known[0] is ended[0]):
            self._purged.add(known.popleft())
        newly_ended = list(islice(reversed(ended), len(ended) - len(known)))
        known.extend(reversed(newly_ended))
        last_event_number = self._pods[-1].event_number if self._pods else 0
        live = takewhile(
            lambda pod: pod.event_number > last_event_number, reversed(self.cluster.pods.values())
        )
        new_pods = sorted(
            chain(live, (pod for pod in newly_ended if pod.event_number > last_event_number)),
            key=_get_event_number,
        )
        self._pods += new_pods
        self._index_pods(new_pods)
        if 8 * len(self._purged) > len(self._pods):
            self._unindex_purged_pods()
            self._pods, self._purged = self._exclude_purged_pods(self._pods), set()

    def get_page(self, kind: str, row_filter: RowFilter, cursor: str, limit: int) -> Page[Row]:
        cluster = self.cluster
        matches: Iterable[Any]
        if kind == "pods":
            pods = self._find_name_candidates(row_filter.name) if row_filter.name else self._pods
            start = bisect_right(pods, _parse_cursor(cursor), key=_get_event_number)
            matches = _filter_in_chunks(
                pods, start, lambda chunk: self._exclude_purged_pods(views.filter_pods(chunk, row_filter))
            )
        elif kind == "apps":
            apps = list(cluster.all_apps.values())
            start = bisect_right(apps, _parse_cursor(cursor), key=_get_event_number)
            matches = _filter_in_chunks(
                apps, start, lambda chunk: views.filter_apps(cluster, chunk, row_filter)
            )
        elif kind == "reservations":
            reservations = collect_reservations(cluster)
            last_key = tuple(map(_parse_cursor, cursor.split(".")))
            start = bisect_right(reservations, last_key, key=attrgetter("sort_key"))
            matches = views.filter_reservations(reservations[start:], row_filter)
        elif kind == "nodes":
            matches = views.list_nodes(cluster, row_filter, cursor)
        else:
            matches = (
                row
                for row in views.list_queues(cluster, row_filter)
                if row.name.split(".") > cursor.split(".")
            )
        items: list[Any] = list(islice(matches, limit + 1))
        next_cursor = None
        if len(items) > limit:
            items.pop()
            next_cursor = _format_cursor(kind, items[-1])
        if build_row := _ROW_BUILDERS.get(kind):
            items = [build_row(cluster, item) for item in items]
        return Page(
            cluster.position,
            views.convert_to_datetime(cluster.now) if cluster.position else None,
            items,
            next_cursor,
        )

    def get_by_name(self, kind: str, name: str) -> Page[Row]:
        """Return all rows with `name`, oldest first. A queue's descendants are excluded."""
        return self.get_page(kind, RowFilter(name), "", 1 if kind == "queues" else 2**31)

    def _find_name_candidates(self, name: str) -> list[Pod]:
        if self._by_name is None:
            self._by_name = {}
            self._index_pods(self._pods)
        keys = name, name.partition("/")[2], name.rpartition("/")[2]  # it may begin with a namespace
        return sorted({pod for key in keys for pod in self._by_name.get(key, ())}, key=_get_event_number)

    def _index_pods(self, pods: Iterable[Pod]) -> None:
        if (by_name := self._by_name) is not None:
            for pod in pods:
                for key in {pod.id, pod.name}:
                    by_name[key] = (*by_name.get(key, ()), pod)

    def _unindex_purged_pods(self) -> None:
        if (by_name := self._by_name) is not None:
            for key in {key for pod in self._purged for key in (pod.id, pod.name)}:
                if remaining := self._exclude_purged_pods(by_name.pop(key, ())):
                    by_name[key] = tuple(remaining)

    def _exclude_purged_pods(self, pods: Sequence[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod not in self._purged]


def _filter_in_chunks(
    items: list[T], start: int, filter_chunk: Callable[[list[T]], Sequence[T]]
) -> Iterator[T]:
    for first in range(start, len(items), _CHUNK_SIZE):
        yield from filter_chunk(items[first : first + _CHUNK_SIZE])


def _format_cursor(kind: str, item: Any) -> str:
    if kind == "reservations":
        return ".".join(map(str, item.sort_key))
    return str(item.event_number if kind in ("pods", "apps") else item.name)


def _parse_cursor(cursor: str) -> int:
    if cursor and not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 20):
        raise BadInput(
            "invalid `cursor`: expected the `next` value of the previous response from this endpoint"
        )
    return int(cursor or 0)
