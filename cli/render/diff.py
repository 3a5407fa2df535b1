"""Formats a diff as lines of text."""

from collections import Counter
from collections.abc import Iterator

from playhead.replay.diff import Diff, FieldChange, ObjectChange

_CHANGE_SYMBOLS = {"added": "+", "removed": "-", "changed": "~", "transient": "*"}
_CHANGE_LABELS = {"transient": "came and went"}


def format_diff(diff: Diff, limit: int) -> list[str]:
    start, end = (
        f"event {at.event} ({at.time:%F %T} UTC)" if at.event else "the start"
        for at in (diff.start, diff.end)
    )
    lines = [
        *_format_section("Configuration", diff.configuration, 0),
        *_format_section("Nodes", diff.nodes, limit),
        *_format_section("Queues", diff.queues, limit),
        *_format_section("Applications", diff.apps, limit),
    ]
    return [f"From {start} to {end}", *(lines or ["Nothing changed."])]


def _format_section(title: str, changes: list[ObjectChange], limit: int) -> Iterator[str]:
    if not changes:
        return
    changes_by_kind = {
        kind: group
        for kind in _CHANGE_SYMBOLS
        if (group := [change for change in changes if change.change == kind])
    }
    yield ""
    yield f"{title}: " + ", ".join(
        f"{len(group):,} {_CHANGE_LABELS.get(kind, kind)}" for kind, group in changes_by_kind.items()
    )
    for kind, group in changes_by_kind.items():
        listed = group[: limit or None]
        width = min(max(len(change.name) for change in listed), 48)
        for change in listed:
            details = (
                ""
                if kind == "removed"
                else ", ".join(filter(None, (_format_field_change(f, kind) for f in change.fields)))
            )
            yield f"  {_CHANGE_SYMBOLS[kind]} {change.name:<{width}}  {details}".rstrip()
        if omitted := group[len(listed) :]:
            states = Counter(
                field.after for change in omitted for field in change.fields if field.field == "state"
            )
            state_counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common() if state)
            more = f"{len(omitted):,} more ({state_counts})" if state_counts else f"{len(omitted):,} more"
            yield f"  {_CHANGE_SYMBOLS[kind]} and {more}; --limit 0 lists all"


def _format_field_change(field: FieldChange, kind: str) -> str:
    if kind == "changed" and field.field != "new_pods":
        absent = 0 if field.field.partition(".")[0] in ("pending", "running", "used") else None
        before, after = (absent if value is None else value for value in (field.before, field.after))
        return f"{field.field} {_format_value(before)} -> {_format_value(after)}"
    # A new queue's policy only repeats its defaults and its properties.
    return (
        f"{field.field} {_format_value(field.after)}"
        if field.after and not field.field.startswith("policy.")
        else ""
    )


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{' '.join(value)}]"
    return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value) or '""'
