"""Encodes commits as JSON records, and decodes records of every supported format."""

from collections.abc import Iterator
from typing import Any

import msgspec
from eventsourcing.persistence import Transcoder

from playhead.common.errors import CorruptHistory, PlayheadError
from playhead.events.commit import FORMAT, AnyEvent, Commit

MAX_RECORD_EVENTS = 4000
MAX_RECORD_BYTES = 900_000  # under a Kafka broker's default limit, before compression


encode_record = msgspec.json.Encoder().encode


class _FormatHeader(msgspec.Struct):
    format: int


class CommitTranscoder(Transcoder):
    """Each record names its format. One schema reads them all, since later formats only add to it."""

    _decoder = msgspec.json.Decoder(Commit)

    def encode(self, obj: Any) -> bytes:
        return encode_record(obj)

    def decode(self, data: bytes) -> Commit:
        try:
            try:
                commit = self._decoder.decode(data)
            except msgspec.ValidationError:  # a newer format may have unknown event types
                _check_format(msgspec.json.decode(data, type=_FormatHeader).format)
                raise
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise CorruptHistory(f"a record of the log is not a commit: {error}") from None
        _check_format(commit.format)
        return commit


decode_record = CommitTranscoder().decode


def _check_format(log_format: int) -> None:
    if log_format < 1:
        raise CorruptHistory(f"a record of the log has the invalid format {log_format}")
    if log_format > FORMAT:
        raise PlayheadError(
            f"the log has format {log_format} and this Playhead reads formats 1 to {FORMAT}: upgrade Playhead"
        )


def split_events(events: list[AnyEvent]) -> Iterator[list[AnyEvent]]:
    """Split the `events` of one commit into batches that each fit in one record."""
    for start in range(0, len(events), MAX_RECORD_EVENTS):
        batch = events[start : start + MAX_RECORD_EVENTS]
        if len(batch) > 1 and len(encode_record(batch)) > MAX_RECORD_BYTES:
            yield from split_events(batch[: len(batch) // 2])
            yield from split_events(batch[len(batch) // 2 :])
        else:
            yield batch
