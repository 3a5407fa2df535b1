"""Events about data that the store has lost."""

from typing import Literal

from playhead.events.base import Event, Value


class InboxFingerprint(Value, frozen=True):
    """Identifies the inbox that a position refers to."""

    checksum: int | None = None  # CRC-32 of the record just before the position, if one was read there
    log_id: str = ""  # the ids of the Kafka topics
    inbox_id: str = ""


class InboxRecordsLost(Event, frozen=True, tag="InboxRecordsLost"):
    """The inbox did not continue at `expected_position`. Reading resumes at `position`."""

    cause: Literal["Recreated", "Truncated", "Deleted", "Damaged"]
    expected_position: int
    position: int
    fingerprint: InboxFingerprint


class LogRecordsLost(Event, frozen=True, tag="LogRecordsLost"):
    """The log had reached `acknowledged_event`, but those records are missing."""

    acknowledged_event: int
    evidence: Literal["Memory", "Lease", "Snapshot", "StateTopic"]
