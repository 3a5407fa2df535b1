"""Event filters that depend on earlier events, in complete and pruned logs."""

import pytest

from playhead.eventlog.factory import open_log
from playhead.projections.event_stream import Selection, read_entries
from tests.support.producers import build_node_added, build_pod_submitted, build_record, run_cli, run_cli_json


@pytest.fixture(params=["whole", "pruned"])
def simulate(request, tmp_path):
    def run_simulations(earlier, later):
        log = tmp_path / "log.db"
        run_cli("simulate", "-", "--log", log, "--until", 10, stdin=b"\n".join(earlier))
        if request.param == "pruned":
            run_cli("prune", "--log", log, "--keep", 0)
        run_cli("simulate", "-", "--log", log, stdin=b"\n".join(later))
        return log

    return run_simulations


def test_queue_filter_keeps_pod_in_original_queue_when_app_id_is_reused(simulate):
    log = simulate(
        [
            build_node_added(),
            build_pod_submitted("old", app="etl", queue="a"),
            build_record("ApplicationFailed", app="etl", at=1),
            build_pod_submitted("new", app="etl", queue="b", at=2),
        ],
        [build_record("PodFinished", pod="old"), build_record("PodFinished", pod="new")],
    )
    for queue, pods in {"a": ["old"], "b": ["new"], "root": ["old", "new"]}.items():
        assert [
            e["pod"] for e in run_cli_json("events", "--log", log, "--queue", queue, "--type=PodFinished")
        ] == pods


def test_node_filter_includes_placeholder_release(simulate):
    gang = {"timeout": 60, "task_groups": [{"name": "w", "members": 2, "requests": {"cpu": 4}}]}
    log = simulate(
        [
            build_node_added("n1"),
            build_node_added("n2"),
            build_pod_submitted("p", 4, app="g", task_group="w", gang=gang),
        ],
        [build_record("PodFinished", pod="p", at=100)],
    )
    counts = [
        len(run_cli_json("events", "--log", log, "--node", n, "--type=HoldReleased")) for n in ("n1", "n2")
    ]
    assert counts == [0, 1]


def test_read_entries_does_not_wait_on_exhausted_range(simulate, monkeypatch):
    location = simulate([build_node_added()], [build_pod_submitted("p")])
    last = run_cli_json("events", "--log", location)[-1]["number"]
    with open_log(str(location)) as log:
        monkeypatch.setattr(log.recorder, "wait_for_notification", lambda *_: pytest.fail("it waited"))
        assert list(read_entries(log, Selection(after=last, last=last), wait_seconds=1)) == []
