"""Memory of `playhead run` under steady churn: python -m benchmarks.churn [--minutes 20] [--cluster]

Pods come in applications of five, each application with a size of its own and one of 50 queues, and each
pod ends ten seconds later. Retention is one minute, so memory should be constant from then on.
"""

import argparse
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.processes import list_process_and_children, read_memory_megabytes
from playhead.client import Client, NodeAdded, PodFinished, PodSubmitted
from tests.support.kube import ControlPlane, build_node_object, build_pod_object
from tests.support.process import SchedulerProcess

NODES = 200
POD_RUNTIME_SECONDS = 10
Source = tuple[
    SchedulerProcess, Callable[[range], object], Callable[[range], object]
]  # submit and finish, by index


def get_cpu_request(pod_index: int) -> str:
    return f"{1 + pod_index // 5 % 997}m"


def start_producer_source(stack: ExitStack, directory: Path) -> Source:
    process = SchedulerProcess(directory, directory / "log.db", "--retention", "60").wait_until_ready()
    client = stack.enter_context(Client(process.log))
    client.send(*(NodeAdded(f"n{n}", capacity={"cpu": 64}) for n in range(NODES)))

    def build_submission(n: int) -> PodSubmitted:
        return PodSubmitted(
            f"p{n}", app=f"a{n // 5}", queue=f"q{n // 5 % 50}", requests={"cpu": get_cpu_request(n)}
        )

    return (
        process,
        lambda pod_indexes: client.send(*map(build_submission, pod_indexes)),
        lambda pod_indexes: client.send(*(PodFinished(f"p{n}") for n in pod_indexes)),
    )


def start_cluster_source(stack: ExitStack, directory: Path) -> Source:
    plane = stack.enter_context(ControlPlane(directory))
    plane.create_objects(build_node_object(f"n{n}", cpu=64) for n in range(NODES))
    process = SchedulerProcess(
        directory, directory / "log.db", "--retention", "60", "--kubeconfig", plane.kubeconfig
    )
    return (
        process.wait_until_ready(),
        lambda pod_indexes: plane.create_objects(
            build_pod_object(f"p{n}", app=f"a{n // 5}", cpu=get_cpu_request(n)) for n in pod_indexes
        ),
        lambda pod_indexes: [plane.delete_pod(f"p{n}") for n in pod_indexes],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--cluster", action="store_true", help="on a real API server, not from a producer")
    parser.add_argument("--rate", type=int, help="pods a second; 500, or 20 with --cluster")
    options = parser.parse_args()
    rate = options.rate or (20 if options.cluster else 500)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        process, submit, end = (start_cluster_source if options.cluster else start_producer_source)(
            stack, directory
        )
        stack.callback(process.stop_process)
        running_batches: deque[range] = deque()
        started = time.monotonic()
        for second in range(1, 60 * options.minutes + 1):
            running_batches.append(range((second - 1) * rate, second * rate))
            submit(running_batches[-1])
            if len(running_batches) > POD_RUNTIME_SECONDS:
                end(running_batches.popleft())
            time.sleep(max(0, started + second - time.monotonic()))
            if second % 60 == 0:
                own, *children = (
                    read_memory_megabytes(pid, "VmRSS")
                    for pid in list_process_and_children(process.process.pid)
                )
                sizes = f"scheduler {own:.0f} MB, children {[round(size) for size in children]} MB"
                print(f"minute {second // 60:2}: {second * rate:7} pods so far; {sizes}", flush=True)


if __name__ == "__main__":
    main()
