"""Reads the events of one application or pod from the history index."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import FINAL_STATES, STARTING
from playhead.aggregates.pod_state import POD_FAILED
from playhead.aggregates.wait_scope import WaitScope, format_scope, parse_scope
from playhead.common.quantities import Resources
from playhead.eventlog.checkpoints import get_checkpoint_part
from playhead.eventlog.recovery import read_first_commit, rebuild_state_at
from playhead.events import pods
from playhead.events.applications import ApplicationPlaced, ApplicationStateChanged, ApplicationSubmitted
from playhead.events.commit import AnyEvent
from playhead.events.queues import WaitEnded, WaitExplained
from playhead.events.subjects import get_event_subjects
from playhead.projections.history.blocks import (
    get_app_key,
    get_milestone_key,
    get_owner_key,
    get_pod_key,
    get_shape_key,
    get_wait_index_key,
)
from playhead.projections.history.index import History, HistoryEntry


@dataclass(slots=True)
class PodHistory:
    submitted_event: pods.PodSubmitted
    entries: list[HistoryEntry]  # the submission is first

    @property
    def name(self) -> str:
        return self.submitted_event.name or self.submitted_event.pod

    def find_first(self, *event_types: type) -> HistoryEntry | None:
        return next((entry for entry in self.entries if type(entry.event) in event_types), None)

    @property
    def wait_end_entry(self) -> HistoryEntry | None:
        return self.find_first(pods.PodAllocated, pods.PodBound, pods.PodFailed, pods.PodFinished)


@dataclass
class ApplicationHistory:
    submitted_event: ApplicationSubmitted | None = None  # None for another scheduler's pod
    entries: list[HistoryEntry] = field(default_factory=list)
    pods: list[PodHistory] = field(default_factory=list)
    victims: list[HistoryEntry] = field(default_factory=list)
    pruned: bool = False  # submitted before the log's first record

    @property
    def queue(self) -> str:
        return next(
            (entry.event.queue for entry in self.entries if isinstance(entry.event, ApplicationPlaced)), ""
        )


class HistoryReader:
    """Reads `history` up to the position of `cluster`."""

    def __init__(self, history: History, cluster: Cluster) -> None:
        self._history = history
        self._cluster = cluster
        self.last_event = cluster.position

    @cached_property
    def initial_state(self) -> Cluster:
        """The state at the log's first checkpoint if the log was pruned, otherwise an empty state."""
        first_record = read_first_commit(self._history.log)
        if first_record and (checkpoint := get_checkpoint_part(first_record)):
            return rebuild_state_at(self._history.log, event=first_record.first + checkpoint.parts - 1)
        return Cluster.create_empty()

    def find_submissions_by_name(self, name: str) -> list[HistoryEntry]:
        """Return the submissions of all pods and applications that match `name`, oldest first."""
        names = {name, name.partition("/")[2] or name}
        keys = {key(candidate) for candidate in names for key in (get_pod_key, get_milestone_key)}
        return self._find_submissions(keys, lambda event: _has_name(event, name))

    def find_owned_pods(self, name: str) -> list[HistoryEntry]:
        """The submissions of the pods whose controller is `name`, as in [KIND/][NAMESPACE/]NAME."""
        keys = {get_owner_key(name.rpartition("/")[2])}
        return self._find_submissions(keys, lambda event: _is_owned_by(event, name))

    def _find_submissions(self, keys: set[int], matches: Callable[[AnyEvent], bool]) -> list[HistoryEntry]:
        logged_entries = [
            entry for entry in self._history.read_events(keys, 0, self.last_event) if matches(entry.event)
        ]
        checkpoint_entries = [
            HistoryEntry(candidate.event_number, candidate.submitted_at, candidate.submitted_event)
            for candidate in _list_apps_and_pods(self.initial_state)
            if matches(candidate.submitted_event)
        ]
        return sorted(checkpoint_entries + logged_entries, key=lambda entry: entry.event_number)

    def read_application_history(self, submission_entry: HistoryEntry) -> ApplicationHistory:
        app_history = self._create_history(submission_entry)
        assert app_history.submitted_event
        if app_history.pruned:
            checkpoint_pods = (*self.initial_state.ended_pods, *self.initial_state.pods.values())
            app_pods = (
                pod
                for pod in checkpoint_pods
                if pod.app and pod.app.event_number == submission_entry.event_number
            )
            app_history.pods = [
                _build_history_from_checkpoint(pod, self.initial_state.now)
                for pod in sorted(app_pods, key=lambda pod: pod.event_number)
            ]
        self._collect_entries(
            app_history,
            submission_entry.event_number,
            get_app_key(app_history.submitted_event.app),
            include_new_pods=True,
        )
        return app_history

    def read_pod_history(self, submission_entry: HistoryEntry) -> ApplicationHistory:
        submitted_event, first_event = submission_entry.event, submission_entry.event_number
        app_history = ApplicationHistory()
        assert isinstance(submitted_event, pods.PodSubmitted)
        app = submitted_event.app
        if app is not None and (app_entry := self._find_app_submission(app, before=first_event)):
            app_history, first_event = self._create_history(app_entry), app_entry.event_number
        matches = (
            pod
            for pod in _list_apps_and_pods(self.initial_state)
            if pod.event_number == submission_entry.event_number
        )
        checkpoint_pod = next(matches, None)
        app_history.pods = [
            _build_history_from_checkpoint(checkpoint_pod, self.initial_state.now)
            if isinstance(checkpoint_pod, Pod)
            else PodHistory(submitted_event, [submission_entry])
        ]
        self._collect_entries(app_history, first_event, get_milestone_key(app or ""), include_new_pods=False)
        return app_history

    def _find_app_submission(self, app_id: str, before: int) -> HistoryEntry | None:
        """Return the latest submission of `app_id` before event `before`, in the log or its checkpoint."""
        entry = self._history.find_latest_event(
            {get_milestone_key(app_id)},
            before,
            lambda event: isinstance(event, ApplicationSubmitted) and event.app == app_id,
        )
        if entry is not None:
            return entry
        for app in reversed(self.initial_state.all_apps.values()):
            if app.id == app_id and app.event_number < before:
                return HistoryEntry(app.event_number, app.submitted_at, app.submitted_event)
        return None

    def _create_history(self, submission_entry: HistoryEntry) -> ApplicationHistory:
        assert isinstance(submission_entry.event, ApplicationSubmitted)
        app_history = ApplicationHistory(submission_entry.event, [submission_entry])
        if app := self.initial_state.all_apps.get(submission_entry.event_number):
            app_history.pruned = True
            if app.queue_path:
                app_history.entries.append(
                    submission_entry._replace(event=ApplicationPlaced(app.id, app.queue_path, app.rule))
                )
            app_history.entries += [
                HistoryEntry(self.initial_state.position, state_change.timestamp, state_change)
                for state_change in app.history
            ]
        return app_history

    def _collect_entries(
        self, app_history: ApplicationHistory, after: int, app_index_key: int, include_new_pods: bool
    ) -> None:
        app = app_history.submitted_event.app if app_history.submitted_event else None
        live_pods = {
            pod.submitted_event.pod: pod for pod in app_history.pods if not pod.find_first(pods.PodFinished)
        }
        keys, is_app_active = {app_index_key, *map(get_pod_key, live_pods)}, app is not None
        for entry in self._history.read_events(keys, after + 1, self.last_event):
            event, subjects = entry.event, get_event_subjects(entry.event)
            if subjects.pod and not isinstance(event, pods.PodSubmitted):
                pod = live_pods.get(subjects.pod)
                if pod and entry.event_number > pod.entries[0].event_number:
                    pod.entries.append(entry)
                    if isinstance(event, pods.PodFinished):
                        del live_pods[event.pod]
                        if not live_pods:  # remove the keys only now, since two pods' keys may collide
                            keys.intersection_update(
                                {app_index_key} if include_new_pods and is_app_active else ()
                            )
                preemptor = live_pods.get(event.by) if isinstance(event, pods.PodPreempted) else None
                if preemptor and entry.event_number > preemptor.entries[0].event_number:
                    app_history.victims.append(entry)
            elif not is_app_active:
                continue
            elif isinstance(event, pods.PodSubmitted):
                if include_new_pods and event.app == app:
                    app_history.pods.append(live_pods.setdefault(event.pod, PodHistory(event, [entry])))
                    keys.add(get_pod_key(event.pod))
            elif isinstance(event, ApplicationSubmitted):
                is_app_active = event.app != app
            elif isinstance(event, ApplicationStateChanged):
                if event.originator_id == app and keys:
                    app_history.entries.append(entry)
                    is_app_active = event.state not in FINAL_STATES
            elif subjects.app == app:
                app_history.entries.append(entry)
            if not live_pods and not is_app_active:
                return

    def get_requests(self, pod: PodHistory) -> Resources:
        shape = pod.submitted_event.shape
        interned_shape = self._cluster.shapes.by_id.get(shape) or self.initial_state.shapes.by_id.get(shape)
        if interned_shape:
            return interned_shape.spec.requests
        entry = self._history.find_latest_event(
            {get_shape_key(shape)},
            self.last_event,
            lambda event: isinstance(event, pods.ShapeDefined) and event.shape == shape,
        )
        return entry.event.spec.requests if entry and isinstance(entry.event, pods.ShapeDefined) else {}

    def find_wait_entries(self, app_history: ApplicationHistory, pod: PodHistory) -> list[HistoryEntry]:
        """Return the wait reasons of `pod` from its submission to its first allocation or its end."""
        if app_history.submitted_event is None:
            return []
        submitted_event, queue, submission_entry = (
            app_history.submitted_event,
            app_history.queue,
            pod.entries[0],
        )
        shapes = {
            entry.event.shape
            for entry in pod.entries
            if isinstance(entry.event, pods.PodSubmitted | pods.PodChanged)
        }
        gang = format_scope(WaitScope(gang=submitted_event.app))
        keys = {
            get_wait_index_key(queue, 0, gang),
            *(get_wait_index_key(queue, shape, "") for shape in shapes),
        }

        start_events = (
            entry.event_number
            for entry in app_history.entries
            if getattr(entry.event, "state", None) is STARTING
        )
        start_event = next(start_events, self.last_event + 1)
        counts_applications = (
            queue in self._cluster.queues and self._cluster.queues[queue].counts_applications
        )

        def applies_to_pod(event: AnyEvent, event_number: int) -> bool:
            if not isinstance(event, WaitExplained | WaitEnded) or event.queue != queue:
                return False
            return event.scope == gang or (
                event.shape in shapes
                and (scope := parse_scope(event.scope)) is not None
                and scope.includes_pod(
                    submitted_event,
                    pod.submitted_event,
                    has_started=event_number >= start_event,
                    counts_applications=counts_applications,
                )
            )

        previous_entry = self._history.find_latest_event(
            keys,
            submission_entry.event_number,
            lambda event: applies_to_pod(event, submission_entry.event_number),
        )
        last_event = end_entry.event_number if (end_entry := pod.wait_end_entry) else self.last_event
        candidates = self._history.read_events(
            keys, submission_entry.event_number, last_event, required_text=b'"WaitE'
        )  # WaitExplained, WaitEnded
        entries = [entry for entry in candidates if applies_to_pod(entry.event, entry.event_number)]
        if previous_entry and isinstance(previous_entry.event, WaitExplained):
            entries.insert(0, submission_entry._replace(event=previous_entry.event))
        elif previous_entry is None and submission_entry.event_number > self.initial_state.position:
            # The reason may have been recorded before the log was pruned.
            checkpoint_waits = (
                wait
                for wait in self.initial_state.waits.values()
                if applies_to_pod(wait, submission_entry.event_number)
            )
            entries[:0] = [submission_entry._replace(event=wait) for wait in checkpoint_waits][:1]
        return entries


def _list_apps_and_pods(cluster: Cluster) -> list[Application | Pod]:
    return [*cluster.all_apps.values(), *cluster.ended_pods, *cluster.pods.values()]


def _has_name(event: AnyEvent, name: str) -> bool:
    if isinstance(event, pods.PodSubmitted):
        return name in (event.pod, event.name, f"{event.namespace}/{event.name or event.pod}")
    if isinstance(event, ApplicationSubmitted):
        return name in (event.app, f"{event.submission.namespace}/{event.app}")
    return False


def _is_owned_by(event: AnyEvent, name: str) -> bool:
    if not isinstance(event, pods.PodSubmitted) or event.owner is None:
        return False
    kind, namespace = f"{event.owner.kind.lower()}/", f"{event.namespace}/"
    return any(name == prefix + event.owner.name for prefix in ("", kind, namespace, kind + namespace))


def _build_history_from_checkpoint(pod: Pod, saved_at: int) -> PodHistory:
    """Reconstruct the entries of `pod` from the fields that a checkpoint stores."""
    entries = [HistoryEntry(pod.event_number, pod.submitted_at, pod.submitted_event)]
    if pod.node:
        entries.append(
            HistoryEntry(pod.allocation_event_number, pod.allocated_at, pods.PodAllocated(pod.id, pod.node))
        )
    if pod.preemption:  # its timestamp is not stored, but a victim terminates soon after
        entries.append(HistoryEntry(entries[-1].event_number, pod.ended_at or saved_at, pod.preemption))
    if pod.state is POD_FAILED and pod.app and pod.app.history:
        failed_at = max(pod.submitted_at, pod.app.history[-1].timestamp)
        entries.append(HistoryEntry(pod.event_number, failed_at, pods.PodFailed(pod.id)))
    if pod.outcome:
        entries.append(
            HistoryEntry(entries[-1].event_number, pod.ended_at, pods.PodFinished(pod.id, pod.outcome))
        )
    return PodHistory(pod.submitted_event, entries)
