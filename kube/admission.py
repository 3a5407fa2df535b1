"""The webhook's mutations: a pod's `schedulerName`, and the user annotation of a pod or pod template.

The chart selects the requests that are sent here. None is denied here: a forged user annotation is left for
the chart's ValidatingAdmissionPolicy, which also works while this server is down.
"""

from typing import Any, NamedTuple

import msgspec

from playhead.kube.convert.metadata import USER_INFO

_RESTARTED_AT_ANNOTATION = "kubectl.kubernetes.io/restartedAt"
_CRON_JOB_INSTANTIATE_ANNOTATION = "cronjob.kubernetes.io/instantiate"
_TEMPLATE_PATHS = {"Pod": (), "CronJob": ("spec", "jobTemplate", "spec", "template")}

Json = dict[str, Any]


class Caller(msgspec.Struct):
    username: str
    groups: tuple[str, ...] = ()

    @property
    def user_info_annotation(self) -> str:
        """The chart's admission policy builds the same string and compares it with this one."""
        return msgspec.json.encode({"user": self.username, "groups": self.groups}).decode()

    @property
    def is_controller(self) -> bool:
        return (
            self.username.startswith("system:serviceaccount:kube-system:")
            or self.username == "system:kube-controller-manager"
        )


class _Kind(msgspec.Struct):
    kind: str


class Request(msgspec.Struct, rename="camel"):
    uid: str
    kind: _Kind
    user_info: Caller
    object: Json
    old_object: Json | None = None
    name: str = ""
    namespace: str = ""


class AdmissionRules(NamedTuple):
    scheduler_names: tuple[str, ...]
    external_users: frozenset[str]
    external_groups: frozenset[str]

    def is_trusted_caller(self, caller: Caller) -> bool:
        """Return True if `caller` may submit on behalf of another user."""
        return (
            caller.is_controller
            or caller.username in self.external_users
            or not self.external_groups.isdisjoint(caller.groups)
        )


def build_patch(request: Request, rules: AdmissionRules) -> list[Json]:
    """Return the JSON Patch operations for `request.object`."""
    path = _TEMPLATE_PATHS.get(request.kind.kind, ("spec", "template"))
    pod, operations = _get_nested(request.object, *path), []
    if not path and _get_nested(pod, "spec").get("schedulerName") not in rules.scheduler_names:
        operations.append({"op": "add", "path": "/spec/schedulerName", "value": rules.scheduler_names[0]})
    if request.old_object is None:
        user_info = _select_user_info_on_create(request, pod, rules)
    else:
        user_info = _select_user_info_on_update(
            request.user_info, pod, _get_nested(request.old_object, *path), rules
        )
    if user_info != _get_user_info(pod):
        operations.append(_build_user_info_operation(pod, path, user_info))
    return operations


def _select_user_info_on_create(request: Request, pod: Json, rules: AdmissionRules) -> str:
    caller, current_user_info = request.user_info, _get_user_info(pod)
    if caller.is_controller and _get_nested(request.object, "metadata").get("ownerReferences"):
        return current_user_info  # even if empty: pods are never attributed to a controller
    if _CRON_JOB_INSTANTIATE_ANNOTATION in _get_annotations(request.object) and not rules.is_trusted_caller(
        caller
    ):
        return caller.user_info_annotation  # `kubectl create job --from` copies the CronJob's annotation
    return current_user_info or caller.user_info_annotation


def _select_user_info_on_update(caller: Caller, pod: Json, old_pod: Json, rules: AdmissionRules) -> str:
    current_user_info = _get_user_info(pod)
    if _get_significant_fields(pod) == _get_significant_fields(old_pod):
        return current_user_info or _get_user_info(old_pod)  # `kubectl replace` drops the annotation
    # The user who changes a template owns it, even if `kubectl rollout undo` restores an old annotation.
    return (
        current_user_info
        if current_user_info and rules.is_trusted_caller(caller)
        else caller.user_info_annotation
    )


def _get_significant_fields(pod: Json) -> tuple[Json, Json, Json]:
    annotations = {
        key: text
        for key, text in _get_annotations(pod).items()
        if key not in (USER_INFO, _RESTARTED_AT_ANNOTATION)
    }
    return _get_nested(pod, "spec"), _get_nested(pod, "metadata", "labels"), annotations


def _build_user_info_operation(pod: Json, path: tuple[str, ...], user_info: str) -> Json:
    metadata = _get_nested(pod, "metadata") | {"annotations": _get_annotations(pod) | {USER_INFO: user_info}}
    return {"op": "add", "path": "/" + "/".join((*path, "metadata")), "value": metadata}


def _get_user_info(pod: Json) -> str:
    return str(_get_annotations(pod).get(USER_INFO, ""))


def _get_annotations(item: Json) -> Json:
    return _get_nested(item, "metadata", "annotations")


def _get_nested(item: Json, *path: str) -> Json:
    for key in path:
        value = item.get(key)
        item = value if isinstance(value, dict) else {}
    return item
