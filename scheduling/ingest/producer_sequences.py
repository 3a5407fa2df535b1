"""Deduplicates producers' events by `seq`, and detects a `seq` that is reused for different content."""

from bisect import bisect_right
from functools import cache
from typing import Any
from zlib import crc32

import msgspec
from msgspec.structs import replace

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.record_digests import merge_runs
from playhead.events.cluster import DIGEST_BYTES, DigestRun, InboxRead
from playhead.events.store import InboxFingerprint
from playhead.inputs.producer.errors import InvalidRecord
from playhead.inputs.producer.schema import Gang, ProducerEvent

MAX_SEQ_RANGES = 256
SEQ_CONFLICT = (
    "this producer has used this number for a different event; "
    "send it under a new number, as resume=True and `emit --resume` do"
)

Ranges = list[tuple[int, int]]

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class SequenceBatch:
    """The sequence numbers used since the last `InboxRead`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.ranges_by_producer: dict[str, Ranges] = {}
        self._digests: dict[str, dict[int, bytes]] = {}

    def add_record(self, producer: str, seq: int, content: ProducerEvent | bytes) -> bool:
        """Return whether `seq` is new. Raises Refusal if it was used for other `content`.

        `content` is the record itself if that is invalid.
        """
        ranges = self.ranges_by_producer.get(producer)
        if ranges is None:
            ranges = self.ranges_by_producer[producer] = list(self._cluster.producers.get(producer, ()))
            self._digests[producer] = {}
        data = content if type(content) is bytes else _encode_sorted(_reset_defaults(content))
        digest, digests = crc32(data).to_bytes(DIGEST_BYTES, "big"), self._digests[producer]
        if ranges and ranges[-1][1] + 1 == seq:
            ranges[-1], digests[seq] = (ranges[-1][0], seq), digest
            return True
        if known := digests.get(seq) or self._cluster.record_digests.get_digest(producer, seq):
            if known != digest:
                raise InvalidRecord("seq", SEQ_CONFLICT)
            return False
        if is_new := _add_seq(ranges, seq):
            digests[seq] = digest
        return is_new

    def build_event(self, position: int, fingerprint: InboxFingerprint | None = None) -> InboxRead:
        return InboxRead(
            position,
            {producer: tuple(ranges) for producer, ranges in self.ranges_by_producer.items()},
            fingerprint=fingerprint,
            digests={producer: _build_runs(new) for producer, new in self._digests.items() if new},
        )


def _build_runs(digests: dict[int, bytes]) -> list[DigestRun]:
    first_seq = min(digests)
    if list(digests) == list(range(first_seq, first_seq + len(digests))):  # the usual order needs no sort
        return [(first_seq, b"".join(digests.values()))]
    return merge_runs(digests.items())


def _reset_defaults(value: Any) -> Any:
    """Make each field of `value` that equals its default identical to it, so that `omit_defaults` omits it.

    A digest then depends neither on defaults that a record spells out, nor on fields that are added later.
    """
    struct_type: type = type(value)
    for name, default in _list_fields_to_reset(struct_type):
        if (item := getattr(value, name)) is default:
            continue
        if item == default:
            value = replace(value, **{name: default})
        elif isinstance(item, msgspec.Struct):
            value = replace(value, **{name: _reset_defaults(item)})
    return value


@cache
def _list_fields_to_reset(struct_type: type[msgspec.Struct]) -> list[tuple[str, object]]:
    """The other defaults are empty or singletons, which `omit_defaults` recognizes after decoding too."""
    return [
        (field.name, field.default)
        for field in msgspec.structs.fields(struct_type)
        if (isinstance(field.default, str) and field.default) or field.type in (float, Gang | None)
    ]


def _add_seq(ranges: Ranges, seq: int) -> bool:
    """Add `seq` to the sorted `ranges`. Return whether it was new."""
    start = stop = bisect_right(ranges, seq, key=lambda used_range: used_range[0])
    if start and ranges[start - 1][1] >= seq:
        return False
    low = high = seq
    if start and ranges[start - 1][1] + 1 == seq:
        start -= 1
        low = ranges[start][0]
    if stop < len(ranges) and ranges[stop][0] - 1 == seq:
        high = ranges[stop][1]
        stop += 1
    ranges[start:stop] = [(low, high)]
    if len(ranges) > MAX_SEQ_RANGES:
        del ranges[0]  # closing a gap instead would drop an event that is only late
    return True
