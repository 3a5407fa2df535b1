"""Writes tables, JSON and progress. Control characters in user-supplied text are escaped."""

import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from playhead.common.escaping import escape_unprintable

if TYPE_CHECKING:
    from rich.console import Console

    from playhead.eventlog.recovery import OnCommit

_MAX_PADDING = 64  # one very long name must not widen every row
_UNESCAPED_CONTROL = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_STATE_COLORS = {
    **dict.fromkeys(("Running", "Starting", "Allocated", "Bound"), "green"),
    **dict.fromkeys(("Pending", "Accepted", "Recalled", "Cordoned", "Draining"), "yellow"),
    **dict.fromkeys(("Failed", "Failing", "Rejected", "NodeLost"), "red"),
}


def write_text(text: str) -> None:
    try:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise  # click exits without a message
    except OSError as error:
        sys.stdout = io.StringIO()  # otherwise Python flushes again at exit and prints an error
        raise click.ClickException(f"cannot write the output: {error.strerror}") from None


def format_json(value: object) -> str:
    import msgspec

    text = msgspec.json.encode(value).decode()
    return _UNESCAPED_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def write_lines(lines: Iterable[str]) -> None:
    write_text("".join(f"{escape_unprintable(line)}\n" for line in lines))


def write_json(value: object) -> None:
    write_text(format_json(value) + "\n")


def write_json_list(batches: Iterable[Iterable[object]]) -> None:
    """Stream `batches` as one JSON list, with one item per line."""
    separator = "[\n"
    for batch in batches:
        if text := ",\n".join(map(format_json, batch)):
            write_text(separator + text)
            separator = ",\n"
    write_text("[]\n" if separator == "[\n" else "\n]\n")


def write_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write aligned columns. rich's Table is not used: it takes minutes for a large cluster's pods."""
    from rich.cells import cell_len

    use_color = sys.stdout.isatty() and _create_console().color_system and not _create_console().no_color
    columns = []
    for column in zip(header, *rows, strict=True):
        cells = {cell: escape_unprintable(cell) or "-" for cell in set(column)}
        widths = {cell: len(text) if text.isascii() else cell_len(text) for cell, text in cells.items()}
        width = min(max(widths.values()), _MAX_PADDING)
        for cell, text in cells.items():
            if use_color and column[0] == "STATE" and cell in _STATE_COLORS:
                text = click.style(text, fg=_STATE_COLORS[cell])
            cells[cell] = text + " " * (width - widths[cell])
        columns.append([cells[cell] for cell in column])
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    if use_color:
        lines[0] = click.style(lines[0], bold=True)
    write_text("\n".join(lines) + "\n")


def write_fields(fields: dict[str, str]) -> None:
    width = max(map(len, fields))
    write_text("".join(f"{name:<{width}}  {escape_unprintable(value)}\n" for name, value in fields.items()))


def write_stderr(text: str) -> None:
    click.echo(escape_unprintable(text), err=True)


@contextmanager
def show_progress(label: str, total: int | None) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that takes the completed amount and the event count. Draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, events: None
        return
    from rich.progress import Progress, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[events]:,} events"))
    with Progress(*columns, console=_create_console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total, events=0)
        yield lambda done, events: bar.update(task, completed=done, events=events)


@contextmanager
def show_commit_progress(label: str, total: int) -> Iterator["OnCommit"]:
    """Yield a callback that takes each commit of a log with `total` records."""
    with show_progress(label, total) as report_progress:
        yield lambda commit: report_progress(commit.originator_version, commit.last)


def _create_console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr)
