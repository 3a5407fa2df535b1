"""Parses YuniKorn's task-group annotations into a gang. An invalid annotation sets `Gang.malformed`."""

import re
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import inspect

from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import Shape
from playhead.inputs.documents.coercion import convert_value
from playhead.inputs.documents.errors import FieldError, Path, format_path
from playhead.inputs.gang_validation import check_group_count, validate_task_groups
from playhead.inputs.limits import MAX_TASK_GROUPS_LENGTH, describe_excess, find_label_excess, truncate_text
from playhead.kube.convert import constraints, metadata
from playhead.kube.convert.pod_limits import limit_rules, limit_shape
from playhead.kube.convert.resource_requests import compute_pod_requests
from playhead.kube.models import core

_LABEL_VALUE = re.compile(r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)
_TIMEOUT, _STYLE = "placeholderTimeoutInSeconds", "gangSchedulingStyle"

LabelPairs = tuple[tuple[str, str], ...]


class _TaskGroupSpec(core.ApiStruct, frozen=True):
    name: Annotated[str, msgspec.Meta(max_length=253)] = ""
    min_member: core.Count | None = None
    min_resource: core.Quantities | None = None
    labels: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[core.Toleration, ...] = ()
    affinity: core.Affinity | None = None
    topology_spread_constraints: tuple[core.SpreadConstraint, ...] = ()


_DECLARATION = tuple[_TaskGroupSpec, ...]
_DECLARATION_TYPE = inspect.type_info(_DECLARATION)


def parse_declared_gang(pod: core.Pod, app: str) -> Gang | None:
    """Return None if `pod` declares no task group with members."""
    object_meta = pod.metadata
    text = object_meta.annotations.get(metadata.TASK_GROUPS)
    if not text:
        return None
    if len(text) > MAX_TASK_GROUPS_LENGTH:
        return _build_malformed_gang(
            (metadata.TASK_GROUPS,), describe_excess(MAX_TASK_GROUPS_LENGTH, "characters")
        )
    id_labels = {key: object_meta.labels[key] for key in metadata.ID_LABELS if key in object_meta.labels}
    if _LABEL_VALUE.fullmatch(app):
        id_labels[metadata.APP_ID] = app
    return _build_gang(
        text,
        object_meta.annotations.get(metadata.GANG_PARAMETERS, ""),
        object_meta.namespace,
        pod.spec.priority or 0,
        tuple(id_labels.items()),
    )


def get_task_group_warning(object_meta: core.Metadata) -> str:
    """Return a warning if the pod's task group name is missing from its valid declaration, otherwise ''."""
    name = object_meta.annotations.get(metadata.TASK_GROUP_NAME)
    text = object_meta.annotations.get(metadata.TASK_GROUPS)
    if not name or not text or len(text) > MAX_TASK_GROUPS_LENGTH:
        return ""
    try:
        declared = _parse_task_groups(text)
    except FieldError:
        return ""
    if not declared or any(group.name == name for group in declared):
        return ""
    return (
        f"Annotation {metadata.TASK_GROUP_NAME} is {name[:80]!r}, but {metadata.TASK_GROUPS} has no group "
        "of that name. The pod is scheduled outside the task groups."
    )


@lru_cache(maxsize=256)  # every pod of a Ray cluster repeats the declaration
def _build_gang(
    text: str, parameters: str, namespace: str, priority: int, id_labels: LabelPairs
) -> Gang | None:
    try:
        declared = (
            _build_task_group(index, group, namespace, priority, id_labels)
            for index, group in enumerate(_parse_task_groups(text))
        )
        groups = validate_task_groups(declared)
    except FieldError as error:
        return _build_malformed_gang((metadata.TASK_GROUPS, *error.path), error.cause)
    try:
        hard, timeout = _parse_gang_parameters(parameters)
    except FieldError as error:
        return _build_malformed_gang((metadata.GANG_PARAMETERS, *error.path), error.cause)
    return Gang(groups, hard=hard, timeout=timeout) if groups else None


def _build_malformed_gang(path: Path, cause: str) -> Gang:
    return Gang(malformed=truncate_text(f"annotation {format_path(path)}: {cause}"))


@lru_cache(maxsize=256)  # many applications share one template
def _parse_task_groups(text: str) -> tuple[_TaskGroupSpec, ...]:
    try:
        data = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        raise FieldError((), "not valid JSON") from None
    if data is None:  # Go encodes a nil slice as null
        return ()
    if isinstance(data, list):
        check_group_count(len(data))
    declared: tuple[_TaskGroupSpec, ...] = convert_value(
        _normalize_field_names(data, _DECLARATION_TYPE), _DECLARATION, ()
    )
    return declared


def _normalize_field_names(value: Any, type_info: inspect.Type) -> Any:
    """Match field names case-insensitively, as Go does. Label and resource keys stay case-sensitive."""
    if isinstance(type_info, inspect.UnionType):
        return _normalize_field_names(value, type_info.types[0])
    if isinstance(type_info, inspect.VarTupleType) and isinstance(value, list):
        return [_normalize_field_names(item, type_info.item_type) for item in value]
    if not (isinstance(type_info, inspect.StructType) and isinstance(value, dict)):
        return value
    fields = {field.encode_name.lower(): field for field in type_info.fields}
    result = {}
    for key, item in value.items():
        field = fields.get(key.lower())
        result[field.encode_name if field else key] = (
            _normalize_field_names(item, field.type) if field else item
        )
    return result


def _build_task_group(
    index: int, group: _TaskGroupSpec, namespace: str, priority: int, id_labels: LabelPairs
) -> TaskGroup:
    if group.min_member is None:
        raise FieldError((index, "minMember"), "required")
    if group.min_resource is None:
        raise FieldError((index, "minResource"), "required")
    if "pods" in group.min_resource:
        raise FieldError((index, "minResource", "pods"), "cannot be requested; every member takes one")
    labels = group.labels | dict(id_labels)
    if excess := find_label_excess(labels):
        raise FieldError((index, "labels"), excess)
    spec = core.PodSpec(
        containers=(core.Container(resources=core.ResourceRequirements(group.min_resource)),),
        node_selector=group.node_selector,
        affinity=group.affinity,
        tolerations=group.tolerations,
        topology_spread_constraints=group.topology_spread_constraints,
    )
    unsupported: set[str] = set()
    member = limit_rules(core.Pod(core.Metadata(namespace=namespace, labels=labels), spec), unsupported)
    shape = Shape(
        compute_pod_requests(member, unsupported),
        priority,
        constraints.convert_node_rules(member.spec, unsupported),
        constraints.convert_inter_pod_rules(member, unsupported),
    )
    limit_shape(shape, unsupported)
    if unsupported:
        raise FieldError((index,), f"{min(unsupported)[:200]} is not supported")
    return TaskGroup(group.name, group.min_member, shape, labels)


def _parse_gang_parameters(parameters: str) -> tuple[bool, float]:
    """As in YuniKorn, other keys are ignored, and a timeout of zero or less means the default."""
    hard, timeout = False, 0.0
    for parameter in parameters.split():
        key, _, value = parameter.partition("=")
        if value and key.lower() == _STYLE.lower():
            if value.lower() not in ("hard", "soft"):
                raise FieldError((_STYLE,), "expected Hard or Soft")
            hard = value.lower() == "hard"
        elif value and key.lower() == _TIMEOUT.lower():
            if not re.fullmatch(r"[+-]?[0-9]{1,10}", value):
                raise FieldError((_TIMEOUT,), "expected a whole number of seconds, of up to 10 digits")
            timeout = float(max(0, int(value)))
    return hard, timeout
