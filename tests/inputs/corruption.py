"""Shared helpers of the parsers' property tests."""

from hypothesis import HealthCheck, settings

# No time limit applies to running or generating an example.
QUICK_SETTINGS = settings(
    max_examples=120,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)


def iterate_entries(value):
    """Yield (container, key) for every entry of every list and dict in `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_entries(value[key])
