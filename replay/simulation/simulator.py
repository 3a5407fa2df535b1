"""Runs the scheduler on a virtual clock, turning timed inputs into commits. Performs no I/O."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from playhead.aggregates.application import Pod
from playhead.aggregates.cluster import Cluster
from playhead.events.base import SECOND
from playhead.events.cluster import RecordRefused, Settings
from playhead.events.commit import Commit
from playhead.events.pods import PodAllocated, PodBound, PodPreempted
from playhead.inputs.observations import Observation, PodEnded, PodObserved, SettingsObserved
from playhead.inputs.producer.decoder import DecodedRecord
from playhead.inputs.producer.errors import InvalidRecord
from playhead.inputs.producer.schema import PodFinished, build_pod_id
from playhead.scheduling.inbox import build_observation
from playhead.scheduling.ingest.adoption import compute_adoption_order
from playhead.scheduling.scheduler import Scheduler

START_TIME = 1_735_689_600 * SECOND  # 2025-01-01T00:00:00Z; fixed, so that equal input gives an equal log
MAX_TIME = START_TIME + 10**11 * SECOND  # keeps every timestamp within the range of `datetime`
DEFAULT_SETTINGS = Settings(retention=None, keep_idle_queues=True)
MAX_REPLACEMENTS = 16  # per pod; the count resets on any input or pod completion


class TimedInput(NamedTuple):
    """An observation, or a producer event that is resolved against the state at time `at`."""

    at: float  # seconds from the start
    payload: Observation | DecodedRecord
    runs_for: float | None = None  # seconds from the pod's allocation
    file: str = ""
    line: int = 0

    @property
    def observation(self) -> Observation | None:
        """None for a producer event that cannot be resolved without the state."""
        return self.payload.observation if isinstance(self.payload, DecodedRecord) else self.payload


def _sort_inputs(steps: Iterable[TimedInput]) -> Iterator[TimedInput]:
    """Sort by time. Simultaneous objects are in adoption order; producer events keep their input order."""
    sorted_steps = sorted(steps, key=lambda step: step.at)
    for _, same_time_steps in groupby(
        sorted_steps, key=lambda step: (step.at, isinstance(step.payload, DecodedRecord))
    ):
        group = list(same_time_steps)
        listing = [step.payload for step in group if not isinstance(step.payload, DecodedRecord)]
        yield from (group[index] for index in compute_adoption_order(listing)) if listing else group


class Simulation:
    """Starts from `cluster`, which is empty or the final state of an earlier simulation.

    A preemption victim terminates immediately. If it has a controller, or `replace_victims` is True, it is
    replaced by a pod with the same name and the full run time.
    """

    def __init__(
        self,
        cluster: Cluster,
        steps: Iterable[TimedInput],
        identity: str = "",
        settings: Settings = DEFAULT_SETTINGS,
        replace_victims: bool = False,
    ) -> None:
        self.cluster = cluster
        self.start_time = self.now = cluster.now or START_TIME
        self.rejected_inputs: list[tuple[TimedInput, InvalidRecord]] = []
        self._identity = cluster.identity if cluster.source else identity
        self._scheduler = Scheduler(cluster)
        self._inputs = deque([TimedInput(0, SettingsObserved(settings)), *_sort_inputs(steps)])
        self._run_times: dict[int, float] = {}  # by pod number, since a name can be reused
        self._completion_heap: list[tuple[int, int, str]] = []  # timestamp, pod number, pod id
        self._active_run_times: dict[int, float] = {}  # of the pods in `_completion_heap`
        self._replace_victims = replace_victims
        self._victims = [pod for pod in cluster.pods.values() if pod.preemption]
        self._replacement_counts: Counter[str] = Counter()
        self._unreplaced_victims: set[str] = set()
        self._deadline: int | None = None  # the scheduler's next deadline before this cycle

    @property
    def finished(self) -> bool:
        return self._compute_next_cycle_time() is None

    def run_cycles(self, until: float | None = None, leader: str = "simulation") -> Iterator[list[Commit]]:
        """Yield each commit's records, until no input or timer remains or `until` seconds have elapsed."""
        stop_time = MAX_TIME if until is None else min(self._convert_to_timestamp(until), MAX_TIME)
        yield self._scheduler.start_term(self.now, leader, "simulation", self._identity)
        while (time := self._compute_next_cycle_time()) is not None and time <= stop_time:
            self.now = max(self.now, time)
            self._scheduler.begin_cycle(self.now)
            self._terminate_victims()
            self._finish_due_pods()
            self._apply_due_inputs()
            if not self._scheduler.journal.events:
                self._finish_due_pods()  # an input may have set a run time that has already elapsed
            if self._is_idle():  # a cycle for an input that recorded no event would not be reproducible
                self._scheduler.journal.build_commit()
            elif records := self._scheduler.finish_cycle():
                self._start_pods(records)
                self._collect_victims(records)
                yield records

    def _is_idle(self) -> bool:
        return not self._scheduler.journal.events and (self._deadline is None or self._deadline > self.now)

    def _convert_to_timestamp(self, seconds: float) -> int:
        return self.start_time + round(seconds * SECOND)

    def _get_next_input_time(self) -> int | None:
        return self._convert_to_timestamp(self._inputs[0].at) if self._inputs else None

    def _apply_due_inputs(self) -> None:
        cycle_start_position = self.cluster.position
        while self._inputs and self._convert_to_timestamp(self._inputs[0].at) <= self.now:
            pod = self.cluster.pods.get(_get_finished_pod_id(self._inputs[0]) or "")
            if pod is not None and pod.event_number > cycle_start_position:
                return  # run one scheduling cycle for the pod before finishing it
            self._apply_input(self._inputs.popleft())

    def _compute_next_cycle_time(self) -> int | None:
        while self._completion_heap and not self._is_pod_live(*self._completion_heap[0][1:]):
            self._active_run_times.pop(heappop(self._completion_heap)[1], None)
        self._deadline = self._scheduler.get_next_deadline()
        times = (
            self.now if self._victims else None,
            self._get_next_input_time(),
            self._completion_heap[0][0] if self._completion_heap else None,
            self._deadline,
        )
        return min((time for time in times if time is not None), default=None)

    def _is_pod_live(self, pod_number: int, pod_key: str) -> bool:
        pod = self.cluster.pods.get(pod_key)
        return pod is not None and pod.event_number == pod_number

    def _finish_due_pods(self) -> None:
        while self._completion_heap and self._completion_heap[0][0] <= self.now:
            _, pod_number, pod_key = heappop(self._completion_heap)
            self._active_run_times.pop(pod_number, None)
            if self._is_pod_live(pod_number, pod_key):
                self._scheduler.apply_observations((PodEnded(pod_key),))
                self._replacement_counts.clear()

    def _collect_victims(self, records: list[Commit]) -> None:
        if self.cluster.terminating_pods:
            events = (event for record in records for event in record.events)
            self._victims += [self.cluster.pods[e.pod] for e in events if isinstance(e, PodPreempted)]

    def _terminate_victims(self) -> None:
        victims, self._victims = self._victims, []
        for pod in victims:
            replacement = self._build_replacement(pod)
            self._scheduler.apply_observations((PodEnded(pod.id, "Deleted"),))
            if replacement is None:
                self._unreplaced_victims.add(pod.id)
                continue
            self._replacement_counts[pod.id] += 1
            self._scheduler.apply_observations((replacement,))
            if pod.event_number in self._active_run_times:
                self._run_times[self.cluster.pods[pod.id].event_number] = self._active_run_times[
                    pod.event_number
                ]

    def _build_replacement(self, pod: Pod) -> PodObserved | None:
        submitted_event, app = pod.submitted_event, pod.app
        is_replaceable = self._replace_victims or submitted_event.owner is not None
        if app is None or not is_replaceable or self._replacement_counts[pod.id] >= MAX_REPLACEMENTS:
            return None
        return PodObserved(
            pod.id,
            pod.shape.spec,
            app.id,
            replace(app.submitted_event.submission, namespace=pod.namespace),
            submitted_event.name,
            labels=submitted_event.labels,
            owner=submitted_event.owner,
            task_group=submitted_event.task_group,
            gang=app.gang,
        )

    def _is_finish_of_victim(self, step: TimedInput) -> bool:
        """Such a PodFinished is ignored, not rejected: the input could not predict the preemption."""
        pod_key = _get_finished_pod_id(step)
        return pod_key in self._unreplaced_victims and pod_key not in self.cluster.pods

    def _apply_input(self, step: TimedInput) -> None:
        if self._replacement_counts:
            self._replacement_counts.clear()
        if self._unreplaced_victims and self._is_finish_of_victim(step):
            return
        try:
            observation = (
                build_observation(self.cluster, step.payload)
                if isinstance(step.payload, DecodedRecord)
                else step.payload
            )
        except InvalidRecord as error:
            self.rejected_inputs.append((step, error))
            producer_event = step.payload.event if isinstance(step.payload, DecodedRecord) else None
            producer_sequence = (
                (producer_event.producer, producer_event.seq) if producer_event else (None, None)
            )
            self._scheduler.journal.record_event(
                RecordRefused(step.line, error.field, error.cause, *producer_sequence)
            )
            return
        self._scheduler.apply_observations((observation,))
        if isinstance(observation, PodObserved) and step.runs_for is not None:
            pod = self.cluster.pods.get(observation.pod)
            if pod is not None:
                self._run_times[pod.event_number] = step.runs_for
                self._start_run_timer(pod.id)

    def _start_pods(self, records: list[Commit]) -> None:
        if not self._run_times:
            return
        for record in records:
            for event in record.events:
                if isinstance(event, PodAllocated | PodBound):
                    self._start_run_timer(event.pod)

    def _start_run_timer(self, pod_key: str) -> None:
        pod = self.cluster.pods.get(pod_key)
        if pod is not None and pod.node is not None and pod.event_number in self._run_times:
            seconds = self._active_run_times[pod.event_number] = self._run_times.pop(pod.event_number)
            end = pod.allocated_at + round(seconds * SECOND)
            heappush(self._completion_heap, (end, pod.event_number, pod_key))


def _get_finished_pod_id(step: TimedInput) -> str | None:
    """Return the pod id if `step` is a producer's PodFinished, otherwise None."""
    event = step.payload.event if isinstance(step.payload, DecodedRecord) else None
    return build_pod_id(event.namespace, event.pod) if isinstance(event, PodFinished) else None
