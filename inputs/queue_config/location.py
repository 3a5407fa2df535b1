"""A path in a queue file, to which errors and warnings are attached."""

from typing import NamedTuple

from playhead.common.errors import BadInput
from playhead.inputs.documents.errors import Path, format_path
from playhead.inputs.documents.loader import Document

_MAX_WARNINGS_WITH_LINE = 20  # finding a line parses the text again
_MAX_WARNINGS = 200


class Location(NamedTuple):
    document: Document
    path: Path
    warning_paths: dict[str, list[Path]]  # by cause; shared by all locations of one file

    def get_child(self, *steps: str | int) -> "Location":
        return Location(self.document, self.path + steps, self.warning_paths)

    def build_error(self, cause: str) -> BadInput:
        return self.document.build_error(cause, *self.path)

    def add_warning(self, cause: str) -> None:
        self.warning_paths.setdefault(cause, []).append(self.path)

    def format_warnings(self) -> list[str]:
        """Return the warnings of the whole file, one for each cause."""
        lines = []
        for index, (cause, paths) in enumerate(list(self.warning_paths.items())[:_MAX_WARNINGS]):
            text = cause + (f" (also in {len(paths) - 1:,} more)" if len(paths) > 1 else "")
            if index < _MAX_WARNINGS_WITH_LINE:
                lines.append(str(self.document.build_error(text, *paths[0])))
            else:
                lines.append(f"{self.document.filename}: {format_path(paths[0])}: {text}")
        if len(self.warning_paths) > _MAX_WARNINGS:
            lines.append(
                f"{self.document.filename}: {len(self.warning_paths) - _MAX_WARNINGS:,} more warnings"
            )
        return lines


def quote_text(text: str) -> str:
    """Return user-supplied `text` truncated, quoted and escaped."""
    return repr(text[:100])
