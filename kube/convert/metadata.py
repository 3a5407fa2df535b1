"""Reads YuniKorn's labels and annotations on pods and namespaces."""

import re
from functools import lru_cache

import msgspec

from playhead.common.errors import BadInput
from playhead.common.quantities import Resources, parse_amount
from playhead.events.applications import Submission, generate_application_id
from playhead.events.base import Labels
from playhead.events.pods import Owner
from playhead.events.queues import Quota
from playhead.kube.models.core import Metadata

_PREFIX = "yunikorn.apache.org/"
APP_ID = _PREFIX + "app-id"
QUEUE = _PREFIX + "queue"
USER_INFO = _PREFIX + "user.info"
TASK_GROUPS = _PREFIX + "task-groups"
TASK_GROUP_NAME = _PREFIX + "task-group-name"
GANG_PARAMETERS = _PREFIX + "schedulingPolicyParameters"
ID_LABELS = (APP_ID, "applicationId", "spark-app-selector")
PARENT_QUEUE = _PREFIX + "parentqueue"
QUOTA = _PREFIX + "namespace.quota"
GUARANTEED = _PREFIX + "namespace.guaranteed"
MAX_APPS = _PREFIX + "namespace.maxApps"
_LEGACY_MAX_ANNOTATIONS = {"cpu": _PREFIX + "namespace.max.cpu", "memory": _PREFIX + "namespace.max.memory"}

_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_UNIQUE_ID_SUFFIX = "uniqueautogen"
# The ids of PodGroups and of `_build_gang_id`. Only an annotation can match: label values have no colon.
_DERIVED_ID = re.compile(r"(?:volcano|coscheduling|pod|job):[^:]+:.+|[^:]+:[^:]+:[^:]+:[0-9a-f]{8}")
_QUANTITIES = msgspec.json.Decoder(dict[str, str | int | float])


class _UserInfo(msgspec.Struct):
    user: str = ""
    groups: tuple[str, ...] | None = None


def get_application_id(pod: Metadata) -> str:
    labels = pod.labels
    app = (
        labels.get(APP_ID)
        or pod.annotations.get(APP_ID)
        or labels.get("applicationId")
        or labels.get("spark-app-selector")
    )
    namespace = pod.namespace or "default"
    if app and ":" in app and _DERIVED_ID.match(app):
        return f"explicit/{app}"
    in_gang = pod.annotations.get(TASK_GROUPS, "") not in ("", "null") or pod.annotations.get(TASK_GROUP_NAME)
    # YuniKorn's admission controller writes generated ids into the labels.
    if in_gang and (
        not app or app in (generate_application_id(namespace), f"{namespace}-{_UNIQUE_ID_SUFFIX}")
    ):
        return _build_gang_id(pod, namespace)
    if not app:
        return generate_application_id(namespace)
    return app.removesuffix(_UNIQUE_ID_SUFFIX) + pod.uid if app.endswith("-" + _UNIQUE_ID_SUFFIX) else app


def _build_gang_id(pod: Metadata, namespace: str) -> str:
    """A driver pod with no owner gets the same id as the executor pods that it owns."""
    owner = get_controller(pod)
    if owner is None or owner.kind == "Pod":
        return f"pod:{namespace}:{owner.name if owner else pod.name}"
    return f"{owner.kind.lower()}:{namespace}:{owner.name}:{owner.uid[:8]}".removesuffix(":")


def get_requested_queue(item: Metadata) -> str:
    return (
        item.labels.get(QUEUE)
        or item.annotations.get(QUEUE)
        or item.labels.get("queue")
        or convert_volcano_queue(item.annotations.get(_VOLCANO_QUEUE, ""))
    )


def convert_volcano_queue(name: str) -> str:
    """Volcano sets "default" if no queue was requested."""
    return "" if name == "default" else name


def get_submission(pod: Metadata) -> Submission:
    return build_submission(pod.namespace, get_requested_queue(pod), pod.annotations.get(USER_INFO, ""))


@lru_cache(maxsize=1024)
def build_submission(namespace: str, queue: str = "", user_info: str = "") -> Submission:
    try:
        info = msgspec.json.decode(user_info, type=_UserInfo)
    except (msgspec.DecodeError, RecursionError):
        info = _UserInfo()
    groups = (info.groups or ()) if info.user else ()
    return Submission(namespace or "default", queue, info.user or "nobody", groups)


def get_controller(metadata: Metadata) -> Owner | None:
    """As in YuniKorn, an owner of kind DaemonSet counts with or without `controller: true`."""
    owner = None
    for reference in metadata.owner_references:
        if reference.kind == "DaemonSet" or (reference.controller and owner is None):
            owner = Owner(reference.kind, reference.name, reference.uid)
    return owner


def parse_namespace_quota(annotations: Labels) -> tuple[Quota, dict[str, str]]:
    """Return the quota, and an error message for each invalid annotation, which the quota omits."""
    errors: dict[str, str] = {}

    def parse_amounts(key: str, resource: str = "") -> Resources:
        if not (text := annotations.get(key)):
            return {}
        try:
            quantities = {resource: text} if resource else _QUANTITIES.decode(text)
            return {name: parse_amount(name, quantity) for name, quantity in sorted(quantities.items())}
        except msgspec.DecodeError:
            errors[key] = 'expected JSON like {"cpu": "2", "memory": "4Gi"}'
        except BadInput as error:
            errors[key] = str(error)
        return {}

    maximum = parse_amounts(QUOTA)
    if not annotations.get(QUOTA):
        for resource, key in _LEGACY_MAX_ANNOTATIONS.items():
            maximum |= parse_amounts(key, resource)
    count = annotations.get(MAX_APPS, "").strip() or "0"
    if not (count.isascii() and count.isdigit() and len(count) < 19):
        errors[MAX_APPS], count = "expected a whole number", "0"
    return Quota(parse_amounts(GUARANTEED), maximum, int(count)), errors
