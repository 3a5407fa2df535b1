"""Selects the next write for each pod and handles its response. It does no I/O and reads no clock.

No state is stored: a new term derives the same writes by comparing the log with the cluster.
"""

import heapq
from collections import OrderedDict, deque
from collections.abc import Container, Iterable, Mapping
from enum import IntEnum

import msgspec

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import ALLOCATED, BOUND, POD_FAILED, RECALLED, PodState
from playhead.common.backoff import compute_backoff
from playhead.events.base import SECOND
from playhead.events.commit import Commit
from playhead.inputs.observations import BindFenced, Observation
from playhead.kube.api.operations import (
    Bind,
    Evict,
    FailPod,
    Fence,
    KubeEvent,
    ObservedPodStatus,
    PodWrite,
    SetDisruptionTarget,
    StatusWrite,
    UpdateStatus,
    WriteResponse,
)
from playhead.kube.controllers.retries import (
    INITIAL_BACKOFF,
    MAX_BACKOFF,
    MAX_REJECTIONS,
    build_bind_rejection,
)
from playhead.projections.pod_status import DesiredPodStatus, PodStatusProjection
from playhead.scheduling.reasons import WaitReason


class WriteQueue(IntEnum):
    """Each queue has its own limit on requests in flight, so that none can starve another."""

    BIND = 0
    REBIND = 1  # retried bindings, whose errors may be slow
    FINALIZE = 2  # Fence and FailPod
    UPDATE_STATUS = 3
    UPDATE_MESSAGE = 4  # the reason code is unchanged
    EVICT = 5
    EVENT = 6


MAX_IN_FLIGHT = (64, 16, 16, 16, 1, 16, 16)
MAX_IN_FLIGHT_WHILE_BINDING = (64, 16, 8, 1, 1, 8, 1)
RUNNING_PODS_PER_CYCLE = 2000
MAX_CONFLICTS = 8  # consecutive conflicts at one observed resourceVersion
MAX_QUEUED_EVENTS = 200_000
EVENT_RESEND_WINDOW = 300 * SECOND
_EVENT_INTERVAL_WHILE_BINDING = SECOND // 10  # an Event costs the API server as much as a binding
_MAX_STATUS_BACKOFF = 300 * SECOND
_WRITE_TYPES: dict[PodState, type[PodWrite]] = {ALLOCATED: Bind, RECALLED: Fence, POD_FAILED: FailPod}


class _RetryState(msgspec.Struct):
    """The retry state of one pod's writes. It is reset when `target` changes."""

    target: tuple[PodState, int, bool]
    write_queue: WriteQueue | None = None  # set while a write is in flight
    superseded_version: str = ""  # the resourceVersion that the last successful write replaced
    conflict_version: str = ""
    retry_at: int = 0
    failure_count: int = 0
    rejection_count: int = 0
    is_aborted: bool = False
    stale_annotation: int = 0


class PodStatusController:
    """The caller owns `observed`, and calls `reconcile_pod` for each UID whose entry changes."""

    def __init__(self, cluster: Cluster, observed: Mapping[str, ObservedPodStatus]) -> None:
        self.pending_observations: list[Observation] = []  # for the scheduler's next cycle
        self._desired = PodStatusProjection(cluster)
        self.prebind_waits: Mapping[str, WaitReason] = {}  # allocated pods that must not be bound yet
        self.blocked_nodes: Container[str] = ()  # bindings to these nodes wait
        self._blocked_uids: dict[str, dict[str, None]] = {}  # by node
        self._observed = observed
        self._retry_states: dict[str, _RetryState] = {}
        self._queues: list[OrderedDict[str, None]] = [OrderedDict() for _ in range(WriteQueue.EVENT)]
        self._in_flight = [0] * len(WriteQueue)
        self._retry_heap: list[tuple[int, str]] = []
        self._events: deque[KubeEvent] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._next_event_at = 0
        self._cluster = cluster
        self._resend_events_after = cluster.now - EVENT_RESEND_WINDOW
        for desired in self._desired.by_uid.values():  # the previous term may not have sent these Events
            if desired.preemption_message:
                self._events.appendleft(_build_preempted_event(desired, cluster.now))

    @property
    def has_unloaded_pods(self) -> bool:
        """True if `apply_commits` has running pods left to load, even with no commit."""
        return bool(self._desired.unsynced_uids)

    @property
    def has_queued_bindings(self) -> bool:
        """True if bindings are waiting for the limit on requests in flight."""
        return bool(self._queues[WriteQueue.BIND])

    @property
    def pending_write_count(self) -> int:
        """The number of writes that are queued, in flight or waiting for a retry."""
        queued = sum(map(len, self._queues)) + len(self._events)
        return queued + sum(self._in_flight) + len(self._retry_heap)

    def apply_commits(self, commits: Iterable[Commit], now: int) -> None:
        """Call after each cycle, once `commits` are stored and before the next cycle begins."""
        desired_by_uid, refresh_pod = self._desired.by_uid, self._desired.refresh_pod
        for uid in self._desired.find_affected_pods(commits, now):
            old, new = desired_by_uid.get(uid), refresh_pod(uid, now)
            if old and new and new.state is BOUND and old.state is not BOUND and old.node == new.node:
                self._events.append(_build_scheduled_event(new, now))
            if (
                new
                and not old
                and (observed := self._observed.get(uid))
                and (note := observed.task_group_warning)
            ):
                reason = "UnknownTaskGroup"
                self._events.append(KubeEvent(new, reason, reason, note, now, warning=True))
            if new and new.preemption_message and not (old and old.preemption_message):
                self._events.appendleft(_build_preempted_event(new, now))
            self.reconcile_pod(uid, now)
        self._load_running_pods(now)

    def _load_running_pods(self, now: int) -> None:
        unloaded = self._desired.unsynced_uids
        for _ in range(min(len(unloaded), RUNNING_PODS_PER_CYCLE)):
            if desired := self._desired.refresh_pod(uid := unloaded.popleft(), now):
                time, observed = self._cluster.pods[uid].allocated_at, self._observed.get(uid)
                # The previous term may not have sent its Event.
                if (
                    desired.state is BOUND
                    and time > self._resend_events_after
                    and observed
                    and observed.queue
                ):
                    self._events.append(_build_scheduled_event(desired, time))
                self.reconcile_pod(uid, now)

    def reconcile_all_pods(self, now: int) -> None:
        for uid in self._desired.by_uid:
            self.reconcile_pod(uid, now)

    def reconcile_pod(self, uid: str, now: int) -> None:
        if (write_queue := self._select_write_queue(uid, now)) is not None:
            self._queues[write_queue][uid] = None

    def take_writes(self, now: int) -> list[StatusWrite]:
        """Return the writes to send at `now`. Each must be passed to `handle_response`."""
        while self._retry_heap and self._retry_heap[0][0] <= now:
            self.reconcile_pod(heapq.heappop(self._retry_heap)[1], now)
        for node in [node for node in self._blocked_uids if node not in self.blocked_nodes]:
            for uid in self._blocked_uids.pop(node):
                self.reconcile_pod(uid, now)
        writes: list[StatusWrite] = []
        in_flight = self._in_flight
        for queue_index, queue in enumerate(self._queues):
            while queue and in_flight[queue_index] < self._get_max_in_flight(queue_index):
                uid = queue.popitem(last=False)[0]
                write_queue = self._select_write_queue(uid, now)
                if write_queue is None:
                    continue
                if write_queue == queue_index:
                    writes.append(self._start_write(uid, write_queue, now))
                else:
                    self._queues[write_queue][uid] = None
        if self._events and self._next_event_at <= now:
            while self._events and in_flight[WriteQueue.EVENT] < self._get_max_in_flight(WriteQueue.EVENT):
                in_flight[WriteQueue.EVENT] += 1
                writes.append(self._events.popleft())
                if self.has_queued_bindings:
                    self._next_event_at = now + _EVENT_INTERVAL_WHILE_BINDING
        return writes

    def get_next_retry_time(self, now: int) -> int | None:
        times = [self._retry_heap[0][0]] if self._retry_heap else []
        return min([*times, self._next_event_at] if self._next_event_at > now else times, default=None)

    def handle_response(self, write: StatusWrite, response: WriteResponse, now: int) -> None:
        if isinstance(write, KubeEvent):
            self._in_flight[WriteQueue.EVENT] -= 1
            if response.is_transient_error:
                self._events.append(write)
                self._next_event_at = now + SECOND
            return
        uid = write.pod.uid
        retry_state = self._retry_states[uid]
        assert retry_state.write_queue is not None
        self._in_flight[retry_state.write_queue] -= 1
        retry_state.write_queue = None
        if response.ok:
            retry_state.superseded_version, retry_state.failure_count = write.observed.version, 0
            if type(write) is not Bind:
                self._on_write_succeeded(write, now)
        else:
            self._on_write_failed(write, response, retry_state, now)
        self.reconcile_pod(uid, now)

    def _get_max_in_flight(self, write_queue: int) -> int:
        return (MAX_IN_FLIGHT_WHILE_BINDING if self._queues[0] else MAX_IN_FLIGHT)[write_queue]

    def _start_write(self, uid: str, write_queue: WriteQueue, now: int) -> PodWrite:
        desired = self._desired.by_uid[uid]
        self._get_retry_state(desired).write_queue = write_queue
        self._in_flight[write_queue] += 1
        if (
            desired.state is ALLOCATED
            and write_queue is WriteQueue.UPDATE_STATUS
            and (prebind_wait := self.prebind_waits.get(uid))
        ):
            return UpdateStatus(
                msgspec.structs.replace(desired, reason=prebind_wait), self._observed[uid], now
            )
        if write_queue is WriteQueue.EVICT:
            observed = self._observed[uid]
            is_marked = observed.preemption_message == desired.preemption_message
            return (Evict if is_marked else SetDisruptionTarget)(desired, observed, now)
        return _WRITE_TYPES.get(desired.state, UpdateStatus)(desired, self._observed[uid], now)

    def _get_retry_state(self, desired: DesiredPodStatus) -> _RetryState:
        target = desired.state, desired.allocation, bool(desired.preemption_message)
        retry_state = self._retry_states.get(desired.uid)
        if retry_state is None:
            retry_state = self._retry_states[desired.uid] = _RetryState(target)
        elif retry_state.target != target:
            retry_state = _RetryState(
                target,
                superseded_version=retry_state.superseded_version,
                stale_annotation=retry_state.stale_annotation,
            )
            self._retry_states[desired.uid] = retry_state
        return retry_state

    def _select_write_queue(self, uid: str, now: int) -> WriteQueue | None:
        """Return the queue for the next write to pod `uid`, or None if no write is due at `now`."""
        desired = self._desired.by_uid.get(uid)
        observed = self._observed.get(uid)
        retry_state = self._retry_states.get(uid)
        if retry_state and retry_state.write_queue is not None:
            return None
        write_queue = (
            self._classify_difference(desired, observed, retry_state) if desired and observed else None
        )
        if write_queue is None or desired is None or observed is None:
            if retry_state and not (
                desired and observed and retry_state.is_aborted and desired.state is ALLOCATED
            ):
                del self._retry_states[uid]
            return None
        if retry_state is None:
            return write_queue
        retry_state = self._get_retry_state(desired)
        if retry_state.conflict_version not in ("", observed.version):
            retry_state.conflict_version, retry_state.retry_at, retry_state.failure_count = "", 0, 0
        if (
            retry_state.is_aborted
            or retry_state.superseded_version == observed.version
            or retry_state.retry_at > now
        ):
            return None
        return (
            WriteQueue.REBIND if write_queue is WriteQueue.BIND and retry_state.failure_count else write_queue
        )

    def _classify_difference(
        self, desired: DesiredPodStatus, observed: ObservedPodStatus, retry_state: _RetryState | None
    ) -> WriteQueue | None:
        if desired.preemption_message:
            return WriteQueue.EVICT  # bound or not, until it is observed as terminating
        state = desired.state
        is_annotated = observed.app_state == desired.app_state and observed.queue == desired.queue
        if observed.bound or state is BOUND:
            return (
                WriteQueue.UPDATE_STATUS if observed.bound and state is BOUND and not is_annotated else None
            )
        if state is ALLOCATED:
            if observed.revoked_allocation >= desired.allocation:
                # Either this leader was replaced and cannot commit the revocation, or the annotation is from
                # an earlier log. So once the revocation is stored, the annotation may be overwritten.
                cause = "The pod's playhead/recalled annotation revokes its allocation"
                self._abort_binding(desired, cause).stale_annotation = observed.revoked_allocation
            elif observed.requests != desired.requests:
                cause = f"The pod's requests changed after it was allocated to node {desired.node}"
                self._abort_binding(desired, cause)
            elif prebind_wait := self.prebind_waits.get(desired.uid):
                return None if observed.reason == prebind_wait and is_annotated else WriteQueue.UPDATE_STATUS
            elif desired.node in self.blocked_nodes:
                self._blocked_uids.setdefault(desired.node, {})[desired.uid] = None
            else:
                return WriteQueue.BIND
            return None
        if state is RECALLED:
            has_stale_annotation = (
                retry_state
                and retry_state.stale_annotation == observed.revoked_allocation != desired.allocation
            )
            if observed.revoked_allocation < desired.allocation or has_stale_annotation:
                return WriteQueue.FINALIZE
            self.pending_observations.append(BindFenced(desired.uid, desired.allocation))
            return None
        if state is POD_FAILED:
            return WriteQueue.FINALIZE
        if desired.reason is None or (desired.reason == observed.reason and is_annotated):
            return None
        has_same_reason = observed.reason is not None and observed.reason.reason == desired.reason.reason
        return WriteQueue.UPDATE_MESSAGE if has_same_reason and is_annotated else WriteQueue.UPDATE_STATUS

    def _abort_binding(self, desired: DesiredPodStatus, cause: str) -> _RetryState:
        retry_state = self._get_retry_state(desired)
        if not retry_state.is_aborted:
            retry_state.is_aborted = True
            self.pending_observations.append(build_bind_rejection(desired.uid, desired.allocation, cause))
        return retry_state

    def _on_write_succeeded(self, write: PodWrite, now: int) -> None:
        pod, previous_reason = write.pod, write.observed.reason
        if (
            isinstance(write, Fence | SetDisruptionTarget | Evict)
            or pod.reason is None
            or pod.state is ALLOCATED
        ):
            return
        reason, message = pod.reason
        if isinstance(write, FailPod):
            self._events.append(KubeEvent(pod, "Failed", reason, message, now, warning=True))
        elif previous_reason is None or previous_reason.reason != reason:
            key = f"{reason} {message}"
            self._events.append(KubeEvent(pod, key, "FailedScheduling", message, now, warning=True))

    def _on_write_failed(
        self, write: PodWrite, response: WriteResponse, retry_state: _RetryState, now: int
    ) -> None:
        max_delay = (
            _MAX_STATUS_BACKOFF
            if type(write) is UpdateStatus and not response.is_transient_error
            else MAX_BACKOFF
        )
        retry_state.retry_at = now + compute_backoff(retry_state.failure_count, INITIAL_BACKOFF, max_delay)
        retry_state.failure_count += 1
        retry_state.conflict_version = write.observed.version if response.is_conflict else ""
        retry_state.rejection_count += response.is_rejected
        heapq.heappush(self._retry_heap, (retry_state.retry_at, write.pod.uid))
        is_permanent = retry_state.rejection_count >= MAX_REJECTIONS or (
            response.is_conflict and retry_state.failure_count >= MAX_CONFLICTS
        )
        if type(write) is Bind and is_permanent:
            cause = (
                f"The binding to node {write.pod.node} was rejected ({response.status}): {response.message}"
            )
            self._abort_binding(write.pod, cause)


def _build_scheduled_event(pod: DesiredPodStatus, time: int) -> KubeEvent:
    note = f"Assigned {pod.namespace}/{pod.name} to {pod.node}, in queue {pod.queue}"
    return KubeEvent(pod, "Scheduled", "Scheduled", note, time)


def _build_preempted_event(pod: DesiredPodStatus, time: int) -> KubeEvent:
    return KubeEvent(pod, "Preempted", "Preempted", pod.preemption_message, time)
