"""The whole state, written into the log so that earlier records can be pruned."""

from playhead.events.base import Event
from playhead.events.cluster import Source


class CheckpointSaved(Event, frozen=True, tag="CheckpointSaved"):
    """One of the `parts` events that make up a commit. Their `text`, joined, is the state as JSON.

    It initializes an empty state, and has no effect on any other.
    """

    part: int  # from 1
    parts: int
    source: Source
    identity: str = ""
    text: str = ""
