"""Seconds from a leader's end to its successor's first binding, on a real API server.

    python -m benchmarks.failover [--pods 150000 --nodes 5000] [--only sqlite] [--rounds 3]

The pods are running already. A new one is made as soon as the leader has been signalled (after a clean
stop: once it says that it stops), and the time runs from the signal until that pod has a node.
In a restart there is no standby: a new process starts after the kill, and has to list the cluster.
"""

import argparse
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack
from itertools import count

from tests.support.kafka import run_kafka
from tests.support.kube import ControlPlane, build_node_object, build_pod_object
from tests.support.process import SchedulerProcess, wait_until

STORES = ("sqlite", "kafka")
CASES = {"killed": signal.SIGKILL, "stopped": signal.SIGTERM, "restart": signal.SIGKILL}
PODS_PER_APP = 25
_TIMEOUT_SECONDS = 3600
_WARMUP_SECONDS = 2
_probes = count()


def fill_cluster(plane: ControlPlane, nodes: int, pods: int) -> None:
    node_capacity = pods // nodes + 100
    plane.create_objects(
        build_node_object(f"n{i}", cpu=node_capacity, pods=node_capacity) for i in range(nodes)
    )
    plane.create_objects(
        build_pod_object(f"p{i}", app=f"app-{i // PODS_PER_APP}", nodeName=f"n{i % nodes}")
        for i in range(pods)
    )


def measure_failover(plane: ControlPlane, log: str, case: str) -> float:
    with ExitStack() as stack:

        def start_process(wait: bool = True) -> SchedulerProcess:
            process = SchedulerProcess(plane.directory, log, "--kubeconfig", plane.kubeconfig)
            stack.callback(process.stop_process)
            wait_until(lambda: not wait or process.get_http_status() == 200, _TIMEOUT_SECONDS)
            return process

        leader = start_process()
        if case != "restart":
            start_process()
        time.sleep(_WARMUP_SECONDS)
        signalled = time.perf_counter()
        leader.process.send_signal(CASES[case])
        wait_until(lambda: leader.process.poll() is not None or "stopping" in leader.output, interval=0.002)
        if case == "restart":
            start_process(wait=False)
        probe = f"probe-{next(_probes)}"
        plane.add_pod(probe)
        wait_until(lambda: plane.get_pod_node(probe), _TIMEOUT_SECONDS, interval=0.02)
        return time.perf_counter() - signalled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=STORES, default=STORES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, ControlPlane(directory) as plane:
        fill_cluster(plane, options.nodes, options.pods)
        print(f"{'':16}{'median s':>9}{'worst s':>9}")
        for store in options.only:
            with ExitStack() as stack:
                log = str(plane.directory / "playhead.db")
                if store == "kafka":
                    log = stack.enter_context(run_kafka(quick_start=False)).generate_log_location()
                for case in CASES:
                    seconds = [measure_failover(plane, log, case) for _ in range(options.rounds)]
                    label = f"{store} {case}"
                    print(f"{label:16}{statistics.median(seconds):9.2f}{max(seconds):9.2f}", flush=True)


if __name__ == "__main__":
    main()
