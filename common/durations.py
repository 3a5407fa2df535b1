"""Parses durations in Go's syntax, such as 1h30m."""

import re
from collections.abc import Mapping

_GO_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_MAX_GO_SECONDS = 2**63 / 1e9
_MAX_LENGTH = 100
_COMPONENT = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([^0-9.]*)")


def parse_duration_with_units(text: str, units: Mapping[str, float]) -> float | None:
    """Return `text` in seconds, or None if it is invalid. `units` maps each suffix to its seconds."""
    if not 0 < len(text) <= _MAX_LENGTH or _COMPONENT.sub("", text):
        return None
    components = _COMPONENT.findall(text)
    if len(components) == 1 and components[0][1] == "" and "" in units:
        return float(text) * units[""]
    if not all(unit and unit in units for _, unit in components):
        return None
    return sum(float(amount) * units[unit] for amount, unit in components)


def parse_go_duration(text: str) -> float | None:
    """Return `text` in seconds, or None if it is negative or Go's time.ParseDuration rejects it."""
    seconds = 0.0 if text == "0" else parse_duration_with_units(text.removeprefix("+"), _GO_UNITS)
    return seconds if seconds is not None and seconds < _MAX_GO_SECONDS else None
