import random
import weakref

import pytest
import urllib3

from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state_at
from playhead.events.base import SECOND
from playhead.events.codec import decode_record
from playhead.projections import views
from playhead.projections.timeline import Timeline
from playhead.replay.maintenance.prune import prune_log
from tests.support.scheduler_harness import START, SchedulerHarness, make_node, make_pod


@pytest.fixture
def log(tmp_path):
    with open_log(str(tmp_path / "log.db"), create=True) as log:
        log.acquire_writer_epoch()
        yield log


def append_new_records(harness, log):
    log.append_commits([decode_record(record) for record in harness.records[log.read_last_version() :]])


def build_busy_harness(seconds):
    """Something changes every second."""
    rng, harness = random.Random(7), SchedulerHarness(make_node("n1", cpu="8"))
    for second in range(seconds):
        harness.advance_time(1)
        if second == 30:
            harness.apply_observations(make_node("n2", cpu="4", gpu="2"))
        elif harness.cluster.pods and rng.random() < 0.45:
            harness.finish_pods(rng.choice(list(harness.cluster.pods)))
        else:
            harness.apply_observations(make_pod(f"p{second}", queue="root.a", cpu=str(rng.randint(1, 4))))
    return harness


def test_each_point_matches_replayed_state_when_reading_is_interrupted(log):
    append_new_records(build_busy_harness(60), log)
    timeline = Timeline(log)
    assert not timeline.read_commits(lambda: True)
    partial = timeline.build_chart(points=60)
    assert (partial.complete, len(partial.waiting)) == (False, 1)
    while not timeline.read_commits(lambda: True):
        if timeline.build_chart().event % 3 == 0:
            timeline.release_state()

    chart = timeline.build_chart(START, START + 60 * SECOND, 60)
    assert chart.complete and max(chart.waiting) > 1
    for second in range(59):
        cluster = rebuild_state_at(log, time=START + second * SECOND)
        assert chart.waiting[second] == next(views.list_queues(cluster)).pending
        assert chart.resources["cpu"].used[second] == cluster.resource_registry.unpack_vector(
            cluster.queues.root.used
        ).get("cpu", 0)
    assert chart.resources["gpu"].capacity == [0] * 31 + [2] * 29


@pytest.mark.parametrize("points", [1, 7, 500])
def test_brief_peak_survives_downsampling(log, points):
    harness = SchedulerHarness(make_node("n1", cpu="8"))
    harness.advance_time(1)
    harness.apply_observations(*(make_pod(f"burst{n}", queue="root.a", cpu="1") for n in range(20)))
    harness.advance_time(0.001)
    harness.finish_pods(*(f"burst{n}" for n in range(20)))
    for n in range(40):
        harness.advance_time(100)
        harness.apply_observations(make_pod(f"p{n}", queue="root.a", cpu="1"))
        harness.advance_time(100)
        harness.finish_pods(f"p{n}")
    append_new_records(harness, log)
    timeline = Timeline(log, max_samples=16)
    timeline.read_commits()
    chart = timeline.build_chart(points=points)
    assert len(timeline._samples) <= 16
    assert (chart.waiting[0], chart.resources["cpu"].used[0]) == (12, 8000)
    assert not any(chart.waiting[points // 2 + 1 :])


def test_foreign_pods_count_as_used_and_not_as_waiting(log):
    harness = SchedulerHarness(
        make_node("n1", cpu="8"), make_pod("theirs", app=None, cpu="3", node="n1"), source="kubernetes"
    )
    harness.advance_time(10)
    harness.finish_pods("theirs")
    harness.advance_time(10)
    harness.apply_observations(make_node("n2", cpu="8"))
    append_new_records(harness, log)
    timeline = Timeline(log)
    timeline.read_commits()
    chart = timeline.build_chart(points=2)
    assert (chart.resources["cpu"].used, chart.waiting) == ([3000, 0], [0, 0])


def test_empty_log_has_empty_chart(log):
    timeline = Timeline(log)
    assert timeline.read_commits()
    assert (timeline.build_chart().first, timeline.build_chart().waiting) == (None, [])


def test_route_limits_points_and_names_invalid_parameter(log, start_ui):
    append_new_records(build_busy_harness(10), log)
    url = start_ui(log.location) + "api/v1/timeline?"
    chart = urllib3.request("GET", url + "points=5&from=2023-11-14T22:13:25Z", timeout=60).json()
    assert (chart["start"], chart["points"]) == ("2023-11-14T22:13:25Z", 5)
    for query, cause in {"points=2001": "<= 2000", "from=soon": "soon", "pionts=1": "pionts"}.items():
        response = urllib3.request("GET", url + query, timeout=60)
        assert response.status == 400 and cause in response.json()["error"]


def test_pruned_log_chart_starts_from_checkpoint(log):
    append_new_records(
        SchedulerHarness(
            make_node("n1", cpu="8"), *(make_pod(name, queue="root.a", cpu="5") for name in "abc")
        ),
        log,
    )
    assert prune_log(log, lambda _: True).dropped_events
    timeline = Timeline(log)
    timeline.read_commits()
    chart = timeline.build_chart(points=1)
    assert (chart.waiting, chart.resources["cpu"].used) == ([2], [5000])


def test_idle_timeline_releases_state(log):
    append_new_records(build_busy_harness(3), log)
    timeline = Timeline(log)
    timeline.read_commits()
    app = weakref.ref(next(app for app in timeline._accumulator.cluster.apps.values() if app.pods))
    timeline.release_state()
    assert app() is None


def test_series_count_is_limited_when_nodes_keep_offering_new_resources(log):
    harness = SchedulerHarness()
    for revision in range(6):
        harness.advance_time(1)
        resources = {f"example.com/r{revision}-{n}": 1 for n in range(100)}
        harness.apply_observations(make_node("n", cpu=revision + 1, **resources))
    append_new_records(harness, log)
    timeline = Timeline(log)
    timeline.read_commits()
    series = timeline.build_chart(points=10).resources
    assert (len(series), series["cpu"].capacity[-1]) == (512, 6000)
