"""Blocks of consecutive records, with hashes of the names in their events. A collision only costs a read."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from zlib import crc32

import msgspec

from playhead.common.errors import CorruptHistory
from playhead.eventlog.log import Log

BLOCK_EVENTS = 5000
_EVENTS_PER_RECORD = 10  # the overhead of reading a record, in events
_MAX_BISECT_KEYS = 200
_MILESTONES = ("ApplicationSubmitted", "ApplicationPlaced", "GangDeclared")


class Block(NamedTuple):
    first: int  # record versions, inclusive
    last: int
    first_event: int
    checksum: int  # CRC-32 of its last record
    keys: bytes  # sorted, four bytes each

    def contains_any_key(self, keys: set[int]) -> bool:
        block_keys = memoryview(self.keys).cast("I")
        if len(keys) > _MAX_BISECT_KEYS:
            return not keys.isdisjoint(block_keys)
        return any(
            (index := bisect_left(block_keys, key)) < len(block_keys) and block_keys[index] == key
            for key in keys
        )


def get_pod_key(name: str) -> int:
    """The key of the events and victims of the pod with id `name`, and of a submission with that name."""
    return _hash_name(name)


def get_owner_key(name: str) -> int:
    """The key of the submission of every pod whose controller is called `name`."""
    return _hash_name(f"o {name}")


def get_app_key(app: str) -> int:
    """The key of every event that has `app` as a subject."""
    return _hash_name(f"a {app}")


def get_milestone_key(app: str) -> int:
    """The key of the submission, placement, gang declaration, start and failure of `app`."""
    return _hash_name(f"m {app}")


def get_wait_index_key(queue: str, shape: int, scope: str) -> int:
    return _hash_name(_format_wait_name(queue, shape, scope))


def get_shape_key(shape: int) -> int:
    return _hash_name(f"s {shape}")


def _format_wait_name(queue: str, shape: int, scope: str) -> str:
    return f"w {queue} {shape or scope}"


def _hash_name(name: str) -> int:
    return crc32(name.encode(errors="replace"))


class _Owner(msgspec.Struct, gc=False):
    name: str


class _IndexedFields(msgspec.Struct, gc=False):
    """Decoding these fields alone is several times faster than decoding events.

    `pod` and `app` are the stored names of an event's subjects, as in `events.subjects`.
    """

    type: str
    pod: str = ""
    name: str = ""
    by: str = ""
    app: str | None = None
    reason: str = ""
    cause: str = ""
    queue: str = ""
    shape: int = 0
    scope: str | None = None
    owner: _Owner | None = None


class _Record(msgspec.Struct, gc=False):
    version: int
    first: int
    events: list[_IndexedFields]


_decode_record = msgspec.json.Decoder(_Record).decode


def build_complete_blocks(log: Log, after: int) -> Iterator[Block]:
    """Yield the blocks after the record `after`. Trailing records that do not fill a block are omitted."""
    events: list[_IndexedFields] = []
    start: _Record | None = None
    for raw in log.read_raw_records(after):
        try:
            record = _decode_record(raw)
        except msgspec.DecodeError as error:
            raise CorruptHistory(f"a record of the log is not a commit: {error}") from None
        start = start or record
        events += record.events
        if len(events) + _EVENTS_PER_RECORD * (record.version - start.version) >= BLOCK_EVENTS:
            yield Block(
                start.version, record.version, start.first, crc32(raw), _pack_keys(_collect_names(events))
            )
            events, start = [], None


def _collect_names(events: list[_IndexedFields]) -> set[str]:
    names = {event.pod for event in events}
    for event in [e for e in events if not e.pod or e.app or e.name or e.by]:
        if event.pod:
            names.add(event.name or event.by)
        elif event.scope is not None:
            names.add(_format_wait_name(event.queue, event.shape, event.scope))
        elif event.type == "ShapeDefined":
            names.add(f"s {event.shape}")
        elif event.type in _MILESTONES or event.reason or event.cause == "FirstAllocation":
            names.add(f"m {event.app}")
    names.update(f"a {app}" for app in {event.app for event in events})
    names.update(f"o {name}" for name in {event.owner.name for event in events if event.owner})
    return names


def _pack_keys(names: Iterable[str]) -> bytes:
    import numpy as np  # not imported by a query on an up-to-date index

    return np.sort(np.fromiter(map(crc32, map(str.encode, names)), np.uint32)).tobytes()
