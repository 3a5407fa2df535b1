"""`playhead prune --keep` with a wrong clock."""

import time

import pytest

from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state
from playhead.events.base import SECOND
from playhead.scheduling.scheduler import Scheduler
from tests.support.producers import run_cli, run_cli_json

START_SECONDS = 1_700_000_000
DAY_SECONDS = 86_400


def start_term_on_day(path, day):
    with open_log(str(path), create=True) as log:
        now = (START_SECONDS + day * DAY_SECONDS) * SECOND
        log.append_commits(Scheduler(rebuild_state(log)).start_term(now, "test", "producers"))


@pytest.mark.parametrize(("clock_day", "expected_day"), [(10, 4), (10_000, 4), (6, 0)])
def test_keep_counts_back_from_earlier_of_clock_and_last_commit(
    tmp_path, monkeypatch, clock_day, expected_day
):
    path, checkpoint_events = tmp_path / "log.db", {}
    for day in (0, 4, 8):
        start_term_on_day(path, day)
        checkpoint_events[day] = run_cli_json("prune", "--log", path, "--before", "1")["checkpoint"]
    start_term_on_day(path, 10)
    monkeypatch.setattr(time, "time", lambda: START_SECONDS + clock_day * DAY_SECONDS)
    assert (
        run_cli_json("prune", "--log", path, "--keep", "5d")["first_event"] == checkpoint_events[expected_day]
    )
    run_cli("verify", "--log", path)
