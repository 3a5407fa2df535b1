"""Reads the preemption opt-out annotation of pods and PriorityClasses."""

from msgspec.structs import replace

from playhead.inputs.observations import PodObserved
from playhead.kube.models.core import Metadata, Pod

ALLOW_PREEMPTION = "yunikorn.apache.org/allow-preemption"
_OPT_OUT_BY_ANNOTATION = {"true": False, "false": True}


def get_preemption_opt_out(item: Metadata) -> bool | None:
    """Return None if the annotation is absent or is neither `true` nor `false`."""
    return _OPT_OUT_BY_ANNOTATION.get(item.annotations.get(ALLOW_PREEMPTION, ""))


def get_opt_out_priority_class(pod: Pod) -> str:
    """Return the name of the PriorityClass whose annotation applies to `pod`, or ''."""
    name = pod.spec.priority_class_name
    return name if name and get_preemption_opt_out(pod.metadata) is None else ""


def apply_preemption_opt_out(observation: PodObserved) -> PodObserved:
    return (
        observation
        if observation.app is None
        else replace(observation, shape=replace(observation.shape, spare=True))
    )
