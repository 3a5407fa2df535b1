"""Reads the objects in manifest files, and groups them by kind."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from playhead.events.base import get_tag
from playhead.inputs.documents.loader import Document
from playhead.inputs.observations import ApplicationObserved
from playhead.inputs.producer.schema import ProducerEvent
from playhead.kube.convert import pod_groups, storage
from playhead.kube.convert.disruption_budgets import BudgetBounds, DisruptionBudget
from playhead.kube.convert.resource_requests import compute_pod_requests
from playhead.kube.manifests import workloads
from playhead.kube.manifests.defaults import ClassRegistry, PriorityClass, RuntimeClass
from playhead.kube.manifests.timing import check_annotation_names
from playhead.kube.manifests.workloads import Workload
from playhead.kube.models.core import ApiStruct, Namespace, Node, Pod
from playhead.kube.models.storage import StorageObject

# Other groups reuse these kinds' names: Volcano has a Job, and Longhorn a Node.
_BUILT_IN_GROUPS = (
    "",
    "apps",
    "batch",
    "extensions",
    "policy",
    "scheduling.k8s.io",
    "node.k8s.io",
    "storage.k8s.io",
)
_KINDS = (
    "Pod",
    "Node",
    "Namespace",
    "PriorityClass",
    "RuntimeClass",
    "PodDisruptionBudget",
    "PodGroup",
    "List",
    *workloads.KINDS,
    *storage.KINDS,
)
_KINDS_BY_LOWERCASE = {kind.lower(): kind for kind in _KINDS}
_PRODUCER_TYPES = tuple(get_tag(kind) for kind in ProducerEvent.__args__)
MAX_OBJECT_CHARACTERS = 3 * 2**20  # the API server's request size limit


class _Header(ApiStruct, frozen=True):
    api_version: str = ""
    kind: str = ""


@dataclass
class ManifestObjects:
    """Each object is paired with its source Document, for error messages."""

    skipped: Counter[str]
    classes: ClassRegistry = field(default_factory=ClassRegistry)
    namespaces: list[tuple[Namespace, Document]] = field(default_factory=list)
    nodes: list[tuple[Node, Document]] = field(default_factory=list)
    pod_sources: list[tuple[Pod | Workload, Document]] = field(default_factory=list)
    storage: list[tuple[str, StorageObject, Document]] = field(default_factory=list)
    groups: dict[str, tuple[ApplicationObserved, Document]] = field(default_factory=dict)
    group_priority_classes: dict[str, str] = field(default_factory=dict)  # by application id
    budgets: list[tuple[DisruptionBudget, BudgetBounds, Document]] = field(default_factory=list)

    def add_document(self, source: Document, implied_kind: str = "") -> None:
        if isinstance(source.data, list):
            return self._add_items(source, implied_kind)
        header = source.convert_to(_Header)
        kind, group = header.kind or implied_kind, header.api_version.rpartition("/")[0]
        if not kind and source.get_child("type").data in _PRODUCER_TYPES:
            raise source.build_error("write producer events as JSON lines: exactly one object on each line")
        if not kind:
            raise source.build_error(
                "missing; every Kubernetes object requires it, as in `kind: Pod`", "kind"
            )
        if (canonical_kind := _KINDS_BY_LOWERCASE.get(kind.lower(), kind)) != kind:
            raise source.build_error(f"write it as {canonical_kind}", "kind")
        if not (kind.isascii() and kind.isalnum() and kind[0].isupper() and group.isprintable()):
            raise source.build_error("expected the name of a kind, such as Pod or Job", "kind")
        if group in pod_groups.DIALECTS and kind == "PodGroup":
            self._add_group(source, pod_groups.DIALECTS[group])
        elif group not in _BUILT_IN_GROUPS and not (group in pod_groups.DIALECTS and kind == "PodGroupList"):
            self.skipped[f"{kind}.{group}"] += 1
        elif kind.endswith("List"):
            self._add_items(source.get_child("items"), kind.removesuffix("List"))
        else:
            self._add_object(source, kind)
        return None

    def _add_items(self, items: Document, implied_kind: str) -> None:
        if items.data is not None and not isinstance(items.data, list):
            raise items.build_error("expected a list")
        for index in range(len(items.data or ())):
            self.add_document(items.get_child(index), implied_kind)

    def _add_group(self, source: Document, dialect: pod_groups.Dialect) -> None:
        group = source.convert_to(pod_groups.PodGroup)
        source.get_child("spec").convert_to(pod_groups.PodGroupSpec)  # raises an error with a line number
        _check_name(group, "PodGroup", source)
        observation = pod_groups.convert_pod_group(dialect, group)
        if observation.app in self.groups:
            raise source.build_error(
                "another PodGroup in this namespace has the same name", "metadata", "name"
            )
        self.groups[observation.app] = observation, source
        if class_name := pod_groups.get_priority_class_name(group):
            self.group_priority_classes[observation.app] = class_name

    def _add_object(self, source: Document, kind: str) -> None:
        item: Any
        if kind in _KINDS:
            check_annotation_names(source)
            # Otherwise the API server has validated it.
            if not source.get_child("metadata", "resourceVersion").data:
                _check_size(source)
        if kind == "Pod":
            item = _read_pod(source)
            self.pod_sources.append((item, source))
        elif kind in workloads.KINDS:
            item = replace(source.convert_to(Workload), kind=kind)
            _check_count_fields(source.get_child("spec"), kind)
            self.pod_sources.append((item, source))
        elif kind == "Node":
            item = source.convert_to(Node)
            self.nodes.append((item, source))
        elif kind == "Namespace":
            item = source.convert_to(Namespace)
            self.namespaces.append((item, source))
        elif kind in storage.KINDS:
            item = source.convert_to(storage.KINDS[kind].model)
            self.storage.append((kind, item, source))
        elif kind == "PriorityClass":
            item = source.convert_to(PriorityClass)
            self.classes.priority_classes[item.metadata.name] = item
        elif kind == "PodDisruptionBudget":
            item, spec = source.convert_to(DisruptionBudget), source.get_child("spec")
            bounds = spec.convert_to(BudgetBounds) if spec.data else BudgetBounds()
            if bounds.min_available is not None and bounds.max_unavailable is not None:
                raise spec.build_error("give minAvailable or maxUnavailable, not both", "maxUnavailable")
            self.budgets.append((item, bounds, source))
        elif kind == "RuntimeClass":
            item = source.convert_to(RuntimeClass)
            self.classes.runtime_classes[item.metadata.name] = item
        else:
            self.skipped[kind] += 1
            return
        _check_name(item, kind, source)


def _check_name(item: Any, kind: str, source: Document) -> None:
    if not item.metadata.name and not (item.metadata.generate_name and isinstance(item, Pod | Workload)):
        raise source.build_error(f"a {kind} needs a name", "metadata", "name")
    for key in ("name", "generateName", "namespace"):
        text = source.get_child("metadata", key)
        if not str(text.data).isprintable():
            raise text.build_error("contains a control or invisible character")


def _check_count_fields(spec: Document, kind: str) -> None:
    count_field, invalid_fields = (
        ("parallelism", ["replicas"]) if kind == "Job" else ("replicas", ["parallelism", "completions"])
    )
    for key in invalid_fields:
        if spec.get_child(key).data is not None:
            raise spec.build_error(f"a {kind} has no such field; its number of pods is `{count_field}`", key)


def _check_size(source: Document) -> None:
    """Traversal stops at the limit, since YAML aliases can expand a small file to a huge object."""
    remaining_characters, stack = MAX_OBJECT_CHARACTERS, [source.data]
    while stack and remaining_characters >= 0:
        value = stack.pop()
        remaining_characters -= 1 + (len(value) if isinstance(value, str) else 0)
        if isinstance(value, dict):
            stack += (*value, *value.values())
        elif isinstance(value, list):
            stack += value
    if remaining_characters < 0:
        raise source.build_error(f"an object larger than the limit of {MAX_OBJECT_CHARACTERS >> 20} MiB")


def _read_pod(source: Document) -> Pod:
    """A valid pod with a resourceVersion is converted directly, skipping the slower per-field coercion."""
    if source.get_child("metadata", "resourceVersion").data:
        with suppress(msgspec.ValidationError):
            pod = msgspec.convert(source.data, Pod)
            unsupported: set[str] = set()
            compute_pod_requests(pod, unsupported)
            if not unsupported:
                return pod
    return source.convert_to(Pod)
