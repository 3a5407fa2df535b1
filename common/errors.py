"""Errors whose message is written for the user."""


class PlayheadError(Exception):
    """A failure that a command reports as one message, without a traceback."""


class BadInput(PlayheadError):
    """A file, option or record that the user supplied is invalid."""


class CorruptHistory(PlayheadError):
    """The log contains data that Playhead cannot have written."""
