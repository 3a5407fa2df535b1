"""Tracks the members of a gang without task groups that have succeeded in its current attempt.

`Application.succeeded_pod_count` follows `ClusterState.succeeded_members`, which outlives the application
of a PodGroup.
"""

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.handlers.base import HandlerTable
from playhead.aggregates.state import ClusterState
from playhead.events.gangs import SucceededMembersChanged

MAX_SUCCEEDED_MEMBERS = 50_000  # no gang has more members


def count_succeeded_pod(cluster: ClusterState, app: Application, pod: Pod) -> None:
    gang = app.gang
    if gang is None or gang.groups or gang.awaited or app.has_ended or cluster.format < 2:
        app.succeeded_pod_count += 1
        return
    members = cluster.succeeded_members.setdefault(app.id, {})
    if len(members) < MAX_SUCCEEDED_MEMBERS and pod.name not in members:
        members[pod.name] = pod.submitted_event.task_group
        app.succeeded_pod_count += 1


def discard_earlier_attempt(cluster: ClusterState, app: Application, new_pod: Pod) -> None:
    """Stop counting the member that `new_pod` runs again, or all if the whole gang is pending again."""
    members, gang = cluster.succeeded_members.get(app.id), app.gang
    if not members:
        return
    if members.pop(new_pod.name, None) is not None:
        app.succeeded_pod_count -= 1
    if gang is not None and 0 < gang.min_members <= app.pending_pod_count and not app.has_pod_on_node:
        members.clear()
        app.succeeded_pod_count = 0


def discard_ended_gang(cluster: ClusterState, app: Application) -> None:
    """Call when `app` enters a final state. The members of a PodGroup that still exists are retained."""
    # An application that had no pod is also withdrawn to be submitted again with its first pod's user.
    if app.submitted_event.submission.from_producer or (app.withdrawn and app.submitted_pod_count):
        cluster.succeeded_members.pop(app.id, None)


def _apply_succeeded_members_changed(cluster: ClusterState, event: SucceededMembersChanged) -> None:
    if event.members:
        cluster.succeeded_members[event.group] = dict(event.members)
    else:
        del cluster.succeeded_members[event.group]
    if app := cluster.apps.get(event.group):
        app.succeeded_pod_count = len(event.members)


HANDLERS: HandlerTable = {SucceededMembersChanged: _apply_succeeded_members_changed}
