from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING, Any

import click

from playhead.cli.options.common import POINT, add_at_option, add_log_option, add_option
from playhead.cli.options.server import add_server_option, create_http_client
from playhead.cli.render.output import format_json, write_json_list, write_text
from playhead.common.errors import BadInput
from playhead.common.escaping import escape_unprintable
from playhead.events.base import get_tag

if TYPE_CHECKING:
    from playhead.replay.log_position import LogPosition


@click.command()
@add_log_option
@add_server_option
@add_at_option
@add_option(
    "--type", "types", multiple=True, metavar="TYPE", help="Only these types; repeat it or use commas."
)
@add_option("--app", default="", help="Only events about this application and its pods.")
@add_option("--pod", default="", help="Only events about this pod.")
@add_option("--node", default="", help="Only events about this node and the pods on it.")
@add_option("--queue", default="", help="Only events about this queue, those below it, and their work.")
@add_option(
    "--from", "start", type=POINT, metavar="POINT", help="Start at an event number, a time or '5m ago'."
)
@add_option("--to", "end", type=POINT, metavar="POINT", help="Stop after this point.")
@add_option("--follow", "-f", is_flag=True, help="Wait for new events.")
@add_option(
    "--output",
    "-o",
    type=click.Choice(["table", "json", "jsonl"]),
    default="table",
    show_default=True,
    help="json is one list, or with --follow one object a line, as jsonl always is.",
)
def events(
    location: str,
    url: str | None,
    at: "LogPosition | None",
    types: tuple[str, ...],
    start: "LogPosition | None",
    end: "LogPosition | None",
    follow: bool,
    output: str,
    **filters: Any,
) -> None:
    """Show the events in the log."""
    from playhead.eventlog.factory import open_log
    from playhead.projections.event_stream import Selection, read_entries
    from playhead.replay.log_position import resolve_event_range
    from playhead.replay.queries import flatten_entry, parse_event_types

    try:
        kinds = parse_event_types(types)
    except BadInput as error:
        raise click.UsageError(f"--type: {error}") from None
    if server := create_http_client(url):
        names = ",".join(get_tag(kind) for kind in kinds)
        points = {"from": start, "to": end, "at": at}
        _write_events(server.stream_events(type=names, follow=follow, **points, **filters), output, follow)
        return
    with open_log(location) as log:
        after, last = resolve_event_range(log, start, end, at)
        batches = read_entries(log, Selection(kinds, after=after, last=last, **filters), inf if follow else 0)
        _write_events((map(flatten_entry, batch) for batch in batches), output, follow)


def _write_events(batches: Iterable[Iterable[dict[str, Any]]], output: str, follow: bool) -> None:
    if output == "json" and not follow:
        write_json_list(batches)
        return
    if output == "table":
        write_text(f"{'EVENT':>7}  {'TIME':<24}  {'TYPE':<23}  DETAILS\n")
    for batch in batches:
        write_text(
            "".join(
                f"{_format_event_line(fields) if output == 'table' else format_json(fields)}\n"
                for fields in batch
            )
        )


def _format_event_line(fields: dict[str, Any]) -> str:
    event_number, time = fields.pop("number"), fields.pop("time")
    kind = fields.pop("type")
    details = " ".join(
        f"{name}={value if isinstance(value, str) and value and ' ' not in value else format_json(value)}"
        for name, value in fields.items()
    )
    time = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return f"{event_number:>7}  {time}  {kind:<23}  {escape_unprintable(details)}"
