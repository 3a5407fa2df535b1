import json
import os
import subprocess

import pytest

from tests.support.process import PLAYHEAD
from tests.support.producers import run_cli

NODE = {"type": "NodeAdded", "node": "n1", "capacity": {"cpu": 2}}
POD = "kind: Pod\nspec: {containers: [{name: c}]}\nmetadata:\n  name: p\n  "
JOB = "kind: Job\nmetadata: {name: j}\nspec:\n  template:\n    spec: {containers: [{name: c}]}\n    "


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (json.dumps([NODE]), 1, "exactly one object on each line"),
        (json.dumps(NODE, indent=1), 1, "exactly one object on each line"),
        (POD + "annotations: {playhead/runs_for: 5}", 5, "did you mean playhead/runs-for?"),
        (JOB + "metadata: {annotations: {playhead/At: 5}}", 6, "did you mean playhead/at?"),
        (POD + "labels: {a: &x " + "x" * 2**20 + ", b: *x, c: *x, d: *x}", 1, "limit of 3 MiB"),
    ],
    ids=["list", "indented", "misspelt", "miscased", "huge"],
)
def test_simulate_reports_invalid_input_and_writes_no_log(tmp_path, text, line, cause):
    (tmp_path / "input").write_text(text)
    message = run_cli("simulate", tmp_path / "input", "--log", tmp_path / "log.db", status=1).stderr
    assert f"input, line {line}: " in message
    assert cause in message
    assert not (tmp_path / "log.db").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_to_full_disk_gives_one_error_line():
    with open("/dev/full", "wb") as full:
        result = subprocess.run([*PLAYHEAD, "schema"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr == "Error: cannot write the output: No space left on device\n"
