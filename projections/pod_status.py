"""The desired status of each pod, updated incrementally from commits."""

from collections import deque
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from playhead.aggregates.application import Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import BOUND, PENDING, PodState
from playhead.aggregates.state import WaitKey
from playhead.aggregates.wait_scope import get_wait_key
from playhead.common.quantities import Resources
from playhead.events import applications, gangs, pods, queues
from playhead.events.commit import Commit
from playhead.events.subjects import APP_EVENTS, POD_EVENTS
from playhead.projections.wait_reasons import get_recorded_reason, get_wait_reason
from playhead.scheduling.reasons import WaitReason

_PLACEHOLDER_EVENTS = frozenset({gangs.PooledRoomChanged, gangs.RoomHeld, gangs.HoldReleased})
# Nominations are of other schedulers' pods, which have no desired status.
_POD_EVENTS = POD_EVENTS - _PLACEHOLDER_EVENTS - {pods.PodNominated, pods.NominationEnded}
_APP_EVENTS = (
    APP_EVENTS - _PLACEHOLDER_EVENTS - {applications.ApplicationSubmitted, applications.ApplicationWithdrawn}
)

K = TypeVar("K")
Uids = dict[str, None]  # an ordered set


class DesiredPodStatus(msgspec.Struct, frozen=True, gc=False):
    """A pod's status in the stored log. It is a copy, since the state changes before a commit is stored."""

    uid: str
    namespace: str
    name: str
    state: PodState
    node: str
    allocation: int
    requests: Resources  # at the time of the allocation
    app: str
    app_state: str
    queue: str
    reason: WaitReason | None
    preemption_message: str = ""  # names the preemptor and the cause; empty unless the pod is a victim


class PodStatusProjection:
    def __init__(self, cluster: Cluster) -> None:
        self.by_uid: dict[str, DesiredPodStatus] = {}
        self._cluster = cluster
        self._by_app: dict[str, Uids] = {}
        self._by_wait: dict[WaitKey, Uids] = {}
        self._wait_keys: dict[str, WaitKey] = {}
        self._retry_times: dict[str, int] = {}
        self._selected_keys = cluster.shapes.selected_keys
        # Bound pods that have not been refreshed. They rarely need a write, so a new leader defers them.
        self.unsynced_uids: deque[str] = deque()
        for uid, pod in cluster.pods.items():
            if pod.state is BOUND and not pod.preemption:
                self.unsynced_uids.append(uid)
            else:
                self.refresh_pod(uid, cluster.now)

    def find_affected_pods(self, commits: Iterable[Commit], now: int) -> Uids:
        uids = {uid: None for uid, retry_at in self._retry_times.items() if retry_at <= now}
        apps: Uids = {}
        have_scopes_changed = False
        uids.update(self._update_keys())
        event: Any
        for commit in commits:
            for event in commit.events:
                event_type = type(event)
                if event_type in _POD_EVENTS:
                    uids[event.pod] = None
                elif event_type is applications.ApplicationStateChanged:
                    apps[event.originator_id] = None
                elif event_type in _APP_EVENTS:
                    apps[event.app] = None
                elif event_type in _PLACEHOLDER_EVENTS:
                    # It can only change a pod's wait key, and a reserving gang has a single key.
                    app = self._cluster.apps.get(event.app)
                    if app and app.pending_pod_count and app.gang_phase is not gangs.GangPhase.GATHERING:
                        apps[event.app] = None
                elif event_type is queues.WaitExplained:
                    uids.update(self._by_wait.get((event.queue, event.shape, event.scope), {}))
                elif event_type is queues.QueuesConfigured or event_type is queues.QueueQuotaChanged:
                    have_scopes_changed = True
        for app_id in apps:
            uids.update(self._by_app.get(app_id, {}))
        if have_scopes_changed:
            uids.update(dict.fromkeys(self._wait_keys))
        return uids

    def _update_keys(self) -> Uids:
        """Read the selected label keys. Return the pending pods whose scope changes as a result."""
        previous, self._selected_keys = self._selected_keys, self._cluster.shapes.selected_keys
        if previous is self._selected_keys:
            return {}
        changed = set(previous).symmetric_difference(self._selected_keys)
        waiting = filter(None, map(self._cluster.pods.get, self._wait_keys))
        return {pod.id: None for pod in waiting if not previous or not changed.isdisjoint(pod.labels)}

    def refresh_pod(self, uid: str, now: int) -> DesiredPodStatus | None:
        """Recompute the desired status of the pod `uid`. The state must have no uncommitted events."""
        pod, previous = self._cluster.pods.get(uid), self.by_uid.get(uid)
        if (key := self._wait_keys.pop(uid, None)) is not None:
            _remove_from_index(self._by_wait, key, uid)
            self._retry_times.pop(uid, None)
        app = pod.app if pod else None
        if previous and (app is None or app.id != previous.app):
            _remove_from_index(self._by_app, previous.app, uid)
            del self.by_uid[uid]
            previous = None
        if pod is None or app is None:
            return None
        if previous is None:
            self._by_app.setdefault(app.id, {})[uid] = None
        requests = (
            previous.requests
            if previous and previous.allocation == pod.allocation_event_number
            else pod.shape.spec.requests
        )
        desired = self.by_uid[uid] = DesiredPodStatus(
            uid,
            pod.namespace,
            pod.name,
            pod.state,
            pod.node or "",
            pod.allocation_event_number,
            requests,
            app.id,
            app.state,
            app.queue_path,
            None if pod.state is BOUND else self._index_and_get_wait_reason(pod, now),
            preemption_message=pod.preemption.message if pod.preemption else "",
        )
        return desired

    def _index_and_get_wait_reason(self, pod: Pod, now: int) -> WaitReason | None:
        cluster, spec = self._cluster, pod.shape.spec
        if spec.gates and pod.state is PENDING:
            return None  # the API server sets SchedulingGated itself
        if pod.assigned_claims and not pod.preemption:
            return None  # the volume binding controller reports the reason
        if pod.state is PENDING and (key := get_wait_key(cluster, pod)) is not None:
            self._wait_keys[pod.id] = key
            self._by_wait.setdefault(key, {})[pod.id] = None
            if pod.retry_at > now:
                self._retry_times[pod.id] = pod.retry_at
            elif not self._is_preempting(pod) and (reason := get_recorded_reason(cluster, pod, key)):
                return reason  # a backoff can expire without a commit that advances `cluster.now`
        return get_wait_reason(cluster, pod)

    def _is_preempting(self, pod: Pod) -> bool:
        reservation = self._cluster.reservations.get(pod.id)
        return reservation is not None and reservation.for_preemption


def _remove_from_index(index: dict[K, Uids], key: K, uid: str) -> None:
    del index[key][uid]
    if not index[key]:
        del index[key]
