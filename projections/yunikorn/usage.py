"""The usage of each user and group, as YuniKorn's REST API shows it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.queue import Queue
from playhead.events.queues import UserLimit
from playhead.projections.yunikorn.values import (
    Json,
    convert_resource_names,
    omit_empty_fields,
    render_amounts,
)


@dataclass
class Tracker:
    """One user's or group's started applications, and the queues with a limit that names it."""

    apps: list[Application] = field(default_factory=list)
    limited_queues: list[Queue] = field(default_factory=list)


def build_user_trackers(cluster: Cluster) -> dict[str, Tracker]:
    """The wildcard is a default for each user, and has no tracker."""
    return _build_trackers(
        cluster,
        lambda app: app.submitted_event.submission.user,
        lambda limit: (u for u in limit.users if u != "*"),
    )


def build_group_trackers(cluster: Cluster) -> dict[str, Tracker]:
    """Only a group that some limit names is tracked."""
    return _build_trackers(cluster, _find_charged_group, lambda limit: limit.groups)


def render_user_usage(cluster: Cluster, user: str, tracker: Tracker) -> Json:
    def find_limit(limits: Sequence[UserLimit]) -> UserLimit | None:
        return next((limit for name in (user, "*") for limit in limits if name in limit.users), None)

    groups = {app.id: group for app in tracker.apps if (group := _find_charged_group(app))}
    return {
        "userName": user,
        **omit_empty_fields(groups=groups, queues=_render_queue_usage(cluster, tracker, find_limit)),
    }


def render_group_usage(cluster: Cluster, group: str, tracker: Tracker) -> Json:
    def find_limit(limits: Sequence[UserLimit]) -> UserLimit | None:
        return next((limit for limit in limits if group in limit.groups), None)

    running = [app.id for app in tracker.apps]
    return {
        "groupName": group,
        **omit_empty_fields(applications=running, queues=_render_queue_usage(cluster, tracker, find_limit)),
    }


def _find_charged_group(app: Application) -> str | None:
    has_user_limits = app.ancestors and app.ancestors[0].has_user_limits
    return app.ancestors[0].find_charged_group(app.submitted_event.submission) if has_user_limits else None


def _build_trackers(
    cluster: Cluster,
    get_name: Callable[[Application], str | None],
    get_limit_names: Callable[[UserLimit], Iterable[str]],
) -> dict[str, Tracker]:
    trackers: dict[str, Tracker] = defaultdict(Tracker)
    for app in cluster.all_apps.values():
        if app.ancestors and (app.used or app.has_started) and (name := get_name(app)) is not None:
            trackers[name].apps.append(app)
    for queue in cluster.queues.values():
        for limit in queue.spec.limits:
            for name in get_limit_names(limit):
                trackers[name].limited_queues.append(queue)
    return dict(trackers)


def _render_queue_usage(
    cluster: Cluster, tracker: Tracker, find_limit: Callable[[Sequence[UserLimit]], UserLimit | None]
) -> Json:
    apps_by_queue: dict[Queue, list[Application]] = defaultdict(list)
    apps_by_queue.update((ancestor, []) for queue in tracker.limited_queues for ancestor in queue.ancestors)
    for app in tracker.apps:
        for queue in app.ancestors:
            apps_by_queue[queue].append(app)

    def render_subtree(queue: Queue) -> Json:
        limit, queue_apps = find_limit(queue.spec.limits), apps_by_queue[queue]
        return omit_empty_fields(
            queuePath=queue.path,
            resourceUsage=render_amounts(cluster, sum(app.used for app in queue_apps)),
            runningApplications=[app.id for app in queue_apps],
            maxResources=limit and convert_resource_names(limit.max),
            maxApplications=limit and limit.max_applications,
            children=[render_subtree(child) for child in queue.children.values() if child in apps_by_queue],
        )

    return render_subtree(cluster.queues.root)
