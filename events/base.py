"""Base classes of events and of the values that they contain."""

import msgspec

# Times are microseconds since the Unix epoch; durations in settings and specs are seconds.
SECOND = 1_000_000

Labels = dict[str, str]


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """An immutable part of an event."""


class Event(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="type"):
    """One change. Its `tag`, its fields' stored names and their defaults are part of the log's format."""


def get_tag(struct_type: type[msgspec.Struct]) -> str:
    """The stored name of a tagged Struct, which is independent of its class name."""
    return str(struct_type.__struct_config__.tag)
