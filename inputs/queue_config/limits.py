"""The user and group limits of one queue."""

import re

from playhead.events.queues import UserLimit
from playhead.inputs.queue_config.location import Location, quote_text
from playhead.inputs.queue_config.schema import LimitEntry
from playhead.inputs.queue_config.values import MAX_COUNT, read_resources

_NAME_PATTERNS = {
    "users": re.compile(r"\*|[_a-zA-Z][a-zA-Z0-9:#/_.@-]*[$]?"),
    "groups": re.compile(r"\*|[_a-zA-Z][a-zA-Z0-9:_.-]*"),
}


def read_limits(entries: tuple[LimitEntry, ...], location: Location) -> tuple[UserLimit, ...]:
    limits = []
    names_by_kind: dict[str, set[str]] = {"users": set(), "groups": set()}
    for index, entry in enumerate(entries):
        child_location = location.get_child(index)
        if not entry.users and not entry.groups:
            raise child_location.build_error("a limit needs users or groups")
        for kind, names in (("users", entry.users), ("groups", entry.groups)):
            for name_index, name in enumerate(names):
                _check_name(name, kind, names_by_kind[kind], child_location.get_child(kind, name_index))
                names_by_kind[kind].add(name)
        maximum = read_resources(entry.maxresources, child_location.get_child("maxresources"))
        if maximum and not any(maximum.values()):
            raise child_location.get_child("maxresources").build_error(
                "at least one amount must be above zero"
            )
        if not maximum and not entry.maxapplications:
            raise child_location.build_error("a limit needs maxresources or maxapplications")
        max_applications = min(entry.maxapplications, MAX_COUNT)
        limits.append(UserLimit(entry.users, entry.groups, maximum, max_applications, entry.limit))
    return tuple(limits)


def _check_name(name: str, kind: str, earlier_names: set[str], location: Location) -> None:
    if not _NAME_PATTERNS[kind].fullmatch(name):
        raise location.build_error(f"{quote_text(name)} is not a valid {kind[:-1]} name")
    if name in earlier_names:
        raise location.build_error(f"{quote_text(name)} already has a limit in this queue")
    if "*" in earlier_names:
        raise location.build_error(f"no name may follow * among a queue's {kind}")
    if name == "*" and kind == "groups" and not earlier_names:
        raise location.build_error(
            "group * needs a named group before it; to limit all together, use the queue's max"
        )
