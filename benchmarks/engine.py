"""Allocations decided and committed a second, replay speed, and the cost of change on a full cluster.

python -m benchmarks.engine [--kafka] [--scale 1] [--only TEXT]
"""

import argparse
import gc
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count, islice
from pathlib import Path

from benchmarks import workloads
from playhead.aggregates.cluster import Cluster
from playhead.cli.main import configure_garbage_collector
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state
from playhead.events.base import SECOND
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import Shape
from playhead.inputs.observations import NodeDeleted, Observation, PodEnded
from playhead.scheduling.scheduler import Scheduler
from tests.support.kafka import KafkaProcesses

NOW = 1_700_000_000_000_000


class Engine:
    def __init__(self, location: str) -> None:
        self.log = open_log(location, create=True)
        self.log.acquire_writer_epoch()
        self.now = NOW
        self.cluster = Cluster.create_empty()
        self.scheduler = Scheduler(self.cluster)
        self.log.append_commits(self.scheduler.start_term(NOW, "benchmark", "producers"))

    def time_observations(self, observations: Sequence[Observation]) -> float:
        started = time.perf_counter()
        self.scheduler.begin_cycle(self.now)
        self.scheduler.apply_observations(observations)
        self.log.append_commits(self.scheduler.finish_cycle(max_attempts=0))
        return time.perf_counter() - started

    def run_until_idle(self, observations: Sequence[Observation] = ()) -> float:
        """Return the seconds until no pending pod fits and every event is committed."""
        started = time.perf_counter()
        self.log.append_commits(self.scheduler.run_cycle(self.now, observations))
        while (due := self.scheduler.get_next_deadline()) is not None and due <= self.now:
            self.log.append_commits(self.scheduler.run_cycle(self.now))
        return time.perf_counter() - started

    def list_allocated_pods(self) -> list[str]:
        return [pod.id for pod in self.cluster.pods.values() if pod.node]


def measure_allocation(location: str, observations: list[Observation], nodes: int) -> str:
    engine = Engine(location)
    engine.run_until_idle(workloads.build_nodes(nodes))
    observe_seconds, decide_seconds = engine.time_observations(observations), engine.run_until_idle()
    placed, events = len(engine.list_allocated_pods()), engine.cluster.position
    if placed != len(engine.cluster.pods):
        raise SystemExit("some pods were not placed")
    engine.log.close()
    del engine
    gc.collect()
    with open_log(location) as log:
        started = time.perf_counter()
        rebuild_state(log)
        replay = events / (time.perf_counter() - started)
    return (
        f"{placed / decide_seconds:9,.0f} allocations/s "
        f"{placed / (observe_seconds + decide_seconds):9,.0f} with ingestion "
        f"{replay:9,.0f} events/s replayed"
    )


def measure_full_cluster(
    location: str, nodes: int, waiting: int, shape: Callable[[int], Shape], queues: int
) -> str:
    engine = Engine(location)
    paths = [f"root.q{index}" for index in range(queues)]
    engine.run_until_idle(
        [*workloads.build_nodes(nodes, cpu=8), *workloads.build_pods(8 * nodes + waiting, 25, paths, shape)]
    )
    first_indexes = count(10**7, 25)
    arrivals = [
        engine.run_until_idle(workloads.build_pods(1, shape=shape, first=n))
        for n in islice(first_indexes, 200)
    ]
    ends = [engine.run_until_idle([PodEnded(pod)]) for pod in engine.list_allocated_pods()[:200]]
    ending = engine.list_allocated_pods()[: 2 * nodes]
    churn = sum(
        engine.run_until_idle([PodEnded(p) for p in ending[n : n + 100]]) for n in range(0, len(ending), 100)
    )
    lost = engine.run_until_idle([NodeDeleted(name) for name in list(engine.cluster.nodes)[: nodes // 3]])
    engine.log.close()
    return (
        f"new pod {_format_milliseconds(arrivals)}; pod ended {_format_milliseconds(ends)}; "
        f"churn {len(ending) / churn:,.0f} pods/s; a third of the nodes lost {lost * 1000:.0f} ms"
    )


def measure_queued_gangs(location: str, nodes: int, pods: int) -> str:
    """The cluster fits a tenth of the gangs at a time. Each gang that finishes admits the next."""
    engine, waiting = Engine(location), workloads.PENDING_WORKLOADS["gangs of 64"](pods)
    engine.run_until_idle([*workloads.build_nodes(nodes // 50), *waiting])
    seconds = 0.0
    while running := [app for app in engine.cluster.apps.values() if app.used and not app.pending_pod_count]:
        seconds += sum(engine.run_until_idle([PodEnded(pod) for pod in app.pods]) for app in running)
    if engine.cluster.pods:
        raise SystemExit("some gangs never ran")
    engine.log.close()
    return f"{len(waiting) / seconds:,.0f} pods/s allocated and ended"


def measure_mass_preemption(location: str, nodes: int, _: int) -> str:
    """A queue below its guarantee preempts half of a full cluster."""
    engine, pod_capacity = Engine(location), 8 * nodes
    configured, (preemptor_queue, victim_queue) = workloads.build_queue_tree(2, guaranteed=pod_capacity * 500)
    engine.run_until_idle(
        [
            configured,
            *workloads.build_nodes(nodes, cpu=8),
            *workloads.build_pods(pod_capacity, queues=[victim_queue]),
        ]
    )
    engine.run_until_idle(
        workloads.build_pods(pod_capacity // 2, queues=[preemptor_queue], first=pod_capacity)
    )
    engine.now += 31 * SECOND
    selection_seconds, victims = (
        engine.run_until_idle(),
        [PodEnded(pod.id) for pod in engine.cluster.terminating_pods],
    )
    allocation_seconds = sum(engine.run_until_idle(victims[n : n + 500]) for n in range(0, len(victims), 500))
    if any(pod.node is None for pod in engine.cluster.pods.values()):
        raise SystemExit("some preemptors were not placed")
    engine.log.close()
    return (
        f"{len(victims) / selection_seconds:,.0f} victims/s chosen; "
        f"{len(victims) / allocation_seconds:,.0f} preemptors/s placed"
    )


def measure_incremental_gang(location: str, nodes: int, _: int, free_fraction: float) -> str:
    """One large gang's pods arrive one per cycle. `free_fraction` of the capacity that it needs is free."""
    engine, members = Engine(location), nodes // 5
    pod_capacity, gang = int(free_fraction * members), Gang((TaskGroup("worker", members, workloads.SMALL),))
    engine.run_until_idle(
        [*workloads.build_nodes(members, cpu=1), *workloads.build_pods(members - pod_capacity, first=10**6)]
    )
    arrivals = [
        engine.run_until_idle([pod]) for pod in workloads.build_pods(members, per_app=members, gang=gang)
    ]
    engine.log.close()
    return f"{members:,} members; each {_format_milliseconds(arrivals)}"


SCENARIOS = {
    "full, alike": partial(measure_full_cluster, shape=lambda _: workloads.SMALL, queues=10),
    "full, no two alike": partial(measure_full_cluster, shape=workloads.build_random_shape, queues=10),
    "full, 1,000 queues": partial(measure_full_cluster, shape=lambda _: workloads.SMALL, queues=1000),
    "gangs in line": measure_queued_gangs,
    "one gang, fitting": partial(measure_incremental_gang, free_fraction=1),
    "one gang, waiting": partial(measure_incremental_gang, free_fraction=0.5),
    "mass preemption": measure_mass_preemption,
}


def _format_milliseconds(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1000:.2f} ms (p99 {sorted(seconds)[-3] * 1000:.2f})"


def generate_log_locations(stack: ExitStack, kafka: bool) -> Iterator[str]:
    broker = stack.enter_context(KafkaProcesses(quick_start=False)) if kafka else None
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    return (broker.generate_log_location() if broker else str(directory / f"{index}.db") for index in count())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", action="store_true", help="start a broker and keep the log on it")
    parser.add_argument("--scale", type=float, default=1, help="1 is 5,000 nodes and 100,000 pods")
    parser.add_argument("--only", default="", help="run the workloads whose name contains this text")
    options = parser.parse_args()
    nodes, pods = int(5000 * options.scale), int(100_000 * options.scale)
    configure_garbage_collector()
    with ExitStack() as stack:
        log_locations = generate_log_locations(stack, options.kafka)
        measure_allocation(
            next(log_locations), [*workloads.build_pods(20_000)], 1000
        )  # warms the broker and the interpreter
        for name, waiting in workloads.PENDING_WORKLOADS.items():
            if options.only in name:
                print(f"{name:38}{measure_allocation(next(log_locations), waiting(pods), nodes)}", flush=True)
        for name, scenario in SCENARIOS.items():
            if options.only in name:
                print(f"{name:20}{scenario(next(log_locations), nodes, pods)}", flush=True)


if __name__ == "__main__":
    main()
