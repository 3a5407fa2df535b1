"""Validates task groups, from annotations or from producers."""

from collections.abc import Iterable

from playhead.events.gangs import TaskGroup
from playhead.inputs import limits
from playhead.inputs.documents.errors import FieldError


def check_group_count(group_count: int) -> None:
    if group_count > limits.MAX_TASK_GROUPS:
        raise FieldError((), f"more than {limits.MAX_TASK_GROUPS} groups")


def validate_task_groups(groups: Iterable[TaskGroup]) -> tuple[TaskGroup, ...]:
    """Return the groups that have members; autoscaled jobs declare empty ones.

    Raise FieldError, with a path relative to the list, at the first invalid group or exceeded limit.
    """
    by_name: dict[str, TaskGroup] = {}
    resource_names: set[str] = set()
    byte_count = term_count = 0
    for index, group in enumerate(groups):
        check_group_count(index + 1)
        resource_names.update(group.shape.requests)
        if len(resource_names) > limits.MAX_REQUEST_NAMES:
            raise FieldError((), f"more than {limits.MAX_REQUEST_NAMES} kinds of resource")
        byte_count += limits.measure_bytes(group)
        if byte_count > limits.MAX_GANG_BYTES:
            raise FieldError((), limits.describe_excess(limits.MAX_GANG_BYTES, "bytes of task groups"))
        if peers := group.shape.peers:
            terms = (peers.affinity, peers.anti_affinity, peers.preferred, peers.spread)
            term_count += group.members * sum(map(len, terms))
        if term_count > limits.MAX_GANG_TERMS:
            raise FieldError(
                (), limits.describe_excess(limits.MAX_GANG_TERMS, "inter-pod terms in all members")
            )
        if excess := limits.find_label_excess(group.labels):
            raise FieldError((index, "labels"), excess)
        if not group.name:
            raise FieldError((index, "name"), "required")
        if group.name in by_name:
            raise FieldError((index, "name"), "an earlier group has the same name")
        by_name[group.name] = group
    return tuple(group for group in by_name.values() if group.members)
