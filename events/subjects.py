"""The pod, application, node and queue that an event is about.

An event names them in the stored fields `pod`, `app`, `node` and `queue`. Projections derive their sets of
event types from `POD_EVENTS` and `APP_EVENTS`, so that a new event is included unless it is excluded by name.
"""

from operator import attrgetter
from typing import get_args

import msgspec

from playhead.events.base import Event
from playhead.events.commit import AnyEvent
from playhead.events.queues import QueueCreated


class EventSubjects(msgspec.Struct, frozen=True, gc=False):
    """Each is empty unless the event itself names it: `PodAllocated` has no `app`."""

    pod: str = ""
    app: str = ""
    node: str = ""
    queue: str = ""


def _find_subject_paths(event_type: type[Event]) -> dict[str, str]:
    """Map each subject of `event_type` to the attribute path that holds it."""
    if event_type is QueueCreated:
        return {"queue": "spec.path"}
    fields = zip(event_type.__struct_encode_fields__, event_type.__struct_fields__, strict=True)
    return {stored_name: attribute for stored_name, attribute in fields if stored_name in _SUBJECTS}


_SUBJECTS = EventSubjects.__struct_fields__
_PATHS = {event_type: _find_subject_paths(event_type) for event_type in get_args(AnyEvent)}
_GETTERS = {
    event_type: [attrgetter(paths[subject]) if subject in paths else None for subject in _SUBJECTS]
    for event_type, paths in _PATHS.items()
}

POD_EVENTS: frozenset[type[Event]] = frozenset(key for key, paths in _PATHS.items() if "pod" in paths)
APP_EVENTS: frozenset[type[Event]] = frozenset(key for key, paths in _PATHS.items() if "app" in paths)


def get_event_subjects(event: AnyEvent) -> EventSubjects:
    get_pod, get_app, get_node, get_queue = _GETTERS[type(event)]
    return EventSubjects(
        get_pod(event) if get_pod else "",
        (get_app(event) or "") if get_app else "",  # None for another scheduler's pod
        get_node(event) if get_node else "",
        get_queue(event) if get_queue else "",
    )
