"""Keeps an event that is too large to store from being applied, should the input limits miss it."""

from typing import Any

from msgspec.structs import replace

from playhead.common.errors import PlayheadError
from playhead.events import applications, gangs, pods
from playhead.events.commit import AnyEvent
from playhead.inputs.limits import (
    MAX_EVENT_BYTES,
    MAX_MESSAGE_LENGTH,
    describe_excess,
    measure_bytes,
    truncate_text,
)

# These hold only numbers, and identifiers from an earlier event. Most events are of these types.
FIXED_SIZE_EVENTS = frozenset(
    {pods.PodAllocated, pods.PodFinished, applications.ApplicationPlaced, gangs.HoldReleased}
)


class EventTooLarge(PlayheadError):
    """The event exceeds `MAX_EVENT_BYTES`, and no part of it can be left out."""


def limit_event_size(event: AnyEvent) -> AnyEvent:
    """`event`, with a long message truncated, or with only as much of a reservation as can be stored."""
    limited: Any = event
    for field in ("message", "cause"):
        if type(text := getattr(event, field, None)) is str:
            limited = replace(limited, **{field: truncate_text(text, MAX_MESSAGE_LENGTH)})
    if isinstance(event, pods.RoomReserved):
        limited = _truncate_reservation(event)
    if measure_bytes(limited) > MAX_EVENT_BYTES:
        raise EventTooLarge(f"{type(event).__name__} has {describe_excess(MAX_EVENT_BYTES, 'bytes')}")
    return limited  # type: ignore[no-any-return]


def _truncate_reservation(event: pods.RoomReserved) -> pods.RoomReserved:
    size = measure_bytes(replace(event, rooms=()))
    for index, entry in enumerate(event.rooms):
        size += measure_bytes(entry) + 1
        if size > MAX_EVENT_BYTES:
            return replace(event, rooms=event.rooms[:index])
    return event
