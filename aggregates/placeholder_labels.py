"""The placeholders of one task group share one label dict, in memory and in a checkpoint."""

from collections.abc import Iterable

from playhead.aggregates.application import Application, Placeholder
from playhead.events.base import Labels, Value
from playhead.events.gangs import RoomHeld


class SharedLabels(Value, frozen=True, array_like=True):
    labels: Labels
    event_numbers: list[int]  # of the placeholders that have `labels`


def get_placeholder_labels(app: Application, event: RoomHeld) -> Labels:
    if event.group_index is not None:
        return (app.gang.groups if app.gang else ())[event.group_index].labels
    # Format 1 repeats a group's labels in each event.
    previous = next(reversed(app.placeholders.values()), None) if event.labels else None
    return previous.labels if previous and previous.labels == event.labels else event.labels


def group_placeholders_by_labels(placeholders: Iterable[Placeholder]) -> list[SharedLabels]:
    by_content: dict[frozenset[tuple[str, str]], SharedLabels] = {}
    by_identity: dict[int, SharedLabels] = {}  # so that a shared dict is hashed once
    for placeholder in placeholders:
        if labels := placeholder.labels:
            if id(labels) not in by_identity:
                content = frozenset(labels.items())
                by_identity[id(labels)] = by_content.setdefault(content, SharedLabels(labels, []))
            by_identity[id(labels)].event_numbers.append(placeholder.event_number)
    return list(by_content.values())
