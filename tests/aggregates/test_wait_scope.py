import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playhead.aggregates.wait_scope import PodScope, WaitScope, format_scope, parse_scope
from playhead.events.applications import ApplicationSubmitted, Submission
from playhead.events.pods import PodSubmitted

POD_SCOPE = PodScope("team", (("app", "web"), ("tier", "it's")))
APP = ApplicationSubmitted("etl", Submission(user="u", groups=("g",)))
POD = PodSubmitted("p", 1, "etl", namespace="team", labels={"app": "web", "tier": "it's", "index": "0"})


@pytest.mark.parametrize(
    ("scope", "stored"),
    [
        (WaitScope(), ""),
        (WaitScope(gang="team/my job"), "gang=team/my job"),
        (WaitScope(user="u"), "user='u' groups=[] "),
        (WaitScope(user="u", groups=("a", "b"), is_unstarted=True), "user='u' groups=['a', 'b'] unstarted "),
        (WaitScope(app="my job"), "app=my job "),
        (WaitScope(pod=PodScope("team", ())), "team/{}"),
        (
            WaitScope(app="team/my job", pod=POD_SCOPE),
            "app=team/my job team/{'app': 'web', 'tier': \"it's\"}",
        ),
    ],
)
def test_stored_scope_string_is_unchanged(scope, stored):
    assert format_scope(scope) == stored
    assert parse_scope(stored) == scope


TEXT = st.text() | st.text("'\"\\ ,:/{}[]\nuxé中")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(TEXT, st.lists(TEXT, max_size=3), st.dictionaries(TEXT, TEXT, max_size=3))
def test_scope_round_trips_any_user_groups_and_labels(user, groups, labels):
    pod_scope = PodScope("team", tuple(sorted(labels.items())))
    scope = WaitScope(user=user, groups=tuple(groups), app="a b", pod=pod_scope)
    assert parse_scope(format_scope(scope)) == scope


@pytest.mark.parametrize("text", ["other", "user=u ", "team/{'app': 1}"])
def test_parse_scope_returns_none_for_other_text(text):
    assert parse_scope(text) is None


@pytest.mark.parametrize(
    ("scope", "has_started", "expected"),
    [
        (WaitScope(gang="etl"), False, True),
        (WaitScope(gang="other"), False, False),
        (WaitScope(), True, True),
        (WaitScope(), False, False),
        (WaitScope(is_unstarted=True), False, True),
        (WaitScope(is_unstarted=True), True, False),
        (WaitScope(app="etl"), False, True),
        (WaitScope(app="other"), True, False),
        (WaitScope(user="u", groups=("g",), pod=POD_SCOPE), True, True),
        (WaitScope(user="u"), True, False),
        (WaitScope(pod=PodScope("other", ())), True, False),
        (WaitScope(pod=PodScope("team", (("app", "db"),))), True, False),
    ],
)
def test_scope_includes_only_matching_pod(scope, has_started, expected):
    assert scope.includes_pod(APP, POD, has_started=has_started, counts_applications=True) is expected
