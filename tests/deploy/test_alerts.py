"""The alert expressions in docs/monitoring.md."""

import re
from pathlib import Path


def test_scheduling_alert_covers_absent_series():
    """In PromQL, sum() of no series is empty, so a comparison alone never fires when Playhead is down."""
    page = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text()
    [expression] = re.findall(r"^\| `(.*)` \| Nothing is scheduled", page, re.MULTILINE)
    assert expression.endswith(" or absent(playhead_leader)")
