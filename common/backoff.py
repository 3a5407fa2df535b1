"""Exponential back-off."""

from typing import TypeVar

Delay = TypeVar("Delay", int, float)

_MAX_DOUBLINGS = 62  # bounds the cost, and keeps a float finite


def compute_backoff(failure_count: int, initial: Delay, maximum: Delay) -> Delay:
    """Return `initial` doubled `failure_count` times, capped at `maximum`. Both have the same unit.

    `failure_count` is the number of consecutive failures before this one, so 0 gives `initial`.
    """
    return min(initial * (1 << min(failure_count, _MAX_DOUBLINGS)), maximum)
