"""The indexes that a leader derives from the cluster state. None is stored."""

from playhead.aggregates.application import Application, Placeholder, Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import NEW
from playhead.aggregates.pod_state import PENDING
from playhead.aggregates.resources import Demand, Vector, clamp_negative_amounts
from playhead.events.gangs import GangPhase
from playhead.events.pods import PodAllocated
from playhead.scheduling.cache.foreign_usage import ForeignUsage
from playhead.scheduling.cache.node_sets import NodeSetCache
from playhead.scheduling.cache.node_table import NodeInfo, NodeTable
from playhead.scheduling.cache.quota import ClusterHeadroom, Limit, QuotaIndex, QuotaTracker
from playhead.scheduling.journal import Journal
from playhead.scheduling.plugins.node_filter import NodeFilter, build_placeholder_member, build_pod_member
from playhead.scheduling.queue.scheduling_queue import SchedulingQueue
from playhead.scheduling.reservations.index import ReservationIndex
from playhead.scheduling.reservations.nominations import NominationIndex
from playhead.scheduling.timers import Timers


def get_index_signature(cluster: Cluster) -> object:
    """Return a value that changes when the indexes must be rebuilt."""
    shapes = cluster.shapes
    return (
        bool(shapes.key_reference_counts),
        shapes.has_inter_pod_rules,
        shapes.has_claims,
        cluster.resource_registry.generation,
    )


class Indexes:
    """Each `sync_*` method compares with the cluster state, so it is idempotent."""

    def __init__(self, journal: Journal) -> None:
        cluster = self.cluster = journal.cluster
        self.journal = journal
        self.nodes = NodeTable(cluster)
        self.foreign_usage = ForeignUsage(self.nodes)
        self.node_sets = NodeSetCache(self.nodes)
        self.node_filter = NodeFilter(cluster, self.node_sets)
        self._counted_placeholders: dict[Application, dict[int, Placeholder]] = {}
        self.quotas = QuotaIndex(cluster)
        self.cluster_headroom = ClusterHeadroom(cluster.resource_registry, self.nodes)
        self.reservations = ReservationIndex(
            journal, self.nodes, self.node_filter, self.quotas, self._notify_capacity_increased
        )
        self.nominations = NominationIndex(cluster, self.nodes, self.node_filter)
        self.recheck_reservations = True
        self.capacity_generation = 0  # incremented whenever capacity may have increased
        self.signature = get_index_signature(cluster)
        self.scheduling_queue = SchedulingQueue(cluster, self.node_sets, self.quotas)
        self.timers: Timers[Application | Pod] = Timers()
        self._capacity = cluster.capacity
        self._notified_version = -1
        journal.changed_storage = {}
        journal.changed_nodes.update(dict.fromkeys(cluster.nodes))
        journal.changed_apps = {app: None for app in cluster.all_apps.values() if not app.is_terminated}
        journal.changed_pods = {pod: None for pod in cluster.pods.values() if pod.state is PENDING}

    def record_allocation(self, pod: Pod, node_info: NodeInfo) -> None:
        """Record the allocation of `pod` to `node_info`, and the assignment of its claims."""
        claims = (
            self.node_filter.volume_filter.assign_claims(pod.id, build_pod_member(pod), node_info)
            if pod.shape.spec.claims
            else ()
        )
        self.journal.record_event(PodAllocated(pod.id, node_info.name))
        for assignment in claims:
            self.journal.record_event(assignment)
        self.nodes.update_node(node_info)
        if self.node_filter.has_dynamic_filters:
            self.node_filter.sync_pod(pod)

    def sync_nodes(self, node_names: list[str]) -> None:
        self.nodes.sync_nodes(node_names)
        self.foreign_usage.invalidate_nodes(node_names)
        if self.cluster.nominations or self.nominations.nodes:
            self.nominations.sync_nominations()
        self.reservations.activate_on_nodes(node_names)
        if self._capacity != self.cluster.capacity:
            self._capacity = self.cluster.capacity
            self.scheduling_queue.update_scales()

    def sync_app(self, app: Application) -> None:
        scheduling_queue = self.scheduling_queue
        self.sync_placeholders(app)
        if app.state is NEW:
            return
        quota_tracker = self.quotas.get_tracker(app)
        if quota_tracker.has_limits and (increased := quota_tracker.sync_usage()):
            self._notify_capacity_increased(increased)
        if app.gang is not None and self.cluster_headroom.sync_application(app):
            self._notify_capacity_increased([self.cluster_headroom])
            if self.reservations.by_pod:  # an unschedulable class does not count its own reservation as free
                self.recheck_reservations = True
        if queue := self.cluster.queues.get(app.queue_path):
            scheduling_queue.on_usage_changed(app, queue)
        if app.has_ended:
            scheduling_queue.remove_app(app)
            if not app.pods:
                del self.quotas.trackers[app]
        elif scheduling_queue.has_stale_scope(app):
            self.reindex_application(app)
        deadline = app.deadline if app.deadline > self.cluster.now else None
        if app.gang_deadline > self.cluster.now and (deadline is None or app.gang_deadline < deadline):
            deadline = app.gang_deadline
        self.timers.replace_timer(deadline, app)

    def _notify_capacity_increased(self, limits: list[Limit]) -> None:
        self.scheduling_queue.notify_capacity_increased(limits)
        self.capacity_generation += 1

    def find_exceeded_limit(
        self, quota_tracker: QuotaTracker, demand: Demand, credit: Vector = 0, tentative: Vector = 0
    ) -> Limit | None:
        """Return the first limit that `demand` exceeds, or None.

        `credit` is about to be released. `tentative` is placed in the node table but not yet charged.
        """
        cluster_headroom = self.cluster_headroom
        limit = (
            quota_tracker.find_exceeded_limit(demand, credit - tentative)
            if quota_tracker.has_limits
            else None
        )
        return limit or (
            cluster_headroom
            if cluster_headroom.mask
            and not demand.fits_capacity(cluster_headroom.headroom + credit, cluster_headroom.mask)
            else None
        )

    def compute_net_demand(self, pod: Pod) -> Demand:
        """Return the requests of `pod` minus its gang's unassigned resources."""
        if pod.app is None or not pod.app.unassigned_resources:
            return pod.shape
        resource_registry = self.cluster.resource_registry
        return Demand(
            resource_registry,
            resource_registry.unpack_vector(
                clamp_negative_amounts(pod.shape.vector - pod.app.unassigned_resources)
            ),
        )

    def sync_placeholders(self, app: Application) -> None:
        if self.node_filter.has_inter_pod_rules:
            counted = self._counted_placeholders.pop(app, {})
            for event_number, placeholder in counted.items():
                if event_number not in app.placeholders:
                    self.node_filter.pod_counts.remove_member(placeholder)
            for event_number, placeholder in app.placeholders.items():
                if event_number not in counted:
                    self.node_filter.pod_counts.put_member(
                        placeholder, build_placeholder_member(placeholder), placeholder.node
                    )
            if app.placeholders:
                self._counted_placeholders[app] = dict(app.placeholders)

    def sync_pod(self, pod: Pod) -> None:
        self.scheduling_queue.remove_pod(pod)
        if self.reservations.by_pod or self.cluster.reservations:
            self.reservations.sync_pod(pod.id)
        app = pod.app
        if pod.state is not PENDING or app is None or app.has_ended or app.gang_phase is GangPhase.GATHERING:
            return
        if not app.ancestors:  # not placed until its PodGroup exists
            return
        if pod.retry_at > self.cluster.now:
            self.timers.set_timer(pod.retry_at, pod)
        else:
            self.scheduling_queue.add_pod(pod, app)

    @property
    def has_pending_changes(self) -> bool:
        """Whether there are changes that the unschedulable classes have not been notified of."""
        changed = self.nodes.freed or self.node_filter.has_pending_changes or self.recheck_reservations
        return bool(changed) or self._notified_version != self.nodes.version

    def requeue_unschedulable(self) -> None:
        self._notified_version, self.recheck_reservations = self.nodes.version, False
        self._notify_capacity_increased([self.cluster_headroom])
        if self.node_filter.has_dynamic_filters:
            self.scheduling_queue.notify_capacity_increased(
                self.node_filter.take_changed_conditions(list(self.scheduling_queue.unschedulable_sets))
            )
        if self.nominations.nodes:
            self._requeue_above_nominations()
        self.scheduling_queue.notify_freed_nodes()

    def _requeue_above_nominations(self) -> None:
        """Requeue the classes that outrank a nomination on a freed node: they may use its capacity."""
        freed = (
            nomination for nomination, node in self.nominations.nodes.items() if node in self.nodes.freed
        )
        if (
            priority := min((nomination.shape.spec.priority for nomination in freed), default=None)
        ) is not None:
            self.scheduling_queue.requeue_higher_priorities(priority)

    def reindex_application(self, app: Application) -> None:
        self.scheduling_queue.remove_app(app)
        for pod in app.pods.values():
            if pod.state is PENDING:
                self.sync_pod(pod)
