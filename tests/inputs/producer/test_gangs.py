import pytest

from playhead.inputs.producer.decoder import read_record
from tests.support.producers import build_node_added, build_pod_submitted, build_record
from tests.support.scheduler_harness import SchedulerHarness

WORKERS = {"name": "w", "members": 2, "requests": {"cpu": 2}}


def build_harness(*records):
    return SchedulerHarness(
        *(read_record(encoded).observation for encoded in (build_node_added(cpu=4), *records))
    )


@pytest.mark.parametrize(
    "gang", [{"task_groups": [WORKERS]}, {"min_members": 1, "min_resources": {"cpu": 4}}]
)
def test_gang_reserves_capacity_for_future_members(gang):
    harness = build_harness(build_record("ApplicationSubmitted", app="g", gang=gang))
    assert harness.get_app_state("g") == "Waiting"
    for name, app in (("g0", "g"), ("other", "other"), ("g1", "g")):
        harness.apply_observations(
            read_record(build_pod_submitted(name, 2, app=app, task_group="w")).observation
        )
    assert harness.list_allocated_pods() == ["g0", "g1"]


def test_hard_gang_declared_on_pod_fails_at_timeout():
    gang = {"task_groups": [WORKERS | {"members": 3}], "style": "Hard", "timeout": 9}
    harness = build_harness(build_pod_submitted("p", 2, app="g", task_group="w", gang=gang))
    harness.advance_time(8)
    assert harness.get_app_state("g") == "Accepted"
    harness.advance_time(2)
    assert harness.get_app_state("g") == "Failed"


@pytest.mark.parametrize(
    ("gang", "cause"),
    [
        ({}, "gang: give either"),
        ({"task_groups": [WORKERS], "min_members": 1}, "gang: give either"),
        ({"min_members": -1}, "gang.min_members: cannot be negative"),
        ({"min_members": 1, "style": "Firm"}, "gang.style"),
        ({"min_members": 1, "timeout": -1}, "gang.timeout"),
        ({"task_groups": [WORKERS] * 2}, "gang.task_groups[1].name"),
        ({"task_groups": [WORKERS | {"requests": {"cpu": "x"}}]}, "gang.task_groups[0].requests.cpu"),
        ({"task_groups": [WORKERS | {"name": "x"}]}, "task_group: the gang has no"),
    ],
)
def test_malformed_gang_is_rejected_with_cause(gang, cause):
    harness = build_harness(build_pod_submitted("p", app="g", task_group="w", gang=gang))
    assert harness.get_app_state("g") == "Rejected"
    assert cause in harness.cluster.apps["g"].message
