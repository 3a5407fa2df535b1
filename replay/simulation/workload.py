"""Reads the input files of a simulation: producer events, Kubernetes YAML and `kubectl get -o json`."""

import re
from collections import Counter
from collections.abc import Iterable
from io import BytesIO
from typing import BinaryIO

import msgspec

from playhead.aggregates.cluster import Cluster
from playhead.common.encoding import strip_bom
from playhead.common.errors import BadInput
from playhead.inputs import observations
from playhead.inputs.producer import schema
from playhead.inputs.producer.decoder import DecodedRecord, read_lines
from playhead.replay.simulation.simulator import TimedInput

MAX_FILE_BYTES = 2**30

_FIRST_LINE = re.compile(rb"\s*(.*)")


class _KindHeader(msgspec.Struct):
    kind: str = ""


class Workload:
    def __init__(self, files: Iterable[tuple[BinaryIO, str]]) -> None:
        self.steps: list[TimedInput] = []
        self.skipped: Counter[str] = Counter()  # unsupported Kubernetes objects, by kind
        self._events_by_sequence: dict[tuple[str | None, int], DecodedRecord] = {}
        manifests = []
        for stream, filename in files:
            data = stream.read(MAX_FILE_BYTES + 1)
            if len(data) > MAX_FILE_BYTES:
                raise BadInput(f"{filename} is larger than {MAX_FILE_BYTES // 2**30} GiB")
            if _is_producer_lines(data, filename):
                self._read_producer_lines(data, filename)
            else:
                manifests.append((data, filename))
        if manifests:
            from playhead.kube.manifests.loader import read_manifest_files

            # Parsed together, since a pod in one file may reference a class in another.
            timed_objects = read_manifest_files(manifests, self.skipped)
            self.steps[:0] = [TimedInput(item.at, item.observation, item.runs_for) for item in timed_objects]

    def _read_producer_lines(self, data: bytes, filename: str) -> None:
        at = 0.0
        for line, checked in read_lines(BytesIO(data), filename):
            event = checked.event
            at = at if event.at is None else event.at
            if event.seq is not None:
                original = self._events_by_sequence.setdefault((event.producer, event.seq), checked)
                if original.event != event:
                    raise BadInput(f"{filename}, line {line}: seq: already used by a different event")
                if original is not checked:
                    continue
            self.steps.append(TimedInput(at, checked, getattr(event, "runs_for", None), filename, line))


def _is_producer_lines(data: bytes, filename: str) -> bool:
    if filename.lower().endswith((".jsonl", ".ndjson")):
        return True
    match = _FIRST_LINE.match(strip_bom(data))
    first_line = match[1] if match else b""
    try:
        return not msgspec.json.decode(first_line, type=_KindHeader).kind
    except (ValueError, msgspec.DecodeError, RecursionError):
        return first_line.startswith(b"{") and b'"type"' in first_line and b'"apiVersion"' not in first_line


def check_references(steps: Iterable[TimedInput], cluster: Cluster) -> None:
    """Raise BadInput if a step references an object that neither `cluster` nor an earlier step defines."""
    known_names = {"pod": set(cluster.pods), "node": set(cluster.nodes), "app": set(cluster.apps)}
    for step in sorted(steps, key=lambda step: step.at):
        event = step.payload.event if isinstance(step.payload, DecodedRecord) else None
        observation = step.observation
        if isinstance(observation, observations.NodeObserved):
            known_names["node"].add(observation.node)
        elif isinstance(observation, observations.PodObserved | observations.ApplicationObserved):
            known_names["app"].update(
                (observation.app or "", f"{observation.app}@{observation.submission.namespace}")
            )
            known_names["pod"].add(getattr(observation, "pod", ""))
        if isinstance(event, schema.PodFinished):
            field, name = "pod", schema.build_pod_id(event.namespace, event.pod)
        elif isinstance(event, schema.NodeChanged | schema.NodeRemoved):
            field, name = "node", event.node
        elif isinstance(event, schema.ApplicationWithdrawn | schema.ApplicationFailed):
            field, name = "app", event.app
        else:
            continue
        if name not in known_names[field]:
            cause = f"{name!r} is not defined by any input at or before {step.at:g} s"
            raise BadInput(f"{step.file}, line {step.line}: {field}: {cause}")
