"""The informers for namespaces, nodes and pods, and the set of all informers. No I/O and no clock."""

from collections import OrderedDict
from collections.abc import Collection, Iterator

from playhead.aggregates.application import Pod
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import BOUND
from playhead.events.base import Labels
from playhead.events.pods import Outcome
from playhead.inputs.observations import (
    ApplicationDeleted,
    ApplicationObserved,
    NamespaceObserved,
    NodeDeleted,
    NodeObserved,
    Observation,
    PodEnded,
    PodObserved,
)
from playhead.kube.api.operations import ObservedPodStatus
from playhead.kube.api.placeholder_manifest import get_placeholder_node, is_pause_pod
from playhead.kube.api.requests import (
    APP_STATE_ANNOTATION,
    DISRUPTION_TARGET,
    PREEMPTION_REASON,
    QUEUE_ANNOTATION,
    RECALLED_ANNOTATION,
)
from playhead.kube.convert import pod_groups
from playhead.kube.convert.core import convert_namespace, convert_node, convert_pod, is_managed_pod
from playhead.kube.convert.preemption import apply_preemption_opt_out, get_opt_out_priority_class
from playhead.kube.convert.task_groups import get_task_group_warning
from playhead.kube.informers.base import Informer
from playhead.kube.informers.device_classes import DeviceClassInformer
from playhead.kube.informers.disruption_budgets import DisruptionBudgetInformer
from playhead.kube.informers.group_members import GroupMemberIndex
from playhead.kube.informers.pod_groups import PodGroupInformer
from playhead.kube.informers.priority_classes import PriorityClassInformer
from playhead.kube.informers.resource_quotas import ResourceQuotaInformer
from playhead.kube.informers.shadow_filter import EVERY_SCHEDULER, convert_shadowed_pod, is_placeholder
from playhead.kube.informers.storage import StorageInformers
from playhead.kube.models import core
from playhead.kube.models.decoding import Json, build_decoder
from playhead.scheduling.ingest.adoption import compute_adoption_order
from playhead.scheduling.reasons import WaitReason

_decode_pod = build_decoder(core.Pod)
_decode_node = build_decoder(core.Node)
_decode_namespace = build_decoder(core.Namespace)
_MAX_TOMBSTONES = 50_000  # evicting one too early only causes a relist


class NamespaceInformer(Informer):
    name, path = "namespaces", "/api/v1/namespaces"
    cluster_uid = ""

    def on_update(self, item: Json, deleted: bool = False) -> None:
        namespace = _decode_namespace(item)
        name = namespace.metadata.name
        if deleted:
            self._remove_observation(name, NamespaceObserved(name, None))
            return
        if name == "kube-system":
            self.cluster_uid = namespace.metadata.uid
        self._store_observation(name, convert_namespace(namespace))

    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        yield from [NamespaceObserved(name, None) for name in cluster.namespaces if name not in self.latest]
        yield from self.latest.values()

    def may_be_stale(self, cluster: Cluster) -> bool:
        return any(
            self.latest.get(name) != NamespaceObserved(name, spec)
            for name, spec in cluster.namespaces.items()
        )


class NodeInformer(Informer):
    name, path = "nodes", "/api/v1/nodes"

    def get_labels(self, name: str) -> Labels | None:
        observation = self.latest.get(name)
        return observation.spec.labels if isinstance(observation, NodeObserved) else None

    def on_update(self, item: Json, deleted: bool = False) -> None:
        observation: NodeObserved = convert_node(_decode_node(item))
        if deleted:
            self._remove_observation(observation.node, NodeDeleted(observation.node))
        else:
            self._store_observation(observation.node, observation)

    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        yield from [NodeDeleted(name) for name in cluster.nodes if name not in self.latest]
        yield from self.latest.values()

    def may_be_stale(self, cluster: Cluster) -> bool:
        recorded = {name: NodeObserved(name, node.spec) for name, node in cluster.nodes.items() if node.spec}
        return bool(recorded) and recorded != self.latest


class PodInformer(Informer):
    name, path = "pods", "/api/v1/pods"

    def __init__(self, scheduler_names: Collection[str], shadow: bool = False) -> None:
        super().__init__()
        self._shadow = shadow
        self.observed: dict[str, ObservedPodStatus] = {}
        self.changed_uids: dict[str, None] = {}  # changes in `observed`; cleared by the caller
        self.pause_pods: dict[str, core.Pod] = {}  # they use no node capacity and no queue quota
        self.changed_pause_pods: dict[str, None] = {}  # cleared by the caller
        self.priority_class_by_uid: dict[str, str] = {}  # pods with no opt-out annotation of their own
        self.group_members = GroupMemberIndex()
        self._scheduler_names = frozenset(scheduler_names)
        self._managed_names = None if shadow and EVERY_SCHEDULER in scheduler_names else self._scheduler_names
        self._creation_order: dict[
            str, tuple[str, str, str]
        ] = {}  # timestamps have 1 s resolution, so names break ties
        self._tombstones: OrderedDict[str, Outcome] = OrderedDict()  # of the most recently deleted UIDs

    def clear_cache(self) -> None:
        super().clear_cache()
        self.observed.clear()
        self.changed_uids.clear()
        self.pause_pods.clear()
        self.changed_pause_pods.clear()
        self._creation_order.clear()
        self.priority_class_by_uid.clear()
        self.group_members.clear_pods()

    def on_update(self, item: Json, deleted: bool = False) -> None:
        pod = _decode_pod(item)
        uid, is_pause = pod.metadata.uid, is_pause_pod(pod.metadata)
        if self.pause_pods.pop(uid, None) or is_pause:
            self.changed_pause_pods[uid] = None
        if is_pause and not deleted:
            self.pause_pods[uid] = pod
        if is_pause and uid not in self.latest and not self._is_pause_pod_counted(pod):
            return
        if self._shadow and is_placeholder(pod.metadata) and uid not in self.latest:
            return
        observation = (convert_shadowed_pod if self._shadow else convert_pod)(pod, self._scheduler_names)
        if isinstance(observation, PodEnded):
            observation = _reconcile_outcome(observation, self.latest.get(uid))
        if not deleted and (priority_class := get_opt_out_priority_class(pod)):
            self.priority_class_by_uid[uid] = priority_class
        elif self.priority_class_by_uid:
            self.priority_class_by_uid.pop(uid, None)
        if deleted:
            self._creation_order.pop(uid, None)
            outcome = self._tombstones[uid] = (
                observation.outcome if isinstance(observation, PodEnded) else "Deleted"
            )
            if len(self._tombstones) > _MAX_TOMBSTONES:
                self._tombstones.popitem(last=False)
            self._remove_observation(uid, PodEnded(uid, outcome))
            self.group_members.remove_pod(uid)
        else:
            metadata = pod.metadata
            self._creation_order[uid] = (metadata.creation_timestamp or "", metadata.namespace, metadata.name)
            self._store_observation(uid, observation)
            self.group_members.update_pod(pod, is_managed_pod(pod, self._managed_names))
        if self._shadow:
            return
        # No write is sent to an ended or terminating pod: the API server would bind even a Failed pod.
        if (
            isinstance(observation, PodObserved)
            and observation.app is not None
            and not (deleted or observation.terminating)
        ):
            self.observed[uid] = _build_observed_status(pod, observation)
        elif self.observed.pop(uid, None) is None:
            return
        if self.reconciled:
            self.changed_uids[uid] = None

    def _is_pause_pod_counted(self, pod: core.Pod) -> bool:
        """A bound pause pod uses capacity, unless its placeholder or its gang's declaration is counted."""
        is_managed = not self._scheduler_names.isdisjoint((pod.spec.scheduler_name, EVERY_SCHEDULER))
        return bool(pod.spec.node_name) and not (is_managed and get_placeholder_node(pod))

    def may_be_stale(self, cluster: Cluster) -> bool:
        for uid, pod in cluster.pods.items():
            observation = self.latest.get(uid)
            if observation is None and uid not in self._tombstones:
                return True
            if isinstance(observation, PodObserved) and (
                (observation.node is None and pod.state is BOUND)
                or observation.terminating < pod.submitted_event.terminating
            ):
                return True
        ended = (self.latest.get(pod.id) for pod in cluster.ended_pods if pod.id not in cluster.pods)
        return any(
            isinstance(observation, PodObserved) and (observation.node or not observation.terminating)
            for observation in ended
        )

    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        recorded, latest = cluster.pods, self.latest
        new_uids = [uid for uid in latest if uid not in recorded]
        yield from [PodEnded(uid, "Deleted") for uid in cluster.nominations if uid not in latest]
        for uid, pod in list(recorded.items()):
            observation = latest.get(uid)
            if (
                type(observation) is PodObserved
                and uid not in self.priority_class_by_uid
                and _is_running_as_recorded(observation, pod)
            ):
                continue  # the common case after a failover
            # A bound pod loses its node only if etcd was restored from a backup.
            if observation is None or (
                isinstance(observation, PodObserved) and observation.node is None and pod.state is BOUND
            ):
                yield PodEnded(uid, "Deleted" if observation else self._tombstones.get(uid, "Deleted"))
                new_uids += [uid] if observation else []
            else:
                yield observation
        new_observations = [latest[uid] for uid in sorted(new_uids, key=self._creation_order.__getitem__)]
        yield from (new_observations[index] for index in compute_adoption_order(new_observations))


def _reconcile_outcome(ended: PodEnded, previous: Observation | None) -> PodEnded:
    """The state may never receive `previous`, such as on a standby, so the outcome must account for it."""
    if isinstance(previous, PodObserved) and previous.terminating:
        return PodEnded(ended.pod, "Deleted")
    return previous if isinstance(previous, PodEnded) else ended


def _is_running_as_recorded(observation: PodObserved, pod: Pod) -> bool:
    submitted_event = pod.submitted_event
    return (
        pod.state is BOUND
        and observation.node == pod.node
        and observation.terminating == submitted_event.terminating
        and observation.labels == submitted_event.labels
        and observation.shape == pod.shape.spec
    )


def _build_observed_status(pod: core.Pod, observation: PodObserved) -> ObservedPodStatus:
    annotations, reason, preemption_message = pod.metadata.annotations, None, ""
    for condition in pod.status.conditions:
        if condition.type == "PodScheduled" and condition.status == "False":
            reason = WaitReason(condition.reason, condition.message)
        elif (condition.type, condition.status, condition.reason) == (
            DISRUPTION_TARGET,
            "True",
            PREEMPTION_REASON,
        ):
            preemption_message = condition.message
    annotation = annotations.get(RECALLED_ANNOTATION, "")
    return ObservedPodStatus(
        pod.metadata.resource_version,
        observation.shape.requests,
        observation.node is not None,
        reason,
        annotations.get(APP_STATE_ANNOTATION, ""),
        annotations.get(QUEUE_ANNOTATION, ""),
        int(annotation) if annotation.isdecimal() and len(annotation) < 20 else 0,
        preemption_message=preemption_message,
        task_group_warning=get_task_group_warning(pod.metadata) if observation.task_group else "",
    )


class InformerSet:
    """All informers of one process. They keep running across leader terms."""

    def __init__(self, scheduler_names: Collection[str], shadow: bool = False) -> None:
        self.namespaces = NamespaceInformer()
        self.nodes = NodeInformer()
        self.pods = PodInformer(scheduler_names, shadow)
        self.storage = StorageInformers()
        self.quotas = ResourceQuotaInformer()
        self.volcano_groups = PodGroupInformer(pod_groups.VOLCANO)
        self._pod_groups = [self.volcano_groups, PodGroupInformer(pod_groups.COSCHEDULING)]
        self._priority_classes = PriorityClassInformer()
        # In the order of their observations. PodGroups follow pods, since only pods identify the user.
        self.informers: tuple[Informer, ...] = (
            self.namespaces,
            self.nodes,
            self.pods,
            *self._pod_groups,
            *self.storage.informers,
            DisruptionBudgetInformer(),
            DeviceClassInformer(),
            self._priority_classes,
            *(() if shadow else (self.quotas,)),
        )

    @property
    def has_synced(self) -> bool:
        return all(informer.has_synced and not informer.needs_relist for informer in self.informers)

    @property
    def reconciled(self) -> bool:
        return all(informer.reconciled for informer in self.informers)

    @property
    def has_pending_changes(self) -> bool:
        return any(informer.pending_changes or not informer.reconciled for informer in self.informers)

    def reset_reconciliation(self) -> None:
        """Call when the state is discarded, so that the next state is compared with the complete caches."""
        for informer in self.informers:
            informer.reconciled, informer.pending_changes = False, []
        self.pods.changed_uids.clear()
        self.storage.changed_keys.clear()

    def clear_changed_groups(self) -> None:
        self.pods.group_members.changed_groups.clear()
        self.volcano_groups.changed_groups.clear()

    def begin_term(self) -> None:
        self.reset_reconciliation()
        for informer in self.informers:
            informer.predates_term = True

    def check_freshness(self, cluster: Cluster) -> bool:
        """Return True if all informers are synced and not older than `cluster`. Relist those that may be."""
        for informer in self.informers:
            if informer.has_synced:
                informer.relist_if_stale(cluster)
        return self.has_synced

    def take_observations(self, cluster: Cluster) -> list[Observation]:
        """Call only after `check_freshness` has returned True."""
        if self.pods.reconciled and not self._priority_classes.reconciled:
            self.pods.pending_changes += [self.pods.latest[uid] for uid in self.pods.priority_class_by_uid]
        is_full_diff = not self.reconciled
        observations: list[Observation] = []
        for group_informer in self._pod_groups if is_full_diff else ():
            observations += group_informer.find_unrecorded_successes(cluster, self.pods.group_members)
        changed_groups = (
            list(self.volcano_groups.groups)
            if is_full_diff
            else [
                change.app
                for change in self.volcano_groups.pending_changes
                if type(change) is ApplicationObserved
            ]
        )
        for informer in self.informers:
            observations += map(self._apply_pod_group, informer.take_observations(cluster))
        for app in changed_groups:
            observations += self._find_priority_changes(cluster, app)
        if self._priority_classes.opted_out:
            observations = [self._apply_priority_class(observation) for observation in observations]
        # Deletions come first, so that the pods of a recreated PodGroup start a new application.
        return sorted(observations, key=lambda observation: type(observation) is not ApplicationDeleted)

    def _find_priority_changes(self, cluster: Cluster, app: str) -> Iterator[Observation]:
        """Yield the recorded pods of the PodGroup `app` whose priority it has changed."""
        members = self.pods.group_members.by_group.get(app)
        group_priority = self._get_group_priority(app)
        for uid in members.states if members else ():
            pod, observation = cluster.pods.get(uid), self.pods.latest[uid]
            if pod is not None and type(observation) is PodObserved and observation.app == app:
                priority = observation.shape.priority if group_priority is None else group_priority
                if priority != pod.shape.spec.priority:
                    yield self._apply_pod_group(observation)

    def _get_group_priority(self, app: str) -> int | None:
        group = self.volcano_groups.groups.get(app)
        return self._priority_classes.priorities.get(group.priority_class) if group else None

    def _apply_priority_class(self, observation: Observation) -> Observation:
        if (
            type(observation) is PodObserved
            and self.pods.priority_class_by_uid.get(observation.pod) in self._priority_classes.opted_out
        ):
            return apply_preemption_opt_out(observation)
        return observation

    def _apply_pod_group(self, observation: Observation) -> Observation:
        """Pods are cached without their PodGroups, so that a change to one cannot make the other stale."""
        if (
            type(observation) is PodObserved
            and observation.app
            and observation.gang
            and observation.gang.awaited
        ):
            for informer in self._pod_groups:
                if isinstance(group := informer.latest.get(observation.app), ApplicationObserved):
                    pod = pod_groups.merge_group_into_pod(observation, group)
                    priority = self._get_group_priority(group.app)
                    return pod if priority is None else pod_groups.apply_group_priority(pod, priority)
        return observation
