"""Summarises the history of a pod or application as a timeline of bounded length."""

from collections import Counter
from collections.abc import Iterator
from statistics import median_low

from playhead.common.formatting import format_count, format_list, format_microseconds
from playhead.common.quantities import format_resources
from playhead.events import pods
from playhead.events.applications import ApplicationPlaced, ApplicationStateChanged, AppState, Cause
from playhead.events.gangs import GangDeclared, GangPhase, GangPhaseChanged
from playhead.events.queues import WaitExplained
from playhead.projections.history.index import HistoryEntry
from playhead.projections.views import convert_to_datetime
from playhead.replay.why.history import ApplicationHistory, HistoryReader, PodHistory
from playhead.replay.why.schema import Moment

_MAX_ENTRIES_PER_KIND = 3
_OUTCOME_TEXTS = {
    "Succeeded": "succeeded",
    "Failed": "failed",
    "Deleted": "deleted",
    "NodeLost": "lost with its node",
    "Preempted": "preempted",
}


def build_pod_timeline(reader: HistoryReader, app_history: ApplicationHistory, now: int) -> list[Moment]:
    pod, app_event = app_history.pods[0], app_history.submitted_event
    submission_entry, requests_text = pod.entries[0], format_resources(reader.get_requests(pod))
    text = f"Submitted to application {app_event.app}" if app_event else "Submitted to another scheduler"
    text += f", requesting {requests_text}." if requests_text else "."
    timeline = [_build_timeline_entry(submission_entry, "Submitted", text)]
    failure_message = "Failed."
    for entry in app_history.entries:
        if isinstance(event := entry.event, ApplicationPlaced):
            later_entry = entry if entry.event_number > submission_entry.event_number else submission_entry
            timeline.append(_describe_queue_placement(later_entry, event, "Application placed"))
        elif isinstance(event, ApplicationStateChanged) and event.reason:
            failure_message = event.message
    timeline += _describe_pod_events(pod, failure_message)
    timeline += _describe_waits(reader, app_history, pod, now, "")
    timeline += _describe_victims(app_history)
    return _sort_and_collapse(timeline)


def _describe_pod_events(pod: PodHistory, failure_message: str) -> Iterator[Moment]:
    start_entry: HistoryEntry | None = None
    for entry in pod.entries:
        wait_time = entry.time - pod.entries[0].time
        match entry.event:
            case pods.PodAllocated(node=node):
                start_entry = entry
                text = f"Allocated to node {node} {_format_delay(wait_time)}."
                yield _build_timeline_entry(entry, "Allocated", text)
            case pods.PodBound(node=node):
                is_allocated_node = start_entry and getattr(start_entry.event, "node", "") == node
                start_entry = entry
                text = (
                    f"Bound to node {node}."
                    if is_allocated_node
                    else _format_external_binding(node, wait_time)
                )
                yield _build_timeline_entry(entry, "Bound", text)
            case pods.AllocationRecalled(cause=cause):
                yield _build_timeline_entry(entry, "Recalled", f"Allocation revoked: {cause}.")
            case pods.AllocationReleased():
                start_entry = None
            case pods.PodPreempted(message=message):
                yield _build_timeline_entry(entry, "Preempted", message)
            case pods.PodFailed():
                yield _build_timeline_entry(entry, "Failed", failure_message)
            case pods.PodFinished(outcome=outcome):
                text = "Finished without being scheduled"
                if start_entry:
                    text = f"Finished after running for {format_microseconds(entry.time - start_entry.time)}"
                yield _build_timeline_entry(entry, "Finished", f"{text}: {_OUTCOME_TEXTS[outcome]}.")


def build_application_timeline(
    reader: HistoryReader, app_history: ApplicationHistory, now: int
) -> list[Moment]:
    timeline = [*_describe_lifecycle(app_history), *_describe_victims(app_history)]
    if app_history.pods:
        timeline.append(_describe_pod_submissions(reader, app_history.pods))
        timeline += _describe_allocations(app_history.pods)
        timeline += _describe_pod_outcomes(app_history.pods)
        longest_waiting_pod = max(app_history.pods, key=lambda pod: _compute_wait_time(pod, now))
        timeline += _describe_waits(reader, app_history, longest_waiting_pod, now, longest_waiting_pod.name)
    return _sort_and_collapse(timeline)


def _describe_lifecycle(app_history: ApplicationHistory) -> Iterator[Moment]:
    assert app_history.submitted_event
    submission, submission_entry = app_history.submitted_event.submission, app_history.entries[0]
    user_text = f" by {submission.user}" if submission.user != "nobody" else ""
    queue_text = f", requesting queue {submission.queue}" if submission.queue else ""
    yield _build_timeline_entry(
        submission_entry,
        "Submitted",
        f"Submitted{user_text} in namespace {submission.namespace}{queue_text}.",
    )
    reported_messages = set()
    for entry in app_history.entries:
        match event := entry.event:
            case ApplicationPlaced():
                yield _describe_queue_placement(entry, event, "Placed")
            case GangDeclared(gang=gang) if (
                member_count := sum(group.members for group in gang.groups) or gang.min_members
            ):
                yield _build_timeline_entry(
                    entry, "Gang", f"Declared a {gang.style} gang of {format_count(member_count, 'member')}."
                )
            case GangPhaseChanged(phase=GangPhase.WHOLE):
                yield _build_timeline_entry(entry, "Gang", "Resources reserved for all gang members.")
            case ApplicationStateChanged(cause=Cause.SOFT_GANG_TIMEOUT):
                text = "The Soft gang timed out; its pods are now scheduled individually."
                yield _build_timeline_entry(entry, "Gang", text)
            case ApplicationStateChanged(state=AppState.COMPLETED):
                elapsed = format_microseconds(entry.time - submission_entry.time)
                yield _build_timeline_entry(entry, "Completed", f"Completed {elapsed} after submission.")
            case ApplicationStateChanged(reason=reason, message=message) if (
                reason and message not in reported_messages
            ):
                reported_messages.add(message)
                yield _build_timeline_entry(
                    entry, "Rejected" if event.state is AppState.REJECTED else "Failed", message
                )


def _describe_pod_submissions(reader: HistoryReader, pod_histories: list[PodHistory]) -> Moment:
    first_pod, last_pod = pod_histories[0], pod_histories[-1]
    text = f"{format_count(len(pod_histories), 'pod')} submitted"
    if submission_span := last_pod.entries[0].time - first_pod.entries[0].time:
        text += f" over {format_microseconds(submission_span)}"
    if requests_text := format_resources(reader.get_requests(first_pod)):
        has_one_shape = len({pod.submitted_event.shape for pod in pod_histories}) == 1
        quantifier = "" if len(pod_histories) == 1 else "each " if has_one_shape else "the first "
        text += f", {quantifier}requesting {requests_text}"
    return _build_timeline_entry(first_pod.entries[0], "Pods", f"{text}.")


def _describe_allocations(pod_histories: list[PodHistory]) -> Iterator[Moment]:
    allocations = _find_first_entries(pod_histories, pods.PodAllocated, pods.PodBound)
    if not allocations:
        return
    nodes = sorted({getattr(entry.event, "node", "") for entry, _ in allocations})
    wait_times = [entry.time - pod.entries[0].time for entry, pod in allocations]
    wait_text = _format_delay(wait_times[0])
    if min(wait_times) != max(wait_times):
        median, maximum = map(format_microseconds, (median_low(wait_times), max(wait_times)))
        wait_text = f"after a median wait of {median} (max {maximum})"
    text = f"{format_count(len(allocations), 'pod')} allocated to {format_list(nodes)} {wait_text}."
    first_entry = min((entry for entry, _ in allocations), key=lambda entry: entry.event_number)
    yield _build_timeline_entry(first_entry, "Allocated", text)


def _describe_pod_outcomes(pod_histories: list[PodHistory]) -> Iterator[Moment]:
    for event_type, entry_kind, predicate in (
        (pods.AllocationRecalled, "Recalled", "had an allocation revoked"),
        (pods.PodPreempted, "Preempted", "preempted"),
    ):
        if affected := _find_first_entries(pod_histories, event_type):
            entry, pod = max(affected, key=lambda item: _get_sort_key(item[0]))
            cause = getattr(entry.event, "message", "") or getattr(entry.event, "cause", "")
            text = f"{format_count(len(affected), 'pod')} {predicate}, most recently {pod.name}: {cause}"
            yield _build_timeline_entry(entry, entry_kind, text)
    if end_entries := [entry for entry, _ in _find_first_entries(pod_histories, pods.PodFinished)]:
        events = (entry.event for entry in end_entries)
        outcomes = Counter(event.outcome for event in events if isinstance(event, pods.PodFinished))
        counts = (f"{count:,} {_OUTCOME_TEXTS[outcome]}" for outcome, count in outcomes.most_common())
        text = f"{format_count(len(end_entries), 'pod')} finished: {', '.join(counts)}."
        yield _build_timeline_entry(max(end_entries, key=_get_sort_key), "Finished", text)


def _find_first_entries(
    pod_histories: list[PodHistory], *event_types: type
) -> list[tuple[HistoryEntry, PodHistory]]:
    return [(entry, pod) for pod in pod_histories if (entry := pod.find_first(*event_types))]


def _get_sort_key(entry: HistoryEntry) -> tuple[int, int]:
    """Sort by time first, since a checkpoint does not store every event number."""
    return entry.time, entry.event_number


def _compute_wait_time(pod: PodHistory, now: int) -> int:
    return (end_entry.time if (end_entry := pod.wait_end_entry) else now) - pod.entries[0].time


def _describe_waits(
    reader: HistoryReader, app_history: ApplicationHistory, pod: PodHistory, now: int, name: str
) -> Iterator[Moment]:
    """Yield an entry for each wait reason of `pod`, with its total duration and latest message."""
    submission_entry, total_wait = pod.entries[0], _compute_wait_time(pod, now)
    if total_wait <= 0:
        return
    explained = [
        (entry, entry.event)
        for entry in reader.find_wait_entries(app_history, pod)
        if isinstance(entry.event, WaitExplained)
    ]
    end_times = [*(entry.time for entry, _ in explained[1:]), submission_entry.time + total_wait]
    reasons: dict[str, tuple[HistoryEntry, int, str]] = {}
    start_time, current_reason = submission_entry.time, ""
    for (entry, event), end_time in zip(explained, end_times, strict=False):
        current_reason = event.reason
        first_entry, elapsed, _ = reasons.get(current_reason, (entry, 0, ""))
        reasons[current_reason] = first_entry, elapsed + end_time - start_time, event.message
        start_time = end_time
    for reason, (entry, elapsed, message) in reasons.items():
        is_ongoing = reason == current_reason and not pod.wait_end_entry
        text = f"{_format_pending_time(name, elapsed, is_ongoing)} ({reason}): {message}"
        yield _build_timeline_entry(entry, "Waited", text)
    if not reasons and not pod.wait_end_entry:
        text = f"{_format_pending_time(name, total_wait, is_ongoing=True)}."
        yield _build_timeline_entry(submission_entry, "Waited", text)


def _format_pending_time(pod_name: str, elapsed: int, is_ongoing: bool) -> str:
    verb = "has been" if is_ongoing else "was"
    prefix = f"{pod_name} {verb}" if pod_name else verb.capitalize()
    return f"{prefix} pending for {format_microseconds(elapsed)}"


def _format_delay(wait_time: int) -> str:
    return f"after {format_microseconds(wait_time)}" if wait_time else "immediately"


def _describe_victims(app_history: ApplicationHistory) -> Iterator[Moment]:
    if app_history.victims:
        text = f"Preempted {format_count(len(app_history.victims), 'pod')} to free resources."
        yield _build_timeline_entry(app_history.victims[0], "Preempting", text)


def _format_external_binding(node: str, wait_time: int) -> str:
    delay_text = f" {_format_delay(wait_time)}" if wait_time else ""
    return f"Bound to node {node}{delay_text}, not by Playhead."


def _describe_queue_placement(entry: HistoryEntry, event: ApplicationPlaced, prefix: str) -> Moment:
    rule_text = {
        "default": "because no placement rule matched",
        "recovery": "because it was already running and no placement rule accepted it",
        "producer": "as its producer requested",
    }.get(event.rule, f"by placement rule `{event.rule}`")
    rule, _, explanation = event.rule.partition(" ")
    if rule in ("recovery", "unplaced") and explanation:  # the rejection message, in parentheses
        rule_text = explanation
    return _build_timeline_entry(entry, "Placed", f"{prefix} in queue {event.queue} {rule_text}.")


def _build_timeline_entry(entry: HistoryEntry, kind: str, text: str) -> Moment:
    return Moment(entry.event_number, convert_to_datetime(entry.time), kind, text)


def _sort_and_collapse(timeline: list[Moment]) -> list[Moment]:
    """Sort by time. Of a kind with too many entries, keep the first ones and the last."""
    timeline.sort(key=lambda item: (item.time, item.event))
    totals, occurrences, collapsed = Counter(item.kind for item in timeline), Counter[str](), []
    for item in timeline:
        occurrences[item.kind] += 1
        total = totals[item.kind]
        if total <= _MAX_ENTRIES_PER_KIND or occurrences[item.kind] < _MAX_ENTRIES_PER_KIND:
            collapsed.append(item)
        elif occurrences[item.kind] == total:
            collapsed.append(
                Moment(item.event, item.time, item.kind, f"{item.text} (Last of {total:,} occurrences.)")
            )
    return collapsed
