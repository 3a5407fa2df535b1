"""Converts a producer's gang. An invalid one is marked `malformed`, which rejects its application."""

from playhead.events.gangs import Gang, TaskGroup
from playhead.inputs.documents.errors import FieldError, format_path
from playhead.inputs.gang_validation import validate_task_groups
from playhead.inputs.producer import schema
from playhead.inputs.producer.errors import InvalidRecord
from playhead.inputs.producer.shapes import build_shape, parse_requests


def convert_gang(declared: schema.Gang | None, priority: int = 0, pod_group_name: str = "") -> Gang | None:
    if declared is None:
        return None
    try:
        return _build_gang(declared, priority, pod_group_name)
    except InvalidRecord as error:
        return Gang(malformed=f"{error.field}: {error.cause}")


def _build_gang(declared: schema.Gang, priority: int, pod_group_name: str) -> Gang | None:
    style = ("Soft" if declared.timeout else "Strict") if declared.style is None else declared.style
    if style not in ("Strict", "Hard", "Soft"):
        raise InvalidRecord("gang.style", "expected Strict, Hard or Soft")
    if not 0 <= declared.timeout <= schema.MAX_SECONDS:
        raise InvalidRecord("gang.timeout", f"expected 0 to {schema.MAX_SECONDS:,} seconds")
    hard, strict, timeout = style == "Hard", style == "Strict", float(declared.timeout)
    if bool(declared.task_groups) == (declared.min_members is not None or bool(declared.min_resources)):
        raise InvalidRecord("gang", "give either task_groups, or min_members and min_resources")
    if not declared.task_groups:
        members = _require_non_negative("gang.min_members", declared.min_members or 0)
        resources = parse_requests("gang.min_resources", declared.min_resources.items())
        return Gang((), members, resources, hard, timeout, strict=strict)
    groups = [_build_task_group(index, group, priority) for index, group in enumerate(declared.task_groups)]
    try:
        nonempty_groups = validate_task_groups(groups)
    except FieldError as error:
        raise InvalidRecord(format_path(("gang", "task_groups", *error.path)), error.cause) from None
    if pod_group_name and all(group.name != pod_group_name for group in groups):
        raise InvalidRecord("task_group", "the gang has no task group of this name")
    return Gang(nonempty_groups, hard=hard, timeout=timeout, strict=strict) if nonempty_groups else None


def _build_task_group(index: int, group: schema.TaskGroup, priority: int) -> TaskGroup:
    try:
        return TaskGroup(
            group.name,
            _require_non_negative("members", group.members),
            build_shape(group, priority),
            group.labels,
        )
    except InvalidRecord as error:
        raise InvalidRecord(f"gang.task_groups[{index}].{error.field}", error.cause) from None


def _require_non_negative(field: str, count: int) -> int:
    if count < 0:
        raise InvalidRecord(field, "cannot be negative")
    return count
