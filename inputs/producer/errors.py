"""Validation errors of producer records. They are stored in the log, so they never contain a value."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import msgspec
from msgspec import inspect

from playhead.common.errors import BadInput
from playhead.events.base import get_tag

_MESSAGE_WITH_PATH = re.compile(r"(.*) - at `(key` in `)?\$([\w.\[\]]*)`", re.DOTALL)
_STEP = re.compile(r"\.(\w+)|\[(?:\d{1,9}|\.\.\.)\]")
_PLAIN_KEY = re.compile(r"[\w./-]{1,64}", re.ASCII)
_ANY_KEY = "[...]"  # how msgspec writes the key of a map
_UNKNOWN_FIELD_PREFIX = "Object contains unknown field `"
_MISSING_FIELD_PREFIX = "Object missing required field `"
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class InvalidRecord(BadInput):
    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}" if field else cause)
        self.field, self.cause = field, cause


def join_field_path(field: str, key: str) -> str:
    """Append `key` to the path `field`, or `[...]` if `key` is not a plain identifier."""
    return f"{field}.{key}".lstrip(".") if _PLAIN_KEY.fullmatch(key) else field + _ANY_KEY


class _Tag(msgspec.Struct):
    type: object = None


def convert_validation_error(error: msgspec.ValidationError, record: bytes, union: Any) -> InvalidRecord:
    """Convert the msgspec `error` for `record`, which was decoded as the tagged `union`."""
    types_by_tag = {get_tag(event_type): event_type for event_type in union.__args__}
    try:
        tag = msgspec.json.decode(record, type=_Tag).type
    except msgspec.ValidationError:
        return InvalidRecord("", "not a JSON object")
    if not isinstance(tag, str) or tag not in types_by_tag:
        return InvalidRecord(
            "type", "required" if tag is None else f"unknown type; {_suggest_name(str(tag), types_by_tag)}"
        )
    match = _MESSAGE_WITH_PATH.fullmatch(str(error))
    message, in_key, path = match.groups() if match else (str(error), None, "")
    field, expected = _resolve_field_path(inspect.type_info(types_by_tag[tag]), path)
    if field.endswith(_ANY_KEY):
        field = _find_invalid_entry_path(field.removesuffix(_ANY_KEY), record, types_by_tag[tag])
    if message.startswith(_UNKNOWN_FIELD_PREFIX):
        key = message.removeprefix(_UNKNOWN_FIELD_PREFIX).removesuffix("`")
        known_names = [field.name for field in getattr(expected, "fields", ())]
        return InvalidRecord(join_field_path(field, key), f"unknown field; {_suggest_name(key, known_names)}")
    if message.startswith(_MISSING_FIELD_PREFIX):
        return InvalidRecord(
            join_field_path(field, message.removeprefix(_MISSING_FIELD_PREFIX).removesuffix("`")), "required"
        )
    if message.startswith("Invalid enum value"):
        return InvalidRecord(
            field, f"must be one of {', '.join(filter(None, getattr(expected, 'values', ())))}"
        )
    if "matching regex" in message:
        return InvalidRecord(field, "cannot contain a slash")
    if message.startswith("Expected `"):
        cause = "e" + message[1:].replace("`", "").replace("str", "string")
        return InvalidRecord(field, f"{cause} as a key" if in_key else cause)
    return InvalidRecord(field, "out of range" if "out of range" in message else "not valid")


def _resolve_field_path(expected: Any, path: str) -> tuple[str, Any]:
    """Return the longest prefix of `path` that exists in the type `expected`, and the type at its end."""
    field = ""
    for step in _STEP.finditer(path):
        if name := step[1]:
            inner = next((f.type for f in getattr(expected, "fields", ()) if f.name == name), None)
        else:
            inner = getattr(expected, "item_type", None) or getattr(expected, "value_type", None)
        if inner is None:
            break
        field += step[0]
        expected = inner.types[0] if isinstance(inner, inspect.UnionType) else inner
    return field.lstrip("."), expected


def _find_invalid_entry_path(field: str, record: bytes, event_type: type) -> str:
    """Return the path of the first invalid entry in the map at `field`."""
    parent, _, name = field.rpartition(".")
    parent_type = _resolve_field_path(inspect.type_info(event_type), f".{parent}")[1].cls
    entry_decoder = msgspec.json.Decoder(
        next(f.type for f in msgspec.structs.fields(parent_type) if f.name == name)
    )
    fragment = msgspec.Raw(record)
    try:
        for step in _STEP.finditer(f".{field}"):
            fragment = (
                _decode_object(fragment)[step[1]] if step[1] else _decode_array(fragment)[int(step[0][1:-1])]
            )
        entries = _decode_object(fragment)
    except (LookupError, msgspec.ValidationError):  # a duplicate field replaced the invalid one
        entries = {}
    for key, value in entries.items():
        try:
            entry_decoder.decode(msgspec.json.encode({key: value}))
        except msgspec.ValidationError:
            return join_field_path(field, key)
    return field + _ANY_KEY


def _suggest_name(name: str, known_names: Iterable[str]) -> str:
    names = list(known_names)
    matches = get_close_matches(name[:64], names, 1)
    return f"did you mean {matches[0]}?" if matches else f"known are {', '.join(names)}"
