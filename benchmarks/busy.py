"""A running scheduler with a full cluster, whose pods are submitted and finished through the inbox."""

import json
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.engine import generate_log_locations
from benchmarks.restart import write_history
from playhead.eventlog.factory import open_log
from tests.support.process import SchedulerProcess

PODS_PER_NODE = 30
_STEP_SECONDS = 0.1


@contextmanager
def run_busy_scheduler(pods: int, changes: int, kafka: bool) -> Iterator[tuple[str, int]]:
    """Yield the scheduler's URL and its initial event count. `changes` is pod changes per second."""
    with ExitStack() as stack:
        location, stop = next(generate_log_locations(stack, kafka)), threading.Event()
        with ProcessPoolExecutor(1) as executor:
            events = executor.submit(write_history, location, max(pods // PODS_PER_NODE, 1), pods, 0).result()
        process = SchedulerProcess(Path(stack.enter_context(tempfile.TemporaryDirectory())), location)
        stack.callback(process.stop_process)
        process.wait_until_ready()
        producer = threading.Thread(target=_generate_churn, args=(location, changes, stop))
        producer.start()
        stack.callback(producer.join)
        stack.callback(stop.set)
        yield f"http://127.0.0.1:{process.port}", events


def _generate_churn(location: str, per_second: int, stop: threading.Event) -> None:
    batch, first = max(round(per_second * _STEP_SECONDS / 2), 1), 0
    with open_log(location) as log:
        while not stop.wait(_STEP_SECONDS):
            new = {"type": "PodSubmitted", "requests": {"cpu": "100m"}, "app": f"churn-{first}"}
            records = [new | {"pod": f"churn-{n}"} for n in range(first, first + batch)]
            records += [
                {"type": "PodFinished", "pod": f"churn-{n}"} for n in range(first - batch, first) if first
            ]
            log.inbox.send_records([json.dumps(record).encode() for record in records])
            first += batch
