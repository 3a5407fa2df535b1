"""Parses YAML. Every scalar except null stays text.

PyYAML composes the nodes. Its constructor is not used: it is slow, keeps the last of two equal keys, and
reads `on` as true and `010` as 8.
"""

import re
from itertools import chain, islice
from typing import Any

import yaml

from playhead.inputs.documents.errors import MAX_ALIASED_VALUES, MAX_DEPTH, TOO_DEEP_MESSAGE, ParseError, Path

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_NULL_TAG = "null"
_MERGE_KEY = "<<"
_POSSIBLE_ANCHOR = re.compile(rb"&(?<![^\s\[{,:?\x80-\xff]&)[\w-]")  # an & where a node can start
_UNDEFINED_ALIAS_MESSAGE = "the alias names no finished anchor; quote a value that starts with *"


class _Loader(yaml.CBaseLoader):
    """Adds a depth limit to the C composer, whose recursion would overflow the stack."""

    depth = 0

    def descend_resolver(self, parent: Any, index: Any) -> None:
        if self.depth > MAX_DEPTH:
            raise _build_error(parent, TOO_DEEP_MESSAGE)
        self.depth += 1

    def ascend_resolver(self) -> None:
        self.depth -= 1

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return _NULL_TAG if value in _NULLS and implicit[0] else ""


class _ListLoader(_Loader):
    """Converts each of a Kubernetes List's `items` once it is composed: nodes take six times the memory."""

    def descend_resolver(self, parent: Any, index: Any) -> None:
        _Loader.descend_resolver(self, parent, index)
        if self.depth == 2:
            self._is_in_items = getattr(index, "value", None) == "items"
        elif self.depth == 3 and self._is_in_items and type(index) is int and index:
            parent.value[-1] = yaml.ScalarNode("", _convert_node(parent.value[-1], ("items", index - 1), {}))


class _AliasLoader(yaml.composer.Composer, _Loader):
    """Limits alias expansion. Uses the slower Python composer, as the C one rejects a redefined anchor."""

    def __init__(self, data: bytes) -> None:
        _Loader.__init__(self, data)
        self.anchors = {}
        self._aliased_count = 0
        self._measurements: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        if not self.check_event(yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)
        elif target := self.anchors.get(event.anchor):
            if target.end_mark is None:
                raise _build_error(event, _UNDEFINED_ALIAS_MESSAGE)
            node_count, height = self._measure_node(target)
            self._aliased_count += node_count
            if self._aliased_count > MAX_ALIASED_VALUES:
                raise _build_error(event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
            if self.depth + height > MAX_DEPTH:
                raise _build_error(event, TOO_DEEP_MESSAGE)
        return super().compose_node(parent, index)

    def _measure_node(self, node: yaml.Node) -> tuple[int, int]:
        """Return the node count and the height of `node`, with aliases expanded."""
        if type(node) is yaml.ScalarNode:
            return 1, 0
        if node not in self._measurements:
            children = node.value if type(node) is yaml.SequenceNode else chain.from_iterable(node.value)
            counts, heights = zip((1, 0), *map(self._measure_node, children), strict=True)
            self._measurements[node] = sum(counts), max(heights) + 1
        return self._measurements[node]


def parse_documents(data: bytes) -> list[Any]:
    """Return the value of each document in `data`. Raise ParseError if `data` is invalid."""
    loader = _AliasLoader if _POSSIBLE_ANCHOR.search(data) else _ListLoader
    try:
        return [_convert_node(node, (), {}) for node in yaml.compose_all(data, loader)]
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(data, error) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise ParseError(line, f"not valid YAML: {error.reason}") from None


def _convert_node(node: yaml.Node, path: Path, converted: dict[yaml.Node, Any]) -> Any:
    """`converted` caches collections, so that an alias shares the value of its anchor."""
    if type(node) is yaml.ScalarNode:
        return None if node.tag == _NULL_TAG else node.value
    if len(path) >= MAX_DEPTH:
        raise _build_error(node, TOO_DEEP_MESSAGE)
    if node not in converted:
        if type(node) is yaml.MappingNode:
            converted[node] = _convert_mapping(node, path, converted)
        else:
            items = enumerate(node.value)
            converted[node] = [_convert_node(item, (*path, index), converted) for index, item in items]
    return converted[node]


def _convert_mapping(node: yaml.MappingNode, path: Path, converted: dict[yaml.Node, Any]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key_node, value_node in node.value:
        key = key_node.value
        if type(key) is not str:
            cause = "a key must be text; is this a template that was not filled in?"
            raise _build_error(key_node, cause, path)
        if key in mapping:
            hint = "" if path else "; is a --- missing between documents?"
            raise _build_error(key_node, f"the key appears twice{hint}", (*path, key))
        mapping[key] = _convert_node(value_node, (*path, key), converted)
    if _MERGE_KEY in mapping:
        sources = mapping.pop(_MERGE_KEY)
        for source in sources if type(sources) is list else [sources]:
            if type(source) is not dict:
                key_node = next(key for key, _ in node.value if key.value == _MERGE_KEY)
                raise _build_error(key_node, "only mappings can be merged with <<", path)
            mapping |= {key: value for key, value in source.items() if key not in mapping}
    return mapping


def _build_error(node_or_event: Any, cause: str, path: Path = ()) -> ParseError:
    return ParseError(node_or_event.start_mark.line + 1, cause, path)


def _convert_syntax_error(data: bytes, error: yaml.MarkedYAMLError) -> ParseError:
    line = error.problem_mark.line if error.problem_mark else 0
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, and can reach its own limit first
        return ParseError(line + 1, TOO_DEEP_MESSAGE)
    if "undefined alias" in str(error.problem):
        return ParseError(line + 1, _UNDEFINED_ALIAS_MESSAGE)
    cause = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != line:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    nearby = data.split(b"\n", line + 1)[max(line - 1, 0) : line + 1]  # the error can be reported a line late
    if nearby and nearby[-1].lstrip(b" ").startswith(b"\t"):
        cause += "; indent with spaces, not tabs"
    elif error.context == "while scanning an alias":
        cause += "; quote a value that starts with *"
    elif any(text.startswith(b"```") for text in nearby):
        cause += "; remove the ``` lines of Markdown"
    elif any("\u00a0".encode() in text for text in nearby):
        cause += "; this line or the one above holds a no-break space, which YAML does not count as a space"
    return ParseError(line + 1, cause)


def find_line(data: bytes, document_index: int, path: Path) -> int:
    """Return the line of the longest prefix of `path` that exists, up to any alias. `data` must be valid."""
    events: Any = iter(yaml.CBaseLoader(data).get_event, None)
    next(islice((event for event in events if type(event) is yaml.DocumentStartEvent), document_index, None))
    event = next(events)
    line: int = event.start_mark.line
    for step in path:
        in_mapping = type(event) is yaml.MappingStartEvent
        if not isinstance(event, yaml.CollectionStartEvent):
            break
        for index, child in enumerate(events):
            if isinstance(child, yaml.CollectionEndEvent):
                return line + 1
            event = next(events) if in_mapping else child
            if step == (getattr(child, "value", None) if in_mapping else index):
                line = child.start_mark.line
                break
            _skip_node(event, events)
    return line + 1


def _skip_node(first_event: Any, events: Any) -> None:
    depth = int(isinstance(first_event, yaml.CollectionStartEvent))
    while depth:
        event = next(events)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
