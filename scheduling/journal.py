"""Applies events as they are recorded, and batches them into commits."""

import msgspec

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.shapes import KnownShape
from playhead.events.codec import split_events
from playhead.events.commit import FORMAT, AnyEvent, Commit
from playhead.events.pods import ShapeDefined
from playhead.events.shapes import Shape
from playhead.inputs.limits import MAX_MESSAGE_LENGTH
from playhead.scheduling.event_size import FIXED_SIZE_EVENTS, limit_event_size

_encode = msgspec.json.Encoder().encode


class Journal:
    """Also tracks the changed objects that await reconciliation. Its dicts serve as ordered sets."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.events: list[AnyEvent] = []
        self.changed_pods: dict[Pod, None] = {}
        self.changed_apps: dict[Application, None] = {}
        self.changed_nodes: dict[str, None] = {}
        self.changed_storage: dict[str, None] = {}
        self.reconfigured = True  # the indexes must be rebuilt
        self.adopting = False  # whether this cycle's pods may have started while no leader ran
        self.cycle_caches: dict[type, object] = {}  # by type; built on demand, dropped with each commit
        self._committed_now = cluster.now

    def set_time(self, now: int) -> None:
        self.cluster.now = max(now, self.cluster.now)

    def record_event(self, event: AnyEvent) -> None:
        """Raises EventTooLarge, before any change to the state, if the log could not store `event`."""
        if type(event) not in FIXED_SIZE_EVENTS and len(_encode(event)) > MAX_MESSAGE_LENGTH:
            event = limit_event_size(event)
        self.cluster.apply_event(event)
        self.events.append(event)

    def mark_pod_changed(self, pod: Pod) -> None:
        self.changed_pods[pod] = None
        if pod.app is not None:
            self.changed_apps[pod.app] = None
        if pod.node is not None:
            self.changed_nodes[pod.node] = None

    def intern_shape(self, spec: Shape) -> KnownShape:
        """Return the shape for `spec`, recorded if new. The next event must reference it, or it leaks."""
        shapes = self.cluster.shapes
        shape = shapes.find_shape(spec)
        if shape is None:
            self.record_event(ShapeDefined(shapes.last_id + 1, spec))
            shape = shapes.by_id[shapes.last_id]
        return shape

    def build_commit(self) -> list[Commit]:
        """Return the recorded events as the records of one commit, or [] if there are none."""
        cluster = self.cluster
        self.cycle_caches.clear()
        if not self.events:
            cluster.now = self._committed_now  # the state's time advances only with a commit
            return []
        records = []
        first_event_number = cluster.position - len(self.events) + 1
        for batch in split_events(self.events):
            cluster.version += 1
            more = first_event_number + len(batch) <= cluster.position
            records.append(
                Commit(
                    FORMAT,
                    cluster.id,
                    cluster.version,
                    cluster.epoch,
                    cluster.now,
                    first_event_number,
                    more,
                    batch,
                )
            )
            first_event_number += len(batch)
        self.events, self._committed_now = [], cluster.now
        return records
