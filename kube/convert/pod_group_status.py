"""The part of a Volcano PodGroup's status that Playhead writes."""

from typing import Any, NamedTuple

import msgspec

from playhead.kube.models.core import ApiStruct, Condition
from playhead.scheduling.applications.lifecycle import REJECTED_REASON


class PodGroupStatus(NamedTuple):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    rejection: str = ""  # the message of the condition whose reason is REJECTED_REASON


class _ApiStatus(ApiStruct, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[Condition, ...] = ()


def parse_group_status(value: Any) -> PodGroupStatus:
    """An absent or invalid `value` counts as an empty status."""
    try:
        status = msgspec.convert(value, _ApiStatus)
    except msgspec.ValidationError:
        return PodGroupStatus()
    messages = (condition.message for condition in status.conditions if condition.reason == REJECTED_REASON)
    return PodGroupStatus(status.phase, status.running, status.succeeded, status.failed, next(messages, ""))
