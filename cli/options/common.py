"""Options that several commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from playhead.common.errors import BadInput

if TYPE_CHECKING:
    from playhead.replay.log_position import LogPosition

DEFAULT_LOG = "./playhead.db"

F = TypeVar("F", bound=Callable[..., Any])


def add_option(flag: str, *names: str, **settings: Any) -> Callable[[F], F]:
    """Return a click option that also reads the environment variable PLAYHEAD_<FLAG>."""
    variable_name = "PLAYHEAD_" + flag.split("/")[0].lstrip("-").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable_name, show_envvar=True, **settings)


def is_on_command_line(name: str) -> bool:
    """Return True if the option `name` came from the command line, not the environment or a default."""
    return click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE


def add_log_option(command: F) -> F:
    return add_option(
        "--log",
        "location",
        default=DEFAULT_LOG,
        show_default=True,
        metavar="LOG",
        help="A SQLite file, or kafka://HOST:PORT[,HOST:PORT]/NAME.",
    )(command)


def add_output_option(command: F) -> F:
    choices = click.Choice(["table", "json"])
    return add_option("--output", "-o", type=choices, default="table", show_default=True)(command)


def _parse_position(value: "str | LogPosition") -> "LogPosition":
    from playhead.replay.log_position import parse_log_position

    try:
        return parse_log_position(value) if isinstance(value, str) else value
    except BadInput as error:
        raise click.BadParameter(str(error)) from None


POINT = click.types.FuncParamType(_parse_position)


def add_at_option(command: F) -> F:
    """Add the parameter `at`, a Point or None."""
    help_text = "As of an event number, a time (UTC unless it has an offset), or such as '2h ago'."
    return add_option("--at", type=POINT, metavar="POINT", help=help_text)(command)
