"""Splits the part of a gang's `minResources` that no member requests into the requests of pause pods."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise

from playhead.common.errors import BadInput
from playhead.common.quantities import Resources, parse_amount
from playhead.kube.controllers.placeholder_limits import MAX_PAUSE_PODS_PER_GANG

# With smaller pods, an autoscaler would add nodes for their number rather than for their requests.
_MIN_POD_SIZE = {"cpu": parse_amount("cpu", "1"), "memory": parse_amount("memory", "4Gi")}


def split_resources(total: Mapping[str, int], member_requests: Resources) -> Iterator[tuple[Resources, int]]:
    """Yield requests and pod counts that sum to `total`, in pods of about the size of `member_requests`."""
    # Amounts are split in whole units, since the API server rejects a fraction of a device.
    units = {name: _get_unit(name) for name in total if name != "pods"}
    unit_counts = {name: -(-total[name] // unit) for name, unit in units.items()}
    pod_count = 1
    for name, unit in units.items():
        default_size = unit if "/" in name else total[name]
        size = max(member_requests.get(name, 0), _MIN_POD_SIZE.get(name, 0)) or default_size
        pod_count = max(pod_count, min(-(-total[name] // size), MAX_PAUSE_PODS_PER_GANG))
    # For each resource, the first `unit_count % pod_count` pods get one unit more.
    boundaries = sorted({0, pod_count, *(count % pod_count for count in unit_counts.values())})
    for start, end in pairwise(boundaries):
        requests = {
            name: amount
            for name, count in sorted(unit_counts.items())
            if (amount := (count // pod_count + (start < count % pod_count)) * units[name])
        }
        if requests:
            yield requests, end - start


def _get_unit(name: str) -> int:
    if name.startswith("hugepages-"):
        with suppress(BadInput):
            return max(1, parse_amount("memory", name.removeprefix("hugepages-")))
    return 1 if name == "cpu" else parse_amount(name, "1")
