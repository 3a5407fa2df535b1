"""playhead ui"""

from pathlib import Path

import click

from playhead.cli.options.common import add_log_option
from playhead.cli.options.listen import add_listen_options, build_access_policy


@click.command()
@add_log_option
@add_listen_options
def ui(
    location: str, listen: tuple[str, int], token_file: Path | None, no_auth: bool, public_queue_metrics: bool
) -> None:
    """Serve the web page and the REST APIs for a log. Schedules nothing, and writes no event."""
    access = build_access_policy(listen[0], token_file, no_auth, public_queue_metrics)
    from playhead.service.api import standalone
    from playhead.service.http import log_to_stderr

    log_to_stderr()
    standalone.run_standalone_server(location, *listen, access)
