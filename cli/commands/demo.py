import shlex

import click

from playhead.cli.options.common import add_log_option, is_on_command_line
from playhead.cli.render.output import write_lines, write_text
from playhead.common.escaping import escape_unprintable

_SUGGESTED_COMMANDS = {
    "get pods --state pending": "What waits, and why?",
    "why finetune": "What blocks one, and what would let it run?",
    "events --app ring": "What happened to one application?",
    "get queues": "Who uses what?",
    "replay": "Rebuild all of this from the log alone.",
}


@click.command()
@add_log_option
def demo(location: str) -> None:
    """Simulate a bundled workload, and suggest commands to run next."""
    from playhead.cli.render.demo import format_demo
    from playhead.replay.simulation.demo import run_demo

    result = run_demo(location)
    write_text(
        f"A simulated cluster, as {result.cluster.position:,} events in {escape_unprintable(location)}.\n"
    )
    write_lines(format_demo(result))
    log = f" --log {escape_unprintable(shlex.quote(location))}" if is_on_command_line("location") else ""
    width = max(map(len, _SUGGESTED_COMMANDS)) + len(log)
    write_text("\nAsk next:\n")
    write_text(
        "".join(
            f"  playhead {command + log:<{width}}  # {description}\n"
            for command, description in _SUGGESTED_COMMANDS.items()
        )
    )
