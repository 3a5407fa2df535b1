"""The choice of parser, and the syntax errors of each."""

import pytest

from playhead.common.errors import BadInput
from playhead.inputs.documents.loader import read_documents


@pytest.mark.parametrize(
    ("text", "hint"),
    [("```yaml\na: b\n```\n", "``` lines"), ("a:\u00a0b\nc: d\n", "no-break space"), ("a:\n\tb: c", "tabs")],
)
def test_yaml_error_has_hint_for_copy_paste_artifacts(text, hint):
    with pytest.raises(BadInput, match=hint):
        read_documents(text.encode(), "f")


@pytest.mark.parametrize("text", ["submitacl: *\n", "users: [*]\n", "users:\n- *\n"])
def test_unquoted_asterisk_error_suggests_quoting(text):
    with pytest.raises(BadInput, match=r"quote a value that starts with \*"):
        read_documents(text.encode(), "f")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('// note\n{"a": 1}', 1),
        ('/* note */\n{"a": 1}', 1),
        ('{\n  // note\n  "a": 1\n}', 2),
        ('{"a": 1}\n// note\n', 2),
        ('{"a": 1}\n{"b": 1, // note\n"c": 2}', 2),
        ('{"a" /* note */ : 1}', 1),
        ('{"a": "b" // note\n}', 1),
        ('{"users": ["ann", // note\n"bob"]}', 1),  # valid YAML, with a user `// note "bob"`
        ('{"a": 1 /* note */, "b": 2}', 1),
        ('{"a": true// note\n}', 1),
    ],
)
def test_json_comment_is_rejected_with_line(text, line):
    with pytest.raises(BadInput, match=f"f, line {line}: JSON has no comments"):
        read_documents(text.encode(), "f")


@pytest.mark.parametrize("text", ['{"a": "//b"}', "{a: //b}", "a: //b"])
def test_slashes_in_value_are_not_comments(text):
    assert [document.data for document in read_documents(text.encode(), "f.json")] == [{"a": "//b"}]


@pytest.mark.parametrize(("name", "cause"), [("f.json", "JSON is malformed"), ("f.yaml", "not valid YAML")])
def test_syntax_error_uses_format_of_file_extension(name, cause):
    with pytest.raises(BadInput, match=f"{name}, line 2: {cause}"):
        read_documents(b'{"a": "b"\n "c": "d"}', name)


@pytest.mark.parametrize("text", ['{"a": "b"} # note', '{"a": "b",}', '{"a": b}'])
def test_flow_style_with_quoted_keys_needs_yaml_extension(text):
    assert read_documents(text.encode(), "f.YML")[0].data == {"a": "b"}
    with pytest.raises(BadInput, match="f, line 1: JSON is malformed"):
        read_documents(text.encode(), "f")


@pytest.mark.parametrize("value", ["NaN", '"\\udc00"'])
def test_json_extensions_of_python_are_rejected(value):
    with pytest.raises(BadInput, match="f, line 2: JSON is malformed"):
        read_documents(f'{{"a":\n{value}}}'.encode(), "f")
