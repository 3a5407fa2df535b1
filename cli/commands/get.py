from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import click

from playhead.cli.options.common import (
    add_at_option,
    add_log_option,
    add_option,
    add_output_option,
    is_on_command_line,
)
from playhead.cli.options.server import add_server_option, create_http_client
from playhead.cli.render.output import write_json_list, write_stderr
from playhead.common.errors import BadInput

if TYPE_CHECKING:
    from playhead.replay.log_position import LogPosition

_FILTERS = {
    "apps": ("namespace", "app", "queue", "node", "state"),
    "pods": ("namespace", "app", "queue", "node", "state"),
    "nodes": ("state",),
    "queues": ("state",),
    "reservations": ("namespace", "app", "queue", "node"),
}


class _ResourceKindChoice(click.Choice[str]):
    """Also accepts the singular, as kubectl does."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).lower().removesuffix("s").replace("application", "app") + "s"


@click.command()
@click.argument("kind", type=_ResourceKindChoice(list(_FILTERS)))
@click.argument("name", default="")
@add_log_option
@add_server_option
@add_at_option
@add_option("--namespace", "-n", default="", help="Only those in this namespace.")
@add_option("--app", default="", help="Only those of this application.")
@add_option("--queue", default="", help="Only those in this queue or below it.")
@add_option("--node", default="", help="Only those on this node.")
@add_option("--state", default="", help="Only those in this state.")
@add_output_option
def get(
    kind: str,
    name: str,
    location: str,
    url: str | None,
    at: "LogPosition | None",
    output: str,
    **filters: str,
) -> None:
    """Show applications, pods, nodes, queues or reservations."""
    from playhead.cli.render.tables import write_view
    from playhead.eventlog.factory import open_log
    from playhead.projections.views import STATES, VIEWS, Row, RowFilter
    from playhead.replay.log_position import load_state_at
    from playhead.replay.queries import LogSummary, summarize_state

    for flag, value in filters.items():
        if value and flag not in _FILTERS[kind] and is_on_command_line(flag):
            raise click.UsageError(f"--{flag} does not apply to {kind}")
    if kind in STATES and filters["state"].lower() not in ("", *map(str.lower, STATES[kind])):
        raise click.UsageError(f"--state of {kind} is one of {', '.join(STATES[kind])}")
    where = RowFilter(name, **{flag: filters[flag] for flag in _FILTERS[kind]})
    select_rows: Callable[[RowFilter], Iterator[Row]]
    if server := create_http_client(url):
        select_rows = partial(server.list_rows, kind, at=at)
        config_error = server.get_json("log", LogSummary, at=at).refused_config if kind == "queues" else None
    else:
        with open_log(location) as log:
            cluster = load_state_at(log, at)
        select_rows, config_error = partial(VIEWS[kind], cluster), summarize_state(cluster).refused_config
    if kind == "queues" and config_error:
        write_stderr(f"The latest queue configuration was rejected: {config_error}")
    rows = list(select_rows(where))
    if name and not rows and next(select_rows(RowFilter(name)), None) is None:
        raise _build_not_found_error(kind, name, at)
    if output == "json":
        write_json_list([rows])
    else:
        write_view(kind, rows)


def _build_not_found_error(kind: str, name: str, at: "LogPosition | None") -> BadInput:
    noun = "application" if kind == "apps" else kind.removesuffix("s")
    hint = "; `playhead why` also finds one that ended long ago" if kind in ("apps", "pods") else ""
    return BadInput(f"there is no {noun} {name!r}{' at that point' if at else ''}{hint}")
