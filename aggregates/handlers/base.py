"""Types and helpers that the handler modules share."""

from collections.abc import Callable
from typing import Any, TypeVar

from playhead.aggregates.state import ClusterState
from playhead.events.base import Event

K = TypeVar("K")
V = TypeVar("V")

HandlerTable = dict[type[Event], Callable[[ClusterState, Any], None]]


def set_lru_entry(entries: dict[K, V], key: K, value: V, max_count: int) -> None:
    """Make `key` the newest entry, and evict the oldest if there are more than `max_count`."""
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > max_count:
        del entries[next(iter(entries))]
