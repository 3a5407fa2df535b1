import json
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playhead.aggregates.checkpoint import compute_state_digest
from playhead.aggregates.cluster import Cluster
from playhead.client import BadInput, Client
from playhead.eventlog import snapshots
from playhead.eventlog.factory import open_log
from playhead.projections.views import NO_FILTER, VIEWS
from playhead.replay.log_position import LogPosition, parse_log_position
from tests.support.producers import build_node_added, build_pod_submitted, run_cli, run_cli_json

NOON = 1_801_396_800_000_000  # 2027-01-31T12:00Z


@pytest.mark.parametrize(
    ("texts", "position"),
    [
        (["1200", " 1,200 ", "#1200", "event 1,200"], LogPosition(event=1200)),
        (["now", "Now"], LogPosition()),
        (["90m ago", "1h30m ago", "1.5 hours ago", "1 h 30 min  AGO"], LogPosition(ago=5_400_000_000)),
        (["2027-01-31T12:00Z", "2027-01-31 12:00", "2027-01-31t13:00+01:00"], LogPosition(time=NOON)),
        (["an hour and 30 minutes ago", "1h, 30m ago"], LogPosition(ago=5_400_000_000)),
        (["2027-01-31 9:00-03:00", "2027-01-31 12:00:00 +0000 UTC"], LogPosition(time=NOON)),
        (["2027-01-31"], LogPosition(time=NOON - 12 * 3_600_000_000)),
    ],
)
def test_parse_log_position_accepts_equivalent_formats(texts, position):
    assert {parse_log_position(text) for text in texts} == {position}


@pytest.mark.parametrize(
    "text", ["", "ago", "2h", "-3", "2 months ago", "2027-02-30", "1.5", "9" * 40, "9999-12-31T23:59-05:00"]
)
def test_parse_log_position_rejects_invalid_text(text):
    with pytest.raises(BadInput, match="an event number"):
        parse_log_position(text)


PODS = st.lists(st.tuples(*(st.integers(0, top) for top in (3, 3, 90, 60))), min_size=3, max_size=15)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(PODS, st.data())
def test_get_at_event_equals_replay_to_that_event(tmp_path_factory, pods, data):
    location = tmp_path_factory.mktemp("at") / "log.db"
    lines = [
        build_pod_submitted(f"p{n}", cpu + 1, app=f"a{app}", at=at, runs_for=run_time)
        for n, (app, cpu, at, run_time) in enumerate(pods)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snapshots, "MIN_INTERVAL_EVENTS", 60)
        event_count = run_cli_json(
            "simulate", "-", "--log", location, stdin=b"\n".join([build_node_added(), *lines])
        )["events"]
    with open_log(str(location)) as log:
        assert log.snapshots.list_headers()
        records = list(log.read_commits())
    for event_number in data.draw(st.lists(st.integers(1, event_count), min_size=3, max_size=3)):
        cluster = Cluster.create_empty()
        for record in records:
            for event in record.events[: max(0, event_number - record.first + 1)]:
                cluster.now, cluster.epoch = record.timestamp, record.epoch
                cluster.apply_event(event)
        at = ("--log", location, "--at", event_number)
        for kind, view in VIEWS.items():
            assert run_cli_json("get", kind, *at) == json.loads(
                msgspec.json.encode(list(view(cluster, NO_FILTER)))
            )
        assert run_cli_json("replay", *at)["digest"] == compute_state_digest(cluster)
        assert run_cli_json("events", *at)[-1]["number"] == event_number


def test_time_positions_use_simulation_clock(tmp_path):
    log = tmp_path / "log.db"
    lines = [build_node_added(), build_pod_submitted("early", at=10), build_pod_submitted("late", at=7200)]
    run_cli("simulate", "-", "--log", log, "--until", 7200, stdin=b"\n".join(lines))
    for position in ("1h ago", "2025-01-01T00:00:10"):
        assert [pod["name"] for pod in run_cli_json("get", "pods", "--log", log, "--at", position)] == [
            "early"
        ]
        events = run_cli_json("events", "--log", log, "--at", position, "--type", "PodSubmitted")
        assert [event["pod"] for event in events] == ["early"]
    for period, pods in {
        ("--from", "1h ago"): ["late"],
        ("--from", "2025-01-01T00:00:10"): ["early", "late"],
        ("--from", "3h ago", "--to", "1h ago"): ["early"],
    }.items():
        assert [
            event["pod"] for event in run_cli_json("events", "--log", log, "--type=PodSubmitted", *period)
        ] == pods
    assert "begins later" in run_cli("get", "pods", "--log", log, "--at", "3h ago", status=1).stderr
    too_early = run_cli("replay", "--log", log, "--at", "3h ago", status=1)
    assert "begins later, at 2025-01-01T00:00:00Z" in too_early.stderr
    assert "is not in" in run_cli("events", "--log", log, "--at", 9999, status=1).stderr
    with Client(log) as client:
        assert [pod.name for pod in client.pods(at=datetime(2025, 1, 1, 1, tzinfo=UTC))] == ["early"]
        assert len(client.pods()) == 2
        assert client.why("early", at="1h ago").state == "Allocated"
