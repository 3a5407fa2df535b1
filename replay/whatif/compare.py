"""Runs a recorded workload with and without a change, and compares the two."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime

import msgspec

from playhead.common.errors import BadInput
from playhead.common.formatting import format_count
from playhead.events.base import SECOND
from playhead.projections.views import convert_to_datetime
from playhead.replay.whatif.change import ClusterChange
from playhead.replay.whatif.metrics import ApplicationResult, RunMetrics, RunResult, compute_run_result
from playhead.replay.whatif.runner import TraceRunner
from playhead.replay.whatif.trace import Trace

_MIN_PODS_FOR_FORK = 1000
_inherited_traces: list[Trace] = []  # passes the trace to a forked process without pickling


class ApplicationDelta(msgspec.Struct):
    app: str
    unchanged: ApplicationResult
    changed: ApplicationResult


class WhatIfReport(msgspec.Struct):
    """The runs are named "unchanged" and "changed", preceded by "recorded" if that differs from the first."""

    start: datetime
    end: datetime
    change: tuple[str, ...]
    recorded_placements: int
    repeated_placements: int  # by the unchanged run: the same pod, node and time
    overall: dict[str, RunMetrics]
    queues: dict[str, dict[str, RunMetrics]]  # by queue, then run name
    apps_gaining: int
    apps_losing: int
    gainers: list[ApplicationDelta]
    losers: list[ApplicationDelta]
    plots: dict[str, dict[str, list[float]]]  # by subject, then run name
    assumptions: list[str]


def run_trace(trace: Trace, change: ClusterChange) -> RunResult:
    runner = TraceRunner(trace, change)
    for _ in runner.run_cycles():
        pass
    return compute_run_result(trace, runner.pods, runner.capacity_history)


def _run_inherited_trace() -> RunResult:
    return run_trace(_inherited_traces[0], ClusterChange())


def _run_baseline_and_change(trace: Trace, change: ClusterChange) -> tuple[RunResult, RunResult]:
    if change == ClusterChange():
        return (result := run_trace(trace, change)), result
    if len(trace.recorded_pods) < _MIN_PODS_FOR_FORK or sys.platform != "linux":
        return run_trace(trace, ClusterChange()), run_trace(trace, change)
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, fork, initializer=_inherited_traces.append, initargs=(trace,)) as executor:
        unchanged = executor.submit(_run_inherited_trace)
        changed = run_trace(trace, change)
        return unchanged.result(), changed


def compare_runs(trace: Trace, change: ClusterChange, top: int = 10) -> WhatIfReport:
    if not any(trace_pod.observation.app is not None for trace_pod, _ in trace.recorded_pods):
        raise BadInput("the log has no pod to schedule in this period")
    unchanged, changed = _run_baseline_and_change(trace, change)
    recorded = compute_run_result(trace, trace.recorded_pods, trace.capacity_history)
    placements = set(recorded.placements)
    repeated_count = len(placements.intersection(unchanged.placements))
    runs = {"unchanged": unchanged, "changed": changed}
    if repeated_count != len(placements):
        runs = {"recorded": recorded} | runs
    improvements = {
        app_number: _compute_improvement(result, changed.apps[app_number])
        for app_number, result in unchanged.apps.items()
    }
    ranked = sorted(sorted(improvements), key=improvements.__getitem__, reverse=True)
    improved = [app_number for app_number in ranked if improvements[app_number] > (0, 0, 0)]
    regressed = sorted(
        (app_number for app_number in ranked if improvements[app_number] < (0, 0, 0)),
        key=improvements.__getitem__,
    )

    def build_deltas(app_numbers: list[int]) -> list[ApplicationDelta]:
        return [
            ApplicationDelta(
                changed.apps[app_number].app, unchanged.apps[app_number], changed.apps[app_number]
            )
            for app_number in app_numbers[:top]
        ]

    empty_metrics = RunMetrics(0, 0, {}, 0, 0, 0, {})
    return WhatIfReport(
        convert_to_datetime(trace.start),
        convert_to_datetime(trace.end),
        change.descriptions,
        len(placements),
        repeated_count,
        {run_name: run_result.overall for run_name, run_result in runs.items()},
        {
            queue: {
                run_name: run_result.queues.get(queue, empty_metrics) for run_name, run_result in runs.items()
            }
            for queue in sorted({queue for run_result in runs.values() for queue in run_result.queues})
        },
        len(improved),
        len(regressed),
        build_deltas(improved),
        build_deltas(regressed),
        {
            subject: {
                run_name: run_result.plots[subject]
                for run_name, run_result in runs.items()
                if subject in run_result.plots
            }
            for subject in unchanged.plots | changed.plots
        },
        _list_assumptions(trace, change, any(result.overall.preemptions for result in runs.values())),
    )


def _compute_improvement(before: ApplicationResult, after: ApplicationResult) -> tuple[int, float, int]:
    """Return the decreases in unplaced pods, wait time and preemptions, in order of precedence."""
    wait_reduction = round((before.wait - after.wait) * SECOND) / SECOND
    return before.never_placed - after.never_placed, wait_reduction, before.preemptions - after.preemptions


def _list_assumptions(trace: Trace, change: ClusterChange, has_preemptions: bool) -> list[str]:
    tasks = {trace_pod.task for trace_pod, _ in trace.recorded_pods if trace_pod.observation.app is not None}
    measured_count, running_count = (
        sum(task.basis == basis for task in tasks) for basis in ("measured", "running")
    )
    unbounded_count = sum(task.basis == "estimated" and task.runs_for is None for task in tasks)
    estimated_count = len(tasks) - measured_count - running_count - unbounded_count
    dependent_event_count = sum(map(len, trace.after_app_start.values()))
    assumptions = {
        f"Run times are as measured for {format_count(measured_count, 'pod')}, on any node.": measured_count,
        f"Pods still running at the end of the log ({running_count:,}) never finish.": running_count,
        f"Pods with no measured run time ({estimated_count:,}) get similar pods' median.": estimated_count,
        f"Pods with no measured or estimated run time ({unbounded_count:,}) never finish.": unbounded_count,
        "A pod submitted after its application started keeps that delay.": dependent_event_count,
        "A preempted pod is evicted and restarts, unless the log shows no replacement.": has_preemptions,
        "The run starts from the recorded state, and applications in it keep their queues.": trace.checkpoint,
        "The queue file replaces every configuration in the period.": change.config,
        "Added nodes exist from the start of the period, and run no DaemonSet.": change.added_nodes,
        "Removed nodes are absent from the start. Playhead's pods on them restart.": change.removed_nodes,
        "Binding takes no time. Users and autoscalers act as recorded.": True,
        "Wait times include placements after the period. Utilisation covers only the period.": True,
    }
    return [text for text, applies in assumptions.items() if applies]
