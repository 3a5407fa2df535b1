"""Determines the cause of each application state change, and looks up the new state in `TRANSITIONS`."""

from playhead.aggregates.application import Application
from playhead.aggregates.lifecycle import (
    ACCEPTED,
    FAILED,
    REJECTED,
    RUNNING,
    STARTING,
    TRANSITIONS,
    WAITING,
    get_state_timeout,
)
from playhead.aggregates.pod_state import PENDING, POD_FAILED
from playhead.common.backoff import compute_backoff
from playhead.events.applications import ApplicationStateChanged, Cause
from playhead.events.base import SECOND
from playhead.events.cluster import CLUSTER_SOURCES
from playhead.events.gangs import GangPhase, GangPhaseChanged, HoldReleased, PooledRoomChanged
from playhead.events.pods import PodFailed, PodFinished
from playhead.scheduling.journal import Journal

REJECTED_REASON = "ApplicationRejected"
FAILURES_BEFORE_BACKOFF = 3
MAX_FAILURE_BACKOFF = 300


def record_transition(
    journal: Journal, app: Application, cause: Cause, reason: str = "", message: str = ""
) -> None:
    cluster = journal.cluster
    state = TRANSITIONS[app.state, cause]
    seconds = get_state_timeout(state, app.submitted_pod_count > 0, cluster.settings)
    if state is REJECTED or state is FAILED:
        seconds = _compute_failure_backoff(journal, app)
    deadline = 0 if seconds is None else cluster.now + int(seconds * SECOND)
    journal.record_event(
        ApplicationStateChanged(app.id, app.version + 1, cluster.now, state, cause, deadline, reason, message)
    )
    journal.changed_apps[app] = None


def advance_application(journal: Journal, app: Application) -> None:
    """Record every state transition of `app` that is due."""
    while cause := _find_next_cause(app, journal.cluster.now):
        if cause is Cause.IDLE:
            release_gang(journal, app, GangPhase.IDLE)
        record_transition(journal, app, cause)
    if app.pending_pod_count and app.state in (REJECTED, FAILED) and app.deadline <= journal.cluster.now:
        _fail_pending_pods(journal, app)


def _find_next_cause(app: Application, now: int) -> Cause | None:
    state = app.state
    if state is WAITING:
        if app.pods:
            return Cause.NEW_POD_AFTER_RUN if app.allocation_count else Cause.NEW_POD
        if app.withdrawn:
            return Cause.WITHDRAWN
        if app.submitted_pod_count and not app.deadline:
            return Cause.NEW_POD  # its first pod was submitted and ended in one cycle
    elif state is ACCEPTED and app.allocation_count:
        return Cause.FIRST_ALLOCATION
    elif state is STARTING and app.allocation_count > 1:
        return Cause.SECOND_ALLOCATION
    elif state in (ACCEPTED, STARTING, RUNNING) and not app.pods:
        return Cause.IDLE
    return Cause.TIMEOUT if 0 < app.deadline <= now and state in (STARTING, WAITING) else None


def fail_application(journal: Journal, app: Application, reason: str, message: str) -> None:
    record_transition(journal, app, Cause.FAILURE, reason, message)
    release_gang(journal, app)
    record_transition(journal, app, Cause.HOLDS_RELEASED, reason, message)


def release_gang(journal: Journal, app: Application, phase: GangPhase = GangPhase.SPENT) -> None:
    release_placeholders(journal, app)
    if app.gang is not None and app.gang_phase is not phase:
        journal.record_event(GangPhaseChanged(app.id, phase))


def release_placeholders(journal: Journal, app: Application) -> None:
    for placeholder in list(app.placeholders.values()):
        journal.record_event(HoldReleased(app.id, placeholder.event_number))
        journal.changed_nodes[placeholder.node] = None
    if app.unassigned_resources:
        journal.record_event(PooledRoomChanged(app.id, {}))
    journal.changed_apps[app] = None


def _compute_failure_backoff(journal: Journal, app: Application) -> float | None:
    """Return the seconds to wait before failing the pods of `app`, or None for no delay.

    A controller replaces a failed pod immediately, so repeated failures of one owner back off.
    """
    failures = (
        journal.cluster.failures.get(app.submitted_event.owner, (0, 0))[0] if app.submitted_event.owner else 0
    )
    if failures < FAILURES_BEFORE_BACKOFF:
        return None
    return compute_backoff(failures - FAILURES_BEFORE_BACKOFF, 1, MAX_FAILURE_BACKOFF)


def _fail_pending_pods(journal: Journal, app: Application) -> None:
    for pod in list(app.pods.values()):
        if pod.state is PENDING:
            journal.record_event(PodFailed(pod.id))
            journal.mark_pod_changed(pod)
        # On Kubernetes the pod ends when its Failed phase is observed.
        if pod.state is POD_FAILED and journal.cluster.source not in CLUSTER_SOURCES:
            journal.record_event(PodFinished(pod.id, "Failed"))
