"""Reads, filters and follows the numbered events of a log."""

import threading
import time
from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import Generic, TypeVar

import msgspec

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput, CorruptHistory
from playhead.eventlog.checkpoints import get_checkpoint_part
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import apply_commit, build_gap_error, read_first_commit
from playhead.events.applications import ApplicationPlaced, ApplicationSubmitted
from playhead.events.checkpoints import CheckpointSaved
from playhead.events.cluster import LogOpened, ObservationRefused
from playhead.events.commit import AnyEvent, Commit
from playhead.events.gangs import HoldReleased, RoomHeld
from playhead.events.pods import (
    AllocationReleased,
    NominationEnded,
    PodAllocated,
    PodBound,
    PodFinished,
    PodNominated,
    PodSubmitted,
)
from playhead.events.subjects import EventSubjects, get_event_subjects
from playhead.projections.views import convert_to_datetime, is_in_queue_subtree

E = TypeVar("E", covariant=True)

_WAIT_SECONDS = 1.0


class Entry(msgspec.Struct, Generic[E], frozen=True):
    number: int  # events count 1, 2, 3 through the whole log
    time: datetime
    event: E


class Selection(msgspec.Struct, frozen=True):
    """An event must meet every field that is set. It is about an application if it is about its pod."""

    types: tuple[type, ...] = ()
    app: str = ""
    pod: str = ""
    node: str = ""
    queue: str = ""
    after: int = 0
    last: int | None = None


def read_log_header(log: Log) -> LogOpened | None:
    """Return the source and identity of `log`, or None if it is empty."""
    first = first_record.events[0] if (first_record := read_first_commit(log)) else None
    if isinstance(first, CheckpointSaved):
        return LogOpened(first.source, first.identity)
    return first if isinstance(first, LogOpened) else None


def read_entries(
    log: Log, selection: Selection, wait_seconds: float = 0, cancelled: threading.Event | None = None
) -> Iterator[list[Entry[AnyEvent]]]:
    """Yield the selected events in batches, each from one commit.

    Stop after `wait_seconds` without a commit, or once another thread sets `cancelled`.
    """
    matcher = (
        _SubjectMatcher(selection)
        if selection.app or selection.pod or selection.node or selection.queue
        else None
    )
    first_record = read_first_commit(log)
    pruned_count = first_record.originator_version - 1 if first_record else 0
    requested_event = selection.after + 1 if selection.after else selection.last
    if first_record and requested_event and requested_event < first_record.first:
        raise BadInput(
            f"event {requested_event} has been pruned from {log.location}, "
            f"which begins at event {first_record.first}"
        )
    if selection.last is not None and selection.last <= selection.after:
        return
    # An event's subjects depend on earlier events, so only a selection without subjects can seek.
    version = pruned_count if matcher else _count_records_up_to(log, pruned_count, selection.after)
    for records in _follow_commits(log, version, wait_seconds, cancelled or threading.Event(), not matcher):
        events = [event for record in records for event in record.events]
        if get_checkpoint_part(records[0]):
            events = [msgspec.structs.replace(event, text="") for event in events]  # megabytes of state
            if matcher and records[0].originator_version == pruned_count + 1:
                matcher.load_checkpoint(records, log)
        commit_time, numbered = convert_to_datetime(records[0].timestamp), enumerate(events, records[0].first)
        if matcher:
            matcher.scan_placements(events, records[0].first)
            numbered = (item for item in numbered if matcher.matches_event(*item))  # type: ignore[assignment]
        entries = [
            Entry(event_number, commit_time, event)
            for event_number, event in numbered
            if event_number > selection.after
            and (selection.last is None or event_number <= selection.last)
            and (not selection.types or type(event) in selection.types)
        ]
        if entries:
            yield entries
        if selection.last is not None and records[-1].last >= selection.last:
            return


def _follow_commits(
    log: Log, version: int, wait_seconds: float, cancelled: threading.Event, split_commits: bool
) -> Iterator[list[Commit]]:
    """With `split_commits`, yield single records, so that a slow reader does not retain a large commit."""
    subscription = log.subscribe_to_commits(version)
    records: list[Commit] = []
    last_record_at, timeout = time.monotonic(), 0.0
    while not cancelled.is_set():
        is_tail_complete = cache(lambda: not getattr(log.read_record(log.read_last_version()), "more", True))
        for record in subscription.poll_records(timeout):
            if cancelled.is_set():
                return
            if record.originator_version != version + 1:
                raise build_gap_error(log, version, record.originator_version)
            version += 1
            records.append(record)
            if not record.more or (split_commits and is_tail_complete()):
                yield records
                records, last_record_at = [], time.monotonic()
        timeout = min(wait_seconds - (time.monotonic() - last_record_at), _WAIT_SECONDS)
        if timeout <= 0:
            return


def _count_records_up_to(log: Log, pruned_count: int, event_number: int) -> int:
    """Count the records, including pruned ones, that have no event after `event_number`."""

    def read_last_event_number(version: int) -> int:
        if (record := log.read_record(version)) is None:
            raise CorruptHistory(f"{log.location} has a gap: record {version} is missing")
        return record.last

    return pruned_count + bisect_right(
        range(pruned_count + 1, log.read_last_version() + 1 if event_number else 0),
        event_number,
        key=read_last_event_number,
    )


class _SubjectMatcher:
    """Resolves the subjects that an event implies, such as its pod's node, and matches a `Selection`."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._pods: dict[str, PodSubmitted] = {}
        self._nominations: dict[
            str, PodNominated
        ] = {}  # a nominated pod has no PodSubmitted until it is bound
        self._pod_nodes: dict[str, str] = {}
        self._placeholder_nodes: dict[int, str] = {}  # by the placeholder's event number
        # Applications are keyed by event number, since an id can be reused while its earlier pods still run.
        self._app_numbers: dict[str, int] = {}
        self._app_numbers_after_commit: dict[str, int] = {}  # as at the end of the commit
        self._pod_app_numbers: dict[str, int] = {}
        self._apps_in_queue: set[int] = set()

    def load_checkpoint(self, checkpoint: list[Commit], log: Log) -> None:
        cluster = Cluster.create_empty()
        for record in checkpoint:
            apply_commit(cluster, record, log)
        self._pods = {key: pod.submitted_event for key, pod in cluster.pods.items()}
        self._nominations = {key: nomination.event for key, nomination in cluster.nominations.items()}
        self._pod_nodes = {key: pod.node for key, pod in cluster.pods.items() if pod.node}
        self._placeholder_nodes = {
            event_number: placeholder.node
            for app in cluster.all_apps.values()
            for event_number, placeholder in app.placeholders.items()
        }
        if queue := self._selection.queue:
            self._app_numbers = {key: app.event_number for key, app in cluster.apps.items()}
            self._app_numbers_after_commit = dict(self._app_numbers)
            self._pod_app_numbers = {
                key: pod.app.event_number for key, pod in cluster.pods.items() if pod.app
            }
            self._apps_in_queue = {
                app.event_number
                for app in cluster.all_apps.values()
                if is_in_queue_subtree(app.queue_path, queue)
            }

    def scan_placements(self, events: list[AnyEvent], first: int) -> None:
        """An application is placed later in the commit that submits it and its pods."""
        if not (queue := self._selection.queue):
            return
        for event_number, event in enumerate(events, first):
            if isinstance(event, ApplicationSubmitted):
                self._app_numbers_after_commit[event.app] = event_number
            elif isinstance(event, ApplicationPlaced) and is_in_queue_subtree(event.queue, queue):
                self._apps_in_queue.add(self._app_numbers_after_commit[event.app])

    def matches_event(self, event_number: int, event: AnyEvent) -> bool:
        """Call it for every event, in order."""
        selection, subjects = self._selection, get_event_subjects(event)
        if type(event) is PodSubmitted:
            self._pods[event.pod] = event
        elif type(event) is PodAllocated or type(event) is PodBound:
            self._pod_nodes[event.pod] = event.node
        elif type(event) is RoomHeld:
            self._placeholder_nodes[event_number] = event.node
        elif type(event) is PodNominated:
            self._nominations[event.pod] = event
        elif type(event) is ObservationRefused:
            # It does not record the object's kind, so any name but a known pod's may be of any kind.
            name = event.name
            subjects = EventSubjects(pod=name) if name in self._pods else EventSubjects(name, name, name)
        pod_id = subjects.pod
        pod, node = self._pods.get(pod_id), subjects.node or self._pod_nodes.get(pod_id)
        matches_pod = not selection.pod or self._matches_pod(pod_id)
        if type(event) is HoldReleased:
            node = self._placeholder_nodes.pop(event.hold, None)
        elif type(event) is AllocationReleased:
            self._pod_nodes.pop(pod_id, None)
        elif type(event) is PodFinished:
            self._pod_nodes.pop(pod_id, None)
            self._pods.pop(pod_id, None)
        elif type(event) is NominationEnded:
            self._nominations.pop(pod_id, None)
        matches_queue = not selection.queue or self._matches_queue(event_number, event, subjects)
        return (
            matches_pod
            and matches_queue
            and selection.app in ("", pod.app if pod else subjects.app)
            and selection.node in ("", node)
        )

    def _matches_pod(self, pod_id: str) -> bool:
        pod = self._pods.get(pod_id) or self._nominations.get(pod_id)
        names = (pod_id, pod.name, f"{pod.namespace}/{pod.name or pod_id}") if pod else (pod_id,)
        return self._selection.pod in names

    def _matches_queue(self, event_number: int, event: AnyEvent, subjects: EventSubjects) -> bool:
        if type(event) is ApplicationSubmitted:
            self._app_numbers[event.app] = event_number
        elif type(event) is PodSubmitted and event.app is not None:
            self._pod_app_numbers[event.pod] = self._app_numbers[event.app]
        app_number = self._pod_app_numbers.get(subjects.pod) or self._app_numbers.get(subjects.app)
        if type(event) is PodFinished:
            self._pod_app_numbers.pop(event.pod, None)
        return app_number in self._apps_in_queue or is_in_queue_subtree(subjects.queue, self._selection.queue)
