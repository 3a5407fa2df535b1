"""Each scenario file matches what the scheduler records. `pytest --rewrite` regenerates the files."""

from pathlib import Path

import pytest

from tests.scheduling.transcripts.runner import run_transcript

SCENARIOS = sorted(Path(__file__).parent.glob("*.txt"))


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_transcript_matches_recorded_events(path, request):
    actual = run_transcript(path.read_text())
    if request.config.getoption("--rewrite"):
        path.write_text(actual)
    assert actual == path.read_text(), "if the change is intended, run pytest with --rewrite"


def test_recorded_output_is_replaced_and_commands_are_kept():
    commands = "# comment\nadd-node n cpu=1\nsubmit p app=a cpu=1\n----\n"
    actual = run_transcript(commands + "outdated output\n")
    assert actual == run_transcript(commands) == run_transcript(actual)
    assert actual.startswith(commands) and "0s PodAllocated pod=p node=n\n" in actual
