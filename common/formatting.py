"""Formats counts, lists and durations for messages."""

from collections.abc import Sequence

_MAX_LISTED_NAMES = 3


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str]) -> str:
    if len(names) > _MAX_LISTED_NAMES + 1:
        names = [*names[:_MAX_LISTED_NAMES], f"{len(names) - _MAX_LISTED_NAMES:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def format_microseconds(microseconds: int) -> str:
    """Format `microseconds` in whole units, such as 250ms or 1h30m."""
    if microseconds < 1_000_000:
        return f"{microseconds // 1000}ms" if microseconds >= 1000 else "0s"
    return _format_two_largest_units(round(microseconds / 1_000_000))


def format_seconds(seconds: float) -> str:
    """Format `seconds` for comparison: values below one minute keep a fraction."""
    if round(seconds, 1) < 60:
        return f"{round(seconds, 3 if seconds < 1 else 1):g}s"
    return _format_two_largest_units(round(seconds))


def _format_two_largest_units(seconds: int) -> str:
    amounts = seconds // 86_400, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60
    parts = list(zip(amounts, "dhms", strict=True))
    largest_index = next(index for index, amount in enumerate(amounts) if amount)
    return "".join(f"{amount}{unit}" for amount, unit in parts[largest_index : largest_index + 2] if amount)
