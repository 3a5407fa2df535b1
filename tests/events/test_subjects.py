from typing import get_args

from playhead.events.commit import AnyEvent
from playhead.events.subjects import APP_EVENTS, POD_EVENTS, get_event_subjects
from tests.events.examples import EXAMPLES


def test_examples_cover_every_event_type():
    assert {type(event) for event, _ in EXAMPLES} == set(get_args(AnyEvent))


def test_every_event_has_expected_subjects():
    assert [(event, get_event_subjects(event)) for event, _ in EXAMPLES] == EXAMPLES


def test_event_type_sets_match_subjects():
    assert {type(event) for event, subjects in EXAMPLES if subjects.pod} == POD_EVENTS
    assert {type(event) for event, subjects in EXAMPLES if subjects.app} == APP_EVENTS
