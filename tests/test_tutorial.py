"""The tutorial's commands, run in order, print what it shows."""

import re
import shlex
import shutil
from pathlib import Path

from tests.support.producers import run_cli

DOCS = Path(__file__).parent.parent / "docs"


def parse_steps():
    for block in re.findall(r"^```console\n(.*?)^```", (DOCS / "tutorial.md").read_text(), re.M | re.S):
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, _, expected = step.partition("\n")
            yield shlex.split(command), expected


def build_output_pattern(expected):
    """Return a regular expression for `expected`, in which a line of three dots matches any lines."""
    return "".join(
        r"(?:.*\n)+" if line == "..." else re.escape(line) + "\n" for line in expected.splitlines()
    )


def test_tutorial_output_matches_actual_output(tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(DOCS / "tutorial", tmp_path / "t", ignore=shutil.ignore_patterns("*.db*"))
    )
    executed_commands = set()
    for (program, *arguments), expected in parse_steps():
        assert program in ("playhead", "cat")
        actual = Path(*arguments).read_text() if program == "cat" else run_cli(*arguments).stdout
        assert re.fullmatch(build_output_pattern(expected), actual), (
            f"{shlex.join(arguments)} prints:\n{actual}"
        )
        executed_commands.add(arguments[0])
    assert executed_commands >= {"simulate", "why", "config", "whatif"}
