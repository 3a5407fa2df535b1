"""Detects requests that only Dynamic Resource Allocation could serve, for which a new node is no help."""

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.shapes import KnownShape
from playhead.scheduling.reasons import WaitReason

_IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"  # every DeviceClass backs such a resource


def get_device_wait_reason(
    cluster: Cluster, shape: KnownShape, subject: str = "The pod"
) -> WaitReason | None:
    """As in kube-scheduler, a resource that a device plugin advertises is an ordinary one."""
    for name in shape.spec.requests:
        is_backed = name in cluster.device_resources or name.startswith(_IMPLICIT_PREFIX)
        if is_backed and name not in cluster.resource_registry.node_counts:
            return WaitReason(
                "Unsupported",
                f"{subject} needs {name} from a DeviceClass (DRA), which Playhead does not implement, "
                "and no node advertises it through a device plugin.",
            )
    return None
