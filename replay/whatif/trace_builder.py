"""Converts a log's input events back to observations, and measures the run time of each pod."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import Any

from msgspec.structs import replace

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import POD_FAILED
from playhead.events import applications, gangs, nodes, pods, queues, storage
from playhead.events import cluster as cluster_events
from playhead.events.applications import generate_application_id
from playhead.events.base import SECOND
from playhead.events.commit import Commit
from playhead.inputs import observations
from playhead.inputs.application_ids import BOUND_SUFFIX, strip_derived_suffixes
from playhead.replay.whatif.runtime_estimates import estimate_run_times
from playhead.replay.whatif.trace import (
    PodCompletion,
    PodUpdate,
    SchedulerRestart,
    Task,
    Trace,
    TraceEvent,
    TracePod,
)
from playhead.scheduling.applications.placement_rules import UNPLACED_QUEUE

REPLACEMENT_WINDOW = 600 * SECOND

_OBSERVATION_BUILDERS: dict[type, Callable[[Any], observations.Observation]] = {
    nodes.NodeAdded: lambda event: observations.NodeObserved(event.node, event.spec),
    nodes.NodeChanged: lambda event: observations.NodeObserved(event.node, event.spec),
    cluster_events.NamespaceChanged: lambda event: observations.NamespaceObserved(
        event.namespace, event.spec
    ),
    cluster_events.BudgetChanged: lambda event: observations.BudgetObserved(event.budget, event.spec),
    cluster_events.SettingsChanged: lambda event: observations.SettingsObserved(event.settings),
    storage.StorageChanged: lambda event: observations.StorageObserved(event.key, event.spec),
    queues.QueuesConfigured: lambda event: observations.ConfigObserved(event.config, event.source),
    queues.ConfigRefused: lambda event: observations.InvalidConfigObserved(event.checksum, event.cause),
    cluster_events.DeviceResourcesChanged: lambda event: observations.DeviceResourcesObserved(
        event.resources
    ),
    # A nominated pod has no node and is not in the state, so this ends only its nomination.
    pods.NominationEnded: lambda event: observations.PodEnded(event.pod, "Deleted"),
}


class TraceBuilder:
    """Applies commits to `cluster` and fills in `trace`. Each handler runs after its event is applied."""

    def __init__(self, cluster: Cluster, trace: Trace) -> None:
        self._cluster, self._trace = cluster, trace
        self.live_pods: dict[str, tuple[TracePod, Pod]] = {}
        self._in_period = True
        self._commit_first_event = 0
        self._is_mid_commit = False
        self._commit_index = -1
        self._adoption_event = 0  # the first event of the current term's first cycle
        self._initial_list_event = -1 if cluster.nodes else 0  # first event of the first nodes' commit
        self._app_start_times = {
            app.event_number: 0 for app in cluster.all_apps.values() if app.allocation_count
        }
        self._awaiting_replacement: defaultdict[Hashable, deque[tuple[TracePod, int]]] = defaultdict(deque)
        # Declarations with their event lists; they are dropped if the next pod implies them.
        self._declarations: list[tuple[list[TraceEvent], TraceEvent]] = []
        self._declaration_event_number = 0
        self._declared_app: Application | None = None
        self._last_unscheduled_pod: tuple[TracePod, Pod] | None = None
        self._handlers: dict[type, Callable[[Any], None]] = {
            **dict.fromkeys(_OBSERVATION_BUILDERS, self._on_input_event),
            cluster_events.TermStarted: self._on_term_started,
            cluster_events.RecordRefused: self._on_input_refused,
            cluster_events.ObservationRefused: self._on_input_refused,
            nodes.NodeRemoved: self._on_node_removed,
            applications.ApplicationSubmitted: self._on_app_declared,
            gangs.GangDeclared: self._on_app_declared,
            gangs.SucceededMembersChanged: self._on_succeeded_members_changed,
            applications.ApplicationPlaced: self._mark_adopted_pods,
            applications.ApplicationWithdrawn: self._on_app_withdrawn,
            applications.ApplicationStateChanged: self._on_app_state_changed,
            pods.PodSubmitted: self._on_pod_submitted,
            pods.PodNominated: self._on_pod_nominated,
            pods.PodChanged: self._on_pod_changed,
            pods.PodAllocated: self._on_pod_allocated,
            pods.PodBound: self._on_pod_bound,
            pods.PodPreempted: self._on_pod_preempted,
            pods.PodFailed: self._on_pod_failed,
            pods.PodFinished: self._on_pod_finished,
        }
        self._capacity = cluster.capacity
        trace.capacity_history.append(
            (trace.start, cluster.resource_registry.unpack_vector(cluster.capacity))
        )
        for pod in cluster.pods.values():
            trace_pod = trace.initial_pods[pod.id] = self._register_pod(pod, Task())
            if pod.node is not None:
                trace_pod.started_at = pod.allocated_at
                trace.initially_running.add(pod.id)
            if pod.preemption:
                self._mark_interrupted(trace_pod, pod)

    def apply_commit(self, commit: Commit, last_event: int) -> None:
        cluster, handlers, apply = self._cluster, self._handlers, self._cluster.apply_event
        if not self._is_mid_commit:
            self._commit_index = self._commit_index + 1 if commit.timestamp == cluster.now else 0
            self._commit_first_event, self._in_period = commit.first, commit.first <= last_event
        cluster.version, cluster.now = commit.originator_version, commit.timestamp
        self._is_mid_commit = commit.more
        for event in commit.events:
            apply(event)
            if handler := handlers.get(type(event)):
                handler(event)
        if cluster.capacity != self._capacity and self._in_period:
            self._capacity = cluster.capacity
            self._trace.capacity_history.append(
                (cluster.now, cluster.resource_registry.unpack_vector(cluster.capacity))
            )

    def finalize_trace(self) -> Trace:
        trace = self._trace
        trace.source = self._cluster.source or ""
        for trace_pod, pod in self.live_pods.values():
            if pod.node is not None and not trace_pod.interrupted:
                trace_pod.task.basis = "running"
        estimate_run_times(trace.recorded_pods)
        return trace

    def _has_source(self, *sources: str) -> bool:
        return self._cluster.source in sources

    def _add_trace_event(self, payload: Any, event_list: list[TraceEvent], base_time: int = 0) -> TraceEvent:
        trace_event = TraceEvent(
            self._cluster.now - base_time, self._cluster.position, payload, self._commit_index
        )
        if self._in_period:
            event_list.append(trace_event)
        return trace_event

    def _get_event_list(self, app: Application | None) -> tuple[list[TraceEvent], int]:
        """Return the event list for an input about `app`, and the base time of that list."""
        start_time = self._app_start_times.get(app.event_number, 0) if app else 0
        # The pods of a namespace's generated application are independent of each other.
        if app is None or not 0 < start_time < self._cluster.now or _is_generated(app):
            return self._trace.events, 0
        return self._trace.after_app_start.setdefault(app.event_number, []), start_time

    def _on_input_event(self, event: Any) -> None:
        if not self._initial_list_event and type(event) is nodes.NodeAdded:
            self._initial_list_event = self._commit_first_event
        self._add_trace_event(_OBSERVATION_BUILDERS[type(event)](event), self._trace.events)

    def _on_term_started(self, event: cluster_events.TermStarted) -> None:
        if self._has_source("simulation") and self._commit_first_event > 1:
            self._add_trace_event(SchedulerRestart(), self._trace.events)
        self._commit_index = -1
        self._adoption_event = self._cluster.position + 1

    def _on_input_refused(
        self, event: cluster_events.RecordRefused | cluster_events.ObservationRefused
    ) -> None:
        """Replayed because any event makes the scheduler retry failed preemption attempts."""
        self._add_trace_event(event, self._trace.events)

    def _on_node_removed(self, event: nodes.NodeRemoved) -> None:
        self._add_trace_event(observations.NodeDeleted(event.node), self._trace.events)
        node = self._cluster.nodes.get(event.node)
        if node is None:
            return
        for key in node.pods:
            if key in self.live_pods:
                self._mark_interrupted(*self.live_pods[key])

    def _on_app_declared(self, event: applications.ApplicationSubmitted | gangs.GangDeclared) -> None:
        app = self._cluster.apps[event.app]
        event_list, base_time = self._get_event_list(app)
        trace_event = self._add_trace_event(
            observations.ApplicationObserved(app.id, app.submitted_event.submission, app.gang),
            event_list,
            base_time,
        )
        if type(event) is applications.ApplicationSubmitted:
            self._declared_app, self._declarations = app, []
        elif self._declared_app is not app or self._declaration_event_number != trace_event.event_number - 1:
            self._declared_app = None
        self._declaration_event_number = trace_event.event_number
        if self._declared_app and self._in_period:
            self._declarations.append((event_list, trace_event))

    def _mark_adopted_pods(self, event: applications.ApplicationPlaced) -> None:
        if event.queue in (queues.RECOVERY_QUEUE, UNPLACED_QUEUE):
            for key in self._cluster.apps[event.app].pods.keys() & self.live_pods.keys():
                self.live_pods[key][0].adopted = event.queue == queues.RECOVERY_QUEUE

    def _on_app_withdrawn(self, event: applications.ApplicationWithdrawn) -> None:
        self._add_trace_event(
            observations.ApplicationDeleted(event.app), *self._get_event_list(self._cluster.apps[event.app])
        )

    def _on_succeeded_members_changed(self, event: gangs.SucceededMembersChanged) -> None:
        self._add_trace_event(
            observations.SucceededMembersObserved(event.group, event.members),
            *self._get_event_list(self._cluster.apps.get(event.group)),
        )

    def _on_app_state_changed(self, event: applications.ApplicationStateChanged) -> None:
        if event.reason == "ApplicationFailed" and event.cause is applications.Cause.FAILURE:
            app = self._cluster.apps[event.originator_id]
            self._add_trace_event(observations.ApplicationAborted(app.id), *self._get_event_list(app))

    def _is_adopting(self, app: Application) -> bool:
        """Whether a pod that joins `app` with a node in this commit started while no leader ran."""
        if app.queue_path == queues.RECOVERY_QUEUE:
            return True
        # A first cycle that records nothing leaves no commit. A diverted pod proves that this is a later one.
        is_diverted = app.queue_path == UNPLACED_QUEUE or app.id.endswith(BOUND_SUFFIX)
        return self._commit_first_event == self._adoption_event and not is_diverted

    def _register_pod(self, pod: Pod, task: Task) -> TracePod:
        submitted_event, app = pod.submitted_event, pod.app
        submission = app.submitted_event.submission if app else applications.Submission()
        if submission.namespace != submitted_event.namespace:
            submission = replace(submission, namespace=submitted_event.namespace)
        observation = observations.PodObserved(
            pod.id,
            pod.shape.spec,
            submitted_event.app,
            submission,
            submitted_event.name,
            None,
            submitted_event.labels,
            submitted_event.owner,
            submitted_event.terminating,
            submitted_event.task_group,
            app.gang if app else None,
        )
        trace_pod = TracePod(observation, task, app.event_number if app else 0)
        trace_pod.adopted = app is not None and self._is_adopting(app)
        self.live_pods[pod.id] = trace_pod, pod
        if self._in_period:
            self._trace.recorded_pods.append((trace_pod, pod))
        return trace_pod

    def _on_pod_submitted(self, event: pods.PodSubmitted) -> None:
        pod = self._cluster.pods[event.pod]
        # One ShapeDefined may lie between the declaration and the pod.
        if pod.app is self._declared_app and pod.event_number - self._declaration_event_number <= 2:
            while self._declarations and (last := self._declarations.pop())[0][-1] is last[1]:
                last[0].pop()
        if (
            self._last_unscheduled_pod
            and self._last_unscheduled_pod[1].id == pod.id
            and self._has_source("kubernetes", "shadow")
        ):
            # The same UID is the same pod, recorded again because it was bound after its rejection.
            trace_pod = self._last_unscheduled_pod[0]
            trace_pod.after_submission.clear()
            self.live_pods[pod.id] = trace_pod, pod
            pod.submitted_at = self._last_unscheduled_pod[1].submitted_at
            self._trace.recorded_pods += [(trace_pod, pod)] * self._in_period
        elif self._awaiting_replacement and (entry := self._pop_predecessor(pod)):
            predecessor, interrupted_at = entry
            predecessor.replacement = TraceEvent(
                pod.submitted_at - interrupted_at, pod.event_number, self._register_pod(pod, predecessor.task)
            )
        elif self._in_period:
            self._add_trace_event(self._register_pod(pod, Task()), *self._get_event_list(pod.app))

    def _get_replacement_key(self, pod: Pod) -> Hashable:
        """A controller's replacement pod has a new UID; a producer's reuses the name."""
        identity = (
            pod.submitted_event.owner
            if pod.submitted_event.owner and self._has_source("kubernetes", "shadow")
            else pod.id
        )
        return identity, pod.submitted_event.app, tuple(pod.shape.spec.requests.items())

    def _pop_predecessor(self, pod: Pod) -> tuple[TracePod, int] | None:
        key = self._get_replacement_key(pod)
        candidates = self._awaiting_replacement.get(key)
        # A simulation replaces a victim immediately, so any later reuse of the name is an input.
        window = 0 if self._has_source("simulation") else REPLACEMENT_WINDOW
        while candidates:
            entry = candidates.popleft()
            if pod.submitted_at - entry[1] <= window:
                return entry
        self._awaiting_replacement.pop(key, None)
        return None

    def _add_pod_update(
        self, kind: Any, trace_pod: TracePod, pod: Pod, running: bool, outcome: pods.Outcome = "Deleted"
    ) -> None:
        observation = replace(trace_pod.observation, shape=pod.shape.spec, labels=pod.labels, node=pod.node)
        if running and pod.allocation_event_number < self._commit_first_event:
            self._add_trace_event(
                PodUpdate(kind, trace_pod, observation), trace_pod.after_start, trace_pod.started_at
            )
        else:
            self._add_trace_event(
                PodUpdate(kind, trace_pod, observation, outcome), trace_pod.after_submission, pod.submitted_at
            )

    def _on_pod_nominated(self, event: pods.PodNominated) -> None:
        observation = observations.PodObserved(
            event.pod,
            self._cluster.nominations[event.pod].shape.spec,
            submission=applications.Submission(event.namespace),
            name=event.name,
            labels=event.labels,
            nominated_node=event.node,
        )
        self._add_trace_event(observation, self._trace.events)

    def _on_pod_changed(self, event: pods.PodChanged) -> None:
        if entry := self.live_pods.get(event.pod):
            self._add_pod_update("change", *entry, running=entry[1].node is not None)

    def _on_pod_allocated(self, event: pods.PodAllocated | pods.PodBound) -> None:
        if app := self._cluster.pods[event.pod].app:
            self._app_start_times.setdefault(app.event_number, self._cluster.now)
        if (entry := self.live_pods.get(event.pod)) and (
            type(event) is pods.PodAllocated or not entry[0].started_at
        ):
            entry[0].started_at = self._cluster.now

    def _on_pod_bound(self, event: pods.PodBound) -> None:
        self._on_pod_allocated(event)
        if event.pod not in self.live_pods:
            return
        trace_pod, pod = self.live_pods[event.pod]
        if pod.allocation_event_number != self._cluster.position:
            return  # it confirms an allocation
        # In shadow mode, a binding is the other scheduler's decision, which the run recomputes.
        if (
            self._has_source("shadow")
            and pod.app is not None
            and self._commit_first_event != self._initial_list_event
        ):
            return
        if pod.event_number >= self._commit_first_event:
            trace_pod.observation = replace(trace_pod.observation, node=event.node)
        else:
            self._add_pod_update("bind", trace_pod, pod, running=False)

    def _on_pod_preempted(self, event: pods.PodPreempted) -> None:
        if entry := self.live_pods.get(event.pod):
            self._mark_interrupted(*entry)

    def _mark_interrupted(self, trace_pod: TracePod, pod: Pod) -> None:
        if not trace_pod.interrupted:
            trace_pod.interrupted = True
            trace_pod.run_time_at_interruption = self._cluster.now - trace_pod.started_at
            trace_pod.task.min_run_time = max(trace_pod.task.min_run_time, trace_pod.run_time_at_interruption)
            if pod.app is not None and (pod.preemption or not self._has_source("simulation")):
                self._awaiting_replacement[self._get_replacement_key(pod)].append(
                    (trace_pod, self._cluster.now)
                )

    def _on_pod_failed(self, event: pods.PodFailed) -> None:
        """A controller retries after each failure, and all of its attempts share one Task."""
        entry = self.live_pods.get(event.pod)
        if entry and entry[1].submitted_event.owner and self._has_source("kubernetes"):
            self._awaiting_replacement[self._get_replacement_key(entry[1])].append(
                (entry[0], self._cluster.now)
            )

    def _on_pod_finished(self, event: pods.PodFinished) -> None:
        if event.pod not in self.live_pods:
            return
        trace_pod, pod = self.live_pods.pop(event.pod)
        pod.ended_at = self._cluster.now  # the state omits it for another scheduler's pod
        # Format 1 recorded Succeeded for a terminating pod that exited 0.
        has_succeeded = event.outcome == "Succeeded" and not pod.submitted_event.terminating
        if pod.node is None:
            self._last_unscheduled_pod = trace_pod, pod
            if pod.state is not POD_FAILED:
                self._add_pod_update("withdraw", trace_pod, pod, running=False, outcome=event.outcome)
        elif not trace_pod.interrupted or (has_succeeded and trace_pod.replacement is None):
            trace_pod.interrupted = False
            trace_pod.task.runs_for, trace_pod.task.basis = pod.ended_at - trace_pod.started_at, "measured"
            trace_pod.completion = TraceEvent(
                trace_pod.task.runs_for,
                self._cluster.position,
                PodCompletion(event.outcome),
                self._commit_index,
            )


def _is_generated(app: Application) -> bool:
    return strip_derived_suffixes(app.id) == generate_application_id(app.submitted_event.submission.namespace)
