"""Leaders in this process, on system clocks that are wrong."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest

from playhead.aggregates.checkpoint import capture_checkpoint
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state
from playhead.events.base import SECOND
from playhead.events.cluster import TermStarted
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import Shape
from playhead.projections.usage import compute_usage
from playhead.replay.maintenance.verify import verify_log
from playhead.replay.whatif.trace import TracePod
from playhead.replay.whatif.trace_reader import read_trace
from playhead.service import clock as clock_module
from playhead.service.clock import Clock
from playhead.service.config.manager import ConfigManager
from playhead.service.scheduler.leader import Leader
from playhead.service.sources.producers import ProducerSource
from tests.support.producers import (
    build_node_added,
    build_pod_submitted,
    build_record,
    send_records,
    store_log,
)
from tests.support.scheduler_harness import START, SchedulerHarness, make_node, make_pod

MINUTE, HOUR, DAY, YEAR = 60, 3600, 86_400, 365 * 86_400


class VirtualTime:
    """Replaces the module `time` under `Clock`. It moves only when a test moves it."""

    def __init__(self):
        self.elapsed = 0  # seconds
        self.error = 0  # of the system clock

    def monotonic_ns(self):
        return self.elapsed * 10**9

    def time_ns(self):
        return START * 1000 + (self.elapsed + self.error) * 10**9


@pytest.fixture
def virtual_machine(monkeypatch, tmp_path):
    virtual_time = VirtualTime()
    monkeypatch.setattr(clock_module, "time", virtual_time)
    monkeypatch.setattr("playhead.service.scheduler.leader._POLL_SECONDS", 0.01)
    monkeypatch.setattr("playhead.service.scheduler.leader._RETRY_SECONDS", 0.01)
    monkeypatch.setattr("playhead.service.sources.producers._MAX_READ_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr("playhead.eventlog.lease.elector.HEARTBEAT_INTERVAL_SECONDS", 0.02)
    virtual_time.location = str(tmp_path / "log.db")
    send_records(virtual_time.location, build_node_added(), build_pod_submitted("a", app="app"))
    return virtual_time


async def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        await asyncio.sleep(0.01)


@asynccontextmanager
async def run_process(machine, role="leader"):
    clock, config_manager = Clock(), ConfigManager()
    config_manager.use_recorded_config()
    leader = Leader(machine.location, ProducerSource(config_manager, clock), clock, config_manager, [])
    task = asyncio.create_task(leader.run_forever())
    try:
        await wait_until(lambda: task.done() or (leader.is_ready and leader.role == role))
        yield SimpleNamespace(leader=leader, task=task)
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def read_state(machine):
    with open_log(machine.location) as log:
        return rebuild_state(log)


async def submit_record(machine, data):
    """Returns the state once the leader has read `data`."""
    with open_log(machine.location) as log:
        log.inbox.send_records([data])
        end = log.inbox.read_position_range().stop
    await wait_until(lambda: read_state(machine).inbox_position == end)
    return read_state(machine)


async def finish_pod(machine):
    """Returns the seconds that the pod is billed for, and the time of its end in seconds from START."""
    now = (await submit_record(machine, build_record("PodFinished", pod="a"))).now
    with open_log(machine.location) as log:
        assert verify_log(log).faults == []
        return round(compute_usage(log, "app", None, now).total.used["cpu"] * HOUR), round(
            (now - START) / SECOND
        )


async def assert_still_starting(machine):
    """The application's timeout in Starting is 5 minutes."""
    assert (await submit_record(machine, build_node_added())).apps["app"].state == "Starting"


def test_brief_forward_jump_changes_no_time_timer_or_usage(virtual_machine, caplog):
    async def run_scenario():
        async with run_process(virtual_machine):
            virtual_machine.error, virtual_machine.elapsed = YEAR, 1
            await assert_still_starting(virtual_machine)
            await wait_until(lambda: "ahead of the log's time by 365 days" in caplog.text)
            virtual_machine.error, virtual_machine.elapsed = 0, 15
            assert await finish_pod(virtual_machine) == (15, 15)

    asyncio.run(run_scenario())


def test_lasting_forward_step_is_followed_but_not_counted(virtual_machine, caplog):
    """A machine that wakes from suspension sees the same."""

    async def run_scenario():
        async with run_process(virtual_machine):
            virtual_machine.error = 8 * HOUR
            await assert_still_starting(virtual_machine)
            await wait_until(lambda: "ahead of the log's time" in caplog.text)
            virtual_machine.elapsed = 100
            await wait_until(lambda: "stepped the log's time forward by 8:00:00" in caplog.text)
            await assert_still_starting(virtual_machine)
            virtual_machine.elapsed = 301
            await wait_until(lambda: read_state(virtual_machine).apps["app"].state == "Running")
            assert await finish_pod(virtual_machine) == (301, 8 * HOUR + 301)

    asyncio.run(run_scenario())


def test_log_ahead_of_system_clock_is_reported_and_keeps_durations_over_restart(virtual_machine, caplog):
    async def run_scenario():
        virtual_machine.error = YEAR
        async with run_process(virtual_machine):
            virtual_machine.error, virtual_machine.elapsed = 0, 100
            await assert_still_starting(virtual_machine)
        async with run_process(virtual_machine):
            virtual_machine.elapsed = 150
            assert await finish_pod(virtual_machine) == (150, YEAR + 150)
        assert "behind the log's time by 365 days" in caplog.text

    asyncio.run(run_scenario())


@pytest.mark.parametrize(
    ("idle_time", "downtime", "error"), [(10, 0, YEAR), (10, 0, -YEAR), (10, DAY, 0), (30 * DAY, HOUR, 0)]
)
def test_restart_counts_idle_time_and_downtime_but_no_clock_error(
    virtual_machine, idle_time, downtime, error
):
    async def run_scenario():
        async with run_process(virtual_machine):
            virtual_machine.elapsed = min(idle_time, HOUR)
            await submit_record(virtual_machine, build_node_added())
            virtual_machine.elapsed = idle_time
        virtual_machine.elapsed, virtual_machine.error = idle_time + downtime, error
        async with run_process(virtual_machine):
            assert await finish_pod(virtual_machine) == (virtual_machine.elapsed, virtual_machine.elapsed)

    asyncio.run(run_scenario())


@pytest.mark.parametrize("error", [HOUR, -HOUR])
def test_standby_with_wrong_clock_continues_time_of_leader(virtual_machine, error):
    async def run_scenario():
        async with run_process(virtual_machine) as first, run_process(virtual_machine, "standby") as second:
            virtual_machine.elapsed = 20
            first.task.cancel()
            await wait_until(lambda: first.leader.role != "leader")
            virtual_machine.error = error
            await wait_until(lambda: second.leader.role == "leader" and second.leader.is_ready)
            await assert_still_starting(virtual_machine)
            assert await finish_pod(virtual_machine) == (20, 20)

    asyncio.run(run_scenario())


def test_small_backward_correction_is_slewed_away(monkeypatch):
    monkeypatch.setattr(clock_module, "time", virtual_time := VirtualTime())
    clock = Clock()
    clock.start_term(0)
    virtual_time.error, readings = -5, []
    for virtual_time.elapsed in range(0, 3 * HOUR, 10):
        readings.append(clock())
        assert clock.check_system_clock() == 0
        readings.append(clock())
    assert readings == sorted(readings) and readings[-1] * 1000 == virtual_time.time_ns()


def step_clock(harness, seconds):
    harness.restart_scheduler()
    harness.now += seconds * SECOND
    harness._store_commits(
        harness.scheduler.start_term(harness.now, "test", "producers", clock_step=seconds * SECOND)
    )


def test_usage_periods_exclude_clock_step(tmp_path):
    harness = SchedulerHarness(make_node("n1", cpu=1), make_pod("a", cpu=1))
    harness.advance_time(HOUR)
    step_clock(harness, 10 * HOUR)
    harness.advance_time(HOUR)
    harness.finish_pods("a")
    with open_log(store_log(harness, tmp_path)) as log:
        for (start, end), expected in {
            (0, 12): 2,
            (0, 1): 1,
            (0, 5): 1,
            (5, 12): 1,
            (3, 5): 0,
            (11, 12): 1,
        }.items():
            report = compute_usage(log, "app", START + start * HOUR * SECOND, START + end * HOUR * SECOND)
            assert report.total.used.get("cpu", 0) == expected


def test_clock_step_changes_no_later_decision():
    def run_workload(step):
        gang = Gang((TaskGroup("workers", 3, Shape({"cpu": 1000})),))
        harness = SchedulerHarness(
            make_node("n1", cpu=4), make_pod("ended", cpu=1), make_pod("running", cpu=2)
        )
        harness.apply_observations(
            make_pod("member", cpu=1, task_group="workers", gang=gang), make_pod("large", cpu=4)
        )
        harness.finish_pods("ended")
        harness.advance_time(20)
        step_clock(harness, step)
        timeline = []
        for _ in range(70):
            harness.advance_time(MINUTE)
            timeline.append(
                [type(event) for event in harness.list_events() if type(event) is not TermStarted]
            )
        return timeline, capture_checkpoint(harness.cluster).position

    assert run_workload(YEAR) == run_workload(0)


def test_whatif_run_time_excludes_clock_step(tmp_path):
    harness = SchedulerHarness(make_node("n1", cpu=1), make_pod("a", cpu=1))
    harness.advance_time(HOUR)
    step_clock(harness, YEAR)
    harness.advance_time(HOUR)
    harness.finish_pods("a")
    with open_log(store_log(harness, tmp_path)) as log:
        trace = read_trace(log)
    assert trace.end - trace.start == 2 * HOUR * SECOND
    trace_pods = [
        trace_event.payload for trace_event in trace.events if isinstance(trace_event.payload, TracePod)
    ]
    assert [trace_pod.task.runs_for for trace_pod in trace_pods] == [2 * HOUR * SECOND]
