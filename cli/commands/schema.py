import json

import click

from playhead.cli.render.output import write_text


@click.command()
def schema() -> None:
    """Print the JSON Schema of producer events."""
    from playhead.inputs.producer.decoder import build_json_schema

    write_text(json.dumps(build_json_schema(), indent=2) + "\n")
