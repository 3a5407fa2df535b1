import msgspec
import pytest

from playhead.common.errors import BadInput
from playhead.inputs.documents import loader
from playhead.inputs.documents.loader import read_documents


class Item(msgspec.Struct, forbid_unknown_fields=True):
    name: str = ""
    count: int = 0
    create: bool = False
    children: list["Item"] = []


def load_documents(text):
    return [document.data for document in read_documents(text.encode(), "f")]


def get_error_message(text):
    with pytest.raises(BadInput) as caught:
        for document in read_documents(text if isinstance(text, bytes) else text.encode(), "f"):
            document.convert_to(Item)
    return str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "name: a\n---\nname: b\n",
        "\ufeff# note\r\n---\r\nname: a\r\n\r\n---\r\n---\r\nname: 'b'\r\n...\r\n",
        '\ufeff{\r\n\t"name":\t"a"\r\n}\r\n{\r\n\t"name": "b"\r\n}',
        '{"name": "a"}\n---\n{name: b}',
    ],
)
def test_bom_line_endings_and_separators_do_not_change_documents(text):
    assert load_documents(text) == [{"name": "a"}, {"name": "b"}]


@pytest.mark.parametrize("scalar", ["on", "010", "2024-01-02", "1e3", "1.10", "1:30", "0x1F", "="])
def test_scalars_keep_their_spelling(scalar):
    assert load_documents(f"name: {scalar}\n{scalar}: ~") == [{"name": scalar, scalar: None}]


@pytest.mark.parametrize(
    "text",
    ["name: 1.10\ncount: '010'\ncreate: yes\nchildren:", '{"name": 1.10, "count": 10, "create": "True"}'],
)
def test_scalar_is_coerced_to_field_type(text):
    assert read_documents(text.encode(), "f")[0].convert_to(Item) == Item("1.10", 10, True)


def test_alias_refers_to_latest_definition_of_anchor():
    assert load_documents("[&a x, *a, &a [y], *a]") == [["x", "x", ["y"], ["y"]]]


def test_list_items_keep_values_and_order():
    assert load_documents("items:\n- {a: ~}\n- ~\n- '~'\n- [b]\nrest: [c, d]") == [
        {"items": [{"a": None}, None, "~", ["b"]], "rest": ["c", "d"]}
    ]


def test_explicit_keys_override_merged_keys():
    assert load_documents("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}")[0]["b"] == {"x": "1", "y": "3"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "name: a\n---\nchildren:\n- children: [{}]\n- name: b\n  count: x",
            "line 6: children[1].count: expected a w",
        ),
        (
            '{}\n{"children": [{"count": 1},\n{"name": "}",\n"count": 1.5}]}',
            "line 4: children[1].count: expected a w",
        ),
        ("name: a\nchilds: []", "line 2: childs: unknown key; did you mean children?"),
        ("children:\n- name: a\n  name: b", "line 3: children[0].name: the key appears twice"),
        ('{"children": [{"name": "a",\n"name": "b"}]}', "line 2: children[0].name: the key appears twice"),
        ('{"name": "a",\n"name": "\\u003a"}', "line 2: name: the key appears twice"),
        ("children:\n\t- name: a", "indent with spaces"),
        ('{"name": "a"\n"count": 1}', "line 2: JSON is malformed"),
        ('{}\n{"children": [{}, {"count": 1,\n"count": 2}]}', "line 3: children[1].count: the key appears"),
        ("items:\n- {}\n- a: b\n  a: c\n- {}", "line 4: items[1].a: the key appears twice"),
        ("name: a\n<<: b\ncount: 1", "line 2: only mappings can be merged"),
        ("count: 1\nname: {{ .Values.name }}", "line 2: name: a key must be text"),
        ("count: 1\nname: *a", "line 2: the alias names no finished anchor"),
        ("name: a\ncount: \x00", "line 2: not valid YAML"),
        (b"count: 1\nname: caf\xe9", "line 2: not UTF-8"),
        ("children: &a [*a]", "no finished anchor"),
        ('"\\e[2J": 1', "'\\x1b[2J': unknown key"),
    ],
)
def test_error_names_line_and_field(text, message):
    assert message in get_error_message(text)


@pytest.mark.parametrize("prefix", ["", "--- ", "&anchor "])
def test_nesting_above_limit_is_rejected(prefix):
    assert load_documents(prefix + "[" * 100 + '"[[\\"["' + "]" * 100)
    for depth in (101, 200_000):
        assert "more than 100 levels" in get_error_message(prefix + "[" * depth + "]" * depth)


def test_alias_expansion_and_depth_are_limited():
    def build_alias_chain(length, width):
        return "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * width}]\n" for i in range(length))

    assert "aliases expand" in get_error_message(build_alias_chain(30, 9))
    assert "levels deep" in get_error_message(build_alias_chain(200, 1))


def test_size_is_limited(monkeypatch):
    monkeypatch.setattr(loader, "MAX_YAML_BYTES", 2**20)
    assert "limit of 1 MiB" in get_error_message("name: " + "a" * 2**20)
