"""The requests of the pause pods that cover a gang's `minResources`."""

import pytest

from playhead.kube.controllers.min_resources import split_resources

GI, GPU = 2**30, "nvidia.com/gpu"


@pytest.mark.parametrize(
    ("total", "member_requests", "expected"),
    [
        ({}, {"cpu": 1000}, []),
        ({"cpu": 8000}, {"cpu": 1000, "memory": GI}, [({"cpu": 1000}, 8)]),
        ({"cpu": 8000, "memory": 8 * GI}, {"cpu": 4000}, [({"cpu": 4000, "memory": 4 * GI}, 2)]),
        ({"cpu": 2000}, {"cpu": 10}, [({"cpu": 1000}, 2)]),
        ({"cpu": 3000, GPU: 2}, {"cpu": 1000}, [({"cpu": 1000, GPU: 1}, 2), ({"cpu": 1000}, 1)]),
        ({GPU: 16}, {GPU: 8}, [({GPU: 8}, 2)]),
        (
            {"cpu": 2000, "hugepages-1Gi": GI},
            {},
            [({"cpu": 1000, "hugepages-1Gi": GI}, 1), ({"cpu": 1000}, 1)],
        ),
        ({"cpu": 4_000_000}, {"cpu": 1000}, [({"cpu": 4000}, 1000)]),
    ],
)
def test_requests_sum_to_total_in_whole_units(total, member_requests, expected):
    assert list(split_resources(total, member_requests)) == expected
