"""The wait reason type, and the reasons that both the scheduler and the projections produce."""

from typing import NamedTuple

from playhead.aggregates.shapes import KnownShape
from playhead.events.pods import RoomReserved

UNSCHEDULABLE = "Unschedulable"  # the only reason for which autoscalers add a node
WAITING_FOR_GANG = "WaitingForGang"


class WaitReason(NamedTuple):
    reason: str
    message: str


def get_pre_enqueue_rejection(shape: KnownShape, subject: str = "The pod") -> WaitReason | None:
    """Return the reason why `shape` cannot be scheduled on any cluster, or None."""
    if gates := shape.spec.gates:
        return WaitReason("SchedulingGated", f"{subject} waits for its scheduling gates: {', '.join(gates)}.")
    if features := shape.spec.unsupported:
        return WaitReason(
            "Unsupported", f"{subject} needs {', '.join(features)}, which Playhead does not implement."
        )
    return None


def build_preemption_wait_reason(reservation: RoomReserved) -> WaitReason:
    nodes = sorted({node for node, _ in reservation.rooms})
    location = f"node {nodes[0]}" if len(nodes) == 1 else f"{len(nodes)} nodes"
    return WaitReason(
        "WaitingForPreemption", f"Resources are reserved on {location} until the preempted pods terminate."
    )
