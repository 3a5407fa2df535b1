"""The PodGroups of Volcano and of scheduler-plugins. Each is one application with a gang."""

from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from playhead.common.quantities import Resources, parse_amount
from playhead.events.gangs import Gang
from playhead.inputs.documents.coercion import convert_value
from playhead.inputs.documents.errors import FieldError, format_path
from playhead.inputs.limits import (
    MAX_TASK_GROUPS,
    describe_excess,
    find_resource_excess,
    find_rule_excess,
    truncate_text,
)
from playhead.inputs.observations import ApplicationObserved, PodObserved
from playhead.kube.convert import metadata
from playhead.kube.models.core import ApiStruct, Count, Metadata, Pod, Quantities


class Dialect(NamedTuple):
    prefix: str  # of application ids; a label value cannot contain its colon
    api_group: str
    version: str

    def build_application_id(self, namespace: str, name: str) -> str:
        return truncate_text(f"{self.prefix}{namespace or 'default'}:{name}")


VOLCANO = Dialect("volcano:", "scheduling.volcano.sh", "v1beta1")
COSCHEDULING = Dialect("coscheduling:", "scheduling.x-k8s.io", "v1alpha1")
DIALECTS = {dialect.api_group: dialect for dialect in (VOLCANO, COSCHEDULING)}

_TASK_NAME = "volcano.sh/task-spec"
_NATIVE_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_QUOTA_ONLY_PREFIXES = ("limits.", "count/")
_QUOTA_ONLY_DOMAINS = (".storageclass.storage.k8s.io/", ".deviceclass.resource.k8s.io/")


class NetworkTopology(ApiStruct, frozen=True):
    mode: str = "hard"


class PodGroupSpec(ApiStruct, frozen=True):
    min_member: Count = 0
    min_resources: Quantities = {}
    min_task_member: dict[str, Count] = {}
    queue: str = ""
    priority_class_name: str = ""
    schedule_timeout_seconds: Count = 0
    network_topology: NetworkTopology | None = None


class PodGroup(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: Any = None  # decoded separately, so that one invalid PodGroup cannot stop the watch
    status: Any = None


def get_group_membership(pod: Metadata) -> tuple[str, Gang] | None:
    """Return the application id of the pod's PodGroup, and the gang to use until the group is observed."""
    if name := pod.annotations.get("scheduling.k8s.io/group-name"):
        return _build_pending_membership(VOLCANO, pod.namespace, name)
    if name := pod.labels.get("scheduling.x-k8s.io/pod-group"):
        return _build_pending_membership(COSCHEDULING, pod.namespace, name)
    return None


def get_task_name(pod: Metadata) -> str:
    """Return the key of the pod in `minTaskMember`, or ''."""
    return pod.annotations.get(_TASK_NAME) or pod.labels.get(_TASK_NAME, "")


def has_succeeded(pod: Pod) -> bool:
    return pod.status.phase == "Succeeded" and pod.metadata.deletion_timestamp is None


def get_priority_class_name(group: PodGroup) -> str:
    name = group.spec.get("priorityClassName") if isinstance(group.spec, dict) else None
    return name if isinstance(name, str) else ""


def apply_group_priority(pod: PodObserved, priority: int) -> PodObserved:
    """A gang's priority is that of its members, so each takes the priority of its PodGroup."""
    return (
        pod if pod.shape.priority == priority else replace(pod, shape=replace(pod.shape, priority=priority))
    )


@lru_cache(maxsize=1024)
def _build_pending_membership(dialect: Dialect, namespace: str, name: str) -> tuple[str, Gang]:
    app = dialect.build_application_id(namespace, name[:253])
    if len(name) > 253 or not name.isprintable():
        return app, Gang(malformed="annotation scheduling.k8s.io/group-name: not the name of a PodGroup")
    return app, Gang(awaited=truncate_text(f"PodGroup {namespace or 'default'}/{name}"))


def merge_group_into_pod(pod: PodObserved, group: ApplicationObserved) -> PodObserved:
    """Return `pod` with the gang and queue of `group`. The pod's queue applies if the group sets none."""
    queue = group.submission.queue or pod.submission.queue
    return replace(pod, gang=group.gang, submission=replace(pod.submission, queue=queue))


def convert_pod_group(dialect: Dialect, group: PodGroup) -> ApplicationObserved:
    object_meta, queue = group.metadata, ""
    try:
        spec: PodGroupSpec = convert_value(group.spec or {}, PodGroupSpec, ("spec",))
        queue = metadata.convert_volcano_queue(spec.queue)
        gang = _build_gang(spec)
    except FieldError as error:
        gang = Gang(
            malformed=truncate_text(f"PodGroup {object_meta.name}, {format_path(error.path)}: {error.cause}")
        )
    queue = queue or metadata.get_requested_queue(object_meta)
    if excess := find_rule_excess((object_meta.namespace, object_meta.name, queue)):
        gang, queue = Gang(malformed=f"its PodGroup has {excess}"), ""
    submission = metadata.build_submission(truncate_text(object_meta.namespace), queue)
    return ApplicationObserved(
        dialect.build_application_id(object_meta.namespace, object_meta.name), submission, gang
    )


def _build_gang(spec: PodGroupSpec) -> Gang:
    if spec.network_topology is not None and spec.network_topology.mode != "soft":
        raise FieldError(("spec", "networkTopology"), "a hard network topology is not supported")
    timeout = float(spec.schedule_timeout_seconds)
    return Gang(
        (),
        spec.min_member,
        _parse_min_resources(spec.min_resources),
        strict=True,
        timeout=timeout,
        min_task_members=_parse_min_task_members(spec),
    )


def _parse_min_task_members(spec: PodGroupSpec) -> dict[str, int]:
    """As in Volcano, the minimums are ignored if their sum exceeds `minMember`, as in an elastic job."""
    if sum(spec.min_task_member.values()) > spec.min_member:
        return {}
    minimums = {name: count for name, count in sorted(spec.min_task_member.items()) if count}
    count_excess = len(minimums) > MAX_TASK_GROUPS and describe_excess(MAX_TASK_GROUPS, "tasks")
    if excess := count_excess or find_rule_excess(minimums):
        raise FieldError(("spec", "minTaskMember"), excess)
    return minimums


def _is_node_resource(name: str) -> bool:
    """Every name with a domain is an extended resource, unless only a ResourceQuota has it."""
    if name.startswith(_QUOTA_ONLY_PREFIXES) or any(domain in name for domain in _QUOTA_ONLY_DOMAINS):
        return False
    return name in _NATIVE_RESOURCES or name.startswith("hugepages-") or "/" in name


def _parse_min_resources(quantities: Quantities) -> Resources:
    """Volcano writes `quantities` with ResourceQuota keys. Those that no node offers are skipped."""
    amounts: Resources = {}
    for key, quantity in quantities.items():
        name = key.removeprefix("requests.")
        if _is_node_resource(name):
            amounts[name] = max(amounts.get(name, 0), parse_amount(name, quantity))
    if excess := find_resource_excess(amounts):
        raise FieldError(("spec", "minResources"), excess)
    return {name: amount for name, amount in sorted(amounts.items()) if amount}
