"""Runs the scheduler on a recorded trace, with a cluster change applied."""

from heapq import heappop, heappush
from itertools import count

from msgspec.structs import replace

from playhead.aggregates.application import Pod
from playhead.aggregates.pod_state import PENDING, POD_FAILED
from playhead.events.base import SECOND
from playhead.events.cluster import ObservationRefused, RecordRefused
from playhead.events.commit import Commit
from playhead.events.pods import PodAllocated, PodBound, PodFailed, PodFinished
from playhead.inputs.observations import (
    ConfigObserved,
    NodeDeleted,
    NodeObserved,
    Observation,
    PodEnded,
    PodObserved,
)
from playhead.replay.simulation.simulator import MAX_REPLACEMENTS, Simulation
from playhead.replay.whatif.change import ClusterChange
from playhead.replay.whatif.trace import (
    PodCompletion,
    PodUpdate,
    SchedulerRestart,
    Trace,
    TraceEvent,
    TracePod,
)
from playhead.scheduling.scheduler import Scheduler


class TraceRunner(Simulation):
    """Does not mutate `trace`, so that the unchanged and changed runs can share it."""

    def __init__(self, trace: Trace, change: ClusterChange) -> None:
        cluster = trace.build_initial_state()
        super().__init__(cluster, (), settings=cluster.settings)
        self.pods: list[tuple[TracePod, Pod]] = []
        self.capacity_history = [(trace.start, cluster.resource_registry.unpack_vector(cluster.capacity))]
        self._capacity = cluster.capacity
        self._change = change
        self._event_heap: list[tuple[int, int, int, TraceEvent]] = []
        self._tie_breaker = count()
        self._last_commit_time = 0
        self._commit_index = 0  # the number of commits at `_last_commit_time`
        self._events_after_app_start = dict(trace.after_app_start)
        self._live_pods: dict[str, tuple[TracePod, Pod]] = {}
        self._pods_by_trace_pod: dict[TracePod, Pod] = {}
        self._unstarted_pods: set[Pod] = set()
        for pod_key, trace_pod in trace.initial_pods.items():
            self._register_pod(trace_pod, cluster.pods[pod_key])
        self._scheduler.journal.changed_apps |= dict.fromkeys(
            app for app in cluster.apps.values() if not app.has_ended
        )
        initial_observations: list[Observation] = [
            *([ConfigObserved(change.config)] if change.config else []),
            *(PodEnded(pod.id, "Failed") for pod in cluster.pods.values() if pod.state is POD_FAILED),
            *(NodeDeleted(name) for name in cluster.nodes if name in change.removed_nodes),
            *change.added_nodes,
        ]
        self._enqueue_events(
            [TraceEvent(trace.start, 0, observation) for observation in initial_observations] + trace.events,
            0,
        )

    def _enqueue_events(self, trace_events: list[TraceEvent], base_time: int) -> None:
        for trace_event in trace_events:
            heappush(
                self._event_heap,
                (base_time + trace_event.at, trace_event.event_number, next(self._tie_breaker), trace_event),
            )

    def _get_next_input_time(self) -> int | None:
        return self._event_heap[0][0] if self._event_heap else None

    def _apply_due_inputs(self) -> None:
        trace_events = self._event_heap
        while trace_events and trace_events[0][0] <= self.now:
            trace_event = trace_events[0][3]
            needs_cycle_first = (
                trace_event.commit_index > (self._commit_index if self._last_commit_time == self.now else 0)
                or type(trace_event.payload) is SchedulerRestart
            )
            if needs_cycle_first and not self._is_idle():
                return
            self._apply_trace_event(heappop(trace_events)[3])
            self._replacement_counts.clear()

    def _apply_trace_event(self, trace_event: TraceEvent) -> None:
        payload, change = trace_event.payload, self._change
        if isinstance(payload, TracePod):
            self._submit_pod(payload, payload.observation)
        elif isinstance(payload, PodCompletion):
            if self._is_pod_live(payload.pod_number, payload.pod):
                self._scheduler.apply_observations((PodEnded(payload.pod, payload.outcome),))
        elif isinstance(payload, RecordRefused | ObservationRefused):
            self._scheduler.journal.record_event(payload)
        elif isinstance(payload, PodUpdate):
            self._apply_pod_update(payload)
        elif isinstance(payload, SchedulerRestart):
            self._scheduler, self._deadline, self._commit_index = Scheduler(self.cluster), self.now, 0
            self._scheduler.journal.adopting = True
        elif isinstance(payload, NodeDeleted):
            self._remove_node(payload)
        elif isinstance(payload, ConfigObserved) and change.config and trace_event.event_number:
            return
        elif not (
            isinstance(payload, NodeObserved)
            and payload.node in change.removed_nodes
            and trace_event.event_number
        ):
            self._scheduler.apply_observations((payload,))

    def _submit_pod(self, trace_pod: TracePod, observation: PodObserved) -> None:
        if observation.node in self._change.removed_nodes:
            observation = replace(observation, node=None)
        if observation.pod in self.cluster.pods:  # in the log, the id was already free for reuse
            observation = replace(observation, pod=f"{observation.pod}#{self.cluster.position}")
        if trace_pod.adopted and observation.node is not None:
            self._scheduler.journal.adopting = True
        self._scheduler.apply_observations((observation,))
        if pod := self.cluster.pods.get(observation.pod):
            self._register_pod(trace_pod, pod)

    def _register_pod(self, trace_pod: TracePod, pod: Pod) -> None:
        self.pods.append((trace_pod, pod))
        self._live_pods[pod.id], self._pods_by_trace_pod[trace_pod] = (trace_pod, pod), pod
        self._unstarted_pods.add(pod)
        if trace_pod.completion is None and (runs_for := trace_pod.task.runs_for) is not None:
            # In the log, its replacement ran only the remainder.
            if trace_pod.interrupted and runs_for <= trace_pod.run_time_at_interruption:
                runs_for += trace_pod.run_time_at_interruption + 1
            self._run_times[pod.event_number] = runs_for / SECOND
        self._enqueue_events(trace_pod.after_submission, pod.submitted_at)
        if pod.node is not None:
            self._start_run_timer(pod.id)

    def _start_run_timer(self, pod_key: str) -> None:
        trace_pod, pod = self._live_pods[pod_key]
        if pod.node is not None and pod in self._unstarted_pods:
            self._unstarted_pods.remove(pod)
            super()._start_run_timer(pod_key)
            if (end := trace_pod.completion) and isinstance(end.payload, PodCompletion):
                completion = PodCompletion(end.payload.outcome, pod_key, pod.event_number)
                self._enqueue_events(
                    [TraceEvent(end.at, end.event_number, completion, end.commit_index)], pod.allocated_at
                )
            self._enqueue_events(trace_pod.after_start, pod.allocated_at)
            if dependent_events := self._events_after_app_start.pop(trace_pod.app_number, None):
                self._enqueue_events(dependent_events, pod.allocated_at)

    def _apply_pod_update(self, update: PodUpdate) -> None:
        pod, kind, observation = self._pods_by_trace_pod[update.trace_pod], update.kind, update.observation
        if not self._is_pod_live(pod.event_number, pod.id):
            return
        if kind == "withdraw" and pod.state is PENDING:
            self._scheduler.apply_observations((PodEnded(pod.id, update.outcome),))
        elif kind == "bind" and observation.node not in self._change.removed_nodes:
            self._scheduler.apply_observations((replace(observation, pod=pod.id),))
            self._start_run_timer(pod.id)
        elif kind == "change":
            node = pod.node if pod.app is None or observation.terminating else None
            self._scheduler.apply_observations((replace(observation, pod=pod.id, node=node),))

    def _remove_node(self, observation: NodeDeleted) -> None:
        node = self.cluster.nodes.get(observation.node)
        lost_pods = [self._live_pods[pod_key] for pod_key in node.pods] if node else []
        self._scheduler.apply_observations((observation,))
        for trace_pod, pod in lost_pods:
            if not self._is_pod_live(pod.event_number, pod.id):
                pod.ended_at = self.now
                self._replace_pod(trace_pod, pod, immediately=False)

    def _terminate_victims(self) -> None:
        victims, self._victims = self._victims, []
        for pod in victims:
            self._scheduler.apply_observations((PodEnded(pod.id, "Deleted"),))
            self._replace_pod(self._live_pods[pod.id][0], pod, immediately=True)

    def _replace_pod(self, trace_pod: TracePod, pod: Pod, immediately: bool) -> None:
        """Submit the recorded replacement of `pod`, else a copy, unless the log shows it was not replaced."""
        trace_event = trace_pod.replacement
        if trace_event is not None and (trace_event.at or not immediately):
            self._enqueue_events([trace_event], self.now)
            return
        if trace_event is not None:
            assert isinstance(trace_event.payload, TracePod)
            trace_pod = trace_event.payload
        elif pod.app is None or trace_pod.interrupted or self._replacement_counts[pod.id] >= MAX_REPLACEMENTS:
            return
        self._replacement_counts[pod.id] += 1
        self._submit_pod(
            trace_pod,
            trace_pod.observation
            if trace_event
            else replace(trace_pod.observation, node=None, shape=pod.shape.spec),
        )

    def _start_pods(self, records: list[Commit]) -> None:
        cluster = self.cluster
        self._commit_index = self._commit_index + 1 if self._last_commit_time == self.now else 1
        self._last_commit_time = self.now
        for record in records:
            for event in record.events:
                if type(event) is PodAllocated or type(event) is PodBound:
                    self._start_run_timer(event.pod)
                elif type(event) is PodFailed and (trace_event := self._live_pods[event.pod][0].replacement):
                    self._enqueue_events([trace_event], self.now)
                elif type(event) is PodFinished and event.pod not in cluster.pods:
                    self._live_pods[event.pod][1].ended_at = self.now
        if cluster.capacity != self._capacity:
            self._capacity = cluster.capacity
            self.capacity_history.append(
                (self.now, cluster.resource_registry.unpack_vector(cluster.capacity))
            )
