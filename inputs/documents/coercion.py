"""Converts parsed data to a msgspec type. A scalar is coerced to its field's type, quoted or not."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any

import msgspec
from msgspec import inspect

from playhead.common.errors import BadInput
from playhead.inputs.documents.errors import FieldError, Path, split_validation_error

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(
    ("false", "no", "off", "n"), False
)
_INTEGER = re.compile(r"([+-]?\d{1,30})(?:\.0*)?", re.ASCII)
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?", re.ASCII)
_SEQUENCE_TYPES = (inspect.ListType, inspect.VarTupleType, inspect.SetType, inspect.FrozenSetType)
_TYPO_SIMILARITY = 0.88  # "request" for "requests", but not one real Kubernetes field for another

_get_type_info = cache(inspect.type_info)


def build_validator(validate: Callable[[Any], object]) -> msgspec.Meta:
    """For `Annotated`: `validate` raises BadInput on an invalid value. Plain msgspec decoding ignores it."""
    return msgspec.Meta(extra={"validate": validate})


def build_choice_validator(*choices: str) -> msgspec.Meta:
    def validate_choice(value: str) -> None:
        if value not in choices:
            raise BadInput(f"expected one of {', '.join(filter(None, choices))}")

    return build_validator(validate_choice)


def convert_value(value: Any, target_type: Any, path: Path) -> Any:
    try:
        return msgspec.convert(_coerce_value(value, _get_type_info(target_type), path), target_type)
    except msgspec.ValidationError as error:
        inner_path, cause = split_validation_error(error)
        raise FieldError(path + inner_path, cause) from None


def _coerce_value(value: Any, type_info: inspect.Type, path: Path) -> Any:
    if isinstance(type_info, inspect.Metadata):
        value = _coerce_value(value, type_info.type, path)
        if type_info.extra and "validate" in type_info.extra:
            try:
                type_info.extra["validate"](value)
            except BadInput as error:
                raise FieldError(path, str(error)) from None
        return value
    if isinstance(type_info, inspect.UnionType):
        if value is None and type_info.includes_none:
            return None
        return _coerce_value(
            value, max(type_info.types, key=lambda member: _rank_union_member(member, value)), path
        )
    if isinstance(type_info, inspect.StructType):
        return _coerce_struct(
            _require_type(value, dict, "a mapping of keys to values", path), type_info, path
        )
    if isinstance(type_info, inspect.DictType):
        items = _require_type(value, dict, "a mapping of keys to values", path).items()
        return {key: _coerce_value(item, type_info.value_type, (*path, key)) for key, item in items}
    if isinstance(type_info, _SEQUENCE_TYPES):
        items = enumerate(_require_type(value, list, "a list", path))
        return [_coerce_value(item, type_info.item_type, (*path, index)) for index, item in items]
    return value if isinstance(type_info, inspect.AnyType) else _coerce_scalar(value, type_info, path)


def _rank_union_member(type_info: inspect.Type, value: Any) -> int:
    """Rank a union member for `value`: a matching collection type first, then str, then other scalars."""
    if isinstance(type_info, inspect.Metadata):
        return _rank_union_member(type_info.type, value)
    if isinstance(type_info, inspect.NoneType):
        return 0
    if isinstance(type_info, (inspect.StructType, inspect.DictType)):
        return 4 if isinstance(value, dict) else 1
    if isinstance(type_info, _SEQUENCE_TYPES):
        return 4 if isinstance(value, list) else 1
    return 3 if isinstance(type_info, inspect.StrType) else 2


def _require_type(value: Any, expected_type: type, description: str, path: Path) -> Any:
    if not isinstance(value, expected_type):
        raise FieldError(path, f"expected {description}")
    return value


def _coerce_struct(value: dict[str, Any], type_info: inspect.StructType, path: Path) -> dict[str, Any]:
    """Omit null fields. Reject a key that resembles a field name, even if the Struct allows unknown keys.

    Also reject a key in the class's `misplaced`, which maps keys ("*" for any) to their correct location.
    """
    fields = {field.encode_name: field.type for field in type_info.fields}
    misplaced = getattr(type_info.cls, "misplaced", {})
    result = {}
    for key, item in value.items():
        if key in fields:
            if item is not None:
                result[key] = _coerce_value(item, fields[key], (*path, key))
        elif key == type_info.tag_field:
            result[key] = item
        else:
            suggestion = _find_closest_key(
                key[:100], tuple(fields), 0.0 if type_info.forbid_unknown_fields else _TYPO_SIMILARITY
            )
            if suggestion or type_info.forbid_unknown_fields:
                raise FieldError(
                    (*path, key), f"unknown key; did you mean {suggestion}?" if suggestion else "unknown key"
                )
            if expected_location := misplaced.get(key, misplaced.get("*")):
                raise FieldError((*path, key), f"misplaced; it belongs {expected_location}")
    return result


@lru_cache(maxsize=4096)
def _find_closest_key(key: str, known_keys: tuple[str, ...], min_similarity: float) -> str | None:
    keys_by_lowercase = {name.lower(): name for name in known_keys}
    matches = get_close_matches(key.lower(), keys_by_lowercase, 1, min_similarity)
    return keys_by_lowercase[matches[0]] if matches else None


def _coerce_scalar(value: Any, type_info: inspect.Type, path: Path) -> Any:
    if isinstance(value, (dict, list)):
        raise FieldError(path, "expected a single value")
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    if isinstance(type_info, inspect.BoolType):
        return _require_type(_BOOLEANS.get(text.strip().lower()), bool, "true or false", path)
    if isinstance(type_info, inspect.IntType):
        return int(_require_type(_INTEGER.fullmatch(text.strip()), re.Match, "a whole number", path)[1])
    if isinstance(type_info, inspect.FloatType):
        return float(_require_type(_NUMBER.fullmatch(text.strip()), re.Match, "a number", path)[0])
    if isinstance(type_info, inspect.LiteralType):
        choices = {str(choice): choice for choice in type_info.values}
        if text not in choices:
            raise FieldError(path, f"expected one of {', '.join(choices)}")
        return choices[text]
    return text
