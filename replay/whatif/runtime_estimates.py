"""Estimates run times for pods that did not run to completion in the log."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable

from playhead.aggregates.application import Pod
from playhead.events.base import SECOND
from playhead.replay.whatif.trace import TracePod


def estimate_run_times(recorded: list[tuple[TracePod, Pod]]) -> None:
    """Use the median run time of the most similar finished pods that ran longer than `min_run_time`."""
    unmeasured = [(trace_pod, pod) for trace_pod, pod in recorded if trace_pod.task.basis == "estimated"]
    if not unmeasured:
        return
    run_times_by_key: defaultdict[Hashable, list[int]] = defaultdict(list)
    deleted_run_times_by_key: defaultdict[Hashable, list[int]] = defaultdict(list)
    for trace_pod, pod in recorded:
        if trace_pod.task.runs_for is not None and not trace_pod.interrupted:
            samples = deleted_run_times_by_key if pod.outcome == "Deleted" else run_times_by_key
            for key in _get_similarity_keys(pod):
                samples[key].append(trace_pod.task.runs_for)
    # A deletion truncates a run time, so it is a sample only where no similar pod ended by itself.
    run_times_by_key = deleted_run_times_by_key | run_times_by_key
    for run_times in run_times_by_key.values():
        run_times.sort()
    for trace_pod, pod in unmeasured:
        task = trace_pod.task
        for key in _get_similarity_keys(pod):
            run_times = run_times_by_key[key]
            if (first_longer_index := bisect_right(run_times, task.min_run_time)) < len(run_times):
                task.runs_for = run_times[(first_longer_index + len(run_times)) // 2]
                break
        else:
            task.runs_for = (
                2 * task.min_run_time + SECOND if task.min_run_time and run_times_by_key["any"] else None
            )


def _get_similarity_keys(pod: Pod) -> tuple[Hashable, ...]:
    if pod.app is None:
        return ()
    requests = tuple(pod.shape.spec.requests.items())
    return (pod.app.event_number, requests), requests, ("queue", pod.app.queue_path), "any"
