"""Selects the application that a pod or a declaration joins, which decides who is charged for it."""

from playhead.aggregates.application import Application
from playhead.aggregates.lifecycle import FINAL_STATES, NEW
from playhead.events.applications import (
    ApplicationSubmitted,
    ApplicationWithdrawn,
    Submission,
    generate_application_id,
)
from playhead.events.gangs import Gang
from playhead.events.pods import Owner
from playhead.events.queues import RECOVERY_QUEUE
from playhead.inputs.application_ids import (
    BOUND_SUFFIX,
    PENDING_SUFFIX,
    derive_submitter_id,
    get_submitter_key,
    strip_derived_suffixes,
)
from playhead.inputs.observations import PodObserved
from playhead.scheduling.applications.admission import admit_application, find_queue
from playhead.scheduling.applications.lifecycle import advance_application
from playhead.scheduling.applications.placement_rules import BOUND_ONLY_QUEUES, is_in_bound_only_queue
from playhead.scheduling.ingest.application_limit import is_application_limit_reached
from playhead.scheduling.journal import Journal


def join_pod_application(
    journal: Journal, requested_id: str, pod: PodObserved
) -> tuple[Application, Gang | None]:
    """Return the application of `pod`, submitted if necessary, and the gang that `pod` declares there."""
    apps, submission = journal.cluster.apps, pod.submission
    # The two common cases, in which none of the rules below changes the id or the application.
    if pod.node is None and "~" not in requested_id:
        app = apps.get(requested_id)
        if app is None:
            if (
                f"{requested_id}@{submission.namespace}" not in apps
                and requested_id + PENDING_SUFFIX not in apps
                and requested_id != generate_application_id(submission.namespace)
            ):
                journal.record_event(ApplicationSubmitted(requested_id, submission, pod.owner))
                return apps[requested_id], pod.gang
        elif (
            app.pods
            and (not app.used if app.state is NEW else app.state not in FINAL_STATES)
            and app.queue_path not in BOUND_ONLY_QUEUES
            and (app.submitted_event.submission is submission or _has_same_scope(app, submission))
        ):
            return app, pod.gang
    app_id = scoped_id = _resolve_scoped_id(journal, requested_id, pod.submission)
    if journal.cluster.source != "shadow":  # a shadow enforces no quota
        resolve_id = _resolve_pending_pod_id if pod.node is None else _resolve_bound_pod_id
        app_id = resolve_id(journal, scoped_id, pod.submission)
    # The gang's other members are in another application, so it could never be satisfied in this one.
    gang = pod.gang if app_id == scoped_id else None
    return _get_or_submit_application(journal, app_id, pod.submission, pod.owner), gang


def join_declared_application(journal: Journal, requested_id: str, submission: Submission) -> Application:
    app_id = _resolve_scoped_id(journal, requested_id, submission)
    return _get_or_submit_application(journal, app_id, submission, None)


def withdraw_application(journal: Journal, app: Application) -> None:
    # Also recorded for an ended PodGroup, so that one recreated with its name is a new application.
    if not app.withdrawn and not (app.has_ended and app.submitted_event.submission.from_producer):
        journal.record_event(ApplicationWithdrawn(app.id))
        if not app.has_ended:
            journal.changed_apps[app] = None


def _get_or_submit_application(
    journal: Journal, app_id: str, submission: Submission, owner: Owner | None
) -> Application:
    app = _find_live_application(journal, app_id)
    if app is not None and _was_declared_for_another_user(app, submission):
        _admit_if_new(journal, app)
        _complete_application(journal, app)
    if app is None or app.has_ended:
        journal.record_event(ApplicationSubmitted(app_id, submission, owner))
        app = journal.cluster.apps[app_id]
    return app


def _resolve_scoped_id(journal: Journal, requested_id: str, submission: Submission) -> str:
    """Return `requested_id`, or an id derived from it if it belongs to another submitter."""
    app_id = strip_derived_suffixes(requested_id)
    app = _find_live_application(journal, app_id)
    if app is not None and _has_same_scope(app, submission):
        return app_id
    # A derived application keeps its pods after the one that had `app_id` has ended.
    if app_id == generate_application_id(submission.namespace):
        derived_id = derive_submitter_id(app_id, get_submitter_key(submission))
        return derived_id if app or _find_live_application(journal, derived_id) else app_id
    suffix = f"@{submission.namespace}"
    derived = _find_live_application(journal, app_id + suffix)
    if derived is not None and _has_same_scope(derived, submission):
        return derived.id
    while app is not None and not _has_same_scope(app, submission):
        _admit_if_new(journal, app)
        if app.has_ended or _has_same_user_and_queue(journal, app, submission):
            break
        app_id += suffix
        app = _find_live_application(journal, app_id)
    return app_id


def _resolve_pending_pod_id(journal: Journal, app_id: str, submission: Submission) -> str:
    """Return the application id for a pending pod, which never joins the recovery or unplaced queue."""
    app = _find_live_application(journal, app_id)
    if app is None:
        derived = _find_live_application(journal, app_id + PENDING_SUFFIX)
        if derived is None or not derived.pods or not _has_same_scope(derived, submission):
            return app_id
        app = derived
    while True:
        if app.used:
            _admit_if_new(journal, app)
        if not is_in_bound_only_queue(journal.cluster, app):
            return app.id
        if not app.pods:
            _complete_application(journal, app)
            return app.id
        app_id, app = _find_derived_application(journal, app.id, PENDING_SUFFIX, submission)
        if app is None:
            return app_id


def _resolve_bound_pod_id(journal: Journal, app_id: str, submission: Submission) -> str:
    """Return the application id for a bound pod, which must not let pending pods bypass a quota or ACL."""
    app = _find_live_application(journal, app_id)
    if not journal.adopting:
        is_recovered = app is not None and app.queue_path == RECOVERY_QUEUE
        if is_recovered or is_application_limit_reached(journal, app, submission):
            return _resolve_bound_only_id(journal, app_id, submission)
    if app is not None and app.state is NEW and app.pending_pod_count:
        if find_queue(journal.cluster, app.submitted_event.submission, adopted=journal.adopting) is None:
            return _resolve_bound_only_id(journal, app_id, submission)
        # A later observation could change its queue.
        admit_application(journal, app, has_bound_pod=True)
    return app_id


def _resolve_bound_only_id(journal: Journal, app_id: str, submission: Submission) -> str:
    app_id, app = _find_derived_application(journal, app_id, BOUND_SUFFIX, submission)
    while app is not None and app.queue_path == RECOVERY_QUEUE and not journal.adopting:
        app_id, app = _find_derived_application(journal, app_id, BOUND_SUFFIX, submission)
    return app_id


def _find_derived_application(
    journal: Journal, app_id: str, suffix: str, submission: Submission
) -> tuple[str, Application | None]:
    """Append `suffix` to `app_id` until the id is unused or its application is in the submitter's scope."""
    while True:
        app_id += suffix
        app = _find_live_application(journal, app_id)
        if app is None or _has_same_scope(app, submission):
            return app_id, app


def _find_live_application(journal: Journal, app_id: str) -> Application | None:
    app = journal.cluster.apps.get(app_id)
    if app is None:
        return None
    if app.withdrawn and not app.pods:
        advance_application(journal, app)  # complete it first, even if it was withdrawn in this cycle
    return None if app.has_ended else app


def _has_same_scope(app: Application, submission: Submission) -> bool:
    """Whether the namespaces are equal and, for a generated application, the users and requested queues."""
    original = app.submitted_event.submission
    if original.namespace != submission.namespace:
        return False
    if original.user == submission.user and original.queue == submission.queue:
        return True
    return strip_derived_suffixes(app.id) != generate_application_id(original.namespace)


def _has_same_user_and_queue(journal: Journal, app: Application, submission: Submission) -> bool:
    same_user = app.submitted_event.submission.user == submission.user
    return same_user and find_queue(journal.cluster, submission) == app.queue_path


def _admit_if_new(journal: Journal, app: Application) -> None:
    if app.state is NEW:
        admit_application(journal, app)


def _complete_application(journal: Journal, app: Application) -> None:
    """End `app`, which has no pods, so that its id can be used again."""
    withdraw_application(journal, app)
    advance_application(journal, app)


def _was_declared_for_another_user(app: Application, submission: Submission) -> bool:
    """Whether to admit `app` again with its first pod's `submission`, since a PodGroup names no user."""
    return (
        not app.submitted_pod_count
        and not submission.from_producer
        and submission != app.submitted_event.submission
    )
