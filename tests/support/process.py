"""`playhead run` as a real process."""

import signal
import subprocess
import sys
import time

import pytest
import urllib3

from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state
from tests.support.services import find_free_port

PLAYHEAD = [sys.executable, "-m", "playhead.cli"]


def wait_until(condition, timeout=90, interval=0.03):
    """Call `condition` every `interval` seconds, and return its first true result. Fail after `timeout`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout} s"
        time.sleep(interval)
    return result


def read_state(location):
    with open_log(str(location)) as log:
        return rebuild_state(log)


def read_events(location, kind=object):
    with open_log(str(location)) as log:
        return [event for commit in log.read_commits() for event in commit.events if isinstance(event, kind)]


class SchedulerProcess:
    def __init__(self, directory, log, *options):
        self.log = str(log)
        self.port = find_free_port()
        self._output_path = directory / f"playhead-{self.port}.txt"
        command = [*PLAYHEAD, "run", "--log", self.log, "--listen", f"127.0.0.1:{self.port}", *options]
        with self._output_path.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, cwd=directory)

    @property
    def output(self):
        return self._output_path.read_text()

    def get_http_status(self, path="/readyz"):
        try:
            return urllib3.request("GET", f"http://127.0.0.1:{self.port}{path}", retries=False).status
        except urllib3.exceptions.HTTPError:
            return None

    def wait_until_ready(self):
        wait_until(lambda: self.process.poll() is not None or self.get_http_status() == 200)
        assert self.process.poll() is None, self.output
        return self

    def wait_for_exit(self):
        return self.process.wait(60)

    def stop_process(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.wait_for_exit()

    def kill_process(self):
        self.stop_process(signal.SIGKILL)

    def read_state(self):
        return read_state(self.log)

    def list_events(self, kind=object):
        return read_events(self.log, kind)


@pytest.fixture
def run_playhead(tmp_path):
    """A function that starts `playhead run` on `cluster` (any object with a kubeconfig), or for producers."""
    started = []

    def start_process(cluster=None, *options, log=tmp_path / "log.db", ready=True):
        source = ()
        if cluster:  # on a control plane, authenticate as the chart's service account
            source = ("--kubeconfig", getattr(cluster, "scheduler_kubeconfig", cluster.kubeconfig))
        started.append(SchedulerProcess(tmp_path, log, *source, *options))
        return started[-1].wait_until_ready() if ready else started[-1]

    yield start_process
    for process in started:
        process.kill_process()
        print(process.output)
    assert not any("Traceback" in process.output for process in started)
