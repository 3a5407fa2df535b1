"""Kubernetes quantities as integers: millicores for cpu, whole units for everything else."""

import re
from functools import lru_cache
from math import ceil

from playhead.common.errors import BadInput

Resources = dict[str, int]

# Larger amounts saturate here, so that they fit 64-bit arrays and still fit no real node.
MAX_AMOUNT = 2**62
MAX_QUANTITY_LENGTH = 64

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"([+-]?(?:\d+\.?\d*|\.\d+)) *(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]|))", re.ASCII
)


@lru_cache(maxsize=4096)
def parse_thousandths(quantity: str | int | float) -> int:
    """Return `quantity` in thousandths, rounded up as the API server does. Errors omit the value."""
    text = str(quantity).strip()
    match = _QUANTITY.fullmatch(text) if len(text) <= MAX_QUANTITY_LENGTH else None
    if match is None:
        raise BadInput("not a quantity; write it like 2, 0.5, 500m or 4Gi")
    from fractions import Fraction  # slow to import, and most commands parse no quantity

    digits, exponent, suffix = match.groups()
    scale = _BINARY.get(suffix) or Fraction(10) ** (int(exponent) if exponent else _DECIMAL[suffix])
    amount = Fraction(digits) * scale
    if amount < 0:
        raise BadInput("a quantity cannot be negative")
    return ceil(amount * 1000)


def convert_thousandths(resource: str, thousandths: int) -> int:
    return min(thousandths if resource == "cpu" else -(-thousandths // 1000), MAX_AMOUNT)


def parse_amount(resource: str, quantity: str | int | float) -> int:
    return convert_thousandths(resource, parse_thousandths(quantity))


def format_amount(resource: str, amount: int) -> str:
    """Return the shortest exact quantity for `amount`. The inverse of `parse_amount`."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and (resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")):
        units = _BINARY | {suffix: 10**power for suffix, power in _DECIMAL.items() if power >= 0}
        candidates = (f"{amount // unit}{suffix}" for suffix, unit in units.items() if amount % unit == 0)
        return min(candidates, key=len)
    return str(amount)


def format_resources(resources: Resources) -> str:
    return ", ".join(f"{name} {format_amount(name, amount)}" for name, amount in resources.items())
