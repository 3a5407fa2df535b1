"""Decodes a producer's record, and runs all validation that needs no cluster state."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, BinaryIO

import msgspec

from playhead.common.encoding import strip_bom
from playhead.common.errors import BadInput
from playhead.events import shapes
from playhead.events.applications import Submission
from playhead.events.nodes import NodeSpec
from playhead.inputs.observations import ApplicationObserved, NodeObserved, PodObserved
from playhead.inputs.producer import schema
from playhead.inputs.producer.errors import InvalidRecord, convert_validation_error
from playhead.inputs.producer.gangs import convert_gang
from playhead.inputs.producer.schema import MAX_RECORD_BYTES, ProducerEvent, build_pod_id
from playhead.inputs.producer.shapes import build_shape, parse_amounts

_MAX_REQUESTED_LEVELS = 32

_decode_event = msgspec.json.Decoder(ProducerEvent).decode


class DecodedRecord(msgspec.Struct, frozen=True, gc=False):
    event: ProducerEvent
    observation: NodeObserved | PodObserved | ApplicationObserved | None  # None if it depends on the state


def read_record(record: bytes) -> DecodedRecord:
    if len(record) > MAX_RECORD_BYTES:
        raise InvalidRecord("", f"longer than {MAX_RECORD_BYTES // 1024} KiB")
    try:
        try:
            event: ProducerEvent = _decode_event(record)
        except msgspec.ValidationError as error:
            raise convert_validation_error(error, record, ProducerEvent) from None
    except (msgspec.DecodeError, UnicodeError):
        raise InvalidRecord("", "not valid JSON in UTF-8; write one whole object on each line") from None
    except RecursionError:
        raise InvalidRecord("", "nested too deeply") from None
    if (event.producer is None) != (event.seq is None):
        raise InvalidRecord(
            "seq" if event.seq is None else "producer", "producer and seq must be given together"
        )
    return DecodedRecord(event, _build_observation(event))


def read_lines(stream: BinaryIO, filename: str) -> Iterator[tuple[int, DecodedRecord]]:
    """Yield the line number and record of each non-blank line. An oversized line is not read to its end."""
    for line_number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_BYTES + 8), b""), 1):
        record = strip_bom(line).rstrip(b"\r\n")
        if record.strip() or len(record) > MAX_RECORD_BYTES:
            try:
                yield line_number, read_record(record)
            except InvalidRecord as error:
                raise BadInput(f"{filename}, line {line_number}: {error}") from None


def build_json_schema() -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Playhead producer event",
        **msgspec.json.schema(ProducerEvent),
    }


def build_node_spec(spec: NodeSpec, event: schema.NodeAdded | schema.NodeChanged) -> NodeSpec:
    taints = spec.taints
    if event.taints is not None:
        taints = tuple(shapes.Taint(taint.key, taint.effect, taint.value) for taint in event.taints)
    return NodeSpec(
        spec.capacity if event.capacity is None else parse_amounts("capacity", event.capacity.items()),
        spec.labels if event.labels is None else event.labels,
        taints,
        spec.cordoned if event.cordoned is None else event.cordoned,
        spec.uid,
    )


def _build_observation(event: ProducerEvent) -> NodeObserved | PodObserved | ApplicationObserved | None:
    if isinstance(event, schema.PodSubmitted):
        key = build_pod_id(event.namespace, event.pod)
        shape = build_shape(event, event.priority)
        submission = _build_submission(event.namespace, event.queue, event.user, event.groups)
        name = "" if key == event.pod else event.pod
        app, group = event.app or f"pod:{key}", event.task_group
        gang = convert_gang(event.gang, event.priority, group)
        return PodObserved(
            key, shape, app, submission, name, event.node, event.labels, None, False, group, gang
        )
    if isinstance(event, schema.ApplicationSubmitted):
        submission = _build_submission(event.namespace, event.queue, event.user, event.groups)
        return ApplicationObserved(event.app, submission, convert_gang(event.gang))
    if isinstance(event, schema.NodeAdded):
        return NodeObserved(event.node, build_node_spec(NodeSpec({}), event))
    if isinstance(event, schema.NodeChanged):
        build_node_spec(NodeSpec({}), event)  # only to validate it
    return None


@lru_cache(maxsize=1024)
def _build_submission(namespace: str, queue: str, user: str, groups: tuple[str, ...]) -> Submission:
    if queue.count(".") >= _MAX_REQUESTED_LEVELS:
        raise InvalidRecord("queue", f"more than {_MAX_REQUESTED_LEVELS} levels")
    return Submission(namespace, queue, user, groups, from_producer=True)
