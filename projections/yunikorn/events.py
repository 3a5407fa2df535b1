"""The latest events, in the schema of YuniKorn's event records."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from playhead.aggregates.application import Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import REJECTED
from playhead.common.quantities import Resources
from playhead.events.applications import (
    ApplicationPlaced,
    ApplicationStateChanged,
    ApplicationSubmitted,
    Cause,
)
from playhead.events.commit import AnyEvent, Commit
from playhead.events.nodes import NodeAdded, NodeChanged, NodeRemoved
from playhead.events.pods import PodAllocated, PodFinished, PodSubmitted
from playhead.events.queues import QueueCreated, QueueRemoved
from playhead.projections.ended_pods import EndedPodCursor
from playhead.projections.yunikorn.values import (
    NANOSECONDS,
    Json,
    convert_resource_names,
    convert_state_change,
    omit_empty_fields,
)

MAX_RECORDS = 100_000

# The numbers of YuniKorn's scheduler interface.
_APP, _NODE, _QUEUE = 2, 3, 4
_SET, _ADD, _REMOVE = 1, 2, 3
_REQUEST_CANCEL, _APP_ALLOC, _APP_REQUEST, _APP_REJECT, _APP_NEW = 100, 200, 201, 202, 203
_NODE_DECOMMISSION, _NODE_ALLOC, _NODE_CAPACITY = 300, 303, 304
_QUEUE_DYNAMIC, _QUEUE_APP = 401, 405
_ALLOC_CANCEL = 500
_RELEASES = {"Preempted": 501, "NodeLost": 504}
_STATES = {
    "Accepted": 204,
    "Running": 206,
    "Completing": 207,
    "Completed": 208,
    "Failing": 209,
    "Failed": 210,
    "Resuming": 211,
}
_WITHIN_RUNNING = {("Running", Cause.SECOND_ALLOCATION), ("Running", Cause.TIMEOUT)}


class _Record(NamedTuple):
    time: int
    type: int
    subject: str
    change: int
    detail: int = 0
    reference: str = ""
    resources: Resources | None = None
    message: str = ""


class EventRingBuffer:
    """Ids count from 0. Records are rendered only when they are read."""

    def __init__(self, cluster: Cluster) -> None:
        self.next_id = 0
        self._records: deque[_Record] = deque(maxlen=MAX_RECORDS)
        self.set_cluster(cluster)

    @property
    def lowest_id(self) -> int:
        return self.next_id - len(self._records)

    def set_cluster(self, cluster: Cluster) -> None:
        self._cluster, self._ended = cluster, EndedPodCursor(cluster)

    def append_commits(self, commits: Sequence[Commit]) -> None:
        """`commits` must be all that the cluster has applied since the previous call."""
        ended_pods = {pod.id: pod for pod in self._ended.read_new_pods()}
        records = [
            record
            for commit in commits
            for event in commit.events
            for record in self._convert_event(event, commit.timestamp, ended_pods)
        ]
        self._records += records
        self.next_id += len(records)

    def read_records(self, start: int, count: int) -> list[Json]:
        """Return up to `count` records from the id `start`, or none if `start` is not in the buffer."""
        if not self.lowest_id <= start < self.next_id:
            return []
        skipped = start - self.lowest_id
        return [_render_record(record) for record in islice(self._records, skipped, skipped + count)]

    def _convert_event(self, event: AnyEvent, time: int, ended_pods: dict[str, Pod]) -> Iterator[_Record]:
        match event:
            case PodSubmitted() | PodAllocated():
                if (pod := self._cluster.pods.get(event.pod) or ended_pods.get(event.pod)) and pod.app:
                    requests = pod.shape.spec.requests
                    if type(event) is PodAllocated:
                        yield _Record(time, _APP, pod.app.id, _ADD, _APP_ALLOC, pod.id, requests)
                        yield _Record(time, _NODE, event.node, _ADD, _NODE_ALLOC, pod.id, requests)
                    else:
                        yield _Record(time, _APP, pod.app.id, _ADD, _APP_REQUEST, pod.id, requests)
            case PodFinished():
                if (pod := ended_pods.get(event.pod)) and pod.app:
                    requests = pod.shape.spec.requests
                    detail = _RELEASES.get(event.outcome, _ALLOC_CANCEL) if pod.node else _REQUEST_CANCEL
                    yield _Record(time, _APP, pod.app.id, _REMOVE, detail, pod.id, requests)
                    if pod.node:
                        yield _Record(time, _NODE, pod.node, _REMOVE, _NODE_ALLOC, pod.id, requests)
            case ApplicationStateChanged():
                app, state = event.originator_id, convert_state_change(event)
                if event.state is REJECTED:
                    yield _Record(time, _APP, app, _REMOVE, _APP_REJECT, message=event.message)
                elif state in _STATES and (state, event.cause) not in _WITHIN_RUNNING:
                    yield _Record(time, _APP, app, _SET, _STATES[state], message=event.message)
            case ApplicationSubmitted():
                yield _Record(time, _APP, event.app, _ADD, _APP_NEW)
            case ApplicationPlaced():
                yield _Record(time, _QUEUE, event.queue, _ADD, _QUEUE_APP, event.app)
            case NodeAdded():
                yield _Record(time, _NODE, event.node, _ADD, resources=event.spec.capacity)
            case NodeChanged():
                yield _Record(time, _NODE, event.node, _SET, _NODE_CAPACITY, resources=event.spec.capacity)
            case NodeRemoved():
                yield _Record(time, _NODE, event.node, _REMOVE, _NODE_DECOMMISSION)
            case QueueCreated():
                yield _Record(time, _QUEUE, event.spec.path, _ADD, _QUEUE_DYNAMIC)
            case QueueRemoved():
                yield _Record(time, _QUEUE, event.queue, _REMOVE, _QUEUE_DYNAMIC)


def _render_record(record: _Record) -> Json:
    values = {
        name: {"value": amount} for name, amount in convert_resource_names(record.resources or {}).items()
    }
    return omit_empty_fields(
        type=record.type,
        objectID=record.subject,
        message=record.message,
        timestampNano=record.time * NANOSECONDS,
        eventChangeType=record.change,
        eventChangeDetail=record.detail,
        referenceID=record.reference,
        resource=omit_empty_fields(resources=values),
    )
