from pathlib import Path

from playhead.aggregates.lifecycle import TRANSITIONS

DIAGRAM = "".join(f"    {old} --> {new}: {cause}\n" for (old, cause), new in TRANSITIONS.items())


def test_state_diagram_matches_transition_table():
    page = (Path(__file__).parent.parent / "docs" / "architecture.md").read_text()
    assert f"stateDiagram-v2\n{DIAGRAM}```" in page, f"paste this into the page:\n{DIAGRAM}"
