"""Keeps the capacity that another scheduler has cleared by preemption free for its nominated pod."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.resources import Vector
from playhead.aggregates.state import Nomination
from playhead.events.pods import NominationEnded, PodNominated
from playhead.inputs.observations import PodObserved
from playhead.scheduling.cache.node_table import NodeInfo, NodeTable
from playhead.scheduling.cache.pod_counts import Member
from playhead.scheduling.journal import Journal
from playhead.scheduling.plugins.node_filter import NodeFilter


def record_nomination(journal: Journal, pod: PodObserved) -> None:
    shape, namespace = journal.intern_shape(pod.shape), pod.submission.namespace
    event = PodNominated(pod.pod, pod.nominated_node, shape.id, pod.name, namespace, pod.labels)
    previous = journal.cluster.nominations.get(pod.pod)
    if previous is None or previous.event != event:
        journal.record_event(event)
        journal.changed_nodes[event.node] = None


def end_nomination(journal: Journal, pod_id: str) -> None:
    if nomination := journal.cluster.nominations.get(pod_id):
        journal.record_event(NominationEnded(pod_id, nomination.event.node))
        journal.changed_nodes[nomination.event.node] = None


class NominationIndex:
    """As in kube-scheduler, a nominated pod counts against its node for pods of equal or lower priority."""

    def __init__(self, cluster: Cluster, node_table: NodeTable, node_filter: NodeFilter) -> None:
        self._cluster = cluster
        self._node_table = node_table
        self._node_filter = node_filter
        self.nodes: dict[Nomination, NodeInfo] = {}

    def sync_nominations(self) -> None:
        """Apply the recorded nominations. Call after `NodeTable.sync_nodes`."""
        node_table = self._node_table
        current = {
            nomination: node_table.by_name[nomination.event.node]
            for nomination in self._cluster.nominations.values()
            if nomination.event.node in node_table.by_name
        }
        previous, self.nodes = self.nodes, current
        added = [
            (nomination_key, node)
            for nomination_key, node in current.items()
            if previous.get(nomination_key) is not node
        ]
        removed = [
            (nomination_key, node)
            for nomination_key, node in previous.items()
            if current.get(nomination_key) is not node
        ]
        for changes, sign in ((removed, -1), (added, 1)):
            for nomination, node in changes:
                node.reserved_resources += sign * nomination.shape.vector
                self._count_pod(nomination, sign, tentative=False)
        for _, node in (*removed, *added):
            if node_table.by_name.get(node.name) is node:
                node_table.update_node(node)

    def find_lower_priority(self, priority: int) -> list[Nomination]:
        return [nomination for nomination in self.nodes if nomination.shape.spec.priority < priority]

    def get_blocking_resources(self, node: NodeInfo, priority: int) -> Vector:
        """The resources on `node` that a pod of `priority` must leave free."""
        return sum(
            nomination.shape.vector
            for nomination, nominated_node in self.nodes.items()
            if nominated_node is node and nomination.shape.spec.priority >= priority
        )

    @contextmanager
    def ignore_lower_priority(self, priority: int) -> Iterator[None]:
        """Tentatively remove the nominations with a priority below `priority`."""
        ignored = self.find_lower_priority(priority)
        self._shift_tentatively(ignored, -1)
        try:
            yield
        finally:
            self._shift_tentatively(ignored, 1)

    def _shift_tentatively(self, nominations: Iterable[Nomination], sign: int) -> None:
        for nomination in nominations:
            self._node_table.reserve_tentatively(self.nodes[nomination], sign * nomination.shape.vector)
            self._count_pod(nomination, sign, tentative=True)

    def _count_pod(self, nomination: Nomination, sign: int, tentative: bool) -> None:
        """Count `nomination` in the host port and anti-affinity filters, or remove it if `sign` < 0."""
        event = nomination.event
        if sign < 0:
            self._node_filter.nominated_counts.remove_member(nomination, tentative)
        elif self._node_filter.has_inter_pod_rules:
            member = Member(nomination.shape, event.namespace, event.labels)
            self._node_filter.nominated_counts.put_member(nomination, member, event.node, tentative)
