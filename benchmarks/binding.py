"""Pods bound a second on a real API server: a bare client, kube-scheduler, and Playhead on both logs.

    python -m benchmarks.binding [--workload plain|spread|openb] [--peer 'NAME=COMMAND {kubeconfig}']

Each scheduler gets a new control plane that already holds the nodes and the waiting pods. One watch
times them all. The rate runs from the first binding to the last; the seconds run from the start of the
process. CPU and memory are those of the scheduler with its child processes. The second table gives each
component's CPU time between the first binding and the last. Schedulers alternate, and each figure is the
median of the rounds. Linux only.
"""

import argparse
import asyncio
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import cycle
from statistics import median

import aiohttp
import uvloop

from benchmarks.binding_meter import Meter
from benchmarks.openb import build_kube_objects
from benchmarks.processes import CpuRecord, list_process_and_children, read_cpu_seconds, read_memory_megabytes
from tests.support.kafka import KafkaProcesses
from tests.support.kube import ControlPlane, build_node_object, build_pod_object
from tests.support.process import PLAYHEAD
from tests.support.services import find_free_port

SCHEDULERS = ("bare", "kube-scheduler", "playhead-sqlite", "playhead-kafka")
PODS_PER_APP = 25
ZONE = "topology.kubernetes.io/zone"
COLUMNS = {
    "bound": ".0f",
    "pods/s": ".0f",
    "slowest": ".0f",
    "fastest": ".0f",
    "of bare": ".0%",
    "of kube": ".1f",
    "first s": ".1f",
    "last s": ".1f",
    "written s": ".1f",
    "events": ".0f",
    "polls": ".0f",
    "cpu s": ".1f",
    "peak MB": ".0f",
    "p50 ms": ".1f",
    "p99 ms": ".1f",
}
CPU_COLUMNS = dict.fromkeys(("scheduler", "children", "apiserver", "etcd", "broker", "meter", "idle"), ".2f")
Row = dict[str, float]


def build_workload(options: argparse.Namespace, scheduler: str) -> tuple[list[dict], list[dict]]:
    if options.workload == "openb":
        nodes, pods = build_kube_objects(options.openb, scheduler_name=scheduler)
        return nodes[: options.nodes], pods[: options.pods]
    nodes = [build_node_object(f"n{i}", {ZONE: f"z{i % 3}"}, cpu=32) for i in range(options.nodes or 2000)]
    pods = []
    for i in range(options.pods or 5000):
        app = f"app-{i // PODS_PER_APP}"
        rules = build_spread_rules(app) if options.workload == "spread" else {}
        pods.append(build_pod_object(f"p{i}", app=app, scheduler=scheduler, **rules))
    return nodes, pods


def build_spread_rules(app: str) -> dict:
    app_selector = {"labelSelector": {"matchLabels": {"applicationId": app}}}
    anti_affinity_terms = [app_selector | {"topologyKey": "kubernetes.io/hostname"}]
    return {
        "affinity": {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": anti_affinity_terms}
        },
        "topologySpreadConstraints": [
            app_selector | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        ],
    }


def build_command(
    name: str, plane: ControlPlane, peers: dict[str, str], kafka: KafkaProcesses | None
) -> list[str]:
    kubeconfig = str(plane.kubeconfig)
    if name in peers:
        return [word.replace("{kubeconfig}", kubeconfig) for word in shlex.split(peers[name])]
    if name == "bare":
        return [sys.executable, "-m", "benchmarks.bare_binder", kubeconfig]
    if name == "kube-scheduler":
        return plane.build_kube_scheduler_command("playhead")
    log = kafka.generate_log_location() if name == "playhead-kafka" else str(plane.directory / "playhead.db")
    return [
        *PLAYHEAD,
        "run",
        "--log",
        log,
        "--kubeconfig",
        kubeconfig,
        "--listen",
        f"127.0.0.1:{find_free_port()}",
    ]


def run_round(
    name: str, options: argparse.Namespace, peers: dict[str, str], kafka: KafkaProcesses | None
) -> Row:
    scheduler = name if name in peers else "playhead"
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(stack.enter_context(tempfile.TemporaryDirectory())))
        command = build_command(name, plane, peers, kafka)
        servers = {name.removeprefix("kube-"): [process.pid] for name, process in plane.processes.items()}
        servers |= {"meter": [os.getpid()], "broker": kafka.pids if kafka else []}
        for objects in build_workload(options, scheduler):
            plane.create_objects(objects)
        output = plane.directory / "scheduler.log"
        try:
            with output.open("w") as file:
                return uvloop.run(
                    measure_scheduler(plane, servers, command, file, scheduler, options, name != "bare")
                )
        except (RuntimeError, TimeoutError) as error:
            sys.exit(f"{name}: {error!r}\n{output.read_text()[-2000:]}")


async def poll_api(address: str, per_second: float, response_times: list[float]) -> None:
    """Request `per_second` pages a second, and append each response's time to `response_times`."""
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        for kind in cycle(("pods", "apps", "queues", "nodes")):
            with suppress(aiohttp.ClientError):
                async with session.get(f"http://{address}/api/v1/{kind}") as response:
                    await response.read()
                response_times.append(time.perf_counter())
            await asyncio.sleep(1 / per_second)


async def measure_scheduler(plane, servers, command, output, scheduler, options, probe: bool) -> Row:
    async with Meter(plane) as meter:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        poller, response_times, cpu = None, [], CpuRecord()

        def sample_cpu() -> None:
            cpu.record_sample(
                servers | {"scheduler": [process.pid], "children": list_process_and_children(process.pid)[1:]}
            )

        try:
            if options.poll and "--listen" in command:
                address = command[command.index("--listen") + 1]
                poller = asyncio.create_task(poll_api(address, options.poll, response_times))
            await meter.wait_until_idle(process, options.quiet, timeout=120, on_poll=sample_cpu)
            binds = meter.bind_times
            if len(set(binds)) < 2:
                raise RuntimeError("fewer than two bindings were observed; try a longer --quiet")
            row = {"bound": len(binds), "events": meter.event_count}
            pids = list_process_and_children(process.pid)
            row |= {
                "cpu s": sum(map(read_cpu_seconds, pids)),
                "peak MB": sum(map(read_memory_megabytes, pids)),
            }
            if poller:
                row["polls"] = sum(binds[0] <= response_time <= binds[-1] for response_time in response_times)
            row |= {"first s": binds[0] - started, "last s": binds[-1] - started}
            row["written s"] = meter.last_write - started
            row["pods/s"] = (len(binds) - binds.count(binds[0])) / (binds[-1] - binds[0])
            row |= cpu.compute_usage(binds[0], binds[-1])
            if probe and options.probes:
                seconds = await meter.measure_latencies(scheduler, options.probes)
                for rank in (50, 99):
                    row[f"p{rank} ms"] = 1000 * seconds[math.ceil(len(seconds) * rank / 100) - 1]
            return row
        finally:
            if poller:
                poller.cancel()
            process.kill()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workload", choices=("plain", "spread", "openb"), default="plain")
    parser.add_argument("--openb", metavar="DIRECTORY", help="the trace, for --workload openb")
    parser.add_argument("--pods", type=int, help="default 5000, or the whole trace")
    parser.add_argument("--nodes", type=int, help="default 2000, or the whole trace")
    parser.add_argument("--only", nargs="*", choices=SCHEDULERS, default=SCHEDULERS)
    parser.add_argument(
        "--peer", action="append", default=[], metavar="NAME=COMMAND", help="NAME is its schedulerName"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--probes", type=int, default=0, help="pods created one at a time, to measure latency"
    )
    parser.add_argument("--quiet", type=float, default=2, help="seconds with no write that end a run")
    parser.add_argument(
        "--poll",
        type=float,
        nargs="?",
        const=10,
        metavar="RATE",
        help="request RATE pages a second from Playhead (10)",
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.workload == "openb" and not options.openb:
        parser.error("--workload openb needs --openb DIRECTORY")
    if any("=" not in peer for peer in options.peer):
        parser.error("--peer takes NAME=COMMAND")
    peers = dict(peer.split("=", 1) for peer in options.peer)
    runs: dict[str, list[Row]] = {name: [] for name in (*sorted(options.only, key=SCHEDULERS.index), *peers)}
    with ExitStack() as stack:
        # One broker serves every round, as it would in production: a new JVM spends its time compiling.
        kafka = stack.enter_context(KafkaProcesses(quick_start=False)) if "playhead-kafka" in runs else None
        for _ in range(options.rounds):
            for name, rows in runs.items():
                rows.append(run_round(name, options, peers, kafka))
                print(f"{name}: {rows[-1]['pods/s']:.0f} pods/s", file=sys.stderr)
    summary = summarize_runs(runs)
    if options.json:
        print(json.dumps(summary, indent=2))
    else:
        print_table("", COLUMNS, summary)
        print_table("CPU s, binding", CPU_COLUMNS, summary)


def summarize_runs(runs: dict[str, list[Row]]) -> dict[str, Row]:
    summary = {}
    for name, rows in runs.items():
        summary[name] = {key: median(row[key] for row in rows) for key in rows[0]}
        rates = [row["pods/s"] for row in rows]
        summary[name] |= {"slowest": min(rates), "fastest": max(rates)}
    for column, peer in (("of bare", "bare"), ("of kube", "kube-scheduler")):
        if peer in summary:
            for row in summary.values():
                row[column] = row["pods/s"] / summary[peer]["pods/s"]
    return summary


def print_table(title: str, columns: dict[str, str], rows: dict[str, Row]) -> None:
    visible_columns = {
        column: format_spec
        for column, format_spec in columns.items()
        if any(column in row for row in rows.values())
    }
    print(f"{title:16}", *(f"{column:>9}" for column in visible_columns))
    for name, row in rows.items():
        cells = (
            format(row[column], format_spec) if column in row else "-"
            for column, format_spec in visible_columns.items()
        )
        print(f"{name:16}", *(f"{cell:>9}" for cell in cells))


if __name__ == "__main__":
    main()
