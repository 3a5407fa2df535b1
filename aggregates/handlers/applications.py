"""Handlers for events about applications and their gang declarations."""

from eventsourcing.domain import OriginatorVersionError
from msgspec.structs import replace

from playhead.aggregates.application import Application
from playhead.aggregates.handlers.base import HandlerTable, set_lru_entry
from playhead.aggregates.handlers.succeeded_members import discard_ended_gang
from playhead.aggregates.lifecycle import FAILED, FINAL_STATES, REJECTED
from playhead.aggregates.placeholder_counts import track_phase_change
from playhead.aggregates.state import ClusterState
from playhead.common.errors import CorruptHistory
from playhead.events.applications import (
    ApplicationPlaced,
    ApplicationStateChanged,
    ApplicationSubmitted,
    ApplicationWithdrawn,
)
from playhead.events.base import SECOND
from playhead.events.gangs import GangDeclared, GangPhase, GangPhaseChanged

MAX_FAILING_OWNERS = 10_000
FAILURE_WINDOW = 3600 * SECOND  # an owner's failure count restarts after this long without a failure


def _apply_application_submitted(cluster: ClusterState, event: ApplicationSubmitted) -> None:
    app = Application.create_from_event(event, cluster.position, cluster.now)
    cluster.apps[event.app] = cluster.all_apps[app.event_number] = app
    if event.app in cluster.succeeded_members:
        app.succeeded_pod_count = len(cluster.succeeded_members[event.app])


def _apply_application_placed(cluster: ClusterState, event: ApplicationPlaced) -> None:
    app, leaf = cluster.apps[event.app], cluster.queues[event.queue]
    app.queue_path, app.rule, app.ancestors = leaf.path, event.rule, leaf.ancestors
    leaf.application_count += 1
    if app.used:
        for queue in leaf.ancestors:
            queue.used += app.used


def _apply_application_withdrawn(cluster: ClusterState, event: ApplicationWithdrawn) -> None:
    cluster.apps[event.app].withdrawn = True


def _apply_application_state_changed(cluster: ClusterState, event: ApplicationStateChanged) -> None:
    app = cluster.apps[event.originator_id]
    try:
        event.mutate(app)
    except OriginatorVersionError:
        raise CorruptHistory(
            f"application {app.id}: expected state change version {app.version + 1}, "
            f"got {event.originator_version}"
        ) from None
    if event.state in FINAL_STATES:
        if event.state in (REJECTED, FAILED) and (owner := app.submitted_event.owner):
            count, last_failed_at = cluster.failures.get(owner, (0, 0))
            count = count + 1 if cluster.now - last_failed_at < FAILURE_WINDOW else 1
            set_lru_entry(cluster.failures, owner, (count, cluster.now), MAX_FAILING_OWNERS)
        if cluster.succeeded_members:
            discard_ended_gang(cluster, app)
        if not app.pods:
            terminate_application(cluster, app)


def terminate_application(cluster: ClusterState, app: Application) -> None:
    """Call it once `app` is in a final state and has no pods."""
    app.terminated_at = cluster.now
    cluster.terminated_apps.append(app)
    if app.gang is not None:
        cluster.shapes.set_gang(app.event_number, None)
    if app.ancestors:
        app.ancestors[0].application_count -= 1
        app.ancestors = ()


def _apply_gang_declared(cluster: ClusterState, event: GangDeclared) -> None:
    app = cluster.apps[event.app]
    if app.gang is None:
        app.gang_phase = GangPhase.IDLE
    app.gang = event.gang
    if event.queue:
        submission = replace(app.submitted_event.submission, queue=event.queue)
        app.submitted_event = replace(app.submitted_event, submission=submission)
    cluster.shapes.set_gang(app.event_number, event.gang)


def _apply_gang_phase_changed(cluster: ClusterState, event: GangPhaseChanged) -> None:
    app = cluster.apps[event.app]
    if app.gang_phase is not event.phase:
        app.gang_since = cluster.now
        if cluster.format >= 2:
            track_phase_change(app, event.phase)
        if app.gang_phase is GangPhase.WHOLE:
            for pod in app.pods.values():
                pod.placeholder_released = False
    app.gang_phase, app.gang_deadline = event.phase, event.deadline


HANDLERS: HandlerTable = {
    ApplicationSubmitted: _apply_application_submitted,
    ApplicationPlaced: _apply_application_placed,
    ApplicationWithdrawn: _apply_application_withdrawn,
    ApplicationStateChanged: _apply_application_state_changed,
    GangDeclared: _apply_gang_declared,
    GangPhaseChanged: _apply_gang_phase_changed,
}
