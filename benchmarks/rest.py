"""The latency of HTTP responses from `playhead run`, while pods come and go: python -m benchmarks.rest

One client sends one request at a time: 300 times, or for two seconds and at least three times.
"""

import json
import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

import click
import urllib3

from benchmarks.busy import run_busy_scheduler

_REQUESTS = 300
_SECONDS = 2
_PARTITION = "ws/v1/partition/default"
PATHS = (
    *(f"api/v1/{path}" for path in ("pods?cursor={any}", "apps?cursor={any}", "nodes", "queues", "log")),
    *(f"api/v1/pods{path}" for path in ("?node={node}", "?app={app}", "/{id}")),
    *(f"api/v1/pods?{query}" for query in ("state=pending", "namespace=none", "queue=none")),
    *(f"api/v1/{path}" for path in ("timeline", "why/{id}", "usage?by=queue", "queues?at={any}")),
    "metrics",
    *(f"ws/v1/{path}" for path in ("partitions", "history/apps", "events/batch")),
    *(f"ws/v1/scheduler/{path}" for path in ("healthcheck", "node-utilizations")),
    *(f"{_PARTITION}/{path}" for path in ("queues", "node/{node}", "application/{app}", "usage/users")),
    *(f"{_PARTITION}/{path}" for path in ("queue/{queue}/applications", "applications/active", "nodes")),
)


def measure_percentiles(send_request: Callable[[], object]) -> list[float]:
    """Return the p50 and p99 latency of `send_request`, in milliseconds."""
    seconds: list[float] = []
    while len(seconds) < 3 or (len(seconds) < _REQUESTS and sum(seconds) < _SECONDS):
        started = time.perf_counter()
        send_request()
        seconds.append(time.perf_counter() - started)
    return [1000 * sorted(seconds)[math.ceil(len(seconds) * rank) - 1] for rank in (0.5, 0.99)]


@click.command(help=__doc__)
@click.option("--kafka", is_flag=True, help="Start a broker and keep the log on it.")
@click.option("--pods", default=150_000, show_default=True)
@click.option("--changes", default=500, show_default=True, help="Pods that come or go each second.")
@click.option("--only", default="", help="Request only the paths that contain this text.")
@click.option("--slow", is_flag=True, help="Keep a `why` running meanwhile.")
def main(kafka: bool, pods: int, changes: int, only: str, slow: bool) -> None:
    with ExitStack() as stack:
        url, events = stack.enter_context(run_busy_scheduler(pods, changes, kafka))
        stop, rng = threading.Event(), random.Random(1)

        def get_path(path: str) -> bytes:
            response = urllib3.request("GET", f"{url}/{path}", retries=False, timeout=120)
            if response.status != 200:
                raise click.ClickException(f"{path}: {response.status} {response.data!r}")
            return response.data

        def repeat_slow_query() -> None:
            while not stop.is_set():
                get_path(f"api/v1/why/{pod['id']}")

        pod = json.loads(get_path("api/v1/pods?state=allocated&limit=1"))["items"][0]
        if slow:
            query_thread = threading.Thread(target=repeat_slow_query)
            query_thread.start()
            stack.callback(query_thread.join)
            stack.callback(stop.set)
        click.echo(f"{'path':<60}{'p50 ms':>9}{'p99 ms':>9}")
        for path in (path for path in PATHS if only in path):
            p50, p99 = measure_percentiles(lambda: get_path(path.format(any=rng.randrange(1, events), **pod)))  # noqa: B023
            click.echo(f"{path:<60}{p50:>9.1f}{p99:>9.1f}")


if __name__ == "__main__":
    main()
