"""Places a new application in a queue, or rejects it."""

from msgspec.structs import replace

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import NEW
from playhead.events.applications import ApplicationPlaced, Cause, Submission
from playhead.events.queues import (
    RECOVERY_QUEUE,
    QueueCreated,
    QueueQuotaChanged,
    QueueSpec,
    Quota,
    Template,
)
from playhead.scheduling.applications.gang_lifecycle import validate_gang
from playhead.scheduling.applications.lifecycle import REJECTED_REASON, record_transition
from playhead.scheduling.applications.placement_rules import (
    UNPLACED_QUEUE,
    PlacementError,
    QueuePlacement,
    find_nearest_queue,
    place_application,
)
from playhead.scheduling.journal import Journal


def is_ready_for_admission(app: Application) -> bool:
    """False while the pods of `app` wait for their PodGroup, which may name the queue."""
    return app.state is NEW and not (app.gang and app.gang.awaited and app.pods and not app.used)


def find_queue(cluster: Cluster, submission: Submission, adopted: bool = False) -> str | None:
    """Return the path of the queue in which `submission` would be placed, or None."""
    try:
        return place_application(cluster, submission, adopted).queue
    except PlacementError:
        return None


def admit_application(journal: Journal, app: Application, has_bound_pod: bool = False) -> None:
    """Place or reject `app`. `has_bound_pod` means that a pod with a node is about to join it."""
    cluster, submission = journal.cluster, app.submitted_event.submission
    is_shadow = cluster.source == "shadow"  # shadow mode rejects nothing and adopts nothing
    is_running = has_bound_pod or bool(app.used)
    if app.gang:  # its pods were not enqueued while it waited for its PodGroup
        journal.changed_pods.update(dict.fromkeys(app.pods.values()))
    try:
        placement = place_application(
            cluster, submission, adopted=is_running and journal.adopting and not is_shadow
        )
        leaf = _build_leaf_spec(cluster, placement.queue, submission.namespace)
        if app.gang and not is_running and not is_shadow:
            queue_specs = list_queue_specs(cluster, leaf.path, submission.namespace)
            if validation_error := validate_gang(app, queue_specs):
                raise PlacementError(validation_error)
    except PlacementError as error:
        if not is_running and not is_shadow:
            record_transition(
                journal, app, Cause.REFUSED, REJECTED_REASON, f"Application {app.id} was rejected: {error}"
            )
            return
        # An application with a running pod is never rejected.
        if is_shadow:
            placement = QueuePlacement(RECOVERY_QUEUE, f"recovery (Playhead would reject it: {error})")
        elif journal.adopting:
            placement = QueuePlacement(RECOVERY_QUEUE, "recovery")
        else:
            placement = QueuePlacement(UNPLACED_QUEUE, f"unplaced (its pod was already bound: {error})")
        leaf = QueueSpec(placement.queue)
    _create_or_update_leaf(journal, leaf)
    journal.record_event(ApplicationPlaced(app.id, placement.queue, placement.rule))
    record_transition(journal, app, Cause.PLACED if app.submitted_pod_count else Cause.PLACED_EMPTY)


def list_queue_specs(cluster: Cluster, path: str, namespace: str) -> list[QueueSpec]:
    """Return the specs of the leaf at `path`, which need not exist yet, and of its existing ancestors."""
    ancestors = find_nearest_queue(cluster, path).ancestors
    return [
        _build_leaf_spec(cluster, path, namespace),
        *(queue.spec for queue in ancestors if queue.path != path),
    ]


def _build_leaf_spec(cluster: Cluster, path: str, namespace: str) -> QueueSpec:
    """Return the spec of the leaf at `path`, with its template and the quota of `namespace` applied."""
    nearest = find_nearest_queue(cluster, path)
    spec = nearest.spec
    if nearest.path != path:
        template = next((q.spec.template for q in nearest.ancestors if q.spec.template), Template())
        spec = QueueSpec(path, quota=template.quota, policy=template.policy, properties=template.properties)
    elif nearest.configured:
        return spec
    namespace_quota = cluster.namespaces[namespace].quota if namespace in cluster.namespaces else None
    if namespace_quota is None or namespace_quota == Quota():
        return spec
    resource_quota = namespace_quota if namespace_quota.max or namespace_quota.guaranteed else spec.quota
    max_applications = namespace_quota.max_applications or spec.quota.max_applications
    return replace(spec, quota=Quota(resource_quota.guaranteed, resource_quota.max, max_applications))


def _create_or_update_leaf(journal: Journal, spec: QueueSpec) -> None:
    queue = find_nearest_queue(journal.cluster, spec.path)
    if queue.path != spec.path:
        parts = spec.path.split(".")
        for depth in range(len(queue.ancestors) + 1, len(parts)):
            journal.record_event(QueueCreated(QueueSpec(".".join(parts[:depth]), leaf=False)))
        journal.record_event(QueueCreated(spec))
    elif queue.spec.quota != spec.quota:
        journal.record_event(QueueQuotaChanged(spec.path, spec.quota))
        journal.reconfigured = True
