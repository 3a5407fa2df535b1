"""Selects the pods that shadow mode records as managed by Playhead."""

from collections.abc import Collection

from msgspec.structs import replace

from playhead.inputs.limits import truncate_text
from playhead.inputs.observations import PodEnded, PodObserved
from playhead.kube.api.requests import DISRUPTION_TARGET, PREEMPTION_REASON
from playhead.kube.convert.core import convert_pod
from playhead.kube.convert.metadata import get_controller
from playhead.kube.models.core import Metadata, Pod

EVERY_SCHEDULER = "*"

_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_PLACEHOLDER_KEY = "yunikorn.apache.org/placeholder"


def is_placeholder(metadata: Metadata) -> bool:
    """Return True for a YuniKorn placeholder pod, whose demand the gang's declaration already counts."""
    return "true" in (metadata.annotations.get(_PLACEHOLDER_KEY), metadata.labels.get(_PLACEHOLDER_KEY))


def convert_shadowed_pod(pod: Pod, scheduler_names: Collection[str]) -> PodObserved | PodEnded:
    """Static and DaemonSet pods are foreign: they count against their node and against no queue."""
    owner = get_controller(pod.metadata)
    if _MIRROR_ANNOTATION in pod.metadata.annotations or (owner and owner.kind in ("DaemonSet", "Node")):
        return convert_pod(pod, ())
    observation = convert_pod(pod, None if EVERY_SCHEDULER in scheduler_names else scheduler_names)
    # The condition alone is not final: it is reset if the deletion does not follow.
    if (
        isinstance(observation, PodObserved)
        and observation.terminating
        and observation.app
        and observation.node
    ):
        for condition in pod.status.conditions:
            if (condition.type, condition.status, condition.reason) == (
                DISRUPTION_TARGET,
                "True",
                PREEMPTION_REASON,
            ):
                message = truncate_text(condition.message) or "Preempted by another scheduler."
                return replace(observation, preemption_message=message)
    return observation
