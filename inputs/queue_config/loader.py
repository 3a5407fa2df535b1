"""YuniKorn's queue configuration, from a file, its ConfigMaps or its Helm values.

Every error is a BadInput that names the file, line and field.
"""

import base64
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from playhead.common.errors import BadInput
from playhead.events.queues import BUILT_IN_CONFIG, QueueConfig, QueueFileSource
from playhead.inputs.documents.loader import Document, read_documents
from playhead.inputs.queue_config.helm_values import DEFAULTS_KEY, DEPRECATED_KEY, find_helm_values
from playhead.inputs.queue_config.location import Location, quote_text
from playhead.inputs.queue_config.source import MAX_SOURCE_BYTES, build_source
from playhead.inputs.queue_config.tree import read_config

CONFIG_MAPS = ("yunikorn-defaults", "yunikorn-configs")  # the later one wins
MAX_FILE_BYTES = 2**23
_POLICY_GROUP = "service.policyGroup"
_SETTING_PREFIXES = ("service.", "kubernetes.", "admissionController.", "log.", "health.", "event.")
_LITERAL_BLOCK = re.compile(rb":\s+([&!]\S+\s+)*\|[-+0-9]*\s*(#.*)?$")


class LoadedQueueConfig(NamedTuple):
    config: QueueConfig
    warnings: list[str]
    source: QueueFileSource | None = None  # None for the built-in configuration


class ConfigMapData(msgspec.Struct, frozen=True, rename="camel"):
    """Decodes directly from a ConfigMap's JSON."""

    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class _ConfigMapSource(NamedTuple):
    content: ConfigMapData
    name: str
    data_document: Document | None = None  # the location of `content.data`, if read from a file
    file_text: bytes = b""
    key_in_file: str = ""  # if it differs from the key in `content`


class _QueueText(NamedTuple):
    text: bytes
    documents: list[Document]


def read_queue_file(data: bytes, filename: str) -> LoadedQueueConfig:
    """`data` is a queue file, one or both ConfigMaps (also in a List), their data alone, or Helm values."""
    documents = _parse_documents(data, filename)
    if not documents:
        raise BadInput(f"{filename}, line 1: the file is empty; it needs partitions")
    first = documents[0]
    keys = first.data if isinstance(first.data, dict) else {}
    if "partitions" not in keys and (values := find_helm_values(documents)):
        return _merge_config_maps([*_read_helm_values(values, data), *_read_named_maps(documents, data)])
    if "kind" in keys or "data" in keys or "binaryData" in keys:
        return _merge_config_maps(_select_config_maps(documents, data))
    if "partitions" not in keys and any(
        key.endswith(".yaml") or key.startswith(_SETTING_PREFIXES) for key in keys
    ):
        return _merge_config_maps([_ConfigMapSource(_read_data(first), filename, first, data)])
    return _read_queue_text(_QueueText(data, documents))


def read_config_maps(maps: dict[str, ConfigMapData]) -> LoadedQueueConfig:
    """`maps` has those of CONFIG_MAPS that exist, keyed by name."""
    return _merge_config_maps(
        [_ConfigMapSource(maps[name], f"ConfigMap {name}") for name in CONFIG_MAPS if name in maps]
    )


def _parse_documents(data: bytes, filename: str, line_offset: int = 0) -> list[Document]:
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{filename}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return read_documents(data, filename, line_offset)


def _read_queue_text(queue_text: _QueueText) -> LoadedQueueConfig:
    text, documents = queue_text
    location = Location(documents[0], (), {})
    config = read_config(location)
    extra_warnings = [
        str(item.build_error("ignored from here on; only the first document is read"))
        for item in documents[1:2]
    ]
    source = build_source(text, documents[0].filename)
    if not source.text:
        extra_warnings.append(
            f"{documents[0].filename}: the text is over {MAX_SOURCE_BYTES / 1e6} MB and is not recorded, "
            "so /ws/v1/config shows the configuration with inheritance resolved"
        )
    return LoadedQueueConfig(config, location.format_warnings() + extra_warnings, source)


def _read_data(document: Document) -> ConfigMapData:
    """Read a ConfigMap's `data`. Null entries are omitted, as Helm does."""
    if isinstance(document.data, dict):
        for key, value in document.data.items():
            if key.endswith(".yaml") and isinstance(value, dict):
                raise document.build_error("expected text; put | after the colon", key)
    entries = document.convert_to(dict[str, str | None])
    return ConfigMapData({key: value for key, value in entries.items() if value is not None})


def _read_helm_values(values: Document, text: bytes) -> list[_ConfigMapSource]:
    """Return the ConfigMaps that `values` defines, in order of increasing precedence."""
    maps, defaults = [], values.get_child(DEFAULTS_KEY)
    if (deprecated := values.get_child(DEPRECATED_KEY)).data is not None:
        content = ConfigMapData({"queues.yaml": deprecated.convert_to(str)})
        maps.append(_ConfigMapSource(content, values.filename, values, text, DEPRECATED_KEY))
    if defaults.get_child("partitions").data is not None:
        raise defaults.build_error("this belongs in the text under `queues.yaml: |`", "partitions")
    content = ConfigMapData() if defaults.data is None else _read_data(defaults)
    return [*maps, _ConfigMapSource(content, values.filename, defaults, text)]


def _expand_lists(documents: list[Document]) -> Iterator[Document]:
    for document in documents:
        items = document.get_child("items").data
        if isinstance(items, list):
            yield from (document.get_child("items", index) for index in range(len(items)))
        else:
            yield document


def _find_config_maps(documents: list[Document]) -> list[Document]:
    return [item for item in _expand_lists(documents) if item.get_child("kind").data in ("ConfigMap", None)]


def _read_named_maps(documents: list[Document], text: bytes) -> list[_ConfigMapSource]:
    found, selected = _find_config_maps(documents), []
    for name in CONFIG_MAPS:
        named = [item for item in found if item.get_child("metadata", "name").data == name]
        if len(named) > 1:
            raise named[1].build_error(f"there is already a ConfigMap {name}", "metadata", "name")
        selected += named
    return [_parse_config_map(item, text) for item in selected]


def _select_config_maps(documents: list[Document], text: bytes) -> list[_ConfigMapSource]:
    if named := _read_named_maps(documents, text):
        return named
    found = _find_config_maps(documents)
    if len(found) != 1:
        raise documents[0].build_error(
            f"expected a queue file, or a ConfigMap named {' or '.join(CONFIG_MAPS)}"
        )
    return [_parse_config_map(found[0], text)]


class _ConfigMapManifest(msgspec.Struct, rename="camel"):
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}


def _parse_config_map(document: Document, text: bytes) -> _ConfigMapSource:
    manifest = document.convert_to(_ConfigMapManifest)
    if document.get_child("partitions").data is not None:
        raise document.build_error(
            "in a ConfigMap, this belongs in the text of data.queues.yaml", "partitions"
        )
    binary = {}
    for key, encoded in manifest.binary_data.items():
        try:
            binary[key] = base64.b64decode("".join(encoded.split()), validate=True)
        except ValueError:
            raise document.build_error("not base64", "binaryData", key) from None
    return _ConfigMapSource(
        ConfigMapData(manifest.data, binary), document.filename, document.get_child("data"), text
    )


def _merge_config_maps(maps: list[_ConfigMapSource]) -> LoadedQueueConfig:
    settings = {key: value for config_map in maps for key, value in config_map.content.data.items()}
    key = f"{settings.get(_POLICY_GROUP, '').strip() or 'queues'}.yaml"
    if not re.fullmatch(r"[\w.-]{1,253}", key):
        raise BadInput(f"{maps[-1].name}: {_POLICY_GROUP}: {quote_text(key)} cannot be a ConfigMap's key")
    warnings = []
    if ignored := sorted(name for name in settings if name not in (key, _POLICY_GROUP)):
        ignored_keys = ", ".join(map(quote_text, ignored[:20])) + ", ..." * (len(ignored) > 20)
        warnings.append(f"{maps[-1].name}: only {key} is read; these have no effect: {ignored_keys}")
    queue_texts = (_extract_queue_text(config_map, key, warnings) for config_map in reversed(maps))
    queue_text = next((config_map for config_map in queue_texts if config_map is not None), None)
    if queue_text and queue_text.documents:
        loaded = _read_queue_text(queue_text)
        return loaded._replace(warnings=loaded.warnings + warnings)
    if maps and maps[-1].data_document is not None:
        warnings.append(f"{maps[-1].name}: {key} is missing or empty, so the built-in configuration applies")
    return LoadedQueueConfig(BUILT_IN_CONFIG, warnings)


def _extract_queue_text(source: _ConfigMapSource, key: str, warnings: list[str]) -> _QueueText | None:
    """Return the text under `key` in `source`, or None if `key` is absent."""
    data, binary, name = source.content.data, source.content.binary_data, f"{source.name}, {key}"
    if f"{key}.gz" in binary:
        text = _decompress_gzip(binary[f"{key}.gz"], f"{name}.gz")
        return _QueueText(text, _parse_documents(text, f"{name}.gz"))
    if key in data:
        text = data[key].encode(errors="replace")
        if source.data_document is None:
            return _QueueText(text, _parse_documents(text, name))
        key = source.key_in_file or key
        line = source.data_document.find_line(key)
        if any(map(_LITERAL_BLOCK.search, source.file_text.splitlines()[line - 1 : line])):
            return _QueueText(text, _parse_documents(text, source.name, line_offset=line))
        return _QueueText(text, _parse_documents(text, f"{source.name}, line {line}, in {key}"))
    if key in binary:
        warnings.append(f"{name}: read from binaryData; YuniKorn ignores it there unless it is gzipped")
        return _QueueText(binary[key], _parse_documents(binary[key], name))
    return None


def _decompress_gzip(compressed: bytes, name: str) -> bytes:
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(compressed)).read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise BadInput(f"{name}: not a valid gzip file, or truncated") from None
