"""The stored schema of the whole state, and its capture. Equal states give equal bytes."""

from copy import copy
from hashlib import sha256

import msgspec
from msgspec import field

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.placeholder_labels import SharedLabels, group_placeholders_by_labels
from playhead.aggregates.pod_state import PodState
from playhead.aggregates.state import ClusterState
from playhead.common.quantities import Resources
from playhead.events.applications import ApplicationStateChanged, ApplicationSubmitted
from playhead.events.base import Labels, Value
from playhead.events.cluster import Budget, DigestRun, NamespaceSpec, Settings, Source
from playhead.events.gangs import Gang, GangPhase
from playhead.events.nodes import NodeSpec
from playhead.events.pods import Outcome, Owner, PodNominated, PodPreempted, PodSubmitted, RoomReserved
from playhead.events.queues import ConfigRefused, QueueConfig, QueueFileSource, QueueSpec, WaitExplained
from playhead.events.shapes import Shape
from playhead.events.storage import AnyStorage, ClaimAssigned
from playhead.events.store import InboxFingerprint


class _SavedArray(msgspec.Struct, frozen=True, array_like=True):
    """Stored as a JSON array, so the order of a subclass's fields is part of the log's format."""


class SavedProducer(_SavedArray, frozen=True):
    name: str
    seq_ranges: tuple[tuple[int, int], ...]


class SavedDigests(_SavedArray, frozen=True):
    producer: str
    runs: list[DigestRun]


class SavedShape(_SavedArray, frozen=True):
    id: int
    spec: Shape


class SavedQueue(_SavedArray, frozen=True):
    spec: QueueSpec
    configured: bool
    draining: bool
    quota_preemption_at: int


class SavedFailures(_SavedArray, frozen=True):
    owner: Owner
    count: int
    last_failed_at: int


class SavedPlaceholder(_SavedArray, frozen=True):
    event_number: int
    member: str
    shape_id: int
    node: str
    labels: Labels  # empty from format 2 on: see `SavedApp.shared_labels`


class SavedPod(Value, frozen=True):
    submitted_event: PodSubmitted = field(name="fact")
    event_number: int = field(name="number")
    submitted_at: int
    app: int  # the application's `event_number`, or 0
    state: PodState
    node: str | None = None
    allocation_event_number: int = field(default=0, name="allocation")
    allocated_at: int = 0
    ended_at: int = 0
    outcome: Outcome | None = None
    revocation_count: int = field(default=0, name="recalls")
    revocation_cause: str = field(default="", name="recall_cause")
    retry_at: int = 0
    preemption: PodPreempted | None = None
    assigned_claims: tuple[ClaimAssigned, ...] = field(default=(), name="assigned")
    placeholder_released: bool = field(default=False, name="forfeited")
    placeholder_used: bool = False


class SavedApp(Value, frozen=True):
    submitted_event: ApplicationSubmitted = field(name="fact")
    event_number: int = field(name="number")
    submitted_at: int
    history: list[ApplicationStateChanged]
    queue: str = ""
    rule: str = ""
    withdrawn: bool = False
    terminated_at: int = field(default=0, name="retired_at")
    submitted_pod_count: int = field(default=0, name="submitted")
    allocation_count: int = field(default=0, name="allocations")
    succeeded_pod_count: int = field(default=0, name="succeeded")
    gang: Gang | None = None
    gang_phase: GangPhase = GangPhase.SPENT
    gang_since: int = 0
    gang_deadline: int = 0
    placeholders: list[SavedPlaceholder] = field(default_factory=list, name="holds")
    unassigned_resources: Resources = field(default_factory=dict, name="pooled")
    originator_event_number: int = field(default=0, name="originator_number")
    replaced_counts: dict[str, int] | None = None
    shared_labels: list[SharedLabels] = []


class Checkpoint(Value, frozen=True):
    position: int
    now: int
    leader: str
    source: Source | None
    identity: str
    settings: Settings
    config: QueueConfig | None
    rejected_config: ConfigRefused | None = field(name="refused_config")
    inbox_position: int
    producers: list[SavedProducer]
    last_shape_id: int = field(name="last_shape")
    selected_keys: tuple[str, ...]
    shapes: list[SavedShape]
    namespaces: dict[str, NamespaceSpec]
    budgets: dict[str, Budget]
    storage: dict[str, AnyStorage]
    nodes: dict[str, NodeSpec]
    queues: list[SavedQueue]
    apps: list[SavedApp]
    latest_apps: list[int]
    terminated_apps: list[int] = field(name="retired_apps")
    purged_apps: list[SavedApp] = field(name="forgotten_apps")  # referenced only by ended pods
    pods: list[SavedPod]
    ended_pods: list[SavedPod]
    reservations: list[RoomReserved]
    waits: list[WaitExplained]
    failures: list[SavedFailures]
    # A format 1 checkpoint has none of the fields below, so each default is the state before FormatUpgraded.
    format: int = 1
    max_lost_event: int = 0
    config_source: QueueFileSource | None = None
    inbox_fingerprint: InboxFingerprint | None = None
    nominations: list[PodNominated] = []
    record_digests: list[SavedDigests] = []
    device_resources: tuple[str, ...] = ()
    succeeded_members: dict[str, dict[str, str]] = {}


def compute_state_digest(cluster: ClusterState) -> str:
    # The round trip normalizes numbers: 30 in a float field becomes 30.0.
    stored = msgspec.json.decode(msgspec.json.encode(capture_checkpoint(cluster)), type=Checkpoint)
    return sha256(msgspec.json.encode(stored, order="deterministic")).hexdigest()


def capture_checkpoint(cluster: ClusterState) -> Checkpoint:
    purged_apps = {
        pod.app: None
        for pod in cluster.ended_pods
        if pod.app and pod.app.event_number not in cluster.all_apps
    }
    return Checkpoint(
        format=cluster.format,
        position=cluster.position,
        now=cluster.now,
        leader=cluster.leader,
        source=cluster.source,
        identity=cluster.identity,
        settings=cluster.settings,
        config=cluster.config,
        config_source=cluster.config_source,
        rejected_config=cluster.rejected_config,
        max_lost_event=cluster.max_lost_event,
        inbox_position=cluster.inbox_position,
        inbox_fingerprint=cluster.inbox_fingerprint,
        producers=[SavedProducer(name, seq_ranges) for name, seq_ranges in cluster.producers.items()],
        record_digests=[
            SavedDigests(producer, runs) for producer, runs in cluster.record_digests.by_producer.items()
        ],
        device_resources=cluster.device_resources,
        succeeded_members={app: dict(members) for app, members in cluster.succeeded_members.items()},
        last_shape_id=cluster.shapes.last_id,
        selected_keys=cluster.shapes.selected_keys,
        shapes=[SavedShape(shape.id, shape.spec) for shape in cluster.shapes.by_id.values()],
        namespaces=dict(cluster.namespaces),
        budgets=dict(cluster.budgets),
        storage=dict(cluster.storage),
        nodes={name: node.spec for name, node in cluster.nodes.items() if node.spec},
        queues=[
            SavedQueue(
                spec=queue.spec,
                configured=queue.configured,
                draining=queue.draining,
                quota_preemption_at=queue.quota_preemption_at,
            )
            for queue in cluster.queues.values()
        ],
        apps=[_save_app(cluster, app) for app in cluster.all_apps.values()],
        latest_apps=sorted(app.event_number for app in cluster.apps.values()),
        terminated_apps=[app.event_number for app in cluster.terminated_apps],
        purged_apps=[_save_app(cluster, app) for app in purged_apps],
        pods=[_save_pod(pod) for pod in cluster.pods.values()],
        ended_pods=[_save_pod(pod) for pod in cluster.ended_pods],
        reservations=list(cluster.reservations.values()),
        nominations=[nomination.event for nomination in cluster.nominations.values()],
        waits=list(cluster.waits.values()),
        failures=[
            SavedFailures(owner, count, last_failed_at)
            for owner, (count, last_failed_at) in cluster.failures.items()
        ],
    )


def _save_pod(pod: Pod) -> SavedPod:
    # Positional: msgspec matches keywords in quadratic time, which would double the cost.
    return SavedPod(
        pod.submitted_event,
        pod.event_number,
        pod.submitted_at,
        pod.app.event_number if pod.app else 0,
        pod.state,
        pod.node,
        pod.allocation_event_number,
        pod.allocated_at,
        pod.ended_at,
        pod.outcome,
        pod.revocation_count,
        pod.revocation_cause,
        pod.retry_at,
        pod.preemption,
        pod.assigned_claims,
        pod.placeholder_released,
        pod.placeholder_used,
    )


def _save_app(cluster: ClusterState, app: Application) -> SavedApp:
    placeholders, unassigned = app.placeholders.values(), app.unassigned_resources
    shared_labels = group_placeholders_by_labels(placeholders) if placeholders and cluster.format >= 2 else []
    return SavedApp(
        submitted_event=app.submitted_event,
        event_number=app.event_number,
        submitted_at=app.submitted_at,
        history=list(app.history),
        queue=app.queue_path,
        rule=app.rule,
        withdrawn=app.withdrawn,
        terminated_at=app.terminated_at,
        submitted_pod_count=app.submitted_pod_count,
        allocation_count=app.allocation_count,
        succeeded_pod_count=app.succeeded_pod_count,
        gang=app.gang,
        gang_phase=app.gang_phase,
        gang_since=app.gang_since,
        gang_deadline=app.gang_deadline,
        placeholders=[
            SavedPlaceholder(
                event_number=placeholder.event_number,
                member=placeholder.member,
                shape_id=placeholder.shape.id,
                node=placeholder.node,
                labels={} if shared_labels else placeholder.labels,
            )
            for placeholder in placeholders
        ],
        shared_labels=shared_labels,
        unassigned_resources=cluster.resource_registry.unpack_vector(unassigned) if unassigned else {},
        originator_event_number=app.originator_event_number,
        replaced_counts=copy(app.replaced_counts),
    )
