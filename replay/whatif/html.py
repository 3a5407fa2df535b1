"""Renders a what-if report as one HTML file with no external resources and no scripts."""

from collections.abc import Callable
from html import escape
from math import floor, log10

from playhead.common.escaping import escape_unprintable
from playhead.common.formatting import format_seconds
from playhead.replay.whatif.compare import WhatIfReport
from playhead.replay.whatif.report import Table, build_heading, build_tables, format_percent, get_run_names

_WIDTH, _HEIGHT, _LEFT, _TOP = 420, 150, 56, 10
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --recorded: #999; --unchanged: #d9822b; --changed: #2b7bd9 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1040px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem }
dt { opacity: .7 } dd { margin: 0 }
section { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 0 .25rem 1.6rem; text-align: right; border-bottom: 1px solid var(--line) }
th { font-size: .75rem; opacity: .7 } tr > :first-child { text-align: left; padding-left: 0 }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 1rem }
figure { margin: 0 } figcaption { font-weight: 600 } text { font-size: 11px; fill: currentColor; opacity: .7 }
line { stroke: var(--line) }
polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }
.recorded { color: var(--recorded); stroke-dasharray: 2 3 } .changed { color: var(--changed) }
.unchanged { color: var(--unchanged); stroke-width: 3.5 }
"""


def render_html_report(report: WhatIfReport) -> str:
    fields = build_heading(report)
    title = escape(f"What if: {fields.pop('What if')}")
    run_names = get_run_names(report)
    seconds = (report.end - report.start).total_seconds()
    plots = (
        _render_plot(
            subject, {run_name: series[run_name] for run_name in run_names if run_name in series}, seconds
        )
        for subject, series in report.plots.items()
    )
    overall, *other_tables = map(_render_table, build_tables(report))
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
            """style-src 'unsafe-inline'">""",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1><dl>",
            *(f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in fields.items()),
            f"</dl>{overall}<h2>Over time</h2><p>",
            *(f'<span class="{run_name}">&#9632;</span> {run_name} &nbsp;' for run_name in run_names),
            '</p><div class="plots">',
            *plots,
            "</div>",
            *other_tables,
            "<h2>Assumptions</h2><ul>",
            *(f"<li>{escape(text)}</li>" for text in report.assumptions),
            "</ul></html>\n",
        ]
    )


def _render_table(table: Table) -> str:
    def render_row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_escape_text(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    body = render_row("th", table.header) + "".join(render_row("td", cells) for cells in table.rows)
    return f"<section><h2>{_escape_text(table.title)}</h2><table>{body}</table></section>"


def _escape_text(text: str) -> str:
    return escape(escape_unprintable(text)).replace(" -&gt; ", " &rarr; ")


def _render_plot(subject: str, series: dict[str, list[float]], seconds: float) -> str:
    format_value: Callable[[float], str] = "{:,g}".format if subject == "waiting" else format_percent
    title = "Pending pods" if subject == "waiting" else f"Utilisation of {_escape_text(subject)}"
    peak = max((max(values) for values in series.values()), default=0) or 1
    unit = 10 ** floor(log10(peak))
    axis_max = next(unit * step for step in (1, 2, 4, 6, 8, 10) if unit * step >= peak)
    parts = []
    for fraction, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        x, y = _LEFT + _WIDTH * fraction, _TOP + _HEIGHT * (1 - fraction)
        parts += [
            f'<line x1="{_LEFT}" x2="{_LEFT + _WIDTH}" y1="{y}" y2="{y}"/>',
            f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{format_value(axis_max * fraction)}</text>',
            f'<text x="{x}" y="{_TOP + _HEIGHT + 18}" text-anchor="{anchor}">'
            f"{format_seconds(seconds * fraction)}</text>",
        ]
    for run_name, values in series.items():
        points = " ".join(
            f"{_LEFT + _WIDTH * (index + 0.5) / len(values):.1f},"
            f"{_TOP + _HEIGHT * (1 - value / axis_max):.1f}"
            for index, value in enumerate(values)
        )
        parts.append(f'<polyline class="{run_name}" points="{points}"><title>{run_name}</title></polyline>')
    view_box = f"0 0 {_LEFT + _WIDTH + 8} {_TOP + _HEIGHT + 26}"
    svg = f'<svg viewBox="{view_box}" role="img" aria-label="{title}">{"".join(parts)}</svg>'
    return f"<figure><figcaption>{title}</figcaption>{svg}</figure>"
