"""Derives why a pod is not running from the reasons that the log records per queue and shape."""

from collections.abc import Iterable

from playhead.aggregates.application import Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import FAILED, REJECTED
from playhead.aggregates.pod_state import ALLOCATED, PENDING, POD_FAILED, RECALLED
from playhead.aggregates.state import WaitKey
from playhead.aggregates.wait_scope import get_wait_key
from playhead.events.storage import Claim
from playhead.scheduling.reasons import (
    WAITING_FOR_GANG,
    WaitReason,
    build_preemption_wait_reason,
    get_pre_enqueue_rejection,
)


def get_wait_reason(cluster: Cluster, pod: Pod) -> WaitReason | None:
    """Return None if nothing blocks `pod`, or if no reason has been recorded for it yet."""
    app = pod.app
    if app is not None and pod.state in (PENDING, POD_FAILED) and app.state in (REJECTED, FAILED):
        return WaitReason(app.reason, app.message)
    if pod.preemption is not None:
        return WaitReason("Preempted", pod.preemption.message)
    if pod.assigned_claims and pod.state is ALLOCATED and cluster.source == "kubernetes":
        pending_claims = [
            (assignment.claim, assignment.volume)
            for assignment in pod.assigned_claims
            if not _is_claim_bound(cluster, assignment.claim)
        ]
        return build_volume_wait_reason(pod.node or "", pending_claims) if pending_claims else None
    if (
        pod.state is PENDING
        and (reservation := cluster.reservations.get(pod.id))
        and reservation.for_preemption
    ):
        return build_preemption_wait_reason(reservation)
    if pod.state is RECALLED or (pod.state is PENDING and pod.retry_at > cluster.now):
        return WaitReason("BindFailed", f"{pod.revocation_cause}; Playhead will try again")
    if app is not None and pod.state is PENDING and app.gang and app.gang.awaited and not app.ancestors:
        return WaitReason(
            WAITING_FOR_GANG, f"The pod belongs to {app.gang.awaited}, which does not exist yet."
        )
    key = get_wait_key(cluster, pod)
    return get_recorded_reason(cluster, pod, key) if key else None


def get_recorded_reason(cluster: Cluster, pod: Pod, key: WaitKey) -> WaitReason | None:
    """A gang's members share one `key`, so a reason specific to `pod` takes precedence."""
    wait = cluster.waits.get(key)
    if wait is None:
        return None
    recorded = wait.excess if wait.excess and pod.event_number > wait.excess.after else wait
    return get_pre_enqueue_rejection(pod.shape) or WaitReason(recorded.reason, recorded.message)


def build_volume_wait_reason(node: str, pending_claims: Iterable[tuple[str, str]]) -> WaitReason:
    """`pending_claims` pairs each claim with its selected volume, which is empty for dynamic provisioning."""
    conditions = (
        f"claim {claim} is " + (f"bound to volume {volume}" if volume else "provisioned")
        for claim, volume in pending_claims
    )
    return WaitReason(
        "WaitingForVolume",
        f"The pod is allocated to node {node}, and waits until {' and '.join(conditions)}.",
    )


def _is_claim_bound(cluster: Cluster, name: str) -> bool:
    claim = cluster.storage.get(Claim.build_key(name))
    return isinstance(claim, Claim) and claim.bound
