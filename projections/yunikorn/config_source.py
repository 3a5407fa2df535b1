"""The queue file as written, in the schema of YuniKorn's /ws/v1/config."""

from functools import lru_cache
from typing import Any

from msgspec.structs import asdict, replace

from playhead.events.queues import ROOT, QueueFileSource
from playhead.inputs.documents.loader import Document, read_documents
from playhead.inputs.queue_config.schema import Entry, FileEntry, PartitionEntry, QueueEntry
from playhead.projections.yunikorn.values import PARTITION, Json, omit_empty_fields

# Go's field names, where they are not the file's key with a capital.
_FIELD_NAMES = {
    name.lower(): name
    for name in (
        "AdminACL",
        "ChildTemplate",
        "MaxApplications",
        "MaxResources",
        "NodeSortPolicy",
        "PlacementRules",
        "QuotaPreemptionEnabled",
        "ResourceWeights",
        "SubmitACL",
        "UserGroupResolver",
    )
}


@lru_cache(maxsize=1)
def render_source(source: QueueFileSource) -> Json:
    """With Go's field names. `source.text` was valid when it was recorded. The result is shared."""
    document = read_documents(source.text.encode(), "the recorded queue file")[0]
    partitions = [
        _render_partition(entry, document.get_child("partitions", index))
        for index, entry in enumerate(document.convert_to(FileEntry).partitions)
    ]
    return {"Partitions": partitions, "Checksum": source.checksum}


def _render_partition(entry: PartitionEntry, document: Document) -> Json:
    """Adds what YuniKorn's validation does: the default name, and a parent root with the limits."""
    has_root = [queue.name.lower() for queue in entry.queues] == [ROOT]
    root = entry.queues[0] if has_root else QueueEntry(ROOT, queues=entry.queues)
    root = replace(root, parent=True, limits=root.limits or entry.limits)
    name = PARTITION if entry.name.lower() in ("", PARTITION) else entry.name
    # Here false differs from absent, so the keys that were written are the ones shown.
    preemption = {
        _get_field_name(key): value
        for key, value in asdict(entry.preemption).items()
        if document.get_child("preemption", key).data is not None
    }
    rendered = _render_value(replace(entry, queues=(root,)))
    return omit_empty_fields(**({"Name": name} | rendered | {"Name": name, "Preemption": preemption}))


def _render_value(value: Any) -> Any:
    if isinstance(value, Entry):
        return omit_empty_fields(
            **{_get_field_name(key): _render_value(item) for key, item in asdict(value).items()}
        )
    return [_render_value(item) for item in value] if isinstance(value, tuple) else value


def _get_field_name(key: str) -> str:
    return _FIELD_NAMES.get(key, key.capitalize())
