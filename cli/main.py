"""The entry point. A command is imported only when it is invoked, to keep start-up fast."""

import gc
import os
from importlib import import_module
from typing import Any

import click

from playhead.common.errors import PlayheadError
from playhead.common.escaping import escape_unprintable

# numpy would start a spinning thread for each core, for linear algebra that nothing here does.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Each is the function of that name in the module of that name in `cli.commands`.
COMMANDS = (
    "admit",
    "config",
    "copy",
    "demo",
    "diff",
    "emit",
    "events",
    "get",
    "prune",
    "replay",
    "run",
    "schema",
    "simulate",
    "ui",
    "usage",
    "verify",
    "why",
    "whatif",
)


class _LazyCommandGroup(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        configure_garbage_collector()  # before a command's imports, during which it would run many times
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"playhead.cli.commands.{name}"), name) if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PlayheadError as error:
            raise click.ClickException("\n".join(map(escape_unprintable, str(error).split("\n")))) from error
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="playhead")
def main() -> None:
    """A batch scheduler for Kubernetes whose whole state is a fold over an event log."""


def configure_garbage_collector() -> None:
    """State is millions of long-lived objects; the default thresholds would scan them over and over."""
    gc.set_threshold(100_000, 20, 100)
