import json
import os
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import urllib3

from tests.support.process import PLAYHEAD, wait_until
from tests.support.services import find_free_port


@pytest.fixture(scope="module")
def simulate_log(tmp_path_factory):
    """Simulates producer events, given as dicts, into a new log."""

    def simulate_records(records):
        log = tmp_path_factory.mktemp("web") / "log.db"
        lines = "\n".join(map(json.dumps, records))
        subprocess.run([*PLAYHEAD, "simulate", "-", "--log", log], input=lines, text=True, check=True)
        return str(log)

    return simulate_records


@contextmanager
def _run_ui(log, token):
    url = f"http://127.0.0.1:{find_free_port()}/"
    command = [*PLAYHEAD, "ui", "--log", log, "--listen", url[7:-1]]

    def is_ready():
        assert process.poll() is None
        try:
            return urllib3.request("GET", f"{url}readyz", retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    with subprocess.Popen(command, env=os.environ | {"PLAYHEAD_TOKEN": token}) as process:
        try:
            wait_until(is_ready)
            yield url
        finally:
            process.kill()


@pytest.fixture(scope="module")
def start_ui():
    """Starts `playhead ui`, and returns its URL."""
    with ExitStack() as stack:
        yield lambda log, token="": stack.enter_context(_run_ui(str(log), token))
