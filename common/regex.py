"""Compiles user-supplied regular expressions with RE2, which has Go's syntax and matches in linear time."""

from functools import lru_cache
from typing import Any

from playhead.common.errors import BadInput

MAX_PATTERN_LENGTH = 4096


@lru_cache(maxsize=2048)
def compile_pattern(pattern: str) -> Any:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise BadInput(f"a regular expression is at most {MAX_PATTERN_LENGTH:,} characters")
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = 2**20
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").partition(":")[0]
        raise BadInput(f"not a regular expression in Go's syntax: {cause}") from None
