"""Decodes a record's `producer` and `seq` alone, since its other fields may be invalid."""

import msgspec

from playhead.inputs.producer.schema import Name, Seq


class _ProducerSequence(msgspec.Struct):
    producer: Name
    seq: Seq


_decode_sequence = msgspec.json.Decoder(_ProducerSequence).decode


def read_producer_sequence(record: bytes) -> tuple[str, int] | tuple[None, None]:
    """Return the `producer` and `seq` of `record`, or (None, None) unless both are valid."""
    try:
        sequence = _decode_sequence(record)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None, None
    return sequence.producer, sequence.seq
