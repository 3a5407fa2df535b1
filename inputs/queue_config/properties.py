"""Parsing, validation and inheritance of queue properties."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from playhead.common.durations import parse_go_duration
from playhead.events.queues import Policy
from playhead.inputs.queue_config.location import Location, quote_text

SORT_POLICY = "application.sort.policy"
_IGNORED_PROPERTIES = ("application.unschedasks.backoff", "application.unschedasks.backoff.delay")


def _parse_offset(text: str) -> int | None:
    valid = re.fullmatch(r"[+-]?[0-9]{1,20}", text) and -(2**31) <= int(text) < 2**31
    return int(text) if valid else None


class _Property(NamedTuple):
    field: str
    parse: Callable[[str], object]  # returns None for an invalid value
    expected: str


def _build_choice_property(field: str, **values_by_name: object) -> _Property:
    return _Property(
        field, lambda text: values_by_name.get(text.lower()), "one of " + ", ".join(values_by_name)
    )


_PROPERTIES = {
    SORT_POLICY: _build_choice_property("order", fifo="fifo", fair="fair", stateaware="stateaware"),
    "application.sort.priority": _build_choice_property("priority_first", enabled=True, disabled=False),
    "priority.policy": _build_choice_property("priority_fence", default=False, fence=True),
    "priority.offset": _Property("priority_offset", _parse_offset, "a whole number that fits 32 bits"),
    "preemption.policy": _build_choice_property(
        "preemption", default="default", fence="fence", disabled="disabled"
    ),
    "preemption.delay": _Property(
        "preemption_delay",
        lambda text: parse_go_duration(text) or None,
        "a positive duration such as 30s or 1h30m",
    ),
    "quota.preemption.delay": _Property(
        "quota_preemption_delay", parse_go_duration, "a duration such as 30s"
    ),
    "preemption.priority": _build_choice_property("preempt_by_priority", enabled=True, disabled=False),
}


def check_properties(properties: dict[str, str], location: Location) -> None:
    for key, text in properties.items():
        child_location = location.get_child("properties", key)
        if key in _IGNORED_PROPERTIES:
            child_location.add_warning(
                "has no effect, as pods that cannot fit are retried only when capacity is freed"
            )
        elif key not in _PROPERTIES:
            if suggestion := _find_closest_property(key[:100]):
                child_location.add_warning(
                    f"unknown property, which has no effect; did you mean {suggestion}?"
                )
        elif _PROPERTIES[key].parse(text.strip()) is None:
            if key == SORT_POLICY and text.strip():
                raise child_location.build_error(f"no such policy; expected {_PROPERTIES[key].expected}")
            child_location.add_warning(
                f"{quote_text(text)} is not {_PROPERTIES[key].expected}, so the default applies"
            )
        elif key == SORT_POLICY and text != text.strip().lower():
            child_location.add_warning(
                f"read as {text.strip().lower()}; YuniKorn falls back to fifo for this spelling"
            )
        elif key == SORT_POLICY and text == "stateaware":
            child_location.add_warning(
                "starts one application at a time, as in YuniKorn 1.5; later versions read it as fifo"
            )


@lru_cache(maxsize=1024)
def _find_closest_property(key: str) -> str | None:
    return next(iter(get_close_matches(key.lower(), _PROPERTIES, 1, 0.8)), None)


def build_policy(properties: dict[str, str]) -> Policy:
    fields: dict[str, Any] = {}
    for key, definition in _PROPERTIES.items():
        if key in properties and (value := definition.parse(properties[key].strip())) is not None:
            fields[definition.field] = value
    return Policy(**fields)


def compute_inherited_properties(properties: dict[str, str]) -> dict[str, str]:
    """Return the `properties` that a configured child inherits. Fences and offsets are reset."""
    resets = {"priority.policy": "default", "priority.offset": "0"}
    if build_policy(properties).preemption != "disabled":
        resets["preemption.policy"] = "default"
    return {key: resets.get(key, value) for key, value in properties.items()}
