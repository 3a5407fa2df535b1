"""The write operations that controllers emit, the observed state that they apply to, and the response."""

from typing import NamedTuple

import msgspec

from playhead.common.quantities import Resources
from playhead.events.base import Labels
from playhead.events.shapes import Shape
from playhead.kube.convert.pod_group_status import PodGroupStatus
from playhead.projections.pod_status import DesiredPodStatus
from playhead.scheduling.reasons import WaitReason


class ObservedPodStatus(msgspec.Struct, frozen=True, gc=False):
    """The latest observed status of a managed pod that has not ended and is not terminating."""

    version: str
    requests: Resources
    bound: bool = False
    reason: WaitReason | None = None  # from the PodScheduled condition, if it is False
    app_state: str = ""
    queue: str = ""
    revoked_allocation: int = 0  # allocations up to this event number must not be bound
    preemption_message: str = ""  # from a DisruptionTarget condition that a scheduler set
    task_group_warning: str = ""


class KubeEvent(msgspec.Struct, frozen=True):
    """A Kubernetes Event. Its name is derived from `pod` and `key`, so a duplicate is rejected."""

    pod: DesiredPodStatus
    key: str
    reason: str
    note: str
    time: int
    warning: bool = False


class PodWrite(msgspec.Struct, frozen=True):
    """A write with the preconditions `pod.uid` and `observed.version`."""

    pod: DesiredPodStatus
    observed: ObservedPodStatus
    time: int


class Bind(PodWrite, frozen=True):
    pass


class Fence(PodWrite, frozen=True):
    """Annotates the allocation as revoked. The new resourceVersion makes a binding in flight fail."""


class FailPod(PodWrite, frozen=True):
    pass


class UpdateStatus(PodWrite, frozen=True):
    """Sets the annotations, and the PodScheduled condition of a pending pod."""


class SetDisruptionTarget(PodWrite, frozen=True):
    """Sets a victim's DisruptionTarget condition. Like Fence, it makes a binding in flight fail."""


class Evict(PodWrite, frozen=True):
    """Deletes a victim with its own grace period and no resourceVersion precondition."""


class NamespacedName(NamedTuple):
    namespace: str
    name: str


class PausePodTemplate(msgspec.Struct, frozen=True, omit_defaults=True):
    """The fields shared by all pause pods of one task group."""

    app: str
    group: str
    namespace: str
    owner: str
    owner_uid: str
    shape: Shape
    labels: Labels
    node: str = ""  # set for the bound pause pod of a placeholder


class ObservedPausePod(msgspec.Struct, frozen=True, gc=False):
    uid: str
    version: str
    is_unschedulable: bool = False  # has the condition PodScheduled=False with the reason Unschedulable
    is_bound_or_ended: bool = False  # so it signals no demand to an autoscaler
    terminating: bool = False
    has_ended: bool = False
    placeholder_node: str = ""  # set for the bound pause pod of a placeholder


class CreatePausePod(msgspec.Struct, frozen=True):
    pod: NamespacedName
    observed: None
    template: PausePodTemplate


class MarkPausePodUnschedulable(msgspec.Struct, frozen=True):
    pod: NamespacedName
    observed: ObservedPausePod
    template: PausePodTemplate
    time: int


class DeletePausePod(msgspec.Struct, frozen=True):
    pod: NamespacedName
    observed: ObservedPausePod


class BindVolume(msgspec.Struct, frozen=True):
    """Binds `volume` to `claim`. If `volume` is empty, requests provisioning on `node`."""

    pod: NamespacedName
    claim: str
    claim_uid: str
    volume: str
    node: str
    version: str  # the resourceVersion of the patched object
    is_prebound: bool  # the volume's claimRef has the claim's name but no UID


class UpdatePodGroupStatus(msgspec.Struct, frozen=True):
    """Patches a Volcano PodGroup, with the precondition `version`."""

    group: NamespacedName
    app: str
    version: str
    observed: PodGroupStatus
    desired: PodGroupStatus
    time: int
    uses_subresource: bool


PausePodWrite = CreatePausePod | MarkPausePodUnschedulable | DeletePausePod
StatusWrite = PodWrite | KubeEvent
Write = StatusWrite | PausePodWrite | BindVolume | UpdatePodGroupStatus


class WriteResponse(msgspec.Struct, frozen=True):
    status: int  # 0 if there was no response; the write may or may not have been applied
    message: str = ""
    changed: bool = True  # False if a patch was accepted but did not change the object

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300 and self.changed

    @property
    def is_transient_error(self) -> bool:
        """True if the error is not caused by the content of the write."""
        return self.status in (0, 401, 408, 429, 502, 503, 504)

    @property
    def is_conflict(self) -> bool:
        """True if the object was changed or deleted since it was observed."""
        return self.status in (404, 409)

    @property
    def is_rejected(self) -> bool:
        """True if the write itself was rejected, so that a retry is likely to fail too."""
        return not (self.ok or self.is_transient_error or self.is_conflict)
