"""playhead usage"""

import csv
import io
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from playhead.cli.options.common import POINT, add_log_option, add_option
from playhead.cli.options.server import add_server_option, create_http_client
from playhead.cli.render.output import write_json, write_stderr, write_table, write_text
from playhead.common.escaping import escape_unprintable

if TYPE_CHECKING:
    from playhead.projections.usage import GroupBy, Usage, UsageRow
    from playhead.replay.log_position import LogPosition


@click.command()
@add_log_option
@add_server_option
@add_option("--by", type=click.Choice(["queue", "user", "app"]), default="queue", show_default=True)
@add_option("--from", "start", type=POINT, metavar="POINT", help="[default: the start of the log]")
@add_option("--to", "end", type=POINT, metavar="POINT", help="[default: now]")
@add_option("--output", "-o", type=click.Choice(["table", "json", "csv"]), default="table", show_default=True)
def usage(
    location: str,
    url: str | None,
    by: "GroupBy",
    start: "LogPosition | None",
    end: "LogPosition | None",
    output: str,
) -> None:
    """Show resource-hours over a period. A POINT is an event number, a time, or such as '2h ago'."""
    from playhead.eventlog.factory import open_log
    from playhead.replay.queries import UsageReport, build_usage_report

    if server := create_http_client(url):
        report = server.get_json("usage", UsageReport, by=by, to=end, **{"from": start})
    else:
        with open_log(location) as log:
            report = build_usage_report(log, by, start, end)
    if (report.end - report.last_event_at).total_seconds() > 3600:
        write_stderr(
            f"The last event was at {report.last_event_at:%F %T} UTC; what ran then counts as running on."
        )
    if output == "json":
        write_json(report)
        return
    write_stderr(f"From {report.start:%F %T} to {report.end:%F %T} UTC.")
    if output == "csv":
        _write_csv(report)
    else:
        rows = [_format_cells(report, row, "{:,.2f}".format) for row in report.rows]
        total = _format_cells(report, report.total, "{:,.2f}".format)
        write_table([title.upper() for title in _build_header(report)], [*rows, ["(total)", *total[1:]]])


def _build_header(report: "Usage") -> list[str]:
    titles = {name: f"{name} {unit}" for name, unit in report.units.items()}
    held = (f"held {titles[name]}" for name in report.total.held)
    return [report.by, *(titles[name] for name in report.total.used), *held]


def _format_cells(report: "Usage", row: "UsageRow", format_hours: Callable[[float], str]) -> list[str]:
    hours = [row.used.get(name, 0.0) for name in report.total.used]
    hours += [row.held.get(name, 0.0) for name in report.total.held]
    return [row.name, *map(format_hours, hours)]


def _write_csv(report: "Usage") -> None:
    text = io.StringIO()
    rows = [_build_header(report), *(_format_cells(report, row, "{:.6f}".format) for row in report.rows)]
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_escape_formula, row) for row in rows)
    write_text(text.getvalue())


def _escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    cell = escape_unprintable(cell)
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else cell
