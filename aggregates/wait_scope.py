"""Partitions the pending pods of one queue and shape into sets that share a wait reason.

Only this module formats and parses `WaitExplained.scope`. Its syntax is part of the log's format:

    gang=APP
    [user='NAME' groups=['GROUP', ...] ][app=APP |unstarted ][NAMESPACE/{'KEY': 'VALUE', ...}]
"""

import re
from collections.abc import Collection

import msgspec

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.pod_state import PENDING
from playhead.aggregates.state import ClusterState, WaitKey
from playhead.events.applications import ApplicationSubmitted
from playhead.events.gangs import GangPhase
from playhead.events.pods import PodSubmitted

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*["]"""
_STRINGS = rf"(?:(?:{_STRING})(?:[,:] )?)*"
# `app` is not quoted, so it ends at the last space before the namespace.
_SCOPE = (
    rf"(?s)gang=(?P<gang>.*)|(?:user=(?P<user>{_STRING}) groups=\[(?P<groups>{_STRINGS})\] )?"
    r"(?:app=(?P<app>.*?) (?=[^/ ]*/\{|\Z)|(?P<unstarted>unstarted ))?"
    rf"(?:(?P<namespace>[^/]*)/\{{(?P<labels>{_STRINGS})\}})?"
)


class PodScope(msgspec.Struct, frozen=True, gc=False):
    """The attributes of a pod that inter-pod rules select by."""

    namespace: str
    labels: tuple[tuple[str, str], ...]  # sorted by key


class WaitScope(msgspec.Struct, frozen=True, gc=False):
    gang: str | None = None  # the id of an application whose gang is reserving; excludes the other fields
    user: str | None = None  # set with `groups` if the queue has user limits
    groups: tuple[str, ...] = ()
    app: str | None = None  # the id of an application that has unassigned resources
    is_unstarted: bool = False  # the queue counts applications, and this one has not started
    pod: PodScope | None = None  # set if any inter-pod rule exists

    def includes_pod(
        self, app: ApplicationSubmitted, pod: PodSubmitted, *, has_started: bool, counts_applications: bool
    ) -> bool:
        """Return True if `pod` of `app` is in this scope. It needs no state, so it works for purged pods."""
        if self.gang is not None:
            return self.gang == app.app
        if self.user is not None and (self.user, self.groups) != (app.submission.user, app.submission.groups):
            return False
        if self.pod is not None and not (
            self.pod.namespace == pod.namespace and dict(self.pod.labels).items() <= pod.labels.items()
        ):
            return False
        if self.app is not None:
            return self.app == app.app
        return not has_started if self.is_unstarted else has_started or not counts_applications


def format_scope(scope: WaitScope) -> str:
    if scope.gang is not None:
        return f"gang={scope.gang}"
    text = "" if scope.user is None else f"user={scope.user!r} groups={list(scope.groups)} "
    if scope.app is not None:
        text += f"app={scope.app} "
    elif scope.is_unstarted:
        text += "unstarted "
    return text if scope.pod is None else f"{text}{scope.pod.namespace}/{dict(scope.pod.labels)}"


_EMPTY_SCOPE_TEXT = format_scope(WaitScope())


def parse_scope(text: str) -> WaitScope | None:
    """The inverse of `format_scope`. Return None if `text` is not a scope."""
    if (match := re.fullmatch(_SCOPE, text)) is None:
        return None
    strings = _parse_strings(match["labels"])
    labels = tuple(zip(strings[::2], strings[1::2], strict=False))
    return WaitScope(
        gang=match["gang"],
        user=match["user"] and _parse_strings(match["user"])[0],
        groups=_parse_strings(match["groups"]),
        app=match["app"],
        is_unstarted=match["unstarted"] is not None,
        pod=None if match["namespace"] is None else PodScope(match["namespace"], labels),
    )


def _parse_strings(text: str | None) -> tuple[str, ...]:
    """Unquote and unescape each string literal in `text`."""
    literals = re.findall(_STRING, text or "")
    return tuple(
        literal[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape") for literal in literals
    )


def get_pod_scope(keys: Collection[str], pod: Pod) -> PodScope | None:
    """`keys` are the label keys that inter-pod rules select by. Return None if there are none."""
    if not keys:
        return None
    return PodScope(pod.namespace, tuple(sorted([item for item in pod.labels.items() if item[0] in keys])))


def build_wait_key(app: Application, shape_id: int, pod_scope: PodScope | None) -> WaitKey:
    """`app` must be placed in a queue."""
    queue = app.ancestors[0]
    if pod_scope is None and not (
        queue.has_user_limits or queue.counts_applications or app.unassigned_resources
    ):
        return app.queue_path, shape_id, _EMPTY_SCOPE_TEXT
    submission = app.submitted_event.submission if queue.has_user_limits else None
    scope = WaitScope(
        user=submission.user if submission else None,
        groups=submission.groups if submission else (),
        app=app.id if app.unassigned_resources else None,
        is_unstarted=queue.counts_applications and not app.unassigned_resources and not app.has_started,
        pod=pod_scope,
    )
    return app.queue_path, shape_id, format_scope(scope)


def get_gang_wait_key(app: Application) -> WaitKey:
    return app.queue_path, 0, format_scope(WaitScope(gang=app.id))


def get_wait_key(cluster: ClusterState, pod: Pod) -> WaitKey | None:
    """Return the key in `cluster.waits` that applies to `pod`, or None if it is not pending in a queue."""
    app = pod.app
    if pod.state is not PENDING or app is None or not app.ancestors or app.has_ended:
        return None
    if app.gang_phase is GangPhase.GATHERING:
        return get_gang_wait_key(app)
    return build_wait_key(app, pod.shape.id, get_pod_scope(cluster.shapes.key_reference_counts, pod))
