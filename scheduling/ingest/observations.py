"""Compares each observation with the cluster state, and records the differences as events."""

from collections.abc import Callable, Iterable
from typing import Any

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.lifecycle import NEW
from playhead.aggregates.pod_state import ALLOCATED, BOUND, PENDING, POD_FAILED, RECALLED
from playhead.aggregates.shapes import KnownShape
from playhead.common.backoff import compute_backoff
from playhead.events.applications import Submission
from playhead.events.base import SECOND
from playhead.events.cluster import (
    CLUSTER_SOURCES,
    BudgetChanged,
    DeviceResourcesChanged,
    NamespaceChanged,
    ObservationRefused,
    SettingsChanged,
)
from playhead.events.gangs import Gang, GangDeclared, SucceededMembersChanged
from playhead.events.nodes import NodeAdded, NodeChanged, NodeRemoved
from playhead.events.pods import (
    AllocationRecalled,
    AllocationReleased,
    Outcome,
    PodBound,
    PodChanged,
    PodFinished,
    PodPreempted,
    PodSubmitted,
)
from playhead.events.queues import ConfigRefused, QueuesConfigured
from playhead.events.storage import StorageChanged
from playhead.inputs import observations
from playhead.inputs.limits import truncate_text
from playhead.scheduling.applications.admission import admit_application
from playhead.scheduling.applications.lifecycle import fail_application
from playhead.scheduling.applications.placement_rules import is_in_bound_only_queue
from playhead.scheduling.event_size import EventTooLarge
from playhead.scheduling.ingest.membership import (
    join_declared_application,
    join_pod_application,
    withdraw_application,
)
from playhead.scheduling.ingest.request_limits import limit_requests
from playhead.scheduling.journal import Journal
from playhead.scheduling.reservations.nominations import end_nomination, record_nomination

MAX_BIND_BACKOFF = 300


class ObservationHandler:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._cluster = journal.cluster
        self._last_shape: KnownShape | None = None
        self._handlers: dict[type, Callable[[Any], None]] = {
            observations.NodeObserved: self._on_node_observed,
            observations.NodeDeleted: self._on_node_deleted,
            observations.NamespaceObserved: self._on_namespace_observed,
            observations.BudgetObserved: self._on_budget_observed,
            observations.DeviceResourcesObserved: self._on_device_resources_observed,
            observations.StorageObserved: self._on_storage_observed,
            observations.PodObserved: self._on_pod_observed,
            observations.PodEnded: self._on_pod_ended,
            observations.BindRejected: self._on_bind_rejected,
            observations.BindFenced: self._on_bind_fenced,
            observations.ApplicationObserved: self._on_application_observed,
            observations.ApplicationDeleted: self._on_application_deleted,
            observations.SucceededMembersObserved: self._on_succeeded_members_observed,
            observations.ApplicationAborted: self._on_application_aborted,
            observations.ConfigObserved: self._on_config_observed,
            observations.InvalidConfigObserved: self._on_invalid_config_observed,
            observations.SettingsObserved: self._on_settings_observed,
        }

    def apply_observations(self, batch: Iterable[observations.Observation]) -> None:
        handlers = self._handlers
        for observation in batch:
            try:
                handlers[type(observation)](observation)
            except EventTooLarge as error:
                name = getattr(observation, observation.__struct_fields__[0])
                self._journal.record_event(ObservationRefused(truncate_text(str(name)), str(error)))

    def _on_config_observed(self, observation: observations.ConfigObserved) -> None:
        is_new_text = observation.source is not None and observation.source != self._cluster.config_source
        if is_new_text or observation.config != self._cluster.config or self._cluster.rejected_config:
            self._journal.record_event(QueuesConfigured(observation.config, observation.source))
            self._journal.reconfigured = True

    def _on_invalid_config_observed(self, observation: observations.InvalidConfigObserved) -> None:
        event = ConfigRefused(observation.checksum, observation.cause)
        if event != self._cluster.rejected_config:
            self._journal.record_event(event)

    def _on_settings_observed(self, observation: observations.SettingsObserved) -> None:
        if observation.settings != self._cluster.settings:
            self._journal.record_event(SettingsChanged(observation.settings))
            self._journal.reconfigured = True

    def _on_namespace_observed(self, observation: observations.NamespaceObserved) -> None:
        if observation.spec != self._cluster.namespaces.get(observation.namespace):
            self._journal.record_event(NamespaceChanged(observation.namespace, observation.spec))
            self._journal.reconfigured |= self._cluster.shapes.selects_namespaces

    def _on_budget_observed(self, observation: observations.BudgetObserved) -> None:
        if observation.spec != self._cluster.budgets.get(observation.budget):
            self._journal.record_event(BudgetChanged(observation.budget, observation.spec))

    def _on_device_resources_observed(self, observation: observations.DeviceResourcesObserved) -> None:
        if observation.resources != self._cluster.device_resources:
            self._journal.record_event(DeviceResourcesChanged(observation.resources))

    def _on_storage_observed(self, observation: observations.StorageObserved) -> None:
        if observation.spec != self._cluster.storage.get(observation.key):
            self._journal.record_event(StorageChanged(observation.key, observation.spec))
            self._journal.changed_storage[observation.key] = None

    def _on_node_observed(self, observation: observations.NodeObserved) -> None:
        node = self._cluster.nodes.get(observation.node)
        previous_spec = node.spec if node else None
        if observation.spec == previous_spec:
            return
        if previous_spec and previous_spec.uid != observation.spec.uid:
            self._on_node_deleted(observations.NodeDeleted(observation.node))
            previous_spec = None
        self._journal.record_event(
            (NodeChanged if previous_spec else NodeAdded)(observation.node, observation.spec)
        )
        self._journal.changed_nodes[observation.node] = None

    def _on_node_deleted(self, observation: observations.NodeDeleted) -> None:
        node = self._cluster.nodes.get(observation.node)
        if node is None or node.spec is None:
            return
        self._journal.record_event(NodeRemoved(node.name))
        self._journal.changed_nodes[node.name] = None
        for pod in sorted(node.pods.values(), key=lambda pod: pod.event_number):
            if self._cluster.source not in CLUSTER_SOURCES:
                self._finish_pod(pod, "NodeLost")
            elif pod.state is ALLOCATED:
                self._journal.record_event(AllocationRecalled(pod.id, f"node {node.name} was removed"))

    def _on_pod_observed(self, observation: observations.PodObserved) -> None:
        if observation.shape.unsupported:  # includes every shape that exceeds a limit
            observation = limit_requests(observation, self._cluster.resource_registry)
        if observation.nominated_node and not observation.terminating:
            record_nomination(self._journal, observation)
        elif self._cluster.nominations:
            end_nomination(self._journal, observation.pod)
        pod = self._cluster.pods.get(observation.pod)
        if (
            pod is not None
            and observation.node is not None
            and _has_no_queue_to_run_in(pod, self._cluster.source)
        ):
            # It was bound before its failure was written, so submit it again as a running pod.
            self._finish_pod(pod, "Deleted")
            pod = None
        if observation.node is None and (observation.app is None or observation.terminating):
            if pod is not None:
                self._finish_pod(pod, "Preempted" if pod.preemption else "Deleted")
            return
        if (
            observation.node is None
            and pod is not None
            and pod.state is PENDING
            and pod.app is not None
            and is_in_bound_only_queue(self._cluster, pod.app)
        ):
            # Format 1 let it wait in the recovery queue, where it would bypass every quota and ACL.
            self._finish_pod(pod, "Deleted")
            pod = None
        if pod is None:
            pod = self._submit_pod(observation)
        elif (observation.shape, observation.labels, observation.terminating) != (
            pod.shape.spec,
            pod.labels,
            pod.submitted_event.terminating,
        ):
            shape = self._journal.intern_shape(observation.shape)
            self._journal.record_event(
                PodChanged(pod.id, shape.id, observation.labels, observation.terminating)
            )
            self._journal.mark_pod_changed(pod)
        if observation.node == pod.node:
            if observation.node is not None and pod.state is not BOUND:
                # Usage is unchanged, so no index is updated.
                self._journal.record_event(PodBound(pod.id, observation.node))
        elif observation.node is not None:
            self._journal.mark_pod_changed(pod)
            self._journal.record_event(PodBound(pod.id, observation.node))
            self._journal.mark_pod_changed(pod)
        if observation.preemption_message and pod.preemption is None:
            self._journal.record_event(PodPreempted(pod.id, "", observation.preemption_message))

    def _submit_pod(self, observation: observations.PodObserved) -> Pod:
        journal, app = self._journal, None
        if observation.app is not None:
            app, gang = join_pod_application(journal, observation.app, observation)
            if gang is not None and (app.gang is None or app.gang.awaited):
                self._declare_gang(app, gang, observation.submission)
        # Consecutive pods often share a shape, and comparing is faster than hashing.
        shape, spec = self._last_shape, observation.shape
        if shape is None or not shape.reference_count or (shape.spec is not spec and shape.spec != spec):
            shape = self._last_shape = journal.intern_shape(spec)
        submitted_event = PodSubmitted(
            observation.pod,
            shape.id,
            None if app is None else app.id,
            observation.name,
            observation.submission.namespace,
            observation.labels,
            observation.owner,
            observation.task_group,
            observation.terminating,
        )
        journal.record_event(submitted_event)
        pod = self._cluster.pods[observation.pod]
        journal.changed_pods[pod] = None
        if app is not None:
            journal.changed_apps[app] = None
        return pod

    def _on_pod_ended(self, observation: observations.PodEnded) -> None:
        if self._cluster.nominations:
            end_nomination(self._journal, observation.pod)
        if pod := self._cluster.pods.get(observation.pod):
            self._finish_pod(pod, _resolve_outcome(pod, observation.outcome, self._cluster.source))

    def _finish_pod(self, pod: Pod, outcome: Outcome) -> None:
        self._journal.record_event(PodFinished(pod.id, outcome))
        self._journal.mark_pod_changed(pod)

    def _on_bind_rejected(self, observation: observations.BindRejected) -> None:
        pod = self._cluster.pods.get(observation.pod)
        if pod and pod.state is ALLOCATED and pod.allocation_event_number == observation.allocation:
            self._journal.record_event(AllocationRecalled(pod.id, observation.cause))

    def _on_bind_fenced(self, observation: observations.BindFenced) -> None:
        pod = self._cluster.pods.get(observation.pod)
        # A victim is deleted even if it was never bound, and keeps its capacity until then.
        if (
            pod
            and pod.state is RECALLED
            and pod.allocation_event_number == observation.allocation
            and not pod.preemption
        ):
            backoff = compute_backoff(pod.revocation_count - 1, 1, MAX_BIND_BACKOFF)
            self._journal.mark_pod_changed(pod)
            self._journal.record_event(AllocationReleased(pod.id, self._cluster.now + backoff * SECOND))

    def _on_application_observed(self, observation: observations.ApplicationObserved) -> None:
        app = self._cluster.apps.get(observation.app)
        # A PodGroup is observed repeatedly, also after its application has ended.
        if (
            app is not None
            and app.has_ended
            and not observation.submission.from_producer
            and not app.withdrawn
        ):
            return
        app = join_declared_application(self._journal, observation.app, observation.submission)
        if observation.gang is not None:
            self._declare_gang(app, observation.gang, observation.submission)
        self._journal.changed_apps[app] = None

    def _declare_gang(self, app: Application, gang: Gang, submission: Submission) -> None:
        if gang != app.gang:
            changes_queue = app.state is NEW and submission.queue != app.submitted_event.submission.queue
            self._journal.record_event(GangDeclared(app.id, gang, submission.queue if changes_queue else ""))

    def _on_application_deleted(self, observation: observations.ApplicationDeleted) -> None:
        app = self._cluster.apps.get(observation.app)
        if app is None or not app.submitted_event.submission.from_producer:
            self._on_succeeded_members_observed(observations.SucceededMembersObserved(observation.app, {}))
        if app is not None:
            withdraw_application(self._journal, app)

    def _on_succeeded_members_observed(self, observation: observations.SucceededMembersObserved) -> None:
        if (observation.members or None) != self._cluster.succeeded_members.get(observation.app):
            self._journal.record_event(SucceededMembersChanged(observation.app, observation.members))
            if (app := self._cluster.apps.get(observation.app)) and not app.has_ended:
                self._journal.changed_apps[app] = None

    def _on_application_aborted(self, observation: observations.ApplicationAborted) -> None:
        app = self._cluster.apps.get(observation.app)
        if app and app.state is NEW:
            admit_application(self._journal, app)
        if app and not app.has_ended:
            cause = f": {observation.message}" if observation.message else ""
            message = f"Application {app.id} was failed by its producer{cause}. Submit it again to retry."
            fail_application(self._journal, app, "ApplicationFailed", message)


def _resolve_outcome(pod: Pod, reported: Outcome, source: str | None) -> Outcome:
    """A kubelet reports Succeeded for a deleted pod that exits 0. A producer's report of it is trusted."""
    if pod.submitted_event.terminating:
        return "Preempted" if pod.preemption else "Deleted"
    if pod.preemption and (reported != "Succeeded" or source in CLUSTER_SOURCES):
        return "Preempted"
    return reported


def _has_no_queue_to_run_in(pod: Pod, source: str | None) -> bool:
    if pod.state is not PENDING or pod.app is None:
        return pod.state is POD_FAILED
    # Binding one pod of an application that is not placed yet must not get the others admitted.
    return pod.app.has_ended or (
        pod.app.state is NEW and pod.app.pending_pod_count > 1 and source != "shadow"
    )
