"""The limits on a document, and its syntax and field errors."""

import re

# Keys and list indexes, from the top of a document.
Path = tuple[str | int, ...]

MAX_JSON_BYTES = 2**30
MAX_YAML_BYTES = 2**28
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 5_000_000  # the values that alias expansion may add to one file
TOO_DEEP_MESSAGE = f"nested more than {MAX_DEPTH} levels deep"


class ParseError(Exception):
    def __init__(self, line: int, cause: str, path: Path = ()) -> None:
        self.line, self.cause, self.path = line, cause, path


class FieldError(Exception):
    def __init__(self, path: Path, cause: str) -> None:
        self.path, self.cause = path, cause


def format_path(path: Path) -> str:
    """Format `path` as in `spec.containers[0].name`. A key with special characters is quoted and escaped."""
    text = ""
    for step in path:
        if isinstance(step, int):
            text += f"[{step}]"
        else:
            text += f".{step}" if re.fullmatch(r"[\w./-]{1,320}", step) else f".{step[:80]!r}"
    return text.removeprefix(".")


def split_validation_error(error: Exception) -> tuple[Path, str]:
    """Return the path and the cause in a msgspec `error`. The path ends at a dict, as msgspec omits keys."""
    cause, _, location = str(error).partition(" - at `")
    steps = re.findall(r"\.([^.\[`]+)|\[(\d+)\]", location.partition("[...]")[0])
    return tuple(key or int(index) for key, index in steps), cause[:1].lower() + cause[1:]
