"""Logging to stderr as text or JSON, one line per message, with control characters escaped."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from playhead.common.errors import PlayheadError
from playhead.common.escaping import escape_unprintable

_FORMAT_VARIABLE, _LEVEL_VARIABLE = "PLAYHEAD_LOG_FORMAT", "PLAYHEAD_LOG_LEVEL"


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record)} {record.levelname} {record.getMessage()}"]
        if record.exc_info:  # indented, so that no traceback line looks like a log message
            lines += [f"  {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(escape_unprintable, lines))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


@contextmanager
def use_log_settings(log_format: str, level: str) -> Iterator[None]:
    """Export `log_format` and `level` for child processes. With JSON, a fatal error is logged as JSON too."""
    os.environ.update({_FORMAT_VARIABLE: log_format, _LEVEL_VARIABLE: level})
    try:
        yield
    except PlayheadError as error:
        if log_format != "json":
            raise
        logging.getLogger("playhead").critical("%s", error)
        sys.exit(1)


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter() if os.environ.get(_FORMAT_VARIABLE, "").lower() == "json" else TextFormatter()
    )
    level = logging.getLevelNamesMapping().get(os.environ.get(_LEVEL_VARIABLE, "").upper(), logging.INFO)
    # A library's debug lines may contain secrets.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING))
    logging.getLogger("playhead").setLevel(level)
    logging.getLogger("kafka").propagate = False  # it logs each retry; Playhead reports the outcome
    logging.getLogger("kafka").addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    sys.excepthook = lambda error_type, error, traceback: logging.getLogger("playhead").critical(
        "the process has failed", exc_info=(error_type, error, traceback)
    )
