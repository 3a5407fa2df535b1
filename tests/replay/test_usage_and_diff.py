import csv
import io
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from playhead.eventlog.factory import open_log
from playhead.events.base import SECOND
from playhead.events.cluster import Settings
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.queues import BUILT_IN_CONFIG, QueueSpec, Quota
from playhead.events.shapes import Shape
from playhead.inputs.observations import ConfigObserved, NodeDeleted, SettingsObserved
from playhead.projections.usage import compute_usage
from tests.support.producers import run_cli, store_log
from tests.support.scheduler_harness import START, SchedulerHarness, make_node, make_pod

HOUR = 3600


def run_on_log(location, *arguments, status=0):
    result = run_cli(*arguments, "--log", location, status=status)
    return result.stderr if status else result.stdout


STEPS = st.tuples(st.integers(0, 7), st.integers(0, 5), st.integers(0, 2000), st.booleans())


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(STEPS, min_size=5, max_size=20), st.integers(0, 8000), st.integers(0, 20_000))
def test_usage_equals_sum_over_intervals(tmp_path_factory, steps, start, length):
    """Pods are submitted, resized and finished; the expected value sums over every pod after every step."""
    harness, expected = SchedulerHarness(make_node("n1", cpu=8)), Counter()
    start, end = START + start * SECOND, START + (start + length) * SECOND
    for pod_index, cpu, seconds, running in [*steps, (0, 0, 30_000, False)]:
        name, team = f"p{pod_index}", f"t{pod_index % 3}"
        if cpu:
            existing_pod = harness.cluster.pods.get(name)
            node_name = existing_pod.node if existing_pod else "n1" if running else None
            harness.apply_observations(
                make_pod(name, app=team, queue=f"root.{team}", cpu=cpu, node=node_name)
            )
        else:
            harness.finish_pods(name)
        overlap = max(0, min(end, harness.now + seconds * SECOND) - max(start, harness.now))
        for item in harness.cluster.pods.values():
            if item.node and overlap:
                expected[item.app.queue_path] += (
                    item.shape.spec.requests["cpu"] / 1000 * overlap / SECOND / HOUR
                )
        harness.advance_time(seconds)
    with open_log(store_log(harness, tmp_path_factory.mktemp("usage"))) as log:
        report = compute_usage(log, "queue", start, end)
    assert {row.name: row.used["cpu"] for row in report.rows} == pytest.approx(dict(expected))
    assert report.total.used.get("cpu", 0) == pytest.approx(expected.total())


def test_usage_separates_placeholders_and_excludes_foreign_pods(tmp_path):
    gang = Gang((TaskGroup("w", 3, Shape({"cpu": 2000, "memory": 2**30})),), timeout=2 * HOUR)
    harness = SchedulerHarness(
        make_node("n1", cpu=16, memory="8Gi"),
        make_pod("other", app=None, node="n1", cpu=1),
        source="simulation",
    )
    harness.apply_observations(make_pod("driver", gang=gang, task_group="w", cpu=2, memory="1Gi", user="ann"))
    harness.advance_time(HOUR)
    harness.finish_pods("driver")
    location = store_log(harness, tmp_path)
    [row] = json.loads(run_on_log(location, "usage", "--by", "user", "-o", "json"))["rows"]
    assert row == {
        "name": "ann",
        "used": {"cpu": 2, "memory": 1, "pods": 1},
        "held": {"cpu": 4, "memory": 2, "pods": 2},
    }
    assert run_on_log(location, "usage", "--from", "30m ago").splitlines()[1].split()[:2] == [
        "root.default",
        "1.00",
    ]
    assert "before it starts" in run_on_log(location, "usage", "--from", "1m ago", "--to", "2m ago", status=1)


def test_placeholder_usage_decreases_as_members_are_allocated(tmp_path):
    gang = Gang((TaskGroup("w", 3, Shape({"cpu": 1000})),), timeout=9 * HOUR)
    harness = SchedulerHarness(make_node("n1", cpu=3), make_pod("blocker", app=None, node="n1", cpu=1))
    for n in range(3):
        harness.apply_observations(make_pod(f"w{n}", "g", gang=gang, task_group="w", cpu=1))
        harness.advance_time(HOUR)
        if not n:  # the gang has two placeholders; this frees capacity for the third
            harness.finish_pods("blocker")
            harness.advance_time(HOUR)
    with open_log(store_log(harness, tmp_path)) as log:
        totals = [compute_usage(log, "app", START + n * HOUR * SECOND, harness.now).total for n in range(4)]
    assert [(total.used["cpu"], total.held.get("cpu", 0)) for total in totals] == [
        (6, 5),
        (6, 3),
        (5, 1),
        (3, 0),
    ]


def test_usage_and_diff_escape_user_text(tmp_path):
    names = ["=1+1", "@x", " -2", '+a,"b"', "\x1b[31m\r=1"]
    harness = SchedulerHarness(
        make_node("n1", cpu=8), *(make_pod(name, cpu=1) for name in names), source="simulation"
    )
    harness.advance_time(HOUR)
    harness.finish_pods(*names)
    location = store_log(harness, tmp_path)
    header, *rows = csv.reader(io.StringIO(run_on_log(location, "usage", "--by", "app", "-o", "csv")))
    assert header[:2] == ["app", "cpu core-hours"]
    assert {row[0]: row[1] for row in rows} == dict.fromkeys(
        ["'=1+1", "'@x", "' -2", '\'+a,"b"', "\\x1b[31m\\r=1"], "1.000000"
    )
    assert "\x1b" not in run_on_log(location, "usage", "--by", "app") + run_on_log(location, "diff", 0)


def build_config_with_cpu_max(cpu):
    batch = QueueSpec("root.batch", quota=Quota(max={"cpu": cpu * 1000}))
    return replace(BUILT_IN_CONFIG, queues=(*BUILT_IN_CONFIG.queues, batch))


def test_diff_reports_transient_objects(tmp_path):
    harness = SchedulerHarness(
        make_node("n1", cpu=8),
        make_pod("old", cpu=1),
        make_pod("steady", cpu=1),
        config=build_config_with_cpu_max(4),
    )
    harness.advance_time(400)
    first = harness.cluster.position
    harness.apply_observations(
        make_node("spot", cpu=1),
        make_pod("brief", queue="root.brief", cpu=1),
        ConfigObserved(build_config_with_cpu_max(6)),
    )
    harness.finish_pods("brief", "old")
    harness.apply_observations(
        NodeDeleted("spot"),
        make_node("n1", cpu=8, cordoned=True),
        SettingsObserved(Settings(gang_timeout=60.0)),
    )
    harness.advance_time(2 * HOUR)
    assert "brief" not in harness.cluster.apps
    harness.apply_observations(make_pod("brief", cpu=1))
    location = store_log(harness, tmp_path)
    report = json.loads(run_on_log(location, "diff", first, "now", "-o", "json"))

    def summarize_changes(section, field):
        return [
            (
                item["name"],
                item["change"],
                *(f[side] for f in item["fields"] if f["field"] == field for side in ("before", "after")),
            )
            for item in report[section]
        ]

    assert summarize_changes("apps", "state") == [
        ("old", "changed", "Running", "Completed"),
        ("brief", "transient", None, "Completed"),
        ("brief", "added", None, "Accepted"),
    ]
    assert summarize_changes("nodes", "state") == [
        ("n1", "changed", "Schedulable", "Cordoned"),
        ("spot", "transient"),
    ]
    assert ("root.brief", "transient") in summarize_changes("queues", "")
    text = run_on_log(location, "diff", first)
    assert "~ root.batch  quota.max.cpu 4 -> 6\n  ~ settings    gang_timeout 900.0 -> 60.0\n" in text
    assert "earlier one first" in run_on_log(location, "diff", "now", first, status=1)
    for position in range(1, harness.cluster.position + 1):  # also inside commits
        assert "Nothing changed." in run_on_log(location, "diff", position, position)
        run_on_log(location, "diff", position)


def test_diff_summarises_changes_beyond_limit(tmp_path):
    location = store_log(
        SchedulerHarness(make_node("n1", cpu=100), *(make_pod(f"p{n}", cpu=1) for n in range(50))), tmp_path
    )
    assert "+ and 30 more (30 Starting)" in run_on_log(location, "diff", 0)
    assert "+ p49" in run_on_log(location, "diff", 0, "--limit", 0)
