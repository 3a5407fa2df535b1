"""From starting `playhead run` to ready, and the peak memory: python -m benchmarks.restart [--kafka]

The history ends just before a snapshot is due, which is the worst case. Memory is the sum of the
peaks of the scheduler and its query process.
"""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks import workloads
from benchmarks.engine import generate_log_locations
from benchmarks.processes import list_process_and_children, read_memory_megabytes
from playhead.aggregates.cluster import Cluster
from playhead.cli.main import configure_garbage_collector
from playhead.eventlog.factory import open_log
from playhead.eventlog.snapshots import SnapshotPolicy, save_snapshot
from playhead.events.base import SECOND
from playhead.inputs.observations import Observation, PodEnded
from playhead.scheduling.scheduler import Scheduler
from tests.support.process import SchedulerProcess, wait_until


def write_history(location: str, nodes: int, pods: int, turnover: int) -> int:
    """Fill the cluster, and replace its pods `turnover` times. Return the number of events."""
    configure_garbage_collector()
    cluster, snapshot_policy, now = Cluster.create_empty(), SnapshotPolicy(), time.time_ns() // 1000 - SECOND
    scheduler, batch = Scheduler(cluster), min(pods, 500)
    with open_log(location, create=True) as log:
        log.acquire_writer_epoch()
        log.append_commits(scheduler.start_term(now, "benchmark", "producers"))
        log.append_commits(scheduler.run_cycle(now, workloads.build_nodes(nodes)))
        first = 0
        while first < pods * (1 + turnover) or snapshot_policy.compute_progress(cluster) < 0.95:
            if snapshot_policy.advance_if_due(cluster):
                save_snapshot(log, cluster)
            ended = [
                PodEnded(f"pod-{n - pods:07}", "Succeeded") for n in range(max(first, pods), first + batch)
            ]
            observations: list[Observation] = [*ended, *workloads.build_pods(batch, first=first)]
            log.append_commits(scheduler.run_cycle(now, observations))
            first += batch
    return cluster.position


def measure_restart(location: str, directory: Path) -> Iterator[str]:
    started, process = time.perf_counter(), SchedulerProcess(directory, location)
    try:
        for stage, path in {"ready": "/readyz", "first query answered": "/api/v1/log"}.items():
            wait_until(lambda path=path: process.get_http_status(path) == 200, interval=0.02)
            seconds, peak = (
                time.perf_counter() - started,
                sum(map(read_memory_megabytes, list_process_and_children(process.process.pid))),
            )
            yield f"{stage} in {seconds:.2f} s, {peak:.0f} MB"
    finally:
        process.stop_process()


@click.command(help=__doc__)
@click.option("--kafka", is_flag=True, help="Start a broker and keep the log on it.")
@click.option("--nodes", default=5000, show_default=True)
@click.option("--pods", default=150_000, show_default=True)
@click.option("--turnover", default=2, show_default=True, help="How often every pod has been replaced.")
@click.option("--runs", default=3, show_default=True)
def main(kafka: bool, nodes: int, pods: int, turnover: int, runs: int) -> None:
    with ExitStack() as stack:
        location = next(generate_log_locations(stack, kafka))
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with ProcessPoolExecutor(1) as executor:
            events = executor.submit(write_history, location, nodes, pods, turnover).result()
        for _ in range(runs):
            click.echo(f"{events:,} events: {'; '.join(measure_restart(location, directory))}")


if __name__ == "__main__":
    main()
