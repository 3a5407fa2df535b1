import click

from playhead.cli.options.common import add_output_option
from playhead.cli.render.output import show_commit_progress, write_fields, write_json


@click.command()
@click.argument("origin", metavar="FROM")
@click.argument("destination", metavar="TO")
@add_output_option
def copy(origin: str, destination: str, output: str) -> None:
    """Copy a log with its inbox and snapshots, or bring an earlier copy up to date.

    FROM and TO are each a SQLite file, or kafka://HOST:PORT[,HOST:PORT]/NAME. FROM may be in use.
    """
    from playhead.common.formatting import format_count
    from playhead.eventlog.factory import open_log
    from playhead.replay.maintenance.copy import copy_log

    with (
        open_log(origin) as source,
        open_log(destination, create=True) as target,
        show_commit_progress("Copying", source.read_last_version()) as report_progress,
    ):
        copied = copy_log(source, target, report_progress)
    if output == "json":
        write_json(copied)
    else:
        write_fields(
            {
                "Events": f"{copied.events:,} copied, in {format_count(copied.records, 'record')}",
                "Inbox": f"{format_count(copied.inbox_records, 'record')} copied",
                "Snapshots": f"{copied.snapshots:,} copied",
            }
        )
