import pytest

from playhead.inputs.application_ids import strip_derived_suffixes


@pytest.mark.parametrize(
    ("app_id", "expected"),
    [("a~b~bound~new", "a~b"), ("~a~new", "~a"), ("~new", "~new"), ("~bound~new", "~bound")],
)
def test_suffixes_are_stripped_unless_id_would_be_empty(app_id, expected):
    assert strip_derived_suffixes(app_id) == expected
