from typing import get_args

from playhead.aggregates.handlers.dispatch import HANDLERS
from playhead.events.commit import AnyEvent


def test_every_event_type_has_handler():
    assert set(HANDLERS) == set(get_args(AnyEvent))
