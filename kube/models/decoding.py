"""JSON decoders that tolerate deep nesting: the API server accepts `managedFields` 10,000 levels deep."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")
Json = bytes | msgspec.Raw

_MAX_DEPTH = 64  # deeper than any field that Playhead reads
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def build_decoder(model: type[T]) -> Callable[[Json], T]:
    """Return a decoder for `model` that accepts any nesting depth."""
    decode_strictly = msgspec.json.Decoder(model).decode

    def decode_object(data: Json) -> T:
        try:
            return decode_strictly(data)
        except RecursionError:
            return decode_strictly(_truncate_nesting(bytes(data)))

    return decode_object


def _truncate_nesting(data: bytes) -> bytes:
    """Return `data` with the objects and lists at depth _MAX_DEPTH emptied."""
    chunks, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[1]:
            depth += 1
            if depth == _MAX_DEPTH:
                chunks.append(data[start : token.end()])
        elif token[2]:
            if depth == _MAX_DEPTH:
                start = token.start()
            depth -= 1
    return b"".join((*chunks, data[start:]))
