"""Reads YAML and JSON files. Every error is a BadInput that names the file, line and field."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from playhead.common.encoding import strip_bom
from playhead.common.errors import BadInput
from playhead.inputs.documents import json
from playhead.inputs.documents.coercion import convert_value
from playhead.inputs.documents.errors import (
    MAX_JSON_BYTES,
    MAX_YAML_BYTES,
    FieldError,
    ParseError,
    Path,
    format_path,
)

T = TypeVar("T")

_Parser = tuple[Callable[[bytes], list[Any]], Callable[[bytes, int, Path], int]]

# Brackets followed by a quote or a closing bracket, or a comment. `{name: a}` is YAML's flow style.
_JSON_START = re.compile(rb'\s*+(?:[\[{][\s\[{]*+["\]}]|[\s\[{]*+/[/*])')


@dataclass(frozen=True, slots=True)
class Document:
    """A document, or a part of one.

    `data` holds dicts, lists, None and strings; from JSON also booleans. It must not be mutated, since an
    alias shares the data of its anchor.
    """

    data: Any
    filename: str
    line_finder: Callable[[Path], int] = field(repr=False)  # parses the text again; use only for errors
    path: Path = ()

    def get_child(self, *path: str | int) -> "Document":
        """Return the part at `path`. Its `data` is None if `path` does not exist."""
        data = self.data
        for step in path:
            if isinstance(step, int):
                data = data[step] if isinstance(data, list) and step < len(data) else None
            else:
                data = data.get(step) if isinstance(data, dict) else None
        return Document(data, self.filename, self.line_finder, self.path + path)

    def convert_to(self, target_type: type[T]) -> T:
        """Convert `data` to a msgspec type. `2` and `"2"` are equivalent, and a null field is omitted."""
        try:
            value: T = convert_value(self.data, target_type, ())
        except FieldError as error:
            raise self.build_error(error.cause, *error.path) from None
        return value

    def find_line(self, *path: str | int) -> int:
        """Return the line of the longest prefix of `path` that exists."""
        return self.line_finder(self.path + path)

    def build_error(self, cause: str, *path: str | int) -> BadInput:
        return _build_bad_input(self.filename, ParseError(self.find_line(*path), cause, self.path + path))


def read_documents(data: bytes, filename: str, line_offset: int = 0) -> list[Document]:
    """Return the non-empty documents in the UTF-8 `data`. `line_offset` is added to line numbers."""
    if len(data) > MAX_JSON_BYTES:
        raise BadInput(f"{filename}: larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
    data = b"\n" * line_offset + strip_bom(data)
    try:
        _check_utf8(data)
        parse_documents, find_line = _select_parser(data, filename)
        values = parse_documents(data)
    except ParseError as error:
        raise _build_bad_input(filename, error) from None
    return [
        Document(value, filename, partial(find_line, data, index))
        for index, value in enumerate(values)
        if value is not None
    ]


def is_json(data: bytes, filename: str = "") -> bool:
    """Return True if `data` starts as JSON does, has no `---` line, and `filename` has no YAML extension."""
    if filename.lower().endswith((".yaml", ".yml")):
        return False
    return bool(_JSON_START.match(data)) and b"\n---" not in data


def _select_parser(data: bytes, filename: str) -> _Parser:
    if is_json(data, filename):
        return json.parse_documents, json.find_line
    if len(data) > MAX_YAML_BYTES:
        raise ParseError(1, f"larger than the limit of {MAX_YAML_BYTES >> 20} MiB for YAML; use JSON")
    from playhead.inputs.documents import yaml  # imported here to keep start-up fast

    return yaml.parse_documents, yaml.find_line


def _check_utf8(data: bytes) -> None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise ParseError(data.count(b"\n", 0, error.start) + 1, "not UTF-8 text; save it as UTF-8") from None


def _build_bad_input(filename: str, error: ParseError) -> BadInput:
    prefix = f"{format_path(error.path)}: " if error.path else ""
    return BadInput(f"{filename}, line {error.line}: {prefix}{error.cause}")
