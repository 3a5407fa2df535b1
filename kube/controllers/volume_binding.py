"""Binds or provisions the volumes of allocated pods, and lists the pods that must not be bound yet.

It does no I/O, reads no clock and stores nothing: a new term compares the assignments in the log with the
cluster.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import ALLOCATED
from playhead.common.backoff import compute_backoff
from playhead.events import pods
from playhead.events.base import SECOND, Labels
from playhead.events.commit import Commit
from playhead.events.shapes import matches_selector
from playhead.events.storage import Claim, ClaimAssigned, StorageObject, Volume
from playhead.inputs.observations import BindRejected
from playhead.kube.api.operations import BindVolume, NamespacedName, WriteResponse
from playhead.kube.controllers.retries import (
    INITIAL_BACKOFF,
    MAX_BACKOFF,
    MAX_REJECTIONS,
    build_bind_rejection,
)
from playhead.kube.informers.storage import ObservedStorage
from playhead.projections.wait_reasons import build_volume_wait_reason
from playhead.scheduling.reasons import WaitReason

MAX_IN_FLIGHT = 16
BINDING_TIMEOUT = 600 * SECOND
_BINDING_EVENT_TYPES = frozenset(
    {ClaimAssigned, pods.PodBound, pods.AllocationRecalled, pods.AllocationReleased, pods.PodFinished}
)

F = TypeVar("F", bound=StorageObject)


class _PermanentError(Exception):
    """The volume cannot be bound, so the pod's allocation must be revoked."""


class _RetryState(msgspec.Struct):
    """The retry state of one claim, shared by all pods that use it."""

    claim_uid: str
    pod_count: int = 0
    in_flight: bool = False
    started: bool = False  # if True, an object that lacks the write's effect has been reset
    superseded_version: str = ""  # the resourceVersion that the last successful write replaced
    retry_at: int = 0
    failure_count: int = 0
    rejection_count: int = 0
    last_rejection: str = ""


_ClaimTarget = tuple[str, str, str]  # the claim, and either its volume or the node to provision it on


class _PodBinding(msgspec.Struct):
    pod: NamespacedName
    node: str
    allocation: int
    deadline: int
    targets: list[_ClaimTarget]
    dependency_keys: set[str]  # the keys of the claims and volumes that it waits for


class VolumeBindingController:
    """The caller owns `observed`, and passes each key whose entry changes to `mark_keys_changed`."""

    def __init__(
        self,
        cluster: Cluster,
        observed: Mapping[str, ObservedStorage],
        get_node_labels: Callable[[str], Labels | None],
    ) -> None:
        self.prebind_waits: dict[str, WaitReason] = {}  # by UID, the allocated pods that must not be bound
        self.changed_uids: dict[str, None] = {}  # changes in `prebind_waits`; cleared by the caller
        self.pending_observations: list[BindRejected] = []  # cleared by the caller
        self._cluster = cluster
        self._observed = observed
        self._get_node_labels = get_node_labels
        self._bindings: dict[str, _PodBinding] = {}
        self._retry_states: dict[_ClaimTarget, _RetryState] = {}
        self._dependent_pods: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._dirty: dict[str, None] = {}
        self._throttled: dict[str, None] = {}
        self._timers: list[tuple[int, str]] = []
        self._in_flight: dict[BindVolume, _RetryState] = {}
        for pod in cluster.pods.values():
            if pod.assigned_claims:
                self._refresh_pod(pod.id)

    def apply_commits(self, commits: Iterable[Commit]) -> None:
        """Call after each cycle, once `commits` are stored and before the next cycle begins."""
        if self.prebind_waits or self._cluster.shapes.has_claims:
            events: Iterator[Any] = (event for commit in commits for event in commit.events)
            for uid in {event.pod: None for event in events if type(event) in _BINDING_EVENT_TYPES}:
                self._refresh_pod(uid)

    def mark_keys_changed(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._dirty.update(self._dependent_pods.get(key, {}))

    def mark_all_dirty(self) -> None:
        self._dirty.update(dict.fromkeys(self._bindings))

    def take_writes(self, now: int) -> list[BindVolume]:
        """Return the writes to send at `now`. Each must be passed to `handle_response`."""
        while self._timers and self._timers[0][0] <= now:
            self._dirty[heapq.heappop(self._timers)[1]] = None
        writes: list[BindVolume] = []
        dirty, self._dirty = self._dirty, {}
        for uid in dirty:
            self._reconcile_pod(uid, now, writes)
        while self._throttled and len(self._in_flight) < MAX_IN_FLIGHT:
            self._reconcile_pod(next(iter(self._throttled)), now, writes)
        return writes

    def get_next_retry_time(self) -> int | None:
        return self._timers[0][0] if self._timers else None

    def handle_response(self, write: BindVolume, response: WriteResponse, now: int) -> None:
        retry_state, key = self._in_flight.pop(write), Claim.build_key(write.claim)
        retry_state.in_flight = False
        self.mark_keys_changed([key])
        if response.ok:
            retry_state.started, retry_state.superseded_version = True, write.version
            return
        retry_state.retry_at = now + compute_backoff(retry_state.failure_count, INITIAL_BACKOFF, MAX_BACKOFF)
        retry_state.failure_count += 1
        if response.is_rejected:
            retry_state.rejection_count += 1
            retry_state.last_rejection = f"({response.status}): {response.message}"

    def _refresh_pod(self, uid: str) -> None:
        self._remove_binding(uid)
        self.prebind_waits.pop(uid, None)
        pod = self._cluster.pods.get(uid)
        if pod and pod.node and pod.state is ALLOCATED and pod.assigned_claims:
            targets = [
                (assignment.claim, assignment.volume, "" if assignment.volume else pod.node)
                for assignment in pod.assigned_claims
            ]
            name, deadline = NamespacedName(pod.namespace, pod.name), pod.allocated_at + BINDING_TIMEOUT
            self._bindings[uid] = _PodBinding(
                name, pod.node, pod.allocation_event_number, deadline, targets, set()
            )
            for target in targets:
                self._retry_states.setdefault(target, _RetryState("")).pod_count += 1
            self.prebind_waits[uid], self._dirty[uid] = _build_wait_reason(pod.node, targets), None
            heapq.heappush(self._timers, (deadline, uid))

    def _remove_binding(self, uid: str) -> None:
        if binding := self._bindings.pop(uid, None):
            for target in binding.targets:
                self._retry_states[target].pod_count -= 1
                if not self._retry_states[target].pod_count:
                    del self._retry_states[target]
            for key in binding.dependency_keys:
                del self._dependent_pods[key][uid]
                if not self._dependent_pods[key]:
                    del self._dependent_pods[key]

    def _reconcile_pod(self, uid: str, now: int, writes: list[BindVolume]) -> None:
        self._throttled.pop(uid, None)
        if (binding := self._bindings.get(uid)) is None:
            return
        try:
            unbound = [target for target in binding.targets if not self._is_claim_bound(uid, target)]
            if unbound and now >= binding.deadline:
                raise _PermanentError(
                    f"Claim {unbound[0][0]} was not bound in {BINDING_TIMEOUT // SECOND // 60} minutes"
                )
            required_writes = [
                (self._build_write(uid, target), self._retry_states[target]) for target in unbound
            ]
        except _PermanentError as cause:  # it stays in `prebind_waits` until the revocation is stored
            self.pending_observations.append(build_bind_rejection(uid, binding.allocation, str(cause)))
            self._remove_binding(uid)
            return
        if not unbound:
            self._remove_binding(uid)
            del self.prebind_waits[uid]
            self.changed_uids[uid] = None
        for write, retry_state in required_writes:
            if write is None or write in self._in_flight:
                continue
            if retry_state.retry_at > now:
                heapq.heappush(self._timers, (retry_state.retry_at, uid))
            elif len(self._in_flight) >= MAX_IN_FLIGHT:
                self._throttled[uid] = None
            else:
                retry_state.in_flight, self._in_flight[write] = True, retry_state
                writes.append(write)

    def _read_dependency(self, uid: str, kind: type[F], name: str) -> F | None:
        key = kind.build_key(name)
        self._dependent_pods[key][uid] = None
        self._bindings[uid].dependency_keys.add(key)
        observed = self._observed.get(key)
        return observed.spec if observed and isinstance(observed.spec, kind) else None

    def _get_claim(self, uid: str, target: _ClaimTarget) -> Claim:
        claim, retry_state = self._read_dependency(uid, Claim, target[0]), self._retry_states[target]
        if claim is None or retry_state.claim_uid not in ("", claim.uid):
            raise _PermanentError(f"Claim {target[0]} was deleted")
        if claim.unusable:
            raise _PermanentError(f"Claim {target[0]} is {claim.unusable}")
        retry_state.claim_uid = claim.uid
        return claim

    def _is_claim_bound(self, uid: str, target: _ClaimTarget) -> bool:
        claim, node = self._get_claim(uid, target), self._bindings[uid].node
        volume = self._read_dependency(uid, Volume, claim.volume) if claim.bound else None
        if volume is None:
            return False
        labels, terms = self._get_node_labels(node), volume.affinity
        if terms is None or (
            labels and any(term.labels and matches_selector(term.labels, labels) for term in terms)
        ):
            return True
        raise _PermanentError(
            f"Claim {target[0]} was bound to volume {claim.volume}, which node {node} cannot reach"
        )

    def _build_write(self, uid: str, target: _ClaimTarget) -> BindVolume | None:
        (name, volume_name, node) = target
        claim = self._get_claim(uid, target)
        retry_state = self._retry_states[target]
        if claim.volume:  # the PersistentVolume controller is binding it
            return None
        if volume_name:
            volume = self._read_dependency(uid, Volume, volume_name)
            if volume is None or volume.terminating:
                raise _PermanentError(f"Volume {volume_name}, chosen for claim {name}, was deleted")
            if volume.claim not in ("", name) or volume.claim_uid not in ("", claim.uid):
                raise _PermanentError(
                    f"Volume {volume_name}, chosen for claim {name}, is bound to another claim"
                )
            started, key = bool(volume.claim_uid), Volume.build_key(volume_name)
            is_prebound = bool(volume.claim)
            reset_message = f"Volume {volume_name} was unbound from claim {name}"
        else:
            if claim.selected_node not in ("", node):
                raise _PermanentError(f"Claim {name} is being provisioned on node {claim.selected_node}")
            started, key = bool(claim.selected_node), Claim.build_key(name)
            is_prebound, reset_message = False, f"The provisioning of claim {name} on node {node} failed"
        version = self._observed[key].version
        retry_state.started |= started
        if started or retry_state.in_flight or retry_state.superseded_version == version:
            return None
        if retry_state.started:
            raise _PermanentError(reset_message)
        if retry_state.rejection_count >= MAX_REJECTIONS:
            raise _PermanentError(
                f"The request to bind claim {name} was rejected {retry_state.last_rejection}"
            )
        return BindVolume(self._bindings[uid].pod, name, claim.uid, volume_name, node, version, is_prebound)


def _build_wait_reason(node: str, targets: list[_ClaimTarget]) -> WaitReason:
    return build_volume_wait_reason(node, ((claim, volume) for claim, volume, _ in targets))
