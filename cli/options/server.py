"""The --server option of the query commands."""

from typing import TYPE_CHECKING

import click

from playhead.cli.options.common import F, add_option, is_on_command_line
from playhead.cli.options.listen import read_token

if TYPE_CHECKING:
    from playhead.client.http_client import HttpClient


def add_server_option(command: F) -> F:
    """Add the parameter `url`, for `create_http_client`."""
    help_text = (
        "Query this `playhead run` or `playhead ui`, not the log. Its token comes from PLAYHEAD_TOKEN."
    )
    return add_option("--server", "url", metavar="URL", help=help_text)(command)


def create_http_client(url: str | None) -> "HttpClient | None":
    """Return a client for `url`, or None to read the log. The command line overrides the environment."""
    if not url:
        return None
    get_source = click.get_current_context().get_parameter_source
    if get_source("location") is get_source("url"):
        raise click.UsageError("give --log or --server, not both")
    if is_on_command_line("location"):
        return None
    from playhead.client.http_client import HttpClient

    return HttpClient(url, read_token())
