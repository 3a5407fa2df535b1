"""playhead diff"""

from typing import TYPE_CHECKING

import click

from playhead.cli.options.common import POINT, add_log_option, add_option, add_output_option
from playhead.cli.render.output import write_json, write_lines

if TYPE_CHECKING:
    from playhead.replay.log_position import LogPosition


@click.command()
@click.argument("first", type=POINT, metavar="POINT")
@click.argument("second", type=POINT, metavar="[POINT]", default="now")
@add_log_option
@add_option(
    "--limit",
    type=click.IntRange(min=0),
    default=20,
    show_default=True,
    help="Rows of each kind of change in a section; 0 for all. Configuration and JSON are never cut.",
)
@add_output_option
def diff(first: "LogPosition", second: "LogPosition", location: str, limit: int, output: str) -> None:
    """Show what changed between two points: event numbers, times, or such as '2h ago'."""
    from playhead.cli.render.diff import format_diff
    from playhead.eventlog.factory import open_log
    from playhead.replay.diff import compute_diff as compare

    with open_log(location) as log:
        result = compare(log, first, second)
    if output == "json":
        write_json(result)
    else:
        write_lines(format_diff(result, limit))
