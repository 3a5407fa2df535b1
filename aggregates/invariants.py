"""Checks the state's running totals against sums recomputed from its pods and placeholders."""

from collections import Counter
from collections.abc import Iterator

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.pod_state import ON_NODE, PENDING


def find_invariant_violations(cluster: Cluster) -> Iterator[str]:
    node_usage: Counter[str | None] = Counter()
    app_usage: Counter[int] = Counter()
    for pod in cluster.pods.values():
        if pod.state in ON_NODE:
            node_usage[pod.node] += pod.shape.vector
            app_usage[pod.app.event_number if pod.app else 0] += pod.shape.vector
    queue_usage: Counter[str] = Counter()
    for app in cluster.all_apps.values():
        for placeholder in app.placeholders.values():
            node_usage[placeholder.node] += placeholder.shape.vector
            app_usage[app.event_number] += placeholder.shape.vector
        if app.used != app_usage[app.event_number] + app.unassigned_resources:
            yield f"application {app.id}: usage differs from the sum of its pods and placeholders"
        if app.pending_pod_count != sum(pod.state is PENDING for pod in app.pods.values()):
            yield f"application {app.id}: pending_pod_count differs from the number of pending pods"
        if (app.placeholders or app.unassigned_resources) and (app.has_ended or not app.pods):
            yield f"application {app.id}: capacity is reserved although it has ended or has no pods"
        for queue in app.ancestors:
            queue_usage[queue.path] += app.used
    for node in cluster.nodes.values():
        if node.used != node_usage[node.name]:
            yield f"node {node.name}: usage differs from the sum of its pods and placeholders"
    for queue in cluster.queues.values():
        if queue.used != queue_usage[queue.path]:
            yield f"queue {queue.path}: usage differs from the sum of its applications"
