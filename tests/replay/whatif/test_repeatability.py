"""With no change, `whatif` repeats every recorded allocation: the same pod, node and time."""

import random

import pytest

from playhead.eventlog.factory import open_log
from playhead.events.pods import Owner, PodAllocated
from playhead.inputs.observations import ConfigObserved
from playhead.inputs.producer.decoder import read_record
from playhead.replay.simulation.recorder import record_simulation
from playhead.replay.simulation.simulator import TimedInput
from playhead.replay.whatif.change import ClusterChange
from playhead.replay.whatif.runner import TraceRunner
from playhead.replay.whatif.trace_reader import read_trace
from tests.support.process import read_events
from tests.support.producers import build_record
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import make_pod

QUEUES = ["root.a", "root.b", "root.c", "root.missing"]


def generate_workload(rng):
    def build_producer_input(at, kind, runs_for=None, **fields):
        return TimedInput(at, read_record(build_record(kind, **fields)), runs_for)

    def draw_time():
        return rng.choice([rng.randrange(0, 300, 10), round(rng.uniform(0, 300), 3)])

    def draw_run_time():
        return rng.choice([None, 0, 10, 30, 60, 200, rng.uniform(1, 400)])

    def draw_queue_config():
        a = make_queue("root.a", guaranteed={"cpu": rng.randint(2, 8)})
        b = make_queue("root.b", max={"cpu": rng.randint(4, 12)}, preempt_by_priority=True)
        return ConfigObserved(make_config(a, b, make_queue("root.c", apps=rng.randint(0, 3))))

    steps = [TimedInput(0, draw_queue_config()), TimedInput(draw_time(), draw_queue_config())]
    for name in ("n0", "n1", "n2", "n3"):
        at = 0 if name < "n2" else draw_time()
        steps.append(build_producer_input(at, "NodeAdded", node=name, capacity={"cpu": rng.randint(2, 8)}))
        if rng.random() < 0.3:
            steps.append(build_producer_input(at + draw_time(), "NodeRemoved", node=name))
        elif rng.random() < 0.3:
            steps.append(build_producer_input(at + draw_time(), "NodeChanged", node=name, cordoned=True))
    steps.append(TimedInput(draw_time(), make_pod("foreign", app=None, node="n0", cpu=1), draw_run_time()))
    for app_index in range(rng.randint(5, 14)):
        app, at, size, cpu = f"app{app_index}", draw_time(), rng.randint(1, 5), rng.randint(1, 3)
        queue_path = rng.choices(QUEUES, [4, 6, 3, 1])[0]
        if rng.random() < 0.3:
            owned = {"app": app, "queue": queue_path, "cpu": cpu, "owner": Owner("Job", app)}
            steps += [
                TimedInput(at, make_pod(f"{app}-{index}", **owned), draw_run_time()) for index in range(size)
            ]
            continue
        fields = {
            "app": app,
            "queue": queue_path,
            "requests": {"cpu": cpu},
            "priority": rng.choice([0, 0, 5]),
        }
        style = {"style": rng.choice(["Hard", "Soft"]), "timeout": rng.choice([20, 200])}
        if (kind := rng.random()) < 0.2:
            group = {"name": "g", "members": size, "requests": {"cpu": cpu}}
            fields |= {"gang": {"task_groups": [group], **style}, "task_group": "g"}
        elif kind < 0.35:
            fields |= {"gang": {"min_members": size, **style}}
        elif kind < 0.45:
            steps.append(
                build_producer_input(max(at - 10, 0), "ApplicationSubmitted", app=app, queue=queue_path)
            )
        for index in range(size):
            name, submit_time = f"{app}-{index}", at + rng.choice([0, 0, 5, 40]) * bool(index)
            pinned = {"node": "n1"} if rng.random() < 0.03 else {}
            steps.append(
                build_producer_input(
                    submit_time, "PodSubmitted", draw_run_time(), pod=name, **fields, **pinned
                )
            )
            if rng.random() < 0.15:
                steps.append(build_producer_input(submit_time + draw_time(), "PodFinished", pod=name))
            if rng.random() < 0.1:
                steps.append(
                    build_producer_input(
                        submit_time + draw_time(), "PodSubmitted", draw_run_time(), pod=name, **fields
                    )
                )
        if rng.random() < 0.15:
            steps.append(
                build_producer_input(
                    at + draw_time(), rng.choice(["ApplicationFailed", "ApplicationWithdrawn"]), app=app
                )
            )
    return steps


def list_allocations(commits):
    return [(e.pod, e.node, c.timestamp) for c in commits for e in c.events if isinstance(e, PodAllocated)]


def assert_allocations_repeat(path, seed):
    rng = random.Random(seed)
    for _ in range(1 + (seed % 4 == 0)):  # some logs hold a second simulation
        record_simulation(str(path), generate_workload(rng))
    with open_log(str(path)) as log:
        recorded, trace = list_allocations(log.read_commits()), read_trace(log)
    assert (
        list_allocations(c for records in TraceRunner(trace, ClusterChange()).run_cycles() for c in records)
        == recorded
    )


REGRESSION_SEEDS = [
    pytest.param(108, id="input-order-or-reused-name-1"),
    pytest.param(159, id="input-order-or-reused-name-2"),
    pytest.param(176, id="moved-pod-keeps-its-run-time"),
    pytest.param(1764, id="overdue-pod-ends-when-its-run-time-arrives"),
]


@pytest.mark.parametrize("seed", [*range(80), *REGRESSION_SEEDS])
def test_unchanged_run_repeats_every_allocation(tmp_path, seed):
    assert_allocations_repeat(tmp_path / "log.db", seed)


def test_generated_workloads_cover_preemption_gangs_and_node_changes(tmp_path):
    for seed in range(10):
        record_simulation(str(tmp_path / f"{seed}.db"), generate_workload(random.Random(seed)))
    event_types = {
        type(event).__name__ for seed in range(10) for event in read_events(tmp_path / f"{seed}.db")
    }
    assert event_types >= {"PodPreempted", "RoomHeld", "NodeRemoved", "NodeChanged", "PodFailed", "PodBound"}
