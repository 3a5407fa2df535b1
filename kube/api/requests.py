"""Builds the API request for each write operation."""

from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import Any, NamedTuple

from playhead.kube.api.operations import (
    Bind,
    BindVolume,
    CreatePausePod,
    DeletePausePod,
    Evict,
    FailPod,
    Fence,
    KubeEvent,
    PausePodWrite,
    PodWrite,
    SetDisruptionTarget,
    UpdatePodGroupStatus,
    Write,
)
from playhead.kube.api.placeholder_manifest import PausePodOptions, build_pause_pod_manifest
from playhead.kube.convert.pod_groups import VOLCANO
from playhead.kube.convert.storage import BOUND_BY_CONTROLLER, SELECTED_NODE
from playhead.scheduling.applications.lifecycle import REJECTED_REASON
from playhead.scheduling.reasons import UNSCHEDULABLE

APP_STATE_ANNOTATION = "playhead/app-state"
QUEUE_ANNOTATION = "playhead/queue"
RECALLED_ANNOTATION = "playhead/recalled"
FAILED_CONDITION = "playhead/ApplicationFailed"
DISRUPTION_TARGET = "DisruptionTarget"
PREEMPTION_REASON = "PreemptionByScheduler"
MAX_NOTE_BYTES = 1024
MERGE_PATCH = "application/merge-patch+json"  # a custom resource accepts no strategic merge patch
_EPOCH = datetime.fromtimestamp(0, UTC)


class ApiRequest(NamedTuple):
    method: str
    path: str
    body: dict[str, Any]
    content_type: str = ""  # empty for the default of `method`


def build_write_request(write: Write, instance: str, pause_options: PausePodOptions) -> ApiRequest:
    if isinstance(write, KubeEvent):
        return _build_pod_event_request(write, instance)
    if isinstance(write, BindVolume):
        return _build_volume_request(write)
    if isinstance(write, UpdatePodGroupStatus):
        return _build_pod_group_request(write)
    if not isinstance(write, PodWrite):
        return _build_pause_pod_request(write, pause_options)
    pod = write.pod
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
    if isinstance(write, Evict):
        return ApiRequest("DELETE", path, {"preconditions": {"uid": pod.uid}})
    annotations = {APP_STATE_ANNOTATION: pod.app_state, QUEUE_ANNOTATION: pod.queue}
    metadata = {"uid": pod.uid, "resourceVersion": write.observed.version, "annotations": annotations}
    if isinstance(write, Bind):
        metadata["name"] = pod.name
        target = {"kind": "Node", "name": pod.node}
        return ApiRequest("POST", path + "/binding", {"metadata": metadata, "target": target})
    if isinstance(write, Fence):
        annotations[RECALLED_ANNOTATION] = str(pod.allocation)
        return ApiRequest("PATCH", path + "/status", {"metadata": metadata})
    return ApiRequest("PATCH", path + "/status", {"metadata": metadata, "status": _build_status_patch(write)})


def _build_status_patch(write: PodWrite) -> dict[str, Any]:
    if isinstance(write, SetDisruptionTarget):
        target = {"type": DISRUPTION_TARGET, "status": "True", "reason": PREEMPTION_REASON}
        target |= {
            "message": write.pod.preemption_message,
            "lastTransitionTime": _format_timestamp(write.time, "seconds"),
        }
        return {"conditions": [target]}
    if write.pod.reason is None:
        return {}
    reason_fields = write.pod.reason._asdict()
    transition_time = {"lastTransitionTime": _format_timestamp(write.time, "seconds")}
    scheduled_condition = {
        "type": "PodScheduled",
        "status": "False",
        **reason_fields,
        **({} if write.observed.reason else transition_time),
    }
    if not isinstance(write, FailPod):
        return {"conditions": [scheduled_condition]}
    failed_condition = {"type": FAILED_CONDITION, "status": "True", **reason_fields, **transition_time}
    return {"phase": "Failed", **reason_fields, "conditions": [scheduled_condition, failed_condition]}


def _build_volume_request(write: BindVolume) -> ApiRequest:
    namespace, _, name = write.claim.partition("/")
    metadata: dict[str, Any] = {"resourceVersion": write.version}
    if not write.volume:
        metadata |= {"uid": write.claim_uid, "annotations": {SELECTED_NODE: write.node}}
        path = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}"
        return ApiRequest("PATCH", path, {"metadata": metadata})
    if not write.is_prebound:
        metadata["annotations"] = {BOUND_BY_CONTROLLER: "yes"}
    claim = {"namespace": namespace, "name": name, "uid": write.claim_uid}
    spec = {"claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **claim}}
    return ApiRequest(
        "PATCH", f"/api/v1/persistentvolumes/{write.volume}", {"metadata": metadata, "spec": spec}
    )


def _build_pod_group_request(write: UpdatePodGroupStatus) -> ApiRequest:
    status: dict[str, Any] = write.desired._asdict()
    if rejection := status.pop("rejection"):
        condition = {"type": UNSCHEDULABLE, "status": "True", "reason": REJECTED_REASON, "message": rejection}
        status["conditions"] = [condition | {"lastTransitionTime": _format_timestamp(write.time, "seconds")}]
    elif write.observed.rejection:
        status["conditions"] = None
    namespace, name = write.group
    path = f"/apis/{VOLCANO.api_group}/{VOLCANO.version}/namespaces/{namespace}/podgroups/{name}"
    body = {"metadata": {"resourceVersion": write.version}, "status": status}
    return ApiRequest("PATCH", path + "/status" if write.uses_subresource else path, body, MERGE_PATCH)


def _build_pause_pod_request(write: PausePodWrite, options: PausePodOptions) -> ApiRequest:
    namespace, name = write.pod
    pods_path = f"/api/v1/namespaces/{namespace}/pods"
    if isinstance(write, CreatePausePod):
        return ApiRequest("POST", pods_path, build_pause_pod_manifest(name, write.template, options))
    uid_field = {"uid": write.observed.uid}
    if isinstance(write, DeletePausePod):
        preconditions = uid_field if write.observed.uid else {}
        return ApiRequest(
            "DELETE", f"{pods_path}/{name}", {"gracePeriodSeconds": 0, "preconditions": preconditions}
        )
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": UNSCHEDULABLE,
        "message": f"Placeholder for a member of gang {write.template.app}, which is waiting for nodes. "
        f"See pod {write.template.owner} for the missing resources.",
        "lastTransitionTime": _format_timestamp(write.time, "seconds"),
    }
    metadata = uid_field | {"resourceVersion": write.observed.version}
    return ApiRequest(
        "PATCH", f"{pods_path}/{name}/status", {"metadata": metadata, "status": {"conditions": [condition]}}
    )


class EventSubject(NamedTuple):
    """The `regarding` object of a Kubernetes Event."""

    kind: str
    namespace: str
    name: str
    uid: str


def build_event_request(
    subject: EventSubject,
    key: str,
    action: str,
    reason: str,
    note: str,
    time: int,
    warning: bool,
    instance: str,
) -> ApiRequest:
    """The Event's name is derived from `subject` and `key`, so the API server rejects a duplicate."""
    suffix = blake2b(f"{subject.uid} {key}".encode(), digest_size=8).hexdigest()
    body = {
        "metadata": {"name": f"{subject.name[:230].rstrip('.-')}.{suffix}"},
        "eventTime": _format_timestamp(time, "microseconds"),
        "action": action,
        "reason": reason,
        "note": note.encode()[:MAX_NOTE_BYTES].decode(errors="ignore"),
        "type": "Warning" if warning else "Normal",
        "reportingController": "playhead",
        "reportingInstance": instance[:128],
        "regarding": {"apiVersion": "v1", **subject._asdict()},
    }
    return ApiRequest("POST", f"/apis/events.k8s.io/v1/namespaces/{subject.namespace}/events", body)


def _build_pod_event_request(event: KubeEvent, instance: str) -> ApiRequest:
    subject = EventSubject("Pod", event.pod.namespace, event.pod.name, event.pod.uid)
    action = {"Scheduled": "Binding", "Preempted": "Preempting"}.get(event.reason, "Scheduling")
    return build_event_request(
        subject, event.key, action, event.reason, event.note, event.time, event.warning, instance
    )


def _format_timestamp(time: int, precision: str) -> str:
    return (_EPOCH + timedelta(microseconds=time)).isoformat(timespec=precision).replace("+00:00", "Z")
