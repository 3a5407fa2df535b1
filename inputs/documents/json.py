"""Parses JSON. Numbers stay text, as in YAML, so that a version such as 1.10 keeps its spelling."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from playhead.inputs.documents.errors import MAX_DEPTH, TOO_DEEP_MESSAGE, ParseError, Path

_SEPARATORS = re.compile(r"[\s,:]*")
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|([\[{])|([\]}])')
_TO_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'[]{}"'))


class _DuplicateKeyError(Exception):
    pass


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise _DuplicateKeyError
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_build_object, parse_int=str, parse_float=str)
# msgspec also validates the syntax: `json` accepts NaN and unpaired surrogates.
_split_documents = msgspec.json.Decoder(msgspec.Raw).decode_lines


def parse_documents(data: bytes) -> list[Any]:
    """Return each top-level value in `data`. Raise ParseError if `data` is invalid."""
    try:
        documents = _split_documents(data)
    except msgspec.DecodeError as error:
        raise _convert_syntax_error(data, error) from None
    except RecursionError:
        raise _build_depth_error(data) from None
    if _is_too_deep(data):
        raise _build_depth_error(data)
    try:
        return [_DECODER.decode(str(document, "utf-8")) for document in documents]
    except _DuplicateKeyError:
        raise _build_duplicate_key_error(data.decode(), 0, ()) from None


def find_line(data: bytes, document_index: int, path: Path) -> int:
    """Return the line of the longest prefix of `path` that exists. `data` must be valid."""
    text, line_offset, offset = data.decode(), 0, 0
    for step in (document_index, *path):
        members = _iterate_members(text, offset)
        if not (member := next((member for member in members if member[0] == step), None)):
            break
        _, line_offset, value_offset = member
        if text[value_offset] not in "[{":
            break
        offset = value_offset + 1
    return text.count("\n", 0, line_offset) + 1


def _iterate_members(text: str, offset: int) -> Iterator[tuple[str | int, int, int]]:
    """Yield the key or index, the offset and the value's offset of each member of one collection.

    `offset` is just after the opening bracket, or 0 for the sequence of documents.
    """
    is_object, index = text[offset - 1 : offset] == "{", 0
    while text[(start := _skip_separators(text, offset)) : start + 1] not in ("", "]", "}"):
        step, offset = _DECODER.raw_decode(text, start) if is_object else (index, start)
        value_offset = _skip_separators(text, offset)
        yield step, start, value_offset
        offset, index = _DECODER.raw_decode(text, value_offset)[1], index + 1


def _skip_separators(text: str, offset: int) -> int:
    match = _SEPARATORS.match(text, offset)
    return match.end() if match else offset


def _build_duplicate_key_error(text: str, offset: int, path: Path) -> ParseError:
    """Descend from the collection at `offset` to its first duplicate key. `path[0]` is the document index."""
    steps, step, value_offset = set(), None, 0
    try:
        for step, start, value_offset in _iterate_members(text, offset):  # noqa: B007
            if step in steps:
                return ParseError(text.count("\n", 0, start) + 1, "the key appears twice", (*path[1:], step))
            steps.add(step)
    except _DuplicateKeyError:
        pass  # it is inside the value that was yielded last
    assert step is not None
    return _build_duplicate_key_error(text, value_offset + 1, (*path, step))


def _convert_syntax_error(data: bytes, error: msgspec.DecodeError) -> ParseError:
    cause, _, location = str(error).partition(" (byte ")
    offset = int(location.rstrip(")") or len(data.rstrip()))
    if location and data.startswith((b"//", b"/*"), offset):
        cause = "JSON has no comments; remove this one"
    return ParseError(data.count(b"\n", 0, offset) + 1, cause)


def _is_too_deep(data: bytes) -> bool:
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_TO_SQUARE_BRACKETS, _NON_STRUCTURAL_BYTES)
    brackets = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # the innermost level
    return bool(brackets)


def _build_depth_error(data: bytes) -> ParseError:
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(data):
        depth += bool(match[1]) - bool(match[2])
        if depth > MAX_DEPTH:
            return ParseError(data.count(b"\n", 0, match.start()) + 1, TOO_DEEP_MESSAGE)
    return ParseError(1, TOO_DEEP_MESSAGE)
