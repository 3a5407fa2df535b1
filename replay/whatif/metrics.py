"""Computes the wait, preemption and utilisation metrics of one run. Durations are in seconds."""

from collections import defaultdict
from math import ceil

import msgspec
import numpy as np
from numpy.typing import NDArray

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.lifecycle import FAILED
from playhead.common.quantities import Resources
from playhead.events.base import SECOND
from playhead.replay.whatif.trace import Task, Trace, TracePod
from playhead.scheduling.applications.lifecycle import REJECTED_REASON

NO_QUEUE = "(no queue)"
PLOT_POINTS = 120
PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}

FloatArray = NDArray[np.float64]
UsageInterval = tuple[int, int, Resources]  # start time, end time (0 if unbounded), amounts


class RunMetrics(msgspec.Struct):
    pods: int
    never_placed: int
    wait: dict[str, float]  # of the pods that were placed; empty if none was
    preemptions: int
    rejections: int  # a count of applications, like `failures`
    failures: int
    utilisation: dict[str, float]  # the share of the cluster's capacity, over the period


class ApplicationResult(msgspec.Struct):
    app: str
    queue: str = NO_QUEUE
    wait: float = 0.0  # the maximum over its placed pods
    pods: int = 0
    never_placed: int = 0
    preemptions: int = 0
    refused: str = ""  # "rejected" or "failed"


class RunResult(msgspec.Struct):
    overall: RunMetrics
    queues: dict[str, RunMetrics]
    apps: dict[int, ApplicationResult]
    plots: dict[str, list[float]]  # "waiting" and each resource, in PLOT_POINTS equal intervals
    placements: list[tuple[str, str, int]]  # pod, node and time, within the period


class _Accumulator:
    def __init__(self) -> None:
        self.pod_count = self.preemption_count = 0
        self.wait_times: list[float] = []  # per placed pod; negative if placed before the period
        self.failure_kinds: dict[int, str] = {}
        self.intervals: list[UsageInterval] = []


def compute_run_result(
    trace: Trace, pods: list[tuple[TracePod, Pod]], capacity: list[tuple[int, Resources]]
) -> RunResult:
    start, end = trace.start, trace.end
    overall, queues, apps = _accumulate_pods(trace, pods)
    edges = np.linspace(0, max(end - start, 1), PLOT_POINTS + 1)
    end_times = [time for time, _ in capacity[1:]] + [0]
    capacity_integrals = _integrate_usage(
        [
            (start_time, end_time, amounts)
            for (start_time, amounts), end_time in zip(capacity, end_times, strict=True)
        ],
        start,
        edges,
    )
    requested_resources = {
        name for trace_pod, _ in trace.recorded_pods for name in trace_pod.observation.shape.requests
    }
    capacity_integrals = {
        name: capacity_integrals[name]
        for name in sorted(requested_resources)
        if name in capacity_integrals and capacity_integrals[name].any()
    }
    usage_integrals = _integrate_usage(overall.intervals, start, edges)
    unit_amount = {"waiting": 1}
    waiting = [
        (pod.submitted_at, pod.allocated_at or pod.ended_at, unit_amount)
        for _, pod in pods
        if pod.app is not None
    ]
    plots = {"waiting": _integrate_usage(waiting, start, edges).get("waiting", edges[1:] * 0) / edges[1]}
    plots |= {
        name: usage_integrals.get(name, 0) / np.maximum(integral, 1e-9) * (integral > 0)
        for name, integral in capacity_integrals.items()
    }

    def build_metrics(accumulator: _Accumulator) -> RunMetrics:
        waits, failure_kinds = (
            sorted(wait for wait in accumulator.wait_times if wait >= 0),
            list(accumulator.failure_kinds.values()),
        )
        integrals = (
            usage_integrals
            if accumulator is overall
            else _integrate_usage(accumulator.intervals, start, edges)
        )
        return RunMetrics(
            accumulator.pod_count,
            accumulator.pod_count - len(accumulator.wait_times),
            {
                name: waits[ceil(len(waits) * percentile / 100) - 1]
                for name, percentile in PERCENTILES.items()
                if waits
            },
            accumulator.preemption_count,
            failure_kinds.count("rejected"),
            failure_kinds.count("failed"),
            {
                name: round(float(np.sum(integrals.get(name, 0)) / integral.sum()), 6)
                for name, integral in capacity_integrals.items()
            },
        )

    return RunResult(
        build_metrics(overall),
        {name: build_metrics(queues[name]) for name in sorted(queues)},
        apps,
        {name: np.round(values, 4).tolist() for name, values in plots.items()},
        [
            (pod.id, pod.node, pod.allocated_at)
            for _, pod in pods
            if pod.node and pod.allocated_at <= end and not _was_running_at_start(trace, pod)
        ],
    )


def _was_running_at_start(trace: Trace, pod: Pod) -> bool:
    """Such a pod was placed before the period, so the evaluated change did not affect it."""
    return pod.allocated_at <= trace.start and pod.id in trace.initially_running


def _accumulate_pods(
    trace: Trace, pods: list[tuple[TracePod, Pod]]
) -> tuple[_Accumulator, dict[str, _Accumulator], dict[int, ApplicationResult]]:
    """A pod and its replacements count as one pod, with the sum of their wait times."""
    attempts_by_task: defaultdict[Task, list[Pod]] = defaultdict(list)
    for trace_pod, pod in pods:
        attempts_by_task[trace_pod.task].append(pod)
    overall, queues = _Accumulator(), defaultdict[str, _Accumulator](_Accumulator)
    overall.intervals = [_get_usage_interval(pod) for _, pod in pods if pod.node]
    apps: dict[int, ApplicationResult] = {}
    for task, trace_pod_of_task in {
        trace_pod.task: trace_pod for trace_pod, _ in reversed(trace.recorded_pods)
    }.items():
        if trace_pod_of_task.observation.app is None:
            continue
        result = apps.get(trace_pod_of_task.app_number) or apps.setdefault(
            trace_pod_of_task.app_number, ApplicationResult(trace_pod_of_task.observation.app)
        )
        attempts = attempts_by_task.get(task, [])  # empty if its application never started
        app = attempts[-1].app if attempts else None
        if app is not None:
            result.queue, result.refused = _get_queue_name(app), _get_failure_kind(app)
        placed = [pod for pod in attempts if pod.node]
        preemptions = sum(pod.preemption is not None for pod in placed)
        placed_in_period = [pod for pod in placed if not _was_running_at_start(trace, pod)]
        wait = sum(pod.allocated_at - pod.submitted_at for pod in placed_in_period) / SECOND
        is_placed = bool(attempts and attempts[-1].node)  # False if its last replacement stayed pending
        result.pods += 1
        result.never_placed += not is_placed
        result.preemptions += preemptions
        result.wait = max(result.wait, wait)
        if app is not None:
            queue = queues[result.queue]
            queue.intervals += map(_get_usage_interval, placed)
            for accumulator in (overall, queue):
                accumulator.pod_count += 1
                accumulator.preemption_count += preemptions
                accumulator.failure_kinds[trace_pod_of_task.app_number] = result.refused
                accumulator.wait_times += [wait if placed_in_period else -1.0] * is_placed
    for task, trace_pod_of_task in {
        trace_pod.task: trace_pod for trace_pod, _ in trace.recorded_pods
    }.items():
        if trace_pod_of_task.observation.app is not None and task not in attempts_by_task:
            overall.pod_count += 1
            queues[apps[trace_pod_of_task.app_number].queue].pod_count += 1
    return overall, queues, apps


def _get_usage_interval(pod: Pod) -> UsageInterval:
    return pod.allocated_at, pod.ended_at, pod.shape.spec.requests


def _get_queue_name(app: Application) -> str:
    return app.queue_path or app.submitted_event.submission.queue or NO_QUEUE


def _get_failure_kind(app: Application) -> str:
    if app.reason == REJECTED_REASON:
        return "rejected"
    return "failed" if app.state is FAILED else ""


def _integrate_usage(intervals: list[UsageInterval], start: int, edges: FloatArray) -> dict[str, FloatArray]:
    """Integrate each resource's amount over time, between each pair of `edges` (offsets from `start`)."""
    last = edges[-1]
    times = np.array(
        [interval[0] - start for interval in intervals]
        + [interval[1] - start if interval[1] else last for interval in intervals]
    )
    times = np.clip(times.astype(float), 0, last)
    order = np.argsort(times, kind="stable")
    steps = np.append(times[order], last)
    integrals = {}
    for name in {name for interval in intervals for name in interval[2]}:
        amounts = np.array([interval[2].get(name, 0) for interval in intervals], dtype=float)
        level = np.cumsum(np.concatenate((amounts, -amounts))[order])
        total = np.append(0, np.cumsum(level * np.diff(steps)))
        integrals[name] = np.maximum(np.diff(np.interp(edges, steps, total)), 0)
    return integrals
