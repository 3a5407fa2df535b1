"""Seconds for each command, start-up included, and for the client: python -m benchmarks.commands [--kafka]

Each column is a workload of that many pods, on a twentieth as many nodes, with queues and run times.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from benchmarks.engine import generate_log_locations
from playhead.client import Client, NodeAdded, PodSubmitted
from tests.support.process import PLAYHEAD, SchedulerProcess

QUEUES = """partitions:
- name: default
  placementrules: [{name: provided, create: true}]
  queues: [{name: root, submitacl: '*', childtemplate: {resources: {max: {vcore: 2000}}}}]
"""


def generate_workload(pods: int) -> Iterator[dict]:
    rng = random.Random(pods)
    for index in range(max(1, pods // 20)):
        yield {"type": "NodeAdded", "node": f"n{index}", "capacity": {"cpu": 32, "memory": "128Gi"}}
    for app in range(pods // 10):
        common = {"type": "PodSubmitted", "app": f"a{app}", "queue": f"root.q{rng.randrange(20)}"}
        common |= {"requests": {"cpu": rng.randint(1, 4), "memory": f"{rng.randint(1, 8)}Gi"}}
        common |= {"at": app * 36_000 // pods, "runs_for": rng.randint(60, 1800)}
        yield from (common | {"pod": f"a{app}-{index}"} for index in range(10))


def time_command(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run(
        [*PLAYHEAD, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
    )
    return time.perf_counter() - started


def time_commands(directory: Path, log_locations: Iterator[str], pods: int) -> Iterator[tuple[str, float]]:
    file, queues, log = directory / "workload.jsonl", directory / "queues.yaml", next(log_locations)
    file.write_text("".join(json.dumps(event) + "\n" for event in generate_workload(pods)))
    queues.write_text(QUEUES)
    yield "--help", time_command("--help")
    yield "config check", time_command("config", "check", queues)
    yield "demo", time_command("demo", "--log", next(log_locations))
    yield "simulate", time_command("simulate", file, "--log", log)
    for line in (
        "get pods",
        "get apps -o json",
        "get queues --at 50",
        "events",
        "why a0",
        "usage --by queue",
    ):
        yield line, time_command(*line.split(), "--log", log)
    for line in ("diff 50 now", "replay", "verify", "whatif --add-nodes 1"):
        yield line, time_command(*line.split(), "--log", log)
    yield "copy", time_command("copy", log, next(log_locations))
    yield "prune", time_command("prune", "--keep", "0", "--log", log)
    yield "emit", time_command("emit", file, "--log", next(log_locations))


def time_client(directory: Path, log: str, pods: int) -> Iterator[tuple[str, float]]:
    process = SchedulerProcess(directory, log).wait_until_ready()
    try:
        with Client(log) as producer:
            producer.send(*(NodeAdded(f"n{n}", capacity={"cpu": 32}) for n in range(pods // 20 + 1)))
            events = [PodSubmitted(f"p{n}", app=f"a{n // 25}", requests={"cpu": 1}) for n in range(pods + 1)]
            allocations, started = producer.allocations(wait=60), time.perf_counter()
            producer.send(*events[:pods])
            if sum(1 for _ in islice(allocations, pods)) != pods:
                raise SystemExit("some pods were not allocated")
            yield "client: all sent and allocated", time.perf_counter() - started
            started = time.perf_counter()
            producer.send(events[pods])
            next(allocations)
            yield "client: one more", time.perf_counter() - started
    finally:
        process.stop_process()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kafka", action="store_true")
    parser.add_argument("--pods", type=int, nargs="+", default=[100, 10_000, 100_000])
    options = parser.parse_args()
    rows: defaultdict[str, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        directory, log_locations = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            generate_log_locations(stack, options.kafka),
        )
        for pods in options.pods:
            for name, seconds in (
                *time_commands(directory, log_locations, pods),
                *time_client(directory, next(log_locations), pods),
            ):
                rows[name].append(seconds)
    print(f"{'':32}", *(f"{pods:9,}" for pods in options.pods))
    for name, times in rows.items():
        print(f"{name:32}", *(f"{seconds:9.2f}" for seconds in times))


if __name__ == "__main__":
    main()
