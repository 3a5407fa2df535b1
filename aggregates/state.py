"""The data that events change. `Cluster` adds the methods that apply them."""

from collections import deque

import msgspec

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.node import Node
from playhead.aggregates.queue import QueueTree
from playhead.aggregates.record_digests import RecordDigests
from playhead.aggregates.resources import ResourceRegistry, Vector
from playhead.aggregates.shapes import KnownShape, ShapeRegistry
from playhead.events.cluster import Budget, NamespaceSpec, Settings, Source
from playhead.events.pods import Owner, PodNominated, RoomReserved
from playhead.events.queues import ConfigRefused, QueueConfig, QueueFileSource, WaitExplained
from playhead.events.storage import AnyStorage
from playhead.events.store import InboxFingerprint

WaitKey = tuple[str, int, str]  # queue path, shape id, formatted WaitScope


class Nomination(msgspec.Struct, eq=False):
    event: PodNominated
    shape: KnownShape


class ClusterState:
    def __init__(self) -> None:
        self.position = 0  # the number of the last event applied
        self.format = 1  # of subsequent records
        self.now = 0
        self.epoch = 0
        self.leader = ""
        self.source: Source | None = None
        self.identity = ""
        self.settings = Settings()
        self.config: QueueConfig | None = None
        self.config_source: QueueFileSource | None = None
        self.rejected_config: ConfigRefused | None = None
        self.max_lost_event = 0  # the highest `acknowledged_event` of any LogRecordsLost
        self.inbox_position = 0
        self.inbox_fingerprint: InboxFingerprint | None = None
        self.producers: dict[str, tuple[tuple[int, int], ...]] = {}  # least recently active first
        self.record_digests = RecordDigests()
        self.resource_registry = ResourceRegistry()
        self.shapes = ShapeRegistry(self.resource_registry)
        self.namespaces: dict[str, NamespaceSpec] = {}
        self.budgets: dict[str, Budget] = {}
        self.device_resources: tuple[str, ...] = ()
        self.storage: dict[str, AnyStorage] = {}
        self.nodes: dict[str, Node] = {}
        self.capacity: Vector = 0
        self.queues = QueueTree()
        self.apps: dict[str, Application] = {}  # the latest with each id
        self.all_apps: dict[int, Application] = {}  # by `event_number`
        self.pods: dict[str, Pod] = {}  # excludes ended pods
        self.terminating_pods: dict[Pod, None] = {}  # on a node, and terminating or preempted
        self.reservations: dict[str, RoomReserved] = {}  # by pod id
        self.nominations: dict[str, Nomination] = {}  # by pod id
        self.waits: dict[WaitKey, WaitExplained] = {}
        self.failures: dict[Owner, tuple[int, int]] = {}  # consecutive failure count, last failure time
        self.succeeded_members: dict[str, dict[str, str]] = {}  # application id, pod name, task name
        self.ended_pods: deque[Pod] = deque()
        self.terminated_apps: deque[Application] = deque()
        self.checkpoint_parts: list[str] = []  # buffered while an empty state reads a checkpoint

    def get_or_create_node(self, name: str) -> Node:
        """A pod can reference a node before the node is observed, and after it is deleted."""
        node = self.nodes.get(name)
        if node is None:
            node = self.nodes[name] = Node(name)
        return node

    def remove_node_if_unused(self, node: Node) -> None:
        if node.is_unused:
            del self.nodes[node.name]
