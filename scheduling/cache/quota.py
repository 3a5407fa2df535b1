"""Queue, user and group limits, and the tracking of each application's usage against them."""

from collections import Counter
from enum import StrEnum

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import STARTING
from playhead.aggregates.queue import Queue
from playhead.aggregates.resources import Demand, ResourceRegistry, Vector, has_any_increase
from playhead.common.quantities import Resources
from playhead.events.applications import Submission
from playhead.events.queues import RECOVERY_QUEUE, Quota, UserLimit
from playhead.scheduling.cache.node_table import NodeTable
from playhead.scheduling.cache.wait_condition import WaitCondition


class LimitKind(StrEnum):
    """What a limit applies to."""

    QUEUE = "queue"
    USER = "user"
    GROUP = "group"
    CLUSTER = "cluster"


class ResourceLimit(WaitCondition):
    def __init__(
        self, resource_registry: ResourceRegistry, kind: LimitKind, subject: str, maximum: Resources
    ) -> None:
        self.kind = kind
        self.subject = subject  # for messages: "queue root.a", "user sue in root.a"
        self.max = maximum
        self.mask = resource_registry.build_mask(maximum)
        self.headroom: Vector = resource_registry.pack_resources(
            resource_registry.select_tracked_resources(maximum)
        )

    @property
    def reason(self) -> str:
        return "QueueLimitReached" if self.kind is LimitKind.QUEUE else "UserLimitReached"

    def get_available_vectors(self) -> list[Vector]:
        return [self.headroom]


class ClusterHeadroom(ResourceLimit):
    """The cluster's free capacity minus gangs' unassigned resources. It limits only those resources."""

    def __init__(self, resource_registry: ResourceRegistry, node_table: NodeTable) -> None:
        self.kind, self.subject, self.max, self.mask = LimitKind.CLUSTER, "the cluster", {}, 0
        self._resource_registry = resource_registry
        self._node_table = node_table
        self._by_app: dict[Application, Vector] = {}
        self.unassigned_resources: Vector = 0

    @property
    def headroom(self) -> Vector:  # type: ignore[override]
        return self._node_table.total_free - self.unassigned_resources

    def sync_application(self, app: Application) -> bool:
        """Update the unassigned resources of `app`. Return whether any of them decreased."""
        previous = self._by_app.pop(app, 0)
        if app.unassigned_resources:
            self._by_app[app] = app.unassigned_resources
        if previous != app.unassigned_resources:
            self.unassigned_resources += app.unassigned_resources - previous
            self.mask = self._resource_registry.build_mask(
                self._resource_registry.unpack_vector(self.unassigned_resources)
            )
        return previous != app.unassigned_resources and has_any_increase(app.unassigned_resources, previous)


class ApplicationCountLimit(WaitCondition):
    """Limits started applications or, with `only_starting` (stateaware), those in state Starting."""

    def __init__(self, subject: str, maximum: int, only_starting: bool = False) -> None:
        self.subject = subject
        self.max = maximum
        self.only_starting = only_starting
        self.applications: dict[Application, None] = {}

    def get_available_vectors(self) -> list[Vector] | None:
        return [] if len(self.applications) >= self.max else None


Limit = ResourceLimit | ApplicationCountLimit


class QuotaTracker:
    __slots__ = ("app", "charged", "count_limits", "has_limits", "nominated", "resource_limits")

    def __init__(self, app: Application, limits: list[Limit]) -> None:
        self.app = app
        self.resource_limits = tuple(limit for limit in limits if isinstance(limit, ResourceLimit))
        self.count_limits = tuple(limit for limit in limits if isinstance(limit, ApplicationCountLimit))
        self.has_limits = bool(limits)
        self.charged: Vector = 0
        self.nominated: Vector = 0  # quota reserved for the application while its victims terminate

    def find_exceeded_limit(self, demand: Demand, credit: Vector = 0) -> Limit | None:
        """Return the first limit that `demand` exceeds, or None. `credit` is usage about to be released."""
        for resource_limit in self.resource_limits:
            if not demand.fits_capacity(resource_limit.headroom + credit, resource_limit.mask):
                return resource_limit
        return self._find_reached_count_limit() if self.count_limits else None

    def is_within_non_preemptible_limits(self, demand: Demand, planned: Counter[ResourceLimit]) -> bool:
        """Whether `demand` passes the user, group and count limits, for which nothing is preempted."""
        return not self._find_reached_count_limit() and all(
            demand.fits_capacity(limit.headroom - planned[limit], limit.mask)
            for limit in self.resource_limits
            if limit.kind is not LimitKind.QUEUE
        )

    def _find_reached_count_limit(self) -> ApplicationCountLimit | None:
        if self.app.has_started:
            return None
        for limit in self.count_limits:
            if len(limit.applications) >= limit.max and self.app not in limit.applications:
                return limit
        return None

    def charge_usage(self) -> None:
        used = self.app.used + self.nominated
        increase, self.charged = used - self.charged, used
        for resource_limit in self.resource_limits:
            resource_limit.headroom -= increase

    def sync_usage(self) -> list[Limit]:
        """Charge the application's current usage. Return the limits whose headroom increased."""
        app = self.app
        increased: list[Limit] = (
            list(self.resource_limits)
            if self.resource_limits and has_any_increase(app.used + self.nominated, self.charged)
            else []
        )
        self.charge_usage()
        for count_limit in self.count_limits:
            about_to_start = self.nominated and not app.has_started
            if about_to_start or (app.state is STARTING if count_limit.only_starting else app.has_started):
                count_limit.applications[app] = None
            elif app in count_limit.applications:
                del count_limit.applications[app]
                increased.append(count_limit)
        return increased


class QuotaIndex:
    def __init__(self, cluster: Cluster) -> None:
        self._resource_registry = cluster.resource_registry
        self.trackers: dict[Application, QuotaTracker] = {}
        self._by_queue: dict[Queue, dict[tuple[LimitKind, str], list[Limit]]] = {}

    def get_tracker(self, app: Application) -> QuotaTracker:
        quota_tracker = self.trackers.get(app)
        if quota_tracker is None:
            limits = (
                self.find_applicable_limits(app.ancestors, app.submitted_event.submission)
                if app.ancestors
                else []
            )
            quota_tracker = self.trackers[app] = QuotaTracker(app, limits)
        return quota_tracker

    def remove_queue(self, queue: Queue) -> None:
        self._by_queue.pop(queue, None)

    def find_applicable_limits(self, ancestors: tuple[Queue, ...], submission: Submission) -> list[Limit]:
        leaf = ancestors[0]
        if leaf.path == RECOVERY_QUEUE:
            return []
        group = leaf.find_charged_group(submission) if leaf.has_user_limits else None
        limits = []
        for queue in ancestors:
            limits += self._get_or_create_limits(queue, LimitKind.QUEUE, "", queue.spec.quota)
            if rules := queue.spec.limits:
                user_rules = [rule for rule in rules if submission.user in rule.users]
                for rule in user_rules or [rule for rule in rules if "*" in rule.users]:
                    limits += self._get_or_create_limits(queue, LimitKind.USER, submission.user, rule)
                for rule in rules:
                    if group is not None and group in rule.groups:
                        limits += self._get_or_create_limits(queue, LimitKind.GROUP, group, rule)
        return limits

    def _get_or_create_limits(
        self, queue: Queue, kind: LimitKind, name: str, bounds: Quota | UserLimit
    ) -> list[Limit]:
        """Return the limits in `queue` of the user or group `name`, or those of `queue` itself."""
        by_owner = self._by_queue.setdefault(queue, {})
        limits = by_owner.get((kind, name))
        if limits is None:
            limits = by_owner[kind, name] = []
            subject = f"queue {queue.path}" if kind is LimitKind.QUEUE else f"{kind} {name} in {queue.path}"
            if bounds.max:
                limits.append(ResourceLimit(self._resource_registry, kind, subject, bounds.max))
            if bounds.max_applications:
                limits.append(ApplicationCountLimit(subject, bounds.max_applications))
            if kind is LimitKind.QUEUE and queue.spec.leaf and queue.spec.policy.order == "stateaware":
                limits.append(ApplicationCountLimit(subject, 1, only_starting=True))
        return limits
