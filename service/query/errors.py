"""Errors of queries."""

from playhead.common.errors import PlayheadError


class ServiceUnavailable(PlayheadError):
    """A query cannot be served now, and may succeed later. It maps to HTTP 503."""
