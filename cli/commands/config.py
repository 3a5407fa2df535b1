from typing import TYPE_CHECKING, BinaryIO

import click

from playhead.cli.options.common import add_output_option
from playhead.cli.options.files import load_queues
from playhead.cli.render.output import write_fields, write_json, write_table, write_text

if TYPE_CHECKING:
    from playhead.events.queues import QueueConfig


@click.group()
def config() -> None:
    """Work with queue configurations."""


@config.command()
@click.argument("file", type=click.File("rb"))
@add_output_option
def check(file: BinaryIO, output: str) -> None:
    """Check a queue file, ConfigMap or Helm values file, and show the resolved configuration.

    FILE is YuniKorn's queues.yaml, its ConfigMaps, their data alone, or its chart's values; - is stdin.
    """
    loaded = load_queues(file)
    checksum = loaded.source.checksum if loaded.source else None
    if output == "json":
        resolved = _expand_defaults(loaded.config)
        write_json({"config": resolved, "warnings": loaded.warnings, "yunikorn_checksum": checksum})
    else:
        _write_config(loaded.config, checksum)


def _expand_defaults(value: object) -> object:
    """Convert Structs to dicts with every field, since their JSON encoding omits defaults."""
    import msgspec

    if isinstance(value, msgspec.Struct):
        return {name: _expand_defaults(field) for name, field in msgspec.structs.asdict(value).items()}
    return list(map(_expand_defaults, value)) if isinstance(value, tuple) else value


def _write_config(config: "QueueConfig", yunikorn_checksum: str | None) -> None:
    from playhead.cli.render import config as render_config

    write_table(
        render_config.HEADER, [row for spec in config.queues for row in render_config.format_queue_rows(spec)]
    )
    write_text("\n")
    checksums = {"YuniKorn checksum": yunikorn_checksum} if yunikorn_checksum else {}
    write_fields(render_config.format_settings(config) | checksums)
