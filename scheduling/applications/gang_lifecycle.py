"""Gang validation, and the phase changes that depend only on the state and the time."""

from collections import Counter

from playhead.aggregates.application import Application
from playhead.aggregates.lifecycle import ACCEPTED
from playhead.aggregates.pod_state import ON_NODE, PENDING
from playhead.aggregates.wait_scope import get_gang_wait_key
from playhead.common.quantities import Resources, format_amount
from playhead.events.applications import Cause
from playhead.events.base import SECOND
from playhead.events.gangs import Gang, GangPhase, GangPhaseChanged
from playhead.events.queues import QueueSpec
from playhead.inputs.limits import MAX_GANG_MEMBERS
from playhead.scheduling.applications.lifecycle import (
    REJECTED_REASON,
    fail_application,
    record_transition,
    release_gang,
)
from playhead.scheduling.applications.placement_rules import is_in_bound_only_queue
from playhead.scheduling.journal import Journal

TIMEOUT_REASON = "ResourceReservationTimeout"


def count_gang_members(gang: Gang) -> int:
    return sum(group.members for group in gang.groups) + gang.min_members


def format_gang_progress(app: Application, gang: Gang) -> str:
    return f"The gang has placeholders for {len(app.placeholders)} of {count_gang_members(gang)} members."


def compute_declared_resources(gang: Gang) -> Resources:
    total = Counter(gang.min_resources)
    for group in gang.groups:
        total.update({name: amount * group.members for name, amount in group.shape.requests.items()})
    return {**total, "pods": count_gang_members(gang)}


def _compute_minimum_request(app: Application, gang: Gang, name: str) -> int:
    """Sum resource `name` over the smallest pods that would satisfy `gang`; 0 if it has too few pods."""
    count = gang.min_members - app.succeeded_pod_count
    if not 0 < count <= len(app.pods):
        return 0
    return sum(sorted(pod.shape.spec.requests.get(name, 0) for pod in app.pods.values())[:count])


def validate_gang(app: Application, queues: list[QueueSpec]) -> str | None:
    """Return the reason why the gang of `app` can never run in `queues`, or None."""
    gang = app.gang
    if gang is None:
        return None
    if gang.malformed:
        return f"its gang is malformed: {gang.malformed}. Correct the gang and submit it again."
    if (member_count := count_gang_members(gang)) > MAX_GANG_MEMBERS:
        return f"its gang has {member_count} members, and the limit is {MAX_GANG_MEMBERS}. Split the job."
    total = compute_declared_resources(gang)
    for queue in queues:
        for name, maximum in queue.quota.max.items():
            required = max(total.get(name, 0), _compute_minimum_request(app, gang, name))
            if required > maximum:
                return (
                    f"its gang needs {name} {format_amount(name, required)}, and the max of queue "
                    f"{queue.path} is {format_amount(name, maximum)}. Reduce the gang or raise the max."
                )
    return None


def get_gang_timeout(journal: Journal, gang: Gang) -> int:
    return int((gang.timeout or journal.cluster.settings.gang_timeout) * SECOND)


def advance_gang_phase(journal: Journal, app: Application, gang: Gang) -> None:
    now = journal.cluster.now
    if app.has_ended or not app.ancestors:
        return
    is_reserving = app.gang_phase is GangPhase.GATHERING
    has_first_pod = (
        app.gang_phase is GangPhase.IDLE
        and not gang.awaited
        and (app.pending_pod_count or app.has_pod_on_node)
    )
    if has_first_pod or (is_reserving and app.has_pod_on_node):
        _start_gang(journal, app, gang)
    elif is_reserving and not _is_timeout_due(app, gang, now):
        # The gang may have changed. Once its size is known, a lower max only makes it wait.
        queues = app.ancestors if _has_just_reached_minimum(app, gang, now) else ()
        _reject_if_invalid(journal, app, [queue.spec for queue in queues])
    elif 0 < app.gang_deadline <= now:
        _handle_gang_timeout(journal, app, gang)
    elif gang.strict and app.gang_phase is GangPhase.SPENT and _has_lost_all_members(journal, app, gang):
        journal.record_event(GangPhaseChanged(app.id, GangPhase.GATHERING))


def _has_just_reached_minimum(app: Application, gang: Gang, now: int) -> bool:
    newest = next(reversed(app.pods.values()), None)
    return app.submitted_pod_count == gang.min_members and newest is not None and newest.submitted_at == now


def _is_timeout_due(app: Application, gang: Gang, now: int) -> bool:
    """The deadline of a Strict gang only ends an attempt, which `GangReserver` handles."""
    return not gang.strict and 0 < app.gang_deadline <= now


def _has_lost_all_members(journal: Journal, app: Application, gang: Gang) -> bool:
    """Whether the pending pods of a gang that has started must start together again."""
    if not app.pending_pod_count or app.has_pod_on_node:
        return False
    group_names = {group.name for group in gang.groups}
    members = [
        pod
        for pod in app.pods.values()
        if pod.state is PENDING and (not gang.groups or pod.submitted_event.task_group in group_names)
    ]
    return (
        bool(members)
        and count_gang_members(gang) - app.succeeded_pod_count > 1
        and not (gang.groups and app.succeeded_pod_count)
        and not (validate_gang(app, []) or is_in_bound_only_queue(journal.cluster, app))
    )


def count_missing_members(app: Application, gang: Gang) -> int:
    """Return by how many members a running gang is below its minimum. A Soft timeout lifts the minimum."""
    if app.gang_phase is not GangPhase.SPENT or app.has_ended or not app.has_pod_on_node:
        return 0
    if any(change.cause is Cause.SOFT_GANG_TIMEOUT for change in app.history):
        return 0
    running_count = sum(pod.state in ON_NODE and not pod.is_terminating for pod in app.pods.values())
    return max(0, count_gang_members(gang) - app.succeeded_pod_count - running_count)


def _start_gang(journal: Journal, app: Application, gang: Gang) -> None:
    if app.has_pod_on_node:
        # A gang with a running pod is adopted: it is neither queued nor rejected.
        if validate_gang(app, []) or is_in_bound_only_queue(journal.cluster, app):
            release_gang(journal, app)
        else:
            deadline = journal.cluster.now + get_gang_timeout(journal, gang)
            journal.record_event(GangPhaseChanged(app.id, GangPhase.ADOPTED, deadline))
    elif not _reject_if_invalid(journal, app, [queue.spec for queue in app.ancestors]):
        journal.record_event(GangPhaseChanged(app.id, GangPhase.GATHERING))


def _reject_if_invalid(journal: Journal, app: Application, queues: list[QueueSpec]) -> bool:
    validation_error = validate_gang(app, queues)
    if validation_error:
        fail_application(
            journal, app, REJECTED_REASON, f"Application {app.id} was rejected: {validation_error}"
        )
    return validation_error is not None


def _handle_gang_timeout(journal: Journal, app: Application, gang: Gang) -> None:
    if app.gang_phase is not GangPhase.GATHERING:
        release_gang(journal, app)
        return
    wait = journal.cluster.waits.get(get_gang_wait_key(app))
    seconds = get_gang_timeout(journal, gang) / SECOND
    summary = f"The gang of application {app.id} timed out after {seconds:g} s."
    if gang.hard:
        progress = wait.message if wait else format_gang_progress(app, gang)
        remediation = "Free or add capacity, reduce the gang or raise its timeout, and submit it again."
        fail_application(journal, app, TIMEOUT_REASON, f"{summary} {progress} {remediation}")
    elif app.state is ACCEPTED:
        record_transition(
            journal,
            app,
            Cause.SOFT_GANG_TIMEOUT,
            TIMEOUT_REASON,
            f"{summary} Its pods are scheduled individually.",
        )
        release_gang(journal, app)
        record_transition(journal, app, Cause.HOLDS_RELEASED)
    else:
        release_gang(journal, app)
