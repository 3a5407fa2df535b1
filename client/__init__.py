"""The Python API for producers and readers."""

from playhead.client.client import Client
from playhead.common.errors import BadInput, PlayheadError
from playhead.inputs.producer.schema import (
    ApplicationFailed,
    ApplicationSubmitted,
    ApplicationWithdrawn,
    Gang,
    NodeAdded,
    NodeChanged,
    NodeRemoved,
    PodFinished,
    PodSubmitted,
    ProducerEvent,
    Requirement,
    Taint,
    TaskGroup,
    Toleration,
)
from playhead.projections.event_stream import Entry, Selection

__all__ = [
    "ApplicationFailed",
    "ApplicationSubmitted",
    "ApplicationWithdrawn",
    "BadInput",
    "Client",
    "Entry",
    "Gang",
    "NodeAdded",
    "NodeChanged",
    "NodeRemoved",
    "PlayheadError",
    "PodFinished",
    "PodSubmitted",
    "ProducerEvent",
    "Requirement",
    "Selection",
    "Taint",
    "TaskGroup",
    "Toleration",
]
