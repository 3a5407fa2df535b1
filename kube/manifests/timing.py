"""The annotations that set an object's arrival time in a simulation, and its pods' run time."""

import re

from playhead.common.durations import parse_duration_with_units
from playhead.inputs.documents.loader import Document
from playhead.inputs.producer.schema import MAX_SECONDS

ARRIVAL_ANNOTATION = "playhead/at"
RUN_TIME_ANNOTATION = "playhead/runs-for"

_ANNOTATIONS_BY_NORMALIZED_NAME = {
    "playheadat": ARRIVAL_ANNOTATION,
    "playheadrunsfor": RUN_TIME_ANNOTATION,
    "playheadrunfor": RUN_TIME_ANNOTATION,
}
_METADATA_PATHS = (("spec", "template"), ())  # the template's annotation overrides the object's
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}


def get_arrival_time(source: Document) -> float:
    return _read_duration_annotation(ARRIVAL_ANNOTATION, source) or 0.0


def get_run_time(source: Document) -> float | None:
    return _read_duration_annotation(RUN_TIME_ANNOTATION, source)


def check_annotation_names(source: Document) -> None:
    """Reject a misspelled timing annotation, which would silently change the simulation's result."""
    for path in _METADATA_PATHS:
        annotations = source.get_child(*path, "metadata", "annotations")
        if not isinstance(annotations.data, dict):
            continue
        for key in annotations.data:
            expected_key = _ANNOTATIONS_BY_NORMALIZED_NAME.get(re.sub("[^a-z]", "", str(key).lower()), key)
            if key != expected_key:
                raise annotations.build_error(f"unknown annotation; did you mean {expected_key}?", key)


def _read_duration_annotation(key: str, source: Document) -> float | None:
    for path in _METADATA_PATHS:
        annotation = source.get_child(*path, "metadata", "annotations", key)
        if annotation.data is not None:
            seconds = parse_duration_with_units(annotation.convert_to(str).strip(), _UNITS)
            if seconds is None:
                raise annotation.build_error("expected seconds, or a duration such as 1h30m")
            if seconds > MAX_SECONDS:
                raise annotation.build_error(f"past the limit of {MAX_SECONDS:,} seconds")
            return seconds
    return None
