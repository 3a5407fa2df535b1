"""One term as leader of a Kubernetes cluster. It does no I/O and reads no clock.

The caller repeats `run_cycle`, an append and `on_commits_stored`. At any time, even during the append, it may
update the informers and call `take_writes` and `handle_response`. If an append fails, the term is discarded.
"""

from collections.abc import Collection, Iterable, Sequence

from playhead.events.cluster import Source
from playhead.events.commit import Commit
from playhead.inputs.observations import Observation
from playhead.kube.api.operations import (
    BindVolume,
    NamespacedName,
    PausePodWrite,
    UpdatePodGroupStatus,
    Write,
    WriteResponse,
)
from playhead.kube.api.placeholder_manifest import convert_pause_pod
from playhead.kube.controllers.bound_pause_pods import BoundPausePodController
from playhead.kube.controllers.pause_pod_reconciler import MAX_IN_FLIGHT
from playhead.kube.controllers.placeholder_pods import PausePodController
from playhead.kube.controllers.pod_group_status import PodGroupStatusController
from playhead.kube.controllers.pod_status import PodStatusController
from playhead.kube.controllers.volume_binding import VolumeBindingController
from playhead.kube.informers.core import InformerSet
from playhead.scheduling.scheduler import Scheduler, check_source


class LeaderTerm:
    """Passes observations to the scheduler's cycles."""

    source: Source

    def __init__(
        self, scheduler: Scheduler, informers: InformerSet, initial_observations: Sequence[Observation]
    ) -> None:
        """The commit that starts the term of `scheduler` must already be stored."""
        informers.begin_term()
        self._scheduler = scheduler
        self._informers = informers
        self._queued_observations = list(initial_observations)

    def enqueue_observations(self, observations: Iterable[Observation]) -> None:
        """Queue `observations` for the next cycle, before those of the informers."""
        self._queued_observations += observations

    def get_next_cycle_time(self) -> int | None:
        """Return None while any informer is not synced: no decision is made and no timer fires."""
        if not self._informers.check_freshness(self._scheduler.cluster):
            return None
        return 0 if self._has_pending_changes() else self._scheduler.get_next_deadline()

    def _has_pending_changes(self) -> bool:
        return self._informers.has_pending_changes or bool(self._queued_observations)

    def _take_observations(self) -> list[Observation]:
        informers, cluster = self._informers, self._scheduler.cluster
        if not informers.reconciled:
            check_source(cluster, self.source, informers.namespaces.cluster_uid)
        queued, self._queued_observations = self._queued_observations, []
        return [*queued, *informers.take_observations(cluster)]


class ShadowTerm(LeaderTerm):
    """Records another scheduler's decisions, and emits no writes."""

    source = "shadow"

    def run_cycle(self, now: int) -> list[Commit]:
        observations = self._take_observations()
        self._informers.storage.changed_keys.clear()
        self._informers.clear_changed_groups()
        return self._scheduler.run_cycle(now, observations)


class ClusterTerm(LeaderTerm):
    source = "kubernetes"

    def __init__(
        self,
        scheduler: Scheduler,
        informers: InformerSet,
        initial_observations: Sequence[Observation],
        scheduler_names: Collection[str] = ("playhead",),
        bind_placeholders: bool = True,
    ) -> None:
        super().__init__(scheduler, informers, initial_observations)
        self.status = PodStatusController(scheduler.cluster, informers.pods.observed)
        self._pause_pods = PausePodController(scheduler.cluster, informers.quotas.headroom)
        self._bound_pause_pods = BoundPausePodController(
            scheduler.cluster, informers.quotas.headroom, bind_placeholders
        )
        self.status.blocked_nodes = self._bound_pause_pods.blocked_nodes
        self._volume_binding = VolumeBindingController(
            scheduler.cluster, informers.storage.observed, informers.nodes.get_labels
        )
        self.status.prebind_waits = self._volume_binding.prebind_waits
        self._pod_groups = PodGroupStatusController(
            scheduler.cluster, informers.volcano_groups, informers.pods.group_members
        )
        self._is_committed = True  # False while the state is ahead of the log
        self._scheduler_names = scheduler_names
        self._is_reconciling = False

    @property
    def is_reconciled(self) -> bool:
        """True once the state has been reconciled with a complete list of the cluster's objects."""
        return not self._is_reconciling and self._informers.reconciled

    def _has_pending_changes(self) -> bool:
        return (
            super()._has_pending_changes()
            or bool(self.status.pending_observations)
            or self.status.has_unloaded_pods
        )

    def run_cycle(self, now: int) -> list[Commit]:
        self._is_reconciling |= not self._informers.reconciled
        self._is_committed = False
        observations = [*self._take_observations(), *self.status.pending_observations]
        self.status.pending_observations = []
        return self._scheduler.run_cycle(now, observations)

    def on_commits_stored(self, commits: Sequence[Commit], now: int) -> None:
        """`now` must be the value that was passed to `run_cycle`."""
        self._volume_binding.apply_commits(commits)
        self._bound_pause_pods.apply_commits(commits)
        self.status.apply_commits(commits, now)
        self._pause_pods.apply_commits(commits)
        self._pod_groups.apply_commits(commits)
        self._is_committed = True
        if self._is_reconciling:
            self._is_reconciling = False
            self._pod_groups.mark_all_dirty()
            self._volume_binding.mark_all_dirty()
            self.status.reconcile_all_pods(now)
            self._pause_pods.clear_observed_pods()
            self._bound_pause_pods.clear_observed_pods()
            self._sync_pause_pods(self._informers.pods.pause_pods)

    def take_writes(self, now: int) -> list[Write]:
        if not self.is_reconciled:
            return []
        pods, volumes = self._informers.pods, self._take_volume_writes(now)
        for uid in pods.changed_uids:
            self.status.reconcile_pod(uid, now)
        pods.changed_uids.clear()
        self._sync_pause_pods(pods.changed_pause_pods)
        pods.changed_pause_pods.clear()
        if namespaces := self._informers.quotas.changed_namespaces:
            self._pause_pods.on_quotas_changed(namespaces)
            self._bound_pause_pods.on_quotas_changed(namespaces)
            namespaces.clear()
        return [
            *self._bound_pause_pods.take_writes(now),  # first, since it updates `blocked_nodes`
            *volumes,
            *self.status.take_writes(now),
            *(self._pod_groups.take_writes(now) if self._is_committed else ()),
            *self._pause_pods.take_writes(now, 1 if self.status.has_queued_bindings else MAX_IN_FLIGHT),
        ]

    def get_next_retry_time(self, now: int) -> int | None:
        if not self.is_reconciled:
            return None
        times = (
            self.status.get_next_retry_time(now),
            self._pause_pods.get_next_retry_time(),
            self._bound_pause_pods.get_next_retry_time(),
            self._volume_binding.get_next_retry_time(),
            self._pod_groups.get_next_retry_time() if self._is_committed else None,
        )
        return min((time for time in times if time is not None), default=None)

    def handle_response(self, write: Write, response: WriteResponse, now: int) -> None:
        if isinstance(write, PausePodWrite):
            node = write.template.node if write.observed is None else write.observed.placeholder_node
            (self._bound_pause_pods if node else self._pause_pods).handle_response(write, response, now)
        elif isinstance(write, UpdatePodGroupStatus):
            self._pod_groups.handle_response(write, response, now)
        elif isinstance(write, BindVolume):
            self._volume_binding.handle_response(write, response, now)
        else:
            self.status.handle_response(write, response, now)

    def _take_volume_writes(self, now: int) -> list[BindVolume]:
        volume_binding, changed_keys = self._volume_binding, self._informers.storage.changed_keys
        volume_binding.mark_keys_changed(changed_keys)
        changed_keys.clear()
        writes = volume_binding.take_writes(now)
        for uid in volume_binding.changed_uids:
            self.status.reconcile_pod(uid, now)
        self.status.pending_observations += volume_binding.pending_observations
        volume_binding.changed_uids, volume_binding.pending_observations = {}, []
        return writes

    def _sync_pause_pods(self, uids: Iterable[str]) -> None:
        pods = self._informers.pods
        for uid in uids:
            pod = pods.pause_pods.get(uid)
            observed = convert_pause_pod(pod, self._scheduler_names) if pod else None
            for controller, is_bound in ((self._pause_pods, False), (self._bound_pause_pods, True)):
                if pod and observed and bool(observed.placeholder_node) is is_bound:
                    controller.on_pod_observed(
                        NamespacedName(pod.metadata.namespace, pod.metadata.name), observed
                    )
                else:
                    controller.on_pod_deleted(uid)
