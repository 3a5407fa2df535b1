"""Formats the results of `why` as lines of text."""

from collections.abc import Iterator

from playhead.common.formatting import format_count, format_list
from playhead.replay.why.schema import Blocked, DryRunResult, Holder, Why


def format_explanation(explanation: Why) -> Iterator[str]:
    subject = f"Pod {explanation.namespace}/" if explanation.kind == "pod" else "Application "
    position = f"{explanation.time:%F %T}Z (event {explanation.event:,})"
    yield f"{subject}{explanation.name}: {explanation.state}, as of {position}"
    day = None
    for entry in explanation.story:
        date_text, day = "" if day == entry.time.date() else f"{entry.time:%F}", entry.time.date()
        yield f"  {date_text:<10} {entry.time:%T}  {entry.text}"
    for blocked in explanation.blocked:
        yield ""
        yield from _format_blocked(blocked, "waits", "wait")
    if explanation.earlier:
        yield ""
        yield f"{explanation.earlier_count:,} earlier of this name:"
        for other in reversed(explanation.earlier):
            yield f"  submitted {other.submitted_at:%F %T}Z; for its timeline add --at {other.until}"


def _format_blocked(blocked: Blocked, singular_verb: str, plural_verb: str) -> Iterator[str]:
    subject = f"{blocked.pod} and {blocked.pods - 1:,} like it {plural_verb}"
    if blocked.pod is None or blocked.pods == 1:
        subject = f"{blocked.pod or 'The gang'} {singular_verb}"
    yield f"{subject} ({blocked.reason}): {blocked.message}"
    for constraint in blocked.obstacles:
        if constraint.message not in blocked.message:
            yield f"  Also: {constraint.message}"
        for reservation in constraint.reservations:
            amounts = ", ".join(f"{name} {amount}" for name, amount in reservation.amounts.items())
            waits_for = format_list(reservation.waits_for) if reservation.waits_for else ""
            suffix = f", which waits for {waits_for} to finish" if waits_for else ""
            owner = f"{reservation.pod}{suffix}"
            yield f"  It would fit node {reservation.node}, but {amounts} is reserved for {owner}."
        if constraint.holders:
            nearest = ", the nearest to fitting," if constraint.subject.startswith("node ") else ""
            yield f"  The resources of {constraint.subject}{nearest} are used by:"
            yield from (f"    {_format_consumer(consumer)}" for consumer in constraint.holders)
        if constraint.other_holders:
            yield f"    and {format_count(constraint.other_holders, 'other application')}"
        for index, remediation in enumerate(constraint.remedies):
            yield f"  {'or' if index else 'To unblock it,':>14} {remediation.text}"
    if blocked.position and blocked.obstacles and (blocked.rivals or blocked.ahead):
        unnamed_count = blocked.position - 1 - len(blocked.ahead)
        suffix = f", after {', '.join(blocked.ahead)}" if blocked.ahead else ""
        suffix += f" and {unnamed_count:,} more" if unnamed_count else ""
        yield f"  Position in its queue: {blocked.position:,}{suffix}."


def _format_consumer(consumer: Holder) -> str:
    parts = [f"{name} {amount}" for name, amount in consumer.used.items()]
    parts.append(format_count(consumer.pods, "pod") if consumer.pods else "reserved for its gang")
    user = "" if consumer.user == "nobody" else f", user {consumer.user}"
    owner = f"{consumer.app} ({consumer.queue}{user})" if consumer.app else "other schedulers"
    return f"{owner}: {', '.join(parts)}"


def format_dry_run(dry_run: DryRunResult) -> Iterator[str]:
    for result in dry_run.apps:
        if not result.accepted:
            yield f"Application {result.app} would be rejected."
            yield f"  {result.message}"
            continue
        placement = f"accepted into {result.queue} (rule `{result.rule}`)" if result.queue else "held back"
        outcome = "and fits now" if result.fits else "but would wait"
        yield f"Application {result.app} would be {placement}, {outcome}."
        if result.placed:
            nodes = format_list(sorted(set(result.placed.values())))
            yield f"  {len(result.placed):,} of {format_count(result.pods, 'pod')} would run on {nodes}."
        if result.held:
            yield f"  Resources would be reserved for {format_count(result.held, 'member')} of its gang."
        for blocked in result.blocked:
            yield from (f"  {line}" for line in _format_blocked(blocked, "would wait", "would wait"))
    if dry_run.existing:
        yield f"Already in the cluster, so evaluated as is: {format_count(dry_run.existing, 'pod')}."
    if dry_run.later:
        yield f"Omitted, as they arrive later in the input: {format_count(dry_run.later, 'pod')}."
