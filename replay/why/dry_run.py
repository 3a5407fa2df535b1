"""Runs the scheduler on a copy of the state to check whether a workload would be admitted and fit."""

from collections import defaultdict
from collections.abc import Sequence

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput
from playhead.events.gangs import GangPhase
from playhead.events.queues import QueueConfig
from playhead.inputs.application_ids import strip_derived_suffixes
from playhead.inputs.observations import ApplicationObserved, ConfigObserved, Observation, PodObserved
from playhead.inputs.producer.decoder import DecodedRecord
from playhead.inputs.producer.errors import InvalidRecord
from playhead.replay.simulation.simulator import TimedInput
from playhead.replay.why.diagnosis import Diagnoser
from playhead.replay.why.explain import copy_cluster
from playhead.replay.why.schema import ApplicationDryRunResult, DryRunResult
from playhead.scheduling.inbox import build_observation


def simulate_submission(
    cluster: Cluster, steps: Sequence[TimedInput], config: QueueConfig | None = None, *, private: bool = False
) -> DryRunResult:
    """Apply `steps` up to the time of the first pending pod. Existing pods keep their queue order.

    If `private` is True, `cluster` is mutated instead of copied.
    """
    submission_times = [
        step.at
        for step in steps
        if isinstance(step.observation, PodObserved) and step.observation.node is None
    ]
    first_submission_time = min(submission_times, default=float("inf"))
    cluster = cluster if private else copy_cluster(cluster)
    position, diagnoser = cluster.position, Diagnoser(cluster)
    if config:
        diagnoser.scheduler.apply_observations((ConfigObserved(config),))
    submitted_pods: defaultdict[Application, dict[Pod, None]] = defaultdict(dict)
    for step in sorted(
        (step for step in steps if step.at <= first_submission_time), key=lambda step: step.at
    ):
        observation = _resolve_observation(cluster, step)
        diagnoser.scheduler.apply_observations((observation,))
        if isinstance(observation, PodObserved) and (pod := cluster.pods.get(observation.pod)) and pod.app:
            submitted_pods[pod.app][pod] = None
        elif isinstance(observation, ApplicationObserved):
            submitted_pods.setdefault(cluster.apps[strip_derived_suffixes(observation.app)], {})
    if not submitted_pods:
        raise BadInput("the input contains no pod or application")
    diagnoser.run_due_cycles()
    results = [_build_application_result(diagnoser, app, list(pods)) for app, pods in submitted_pods.items()]
    existing_count = sum(pod.event_number <= position for pods in submitted_pods.values() for pod in pods)
    later_count = sum(at > first_submission_time for at in submission_times)
    return DryRunResult(
        all(result.fits for result in results), position, results, existing_count, later_count
    )


def _resolve_observation(cluster: Cluster, step: TimedInput) -> Observation:
    try:
        return (
            build_observation(cluster, step.payload)
            if isinstance(step.payload, DecodedRecord)
            else step.payload
        )
    except InvalidRecord as error:
        raise BadInput(f"{step.file}, line {step.line}: {error}") from None


def _build_application_result(
    diagnoser: Diagnoser, app: Application, pods: list[Pod]
) -> ApplicationDryRunResult:
    nodes_by_pod = {pod.name: pod.node for pod in pods if pod.node}
    accepted = not app.reason
    fits = accepted and all(pod.node for pod in pods) and app.gang_phase is not GangPhase.GATHERING
    return ApplicationDryRunResult(
        app.id,
        accepted,
        fits,
        app.queue_path or None,
        app.rule or None,
        app.message or None,
        len(pods),
        nodes_by_pod,
        len(app.placeholders),
        diagnoser.diagnose_application(app, [pod for pod in pods if not pod.node])
        if accepted and not fits
        else [],
    )
