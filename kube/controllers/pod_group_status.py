"""Writes the status of Volcano's PodGroups, whose job controllers create no pod until it is Inqueue.

The status of a scheduler-plugins PodGroup belongs to that project's controller, not to a scheduler.
"""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Iterable

from playhead.aggregates.cluster import Cluster
from playhead.common.backoff import compute_backoff
from playhead.events import queues
from playhead.events.base import SECOND
from playhead.events.cluster import NamespaceChanged
from playhead.events.commit import Commit
from playhead.inputs.limits import truncate_text
from playhead.kube.api.operations import UpdatePodGroupStatus, WriteResponse
from playhead.kube.convert.pod_group_status import PodGroupStatus
from playhead.kube.informers.group_members import GroupMemberIndex, MemberState
from playhead.kube.informers.pod_groups import CachedPodGroup, PodGroupInformer
from playhead.scheduling.applications.group_admission import find_group_rejection

MAX_IN_FLIGHT = 4
_WRITE_INTERVAL = SECOND  # for one group, so that changes of its counts are batched
_MAX_BACKOFF = 60 * SECOND
_PLACEMENT_EVENTS = frozenset(
    {queues.QueuesConfigured, queues.QueueQuotaChanged, queues.QueueRemoved, NamespaceChanged}
)


class PodGroupStatusController:
    """Compares the desired status with the observed one, and stores nothing. Keys are application ids."""

    def __init__(self, cluster: Cluster, informer: PodGroupInformer, members: GroupMemberIndex) -> None:
        self._cluster, self._informer, self._members = cluster, informer, members
        self._dirty: OrderedDict[str, None] = OrderedDict()
        self._rejected: dict[str, None] = {}
        self._delayed: set[str] = set()  # a write is in flight, or the group is in `_retry_heap`
        self._retry_heap: list[tuple[int, str]] = []
        self._failure_counts: dict[str, int] = {}
        self._in_flight_count = 0
        self._uses_subresource = False  # Volcano's own CRD has no status subresource

    def mark_all_dirty(self) -> None:
        self._dirty.update(dict.fromkeys(self._informer.groups))

    def apply_commits(self, commits: Iterable[Commit]) -> None:
        if self._rejected and any(
            type(event) in _PLACEMENT_EVENTS for commit in commits for event in commit.events
        ):
            self._dirty.update(self._rejected)

    def take_writes(self, now: int) -> list[UpdatePodGroupStatus]:
        """Call only while the state is committed. Each write must be passed to `handle_response`."""
        for changed_groups in (self._informer.changed_groups, self._members.changed_groups):
            self._dirty.update(changed_groups)
            changed_groups.clear()
        while self._retry_heap and self._retry_heap[0][0] <= now:
            app = heapq.heappop(self._retry_heap)[1]
            self._delayed.remove(app)
            self._dirty[app] = None
        writes = []
        while self._dirty and self._in_flight_count < MAX_IN_FLIGHT:
            app = self._dirty.popitem(last=False)[0]
            if app in self._delayed:
                continue
            self._rejected.pop(app, None)
            group = self._informer.groups.get(app)
            if group is None or (status := self._compute_status(app, group)) == group.status:
                self._failure_counts.pop(app, None)
                continue
            self._delayed.add(app)
            self._in_flight_count += 1
            writes.append(
                UpdatePodGroupStatus(
                    group.name, app, group.version, group.status, status, now, self._uses_subresource
                )
            )
        return writes

    def get_next_retry_time(self) -> int | None:
        return self._retry_heap[0][0] if self._retry_heap else None

    def handle_response(self, write: UpdatePodGroupStatus, response: WriteResponse, now: int) -> None:
        self._in_flight_count -= 1
        if not response.changed:  # a CRD with the subresource ignores a status in a patch of the object
            self._uses_subresource = True
        elif response.status == 404:
            self._uses_subresource = False
        failure_count = self._failure_counts.pop(write.app, 0)
        if response.ok or response.status == 409:
            failure_count = 0
        else:
            self._failure_counts[write.app] = failure_count + 1
        delay = compute_backoff(failure_count, _WRITE_INTERVAL, _MAX_BACKOFF)
        heapq.heappush(self._retry_heap, (now + delay, write.app))

    def _compute_status(self, app: str, group: CachedPodGroup) -> PodGroupStatus:
        """Never return to Pending, in which Volcano's job controller does not replace pods."""
        members = self._members.by_group.get(app)
        state_counts: Counter[MemberState] = +members.state_counts if members else Counter()
        if state_counts and not any(state.is_managed for state in state_counts):
            return group.status
        phase_counts: Counter[str] = Counter()
        for state, count in state_counts.items():
            phase_counts[state.phase] += count
        bound_count = sum(count for state, count in state_counts.items() if state.is_bound)
        has_live_pod = bool(phase_counts.keys() - {"Succeeded", "Failed"})
        gang = group.observation.gang
        phase, rejection = "Inqueue", ""
        if bound_count >= max(gang.min_members if gang else 0, 1):
            phase = "Running" if has_live_pod else "Completed"
        elif group.status.phase == "Completed" and not has_live_pod:
            phase = "Completed"  # its ended pods are being deleted
        elif (
            group.status.phase in ("", "Pending")
            and not bound_count
            and (cause := find_group_rejection(self._cluster, group.observation))
        ):
            phase, rejection = "Pending", truncate_text(f"Application {app} was rejected: {cause}")
            self._rejected[app] = None
        return PodGroupStatus(
            phase, phase_counts["Running"], phase_counts["Succeeded"], phase_counts["Failed"], rejection
        )
