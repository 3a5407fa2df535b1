"""Shifts every timestamp in the state by a step of the log's clock, so that no duration includes the step."""

from msgspec.structs import replace

from playhead.aggregates.state import ClusterState
from playhead.events.cluster import TermStarted
from playhead.events.commit import Commit


def get_clock_step(commit: Commit) -> int:
    """Return the step in microseconds. It is 0 unless `commit` is the first of a term."""
    return sum(event.clock_step for event in commit.events if isinstance(event, TermStarted))


def shift_times(cluster: ClusterState, step: int) -> None:
    def shift_time(time: int) -> int:
        return time + step if time > 0 else time  # 0 means unset, and -1 a finished quota preemption

    for pod in (*cluster.pods.values(), *cluster.ended_pods):
        pod.submitted_at, pod.allocated_at = shift_time(pod.submitted_at), shift_time(pod.allocated_at)
        pod.ended_at, pod.retry_at = shift_time(pod.ended_at), shift_time(pod.retry_at)
    for app in {*cluster.all_apps.values(), *(pod.app for pod in cluster.ended_pods if pod.app)}:
        app.submitted_at, app.terminated_at = shift_time(app.submitted_at), shift_time(app.terminated_at)
        app.gang_since, app.gang_deadline = shift_time(app.gang_since), shift_time(app.gang_deadline)
        app.deadline = shift_time(app.deadline)
        app.history = [
            replace(change, timestamp=shift_time(change.timestamp), deadline=shift_time(change.deadline))
            for change in app.history
        ]
    for queue in cluster.queues.values():
        queue.quota_preemption_at = shift_time(queue.quota_preemption_at)
    for key, reservation in cluster.reservations.items():
        cluster.reservations[key] = replace(reservation, since=shift_time(reservation.since))
    for owner, (count, failed_at) in cluster.failures.items():
        cluster.failures[owner] = (count, shift_time(failed_at))
