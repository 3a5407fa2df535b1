"""Evaluates the placement rules, which select an application's queue."""

from typing import NamedTuple

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.queue import Queue
from playhead.common.regex import compile_pattern
from playhead.events.applications import Submission
from playhead.events.queues import (
    MAX_QUEUE_DEPTH,
    QUEUE_NAME,
    RECOVERY_QUEUE,
    ROOT,
    Acl,
    PlacementRule,
    RuleFilter,
)

DEFAULT_QUEUE = "root.default"
# For bound pods that no rule places, outside adoption. QUEUE_NAME excludes "~".
UNPLACED_QUEUE = "root.~unplaced"
BOUND_ONLY_QUEUES = frozenset({RECOVERY_QUEUE, UNPLACED_QUEUE})


class QueuePlacement(NamedTuple):
    queue: str
    rule: str


class PlacementError(Exception):
    """No queue accepts the application. The message gives the cause and the remediation."""


class _RuleSkipped(Exception):
    """The rule does not apply, so the next rule is evaluated."""


def place_application(cluster: Cluster, submission: Submission, adopted: bool = False) -> QueuePlacement:
    skip_reasons = []
    rules = cluster.config.rules if cluster.config else ()
    for rule in rules:
        try:
            path = _resolve_queue_path(cluster, rule, submission)
            _check_queue_usable(cluster, path, submission, rule.create)
            return QueuePlacement(path, f"{rule.name} {rule.value}".strip())
        except _RuleSkipped as skip_reason:
            if rule.name == "producer" and submission.from_producer and submission.queue:
                raise PlacementError(f"{skip_reason}. Name a leaf queue.") from None
            if rule.name != "producer":
                skip_reasons.append(f"rule {rule.name}: {skip_reason}")
    if adopted:
        raise PlacementError("no placement rule matched, and the default queue does not adopt running pods.")
    try:
        _check_queue_usable(cluster, DEFAULT_QUEUE, submission, create=False)
    except _RuleSkipped as skip_reason:
        raise PlacementError(
            f"no placement rule matched ({'; '.join([*skip_reasons, str(skip_reason)])}). "
            "Name a leaf queue that the user may submit to, or add one to the queue configuration."
        ) from None
    return QueuePlacement(DEFAULT_QUEUE, "default")


def is_in_bound_only_queue(cluster: Cluster, app: Application) -> bool:
    """Whether `app` is in the recovery or unplaced queue, in which no pod is scheduled."""
    return app.queue_path in BOUND_ONLY_QUEUES and cluster.source != "shadow"


def has_submit_access(queue: Queue, submission: Submission) -> bool:
    if queue.path == RECOVERY_QUEUE:
        return False
    for ancestor in queue.ancestors:
        if _matches_acl(ancestor.spec.submit_acl, submission) or _matches_acl(
            ancestor.spec.admin_acl, submission
        ):
            return True
    return False


def find_nearest_queue(cluster: Cluster, path: str) -> Queue:
    while path not in cluster.queues:
        path = path.rpartition(".")[0]
    return cluster.queues[path]


def _matches_acl(acl: Acl, submission: Submission) -> bool:
    return (
        acl.everyone
        or submission.user in acl.users
        or bool(acl.groups and any(group in acl.groups for group in submission.member_of))
    )


def _matches_filter(rule_filter: RuleFilter, submission: Submission) -> bool:
    users, groups = rule_filter.user_pattern, rule_filter.group_pattern
    matches = (
        not (users or groups or rule_filter.users or rule_filter.groups)
        or _matches_acl(Acl(users=rule_filter.users, groups=rule_filter.groups), submission)
        or bool(users and compile_pattern(users).search(submission.user))
        or bool(groups and any(compile_pattern(groups).search(group) for group in submission.member_of))
    )
    return matches != rule_filter.deny


def _resolve_queue_path(cluster: Cluster, rule: PlacementRule, submission: Submission) -> str:
    if rule.filter and not _matches_filter(rule.filter, submission):
        raise _RuleSkipped(f"its filter excludes user {submission.user}")
    name = _get_queue_name(cluster, rule, submission)
    if not name:
        raise _RuleSkipped(f"there is no tag {rule.value}" if rule.name == "tag" else "no queue was named")
    qualified = rule.name != "user" and name.lower().startswith("root.")
    if rule.name == "fixed":
        qualified = qualified or name.lower() == ROOT
    elif not qualified and rule.name != "producer":
        name = name.replace(".", "_dot_")
    if not all(map(QUEUE_NAME.fullmatch, name.split("."))):
        raise PlacementError(
            f"{name[:200]!r} is not a valid queue name. Use up to 64 letters, digits and _:#/@- per level."
        )
    path = (name if qualified else f"{_resolve_parent_path(cluster, rule.parent, submission)}.{name}").lower()
    if path.count(".") >= MAX_QUEUE_DEPTH:
        raise PlacementError(f"the queue is more than {MAX_QUEUE_DEPTH} levels deep. Use fewer levels.")
    if f"{path}.".startswith(f"{RECOVERY_QUEUE}."):
        raise _RuleSkipped(f"{RECOVERY_QUEUE} is reserved")
    return path


def _get_queue_name(cluster: Cluster, rule: PlacementRule, submission: Submission) -> str:
    match rule.name, rule.value.lower():
        case "provided", _:
            return submission.queue
        case "producer", _ if submission.from_producer:
            return submission.queue
        case "user", _:
            return submission.user
        case "fixed", value:
            return value
        case "tag", "namespace":
            return submission.namespace
        case "tag", "namespace.parentqueue" if submission.namespace in cluster.namespaces:
            return cluster.namespaces[submission.namespace].parent_queue
    return ""


def _resolve_parent_path(cluster: Cluster, rule: PlacementRule | None, submission: Submission) -> str:
    if rule is None:
        return ROOT
    path = _resolve_queue_path(cluster, rule, submission)
    queue = cluster.queues.get(path)
    if queue is None and not rule.create:
        raise _RuleSkipped(f"parent queue {path} does not exist")
    if queue is not None and queue.spec.leaf:
        raise PlacementError(
            f"the parent rule returned {path}, which is a leaf queue. Make it a parent queue."
        )
    return path


def _check_queue_usable(cluster: Cluster, path: str, submission: Submission, create: bool) -> None:
    queue = find_nearest_queue(cluster, path)
    exists = queue.path == path
    if not exists and not create:
        raise _RuleSkipped(f"queue {path} does not exist")
    if exists and not queue.spec.leaf:
        raise _RuleSkipped(f"queue {path} is a parent queue")
    if exists and any(ancestor.draining for ancestor in queue.ancestors):
        raise _RuleSkipped(f"queue {path} is draining")
    if not has_submit_access(queue, submission):
        raise _RuleSkipped(f"user {submission.user} may not submit to {path}")
    if not exists and (queue.spec.leaf or any(ancestor.draining for ancestor in queue.ancestors)):
        kind = "a leaf queue" if queue.spec.leaf else "draining"
        raise PlacementError(f"{path} cannot be created, because {queue.path} is {kind}. Name another queue.")
