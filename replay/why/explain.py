"""Resolves a name to a pod or application, and builds its timeline and diagnosis."""

from contextlib import ExitStack
from difflib import get_close_matches
from itertools import pairwise

from playhead.aggregates.application import Application
from playhead.aggregates.checkpoint import capture_checkpoint
from playhead.aggregates.cluster import Cluster, restore_cluster
from playhead.aggregates.lifecycle import NEW
from playhead.aggregates.pod_state import PENDING
from playhead.eventlog.log import Log
from playhead.events.applications import ApplicationStateChanged, ApplicationSubmitted
from playhead.events.gangs import GangPhase
from playhead.events.pods import PodFailed, PodFinished, PodSubmitted
from playhead.projections.history.index import History, HistoryEntry
from playhead.projections.views import convert_to_datetime
from playhead.replay.log_position import NOW, advance_to_commit_end, resolve_timestamp
from playhead.replay.why.history import HistoryReader, PodHistory
from playhead.replay.why.schema import Blocked, Earlier, SubjectKind, Unresolved, Why
from playhead.replay.why.timeline import build_application_timeline, build_pod_timeline

_MAX_CANDIDATES = 10
_MAX_EARLIER_SUBMISSIONS = 5
_MAX_FUZZY_MATCH_NAMES = 5000


def explain_object(
    cluster: Cluster,
    log: Log,
    name: str,
    *,
    kind: SubjectKind | None = None,
    now: int = 0,
    history: History | None = None,
    private: bool = False,
) -> Why:
    """Explain `name` as of `cluster`, with wait times up to `now`. Raise Unresolved unless it has one match.

    If `private` is True, `cluster` may be mutated, which avoids a copy when a pod is pending.
    """
    with ExitStack() as stack:
        reader = HistoryReader((history or stack.enter_context(History(log))).update_index(), cluster)
        submissions, owned_pod_ids = _resolve_name(cluster, reader, name.strip(), kind)
        now = max(min(now, resolve_timestamp(log, NOW)), cluster.now)  # cap wait times
        earlier = [
            Earlier(previous.event_number, convert_to_datetime(previous.time), following.event_number - 1)
            for previous, following in pairwise(submissions)
        ]
        subject = submissions[-1]
        if isinstance(event := subject.event, PodSubmitted):
            object_history = reader.read_pod_history(subject)
            timeline, kind = build_pod_timeline(reader, object_history, now), "pod"
            names = event.pod, event.name or event.pod, event.namespace, event.app
            state = _get_pod_state(cluster, object_history.pods[0])
        else:
            assert isinstance(event, ApplicationSubmitted)
            object_history = reader.read_application_history(subject)
            if owned_pod_ids:
                object_history.pods = [
                    pod for pod in object_history.pods if pod.submitted_event.pod in owned_pod_ids
                ]
            timeline, kind = build_application_timeline(reader, object_history, now), "app"
            names = event.app, event.app, event.submission.namespace, event.app
            states = [
                entry.event.state
                for entry in object_history.entries
                if isinstance(entry.event, ApplicationStateChanged)
            ]
            state = (states or [NEW])[-1].value
    blocked = []
    if _find_pending_application(cluster, subject):
        committed_state = advance_to_commit_end(log, cluster)
        blocked = _diagnose_subject(
            committed_state if private or committed_state is not cluster else copy_cluster(cluster),
            subject,
            owned_pod_ids,
        )
    status_fields = object_history.queue or None, state, reader.last_event, convert_to_datetime(now)
    return Why(
        kind, *names, *status_fields, timeline, blocked, earlier[-_MAX_EARLIER_SUBMISSIONS:], len(earlier)
    )


def copy_cluster(cluster: Cluster) -> Cluster:
    return restore_cluster(capture_checkpoint(cluster), cluster.version, cluster.epoch)


def _get_pod_state(cluster: Cluster, pod_history: PodHistory) -> str:
    if pod_history.find_first(PodFailed):
        return "Failed"
    if (end := pod_history.find_first(PodFinished)) and isinstance(end.event, PodFinished):
        return end.event.outcome
    return cluster.pods[pod_history.submitted_event.pod].state.value


def _find_pending_application(cluster: Cluster, subject: HistoryEntry) -> Application | None:
    """Return the application of `subject` if `subject` is pending, otherwise None."""
    if isinstance(subject.event, PodSubmitted):
        pod = cluster.pods.get(subject.event.pod)
        app = pod.app if pod and pod.event_number == subject.event_number and pod.state is PENDING else None
    else:
        app = cluster.all_apps.get(subject.event_number)
        app = app if app and (app.pending_pod_count or app.gang_phase is GangPhase.GATHERING) else None
    return app if app and not app.has_ended else None


def _diagnose_subject(cluster: Cluster, subject: HistoryEntry, owned_pod_ids: set[str]) -> list[Blocked]:
    from playhead.replay.why.diagnosis import Diagnoser  # lazy: imports numpy and the scheduler

    if (app := _find_pending_application(cluster, subject)) is None:
        return []
    selected_pods = [cluster.pods[subject.event.pod]] if isinstance(subject.event, PodSubmitted) else None
    if owned_pod_ids and not (selected_pods := [pod for pod in app.pods.values() if pod.id in owned_pod_ids]):
        return []
    return Diagnoser(cluster).diagnose_application(app, selected_pods)


def _resolve_name(
    cluster: Cluster, reader: HistoryReader, name: str, kind: SubjectKind | None
) -> tuple[list[HistoryEntry], set[str]]:
    """Return the submissions of the object `name`, oldest first, and its pod ids if it is a controller."""
    submissions, prefix = _find_submissions_by_name(reader, name, kind), name.partition("/")
    if not submissions and kind is None and (owned_entries := reader.find_owned_pods(name)):
        return _resolve_controller(reader, name, owned_entries)
    if not submissions and prefix[0] in ("app", "pod") and prefix[2]:
        name, kind = prefix[2], "app" if prefix[0] == "app" else "pod"
        submissions = _find_submissions_by_name(reader, name, kind)
    if not submissions:
        kind_text = {"app": "application", "pod": "pod", None: "pod or application"}[kind]
        similar_names = _find_similar_names(cluster, name)
        range_start = (
            f" from event {reader.initial_state.position:,}, where the pruned log begins,"
            if reader.initial_state.source
            else ""
        )
        message = f"no {kind_text} named {name!r}{range_start} up to event {reader.last_event:,}"
        raise Unresolved(message + ("; similar names:" if similar_names else ""), similar_names)
    apps = [label for label in submissions if label.startswith("app/")]
    owners = {
        f"app/{entry.event.app}"
        for entries in submissions.values()
        for entry in entries
        if hasattr(entry.event, "app")
    }
    if len(submissions) == 2 and len(apps) == 1 and owners == set(apps):
        # The pod has the name of its application, whose timeline includes the pod's.
        return submissions[apps[0]], set()
    if len(submissions) > 1:
        raise Unresolved(
            f"{name!r} is ambiguous; it matches {len(submissions):,} objects:",
            sorted(submissions)[:_MAX_CANDIDATES],
        )
    return next(iter(submissions.values())), set()


def _resolve_controller(
    reader: HistoryReader, name: str, owned_entries: list[HistoryEntry]
) -> tuple[list[HistoryEntry], set[str]]:
    """A controller with one pod resolves to that pod, and any other to its latest pod's application."""
    events = [entry.event for entry in owned_entries if isinstance(entry.event, PodSubmitted)]
    labels = sorted({f"{e.owner.kind.lower()}/{e.namespace}/{e.owner.name}" for e in events if e.owner})
    if len(labels) > 1:
        raise Unresolved(
            f"{name!r} is ambiguous; it matches {len(labels):,} controllers:", labels[:_MAX_CANDIDATES]
        )
    if len(owned_entries) > 1 and (app_history := reader.read_pod_history(owned_entries[-1])).submitted_event:
        return app_history.entries[:1], {event.pod for event in events}
    return owned_entries[-1:], set()


def _find_submissions_by_name(
    reader: HistoryReader, name: str, kind: SubjectKind | None
) -> dict[str, list[HistoryEntry]]:
    submissions: dict[str, list[HistoryEntry]] = {}
    if not name:
        return submissions
    for entry in reader.find_submissions_by_name(name):
        if isinstance(event := entry.event, PodSubmitted) and kind != "app":
            submissions.setdefault(f"pod/{event.namespace}/{event.name or event.pod}", []).append(entry)
        elif isinstance(event, ApplicationSubmitted) and kind != "pod":
            submissions.setdefault(f"app/{event.app}", []).append(entry)
    return submissions


def _find_similar_names(cluster: Cluster, name: str) -> list[str]:
    pods = (*cluster.ended_pods, *cluster.pods.values())
    names = list(dict.fromkeys([*cluster.apps, *(pod.name for pod in pods)]))
    query = name.rpartition("/")[2].lower()[:253]
    substring_matches = [candidate for candidate in names if query and query in candidate.lower()]
    return substring_matches[:_MAX_CANDIDATES] or get_close_matches(query, names[:_MAX_FUZZY_MATCH_NAMES])
