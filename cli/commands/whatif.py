from typing import BinaryIO

import click

from playhead.cli.options.common import add_log_option, add_option
from playhead.cli.options.files import get_filename, load_queues
from playhead.cli.render.output import (
    show_progress,
    write_fields,
    write_json,
    write_lines,
    write_table,
    write_text,
)


@click.command()
@add_log_option
@add_option("--queues", type=click.File("rb"), metavar="FILE", help="Try this queue file or ConfigMap.")
@add_option(
    "--add-nodes",
    multiple=True,
    metavar="NODES",
    help="4 (like the commonest node), 4:NODE (like that one), "
    "4:cpu=32,memory=256Gi[,label:KEY=VALUE], or a manifest file. Repeatable.",
)
@add_option(
    "--remove-nodes", multiple=True, metavar="NODES", help="A name, a glob or LABEL=VALUE. Repeatable."
)
@add_option(
    "--from", "since", metavar="POINT", help="Start from the state at an event number, a time or `2h ago`."
)
@add_option("--to", "until", metavar="POINT", help="Leave out what was submitted after this point.")
@add_option("--top", type=click.IntRange(0), default=10, metavar="N", help="List N gainers and N losers.")
@add_option(
    "--output", "-o", type=click.Choice(["table", "json", "html"]), default="table", show_default=True
)
def whatif(
    location: str,
    queues: BinaryIO | None,
    add_nodes: tuple[str, ...],
    remove_nodes: tuple[str, ...],
    since: str | None,
    until: str | None,
    top: int,
    output: str,
) -> None:
    """Run the recorded workload again with other queues or nodes.

    The real engine runs it twice, with and without the change. The log is only read.
    """
    from playhead.eventlog.factory import open_log
    from playhead.eventlog.recovery import pause_garbage_collection
    from playhead.replay.log_position import parse_log_position
    from playhead.replay.whatif.change import build_cluster_change
    from playhead.replay.whatif.compare import compare_runs
    from playhead.replay.whatif.html import render_html_report
    from playhead.replay.whatif.report import build_heading, build_tables
    from playhead.replay.whatif.trace_reader import read_trace

    period = [None if text is None else parse_log_position(text) for text in (since, until)]
    config = (load_queues(queues).config, get_filename(queues)) if queues else None
    with show_progress("Reading", None), open_log(location) as log, pause_garbage_collection():
        trace = read_trace(log, *period)
    report = compare_runs(trace, build_cluster_change(trace, config, add_nodes, remove_nodes), top)
    if output == "json":
        write_json(report)
    elif output == "html":
        write_text(render_html_report(report))
    else:
        write_fields(build_heading(report))
        for table in build_tables(report):
            write_text(f"\n{table.title}\n")
            write_table(table.header, table.rows)
        write_lines(["", "Assumptions", *(f"- {text}" for text in report.assumptions)])
