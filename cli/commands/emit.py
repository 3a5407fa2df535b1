from hashlib import sha256
from itertools import islice
from typing import BinaryIO

import click

from playhead.cli.options.common import add_log_option, add_option, add_output_option
from playhead.cli.options.files import get_filename
from playhead.cli.render.output import write_json, write_text
from playhead.common.errors import BadInput
from playhead.common.formatting import format_count

MAX_EVENTS = 2_000_000
_MAX_PRODUCER_NAME = 200


@click.command()
@click.argument("file", type=click.File("rb"))
@add_log_option
@add_option("--producer", metavar="NAME", help="Sending the same events again under this name has no effect.")
@add_option(
    "--resume", is_flag=True, help="Send the events as new ones, after those that --producer has sent."
)
@add_option("--stream", is_flag=True, help="Send each line as it comes, for a pipe that does not end.")
@add_output_option
def emit(
    file: BinaryIO, location: str, producer: str | None, resume: bool, stream: bool, output: str
) -> None:
    """Send producer events to the scheduler.

    FILE holds JSON lines; - is stdin. Nothing is sent unless every line is valid. The events wait in the
    log's inbox until `playhead run` takes them.
    """
    from playhead.client import Client
    from playhead.events.codec import encode_record
    from playhead.inputs.producer.decoder import read_lines

    if producer and not (len(producer) <= _MAX_PRODUCER_NAME and producer.isprintable()):
        raise click.UsageError(f"--producer is at most {_MAX_PRODUCER_NAME} printable characters")
    if resume and not producer:
        raise click.UsageError("--resume requires --producer")
    filename = get_filename(file)
    events = (record.event for _, record in read_lines(file, filename))
    sent_count = 0
    if stream:
        with Client(location, producer=producer, resume=resume) as client:
            try:
                for event in events:
                    client.send(event)
                    sent_count += 1
            except BadInput as error:
                raise BadInput(f"{error} (sent before it: {sent_count:,})") from None
    elif batch := list(islice(events, MAX_EVENTS + 1)):
        if len(batch) > MAX_EVENTS:
            raise BadInput(f"{filename} holds more than {MAX_EVENTS:,} events; split it, or use --stream")
        # With the content in the name, another file sent under the same name is not treated as a resend.
        if producer and not resume:
            producer = f"{producer}/{sha256(encode_record(batch)).hexdigest()[:16]}"
        with Client(location, producer=producer, resume=resume) as client:
            client.send(*batch)
        sent_count = len(batch)
    if output == "json":
        write_json({"sent": sent_count})
    else:
        write_text(f"Sent {format_count(sent_count, 'event')}\n")
