"""`why` and `get --at` on a long log, process start included: python -m benchmarks.history

Cold is without the history index.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import click

from benchmarks import workloads
from benchmarks.engine import generate_log_locations
from playhead.aggregates.cluster import Cluster
from playhead.cli.main import configure_garbage_collector
from playhead.eventlog.factory import open_log
from playhead.eventlog.snapshots import SnapshotPolicy, save_snapshot
from playhead.events.applications import Submission
from playhead.events.base import SECOND
from playhead.events.shapes import Shape
from playhead.inputs.observations import Observation, PodEnded, PodObserved
from playhead.replay.log_position import resolve_event_number
from playhead.replay.simulation.simulator import START_TIME
from playhead.scheduling.scheduler import Scheduler

_BATCH = 500
_UNSCHEDULABLE_POD = PodObserved(
    "stuck-0", Shape({"cpu": 10**9}), "stuck", Submission(queue="root.q0", from_producer=True)
)


def write_history(location: str, events: int, nodes: int, running: int) -> None:
    """Every second `_BATCH` pods are submitted and as many finish. One pod is unschedulable."""
    configure_garbage_collector()
    cluster, snapshot_policy, now, first = Cluster.create_empty(), SnapshotPolicy(), START_TIME, 0
    scheduler = Scheduler(cluster)
    with open_log(location, create=True) as log:
        log.acquire_writer_epoch()
        log.append_commits(scheduler.start_term(now, "benchmark", "producers"))
        log.append_commits(scheduler.run_cycle(now, [*workloads.build_nodes(nodes), _UNSCHEDULABLE_POD]))
        while cluster.position < events:
            ended = [PodEnded(f"pod-{n - running:07}") for n in range(max(first, running), first + _BATCH)]
            observations: list[Observation] = [*ended, *workloads.build_pods(_BATCH, first=first)]
            now, first = now + SECOND, first + _BATCH
            log.append_commits(scheduler.run_cycle(now, observations))
            if snapshot_policy.advance_if_due(cluster):
                save_snapshot(log, cluster)


def time_command(location: str, *arguments: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "playhead.cli", *arguments, "--log", location]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


@click.command(help=__doc__)
@click.option("--events", default=10_000_000, show_default=True)
@click.option("--nodes", default=1000, show_default=True)
@click.option("--running", default=20_000, show_default=True, help="Pods at any one time.")
@click.option("--kafka", is_flag=True, help="Start a broker and keep the log on it.")
@click.option("--runs", default=3, show_default=True)
def main(events: int, nodes: int, running: int, kafka: bool, runs: int) -> None:
    with ExitStack() as stack:
        location = next(generate_log_locations(stack, kafka))
        os.environ["XDG_CACHE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())  # for the index
        with ProcessPoolExecutor(1) as executor:
            executor.submit(write_history, location, events, nodes, running).result()
        with open_log(location) as log:
            last = resolve_event_number(log, None)
            snapshots = [header.position for header in log.snapshots.list_headers()]
        worst = str(snapshots[len(snapshots) // 2] - 1 if snapshots else last // 2)  # the longest replay
        click.echo(
            f"{last:,} events\ncold  why app-000001: {time_command(location, 'why', 'app-000001'):.2f} s"
        )
        for arguments in (
            ("why", "app-000001"),
            ("why", "pod-0000030"),
            ("why", "stuck"),
            ("why", "stuck", "--at", worst),
            ("get", "queues", "--at", worst),
            ("get", "pods", "--at", worst),
        ):
            times = ", ".join(f"{time_command(location, *arguments):.2f}" for _ in range(runs))
            click.echo(f"warm  {' '.join(arguments)}: {times} s")


if __name__ == "__main__":
    main()
