"""Values of /ws/v1 that YuniKorn's clients depend on."""

import pytest

from playhead.aggregates.checkpoint import capture_checkpoint
from playhead.aggregates.cluster import restore_cluster
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import Shape
from playhead.inputs.observations import ApplicationAborted
from playhead.inputs.queue_config.loader import read_queue_file
from playhead.projections.metrics.collector import collect_gauges, format_metrics
from playhead.projections.yunikorn.applications import render_application
from tests.support.handlers import get_yunikorn_json, get_yunikorn_response
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

PARTITION = "/partition/default"
LIMITS = b"""
partitions:
- queues:
  - name: teams
    submitacl: '*'
    queues:
    - name: ml
      limits:
      - {users: [sue], maxresources: {vcore: 2}, maxapplications: 3}
      - {users: ['*'], maxapplications: 1}
      - {groups: [dev], maxapplications: 7}
    - {name: other}
"""


def make_gang(members, **fields):
    return Gang((TaskGroup("workers", members, Shape({"cpu": 1000})),), timeout=20, **fields)


def make_member(name, gang):
    return make_pod(name, "job", cpu=1, gang=gang, task_group="workers")


def render_job(harness):
    """From a checkpoint, so that a pruned log or a snapshot gives the same."""
    cluster = restore_cluster(
        capture_checkpoint(harness.cluster), harness.cluster.version, harness.cluster.epoch
    )
    return render_application(cluster, cluster.apps["job"])


def get_placeholder_counts(harness):
    (group,) = render_job(harness)["placeholderData"]
    return group["count"], group.get("replaced", 0), group.get("timedout", 0)


def get_flagged_keys(harness, flag):
    app = render_job(harness)
    items = [*app.get("allocations", ()), *app.get("requests", ())]
    return [item["allocationKey"] for item in items if item.get(flag)]


def test_unused_placeholders_time_out_and_replaced_ones_stay_counted():
    harness, gang = SchedulerHarness(make_node("n1", cpu=8)), make_gang(3)
    harness.apply_observations(make_member("a", gang))
    harness.apply_observations(make_member("b", gang))
    assert get_flagged_keys(harness, "placeholderUsed") == ["a", "b"]
    assert get_placeholder_counts(harness) == (3, 2, 0)
    harness.finish_pods("a")
    assert get_placeholder_counts(harness) == (3, 2, 0)
    harness.advance_time(21)
    assert get_placeholder_counts(harness) == (3, 2, 1)
    harness.apply_observations(make_member("late", gang))
    assert harness.get_pod_node("late") == "n1"
    assert get_placeholder_counts(harness) == (3, 2, 1)
    assert get_flagged_keys(harness, "placeholderUsed") == ["b"]


@pytest.mark.parametrize(("hard", "state"), [(False, "Running"), (True, "Failed")])
def test_gang_timeout_counts_every_placeholder_as_timed_out(hard, state):
    harness = SchedulerHarness(make_node("n1", cpu=3), make_pod("foreign", None, node="n1", cpu=1))
    harness.apply_observations(make_member("a", make_gang(3, hard=hard)))
    assert get_placeholder_counts(harness) == (3, 0, 0)
    harness.advance_time(21)
    assert render_job(harness)["applicationState"] == state
    assert get_placeholder_counts(harness) == (3, 0, 3)
    assert get_flagged_keys(harness, "placeholderUsed") == []


def test_originator_is_first_pod_and_does_not_pass_to_another():
    harness = SchedulerHarness()
    harness.apply_observations(make_pod("driver", "job", cpu=1), make_pod("executor", "job", cpu=1))
    assert get_flagged_keys(harness, "originator") == ["driver"]
    harness.apply_observations(make_node("n1", cpu=2))
    harness.finish_pods("executor")
    harness.restart_scheduler()
    assert get_flagged_keys(harness, "originator") == ["driver"]
    harness.apply_observations(make_pod("executor-2", "job", cpu=1))
    harness.finish_pods("driver")
    assert get_flagged_keys(harness, "originator") == []


def test_max_request_priority_is_min_int32_with_nothing_pending():
    harness = SchedulerHarness(make_node("n1", cpu=1), make_pod("a", "job", cpu=1))
    assert render_job(harness)["maxRequestPriority"] == -(2**31)
    harness.apply_observations(make_pod("b", "job", cpu=1, shape={"priority": -5}))
    assert render_job(harness)["maxRequestPriority"] == -5


def test_partition_counts_ended_applications():
    harness = SchedulerHarness(
        make_node("n1", cpu=4), *(make_pod(name, cpu=1) for name in ("done", "aborted", "live"))
    )
    harness.apply_observations(
        make_pod("rejected", queue="root.not valid"), ApplicationAborted("aborted", "enough")
    )
    harness.finish_pods("done")
    harness.advance_time(31)
    (partition,) = get_yunikorn_json(harness.cluster, "/partitions")
    assert partition["applications"] == {"Completed": 1, "Failed": 1, "Rejected": 1, "Running": 1, "total": 4}


def test_node_utilization_excludes_other_schedulers_pods():
    harness = SchedulerHarness(
        make_node("n1", cpu=10), make_pod("foreign", None, node="n1", cpu=6), make_pod("own", cpu="2050m")
    )
    (partition,) = get_yunikorn_json(harness.cluster, "/scheduler/node-utilizations")
    (vcore,) = partition["utilizations"]
    # YuniKorn rounds 20.5% down in the REST API, and not in the metric.
    assert [entry["bucketName"] for entry in vcore["utilization"] if "nodeNames" in entry] == ["10-20%"]
    assert b'vcore_node_usage_total{range="(20%,30%]"} 1.0' in format_metrics(collect_gauges(harness.cluster))


@pytest.mark.parametrize(
    ("kind", "name", "limit"),
    [
        ("user", "sue", {"maxResources": {"vcore": 2000}, "maxApplications": 3}),
        ("group", "dev", {"maxApplications": 7}),
    ],
)
def test_idle_user_or_group_with_limit_has_usage(kind, name, limit):
    cluster = SchedulerHarness(config=read_queue_file(LIMITS, "queues.yaml").config).cluster
    teams = {"queuePath": "root.teams", "children": [{"queuePath": "root.teams.ml", **limit}]}
    expected = {f"{kind}Name": name, "queues": {"queuePath": "root", "children": [teams]}}
    assert get_yunikorn_json(cluster, f"{PARTITION}/usage/{kind}/{name}") == expected
    assert get_yunikorn_json(cluster, f"{PARTITION}/usage/{kind}s") == [expected]
    assert get_yunikorn_response(cluster, f"{PARTITION}/usage/{kind}/unnamed").status == 404
