"""Applies each inbox record exactly once: the inbox position is committed with the record's events."""

from collections.abc import Sequence

from playhead.aggregates.cluster import Cluster
from playhead.common.quantities import Resources
from playhead.events.cluster import RecordRefused
from playhead.events.store import InboxFingerprint
from playhead.inputs import observations
from playhead.inputs.application_ids import is_derived_from
from playhead.inputs.limits import MAX_OFFERED_NAMES
from playhead.inputs.producer import schema
from playhead.inputs.producer.decoder import DecodedRecord, build_node_spec, read_record
from playhead.inputs.producer.errors import InvalidRecord
from playhead.inputs.producer.sequence import read_producer_sequence
from playhead.scheduling.ingest.producer_sequences import SequenceBatch
from playhead.scheduling.scheduler import Scheduler

_PRODUCERS_PER_EVENT = 64  # keeps an InboxRead within one stored record


def apply_inbox_records(
    scheduler: Scheduler, records: Sequence[tuple[int, bytes]], fingerprint: InboxFingerprint | None = None
) -> None:
    """Call between `scheduler.begin_cycle` and `scheduler.finish_cycle`."""
    cluster, record = scheduler.cluster, scheduler.journal.record_event
    next_position, batch = cluster.inbox_position, SequenceBatch(cluster)
    for position, data in records:
        if position < next_position:
            continue
        if len(batch.ranges_by_producer) == _PRODUCERS_PER_EVENT:
            record(batch.build_event(next_position))
            batch = SequenceBatch(cluster)
        next_position = position + 1
        try:
            checked = _read_new_record(batch, data)
            observation = None if checked is None else build_observation(cluster, checked)
        except InvalidRecord as error:
            record(RecordRefused(position, error.field, error.cause, *read_producer_sequence(data)))
            continue
        if observation is not None:
            scheduler.apply_observations((observation,))
    if next_position != cluster.inbox_position:
        record(batch.build_event(next_position, fingerprint))


def _read_new_record(batch: SequenceBatch, data: bytes) -> DecodedRecord | None:
    """None for a resend. Raises Refusal if `data` is invalid, or its `seq` was used for another event."""
    try:
        checked = read_record(data)
    except InvalidRecord:
        # An invalid record consumes its `seq` too: gaps would evict older ranges.
        name, seq = read_producer_sequence(data)
        if name is None or seq is None or batch.add_record(name, seq, data):
            raise
        return None
    event = checked.event
    if event.producer is None or event.seq is None or batch.add_record(event.producer, event.seq, event):
        return checked
    return None


def build_observation(cluster: Cluster, checked: DecodedRecord) -> observations.Observation:
    """What the event means in this state. Raises Refusal if it contradicts the state."""
    event, observation = checked.event, checked.observation
    if isinstance(observation, observations.PodObserved):
        if observation.pod in cluster.pods:
            _check_same_pod(cluster, observation)
        return observation
    if isinstance(event, schema.PodFinished):
        key = schema.build_pod_id(event.namespace, event.pod)
        if key not in cluster.pods:
            raise InvalidRecord("pod", "no such pod, or it has already ended")
        return observations.PodEnded(key, event.outcome)
    if isinstance(event, schema.NodeChanged | schema.NodeRemoved):
        node = cluster.nodes.get(event.node)
        if node is None or node.spec is None:
            raise InvalidRecord("node", "no such node")
        if isinstance(event, schema.NodeRemoved):
            return observations.NodeDeleted(event.node)
        observation = observations.NodeObserved(event.node, build_node_spec(node.spec, event))
    if isinstance(event, schema.ApplicationWithdrawn | schema.ApplicationFailed):
        if event.app not in cluster.apps:
            raise InvalidRecord("app", "no such application")
        if isinstance(event, schema.ApplicationFailed):
            return observations.ApplicationAborted(event.app, event.message)
        return observations.ApplicationDeleted(event.app)
    if isinstance(observation, observations.NodeObserved):
        _check_offered_names(cluster, observation.spec.capacity)
        return observation
    assert observation is not None
    app = cluster.apps.get(observation.app)
    if app is not None and not app.has_ended and app.submitted_event.submission != observation.submission:
        raise InvalidRecord("app", "a live application has this id, with another queue, namespace or user")
    return observation


def _check_same_pod(cluster: Cluster, observation: observations.PodObserved) -> None:
    pod = cluster.pods[observation.pod]
    same_app = pod.app and observation.app and is_derived_from(pod.app.id, observation.app, pod.namespace)
    if (pod.shape.spec, pod.labels) != (observation.shape, observation.labels) or not same_app:
        raise InvalidRecord("pod", "a different pod has this name and has not ended")


def _check_offered_names(cluster: Cluster, capacity: Resources) -> None:
    advertised = cluster.resource_registry.node_counts
    if (new_count := len(capacity.keys() - advertised.keys())) and len(
        advertised
    ) + new_count > MAX_OFFERED_NAMES:
        raise InvalidRecord(
            "capacity", f"the nodes would offer more than {MAX_OFFERED_NAMES} kinds of resource"
        )
