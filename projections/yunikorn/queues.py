"""Queues and the partition as YuniKorn's REST API shows them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import RUNNING, STARTING
from playhead.aggregates.pod_state import PENDING
from playhead.aggregates.queue import Queue
from playhead.aggregates.resources import PODS_INDEX, Vector, get_amount
from playhead.common.quantities import Resources
from playhead.events.queues import BUILT_IN_CONFIG
from playhead.projections.yunikorn.values import (
    CLUSTER_ID,
    NO_PRIORITY,
    PARTITION,
    Json,
    compute_decile,
    compute_percentages,
    convert_resource_name,
    convert_resource_names,
    format_go_duration,
    get_yunikorn_state,
    omit_empty_fields,
    render_amounts,
    render_capacity,
)


@dataclass
class QueueLoad:
    """Totals of a queue and its descendants."""

    pending: Vector = 0
    preempting: Vector = 0
    running: int = 0
    priority: int = NO_PRIORITY
    allocating: list[str] = field(default_factory=list)  # applications with usage that are not running
    states: Counter[str] = field(default_factory=Counter)  # of live applications, excluding descendants


def compute_queue_loads(cluster: Cluster) -> dict[str, QueueLoad]:
    loads_by_queue: dict[str, QueueLoad] = defaultdict(QueueLoad)
    for app in cluster.apps.values():
        if not app.ancestors or app.has_ended:
            continue
        load = loads_by_queue[app.queue_path]
        load.states[get_yunikorn_state(app)] += 1
        if app.state in (STARTING, RUNNING):
            load.running += 1
        elif app.has_started:
            load.allocating.append(app.id)
        if app.pending_pod_count:
            shapes = Counter(pod.shape for pod in app.pods.values() if pod.state is PENDING)
            for shape, count in shapes.items():
                load.pending += shape.vector * count
                load.priority = max(load.priority, shape.spec.priority)
    for pod in cluster.terminating_pods:
        if pod.preemption and pod.app:
            loads_by_queue[pod.app.queue_path].preempting += pod.shape.vector
    for queue in reversed(cluster.queues.values()):
        load, policy = loads_by_queue[queue.path], queue.spec.policy
        if load.priority != NO_PRIORITY:
            priority = policy.priority_offset + (0 if policy.priority_fence else load.priority)
            load.priority = min(max(priority, NO_PRIORITY), 2**31 - 1)
        if queue.parent:
            parent_load = loads_by_queue[queue.parent.path]
            parent_load.pending += load.pending
            parent_load.preempting += load.preempting
            parent_load.running += load.running
            parent_load.priority = max(parent_load.priority, load.priority)
            parent_load.allocating += load.allocating
    return loads_by_queue


def get_queue_max(cluster: Cluster, queue: Queue) -> Resources:
    """The max of the root queue is the cluster's capacity."""
    return (
        convert_resource_names(queue.spec.quota.max)
        if queue.parent
        else render_capacity(cluster, cluster.capacity)
    )


def render_queue(
    cluster: Cluster, queue: Queue, loads_by_queue: dict[str, QueueLoad], *, subtree: bool
) -> Json:
    spec, load = queue.spec, loads_by_queue[queue.path]
    policy, template = spec.policy, spec.template
    used, limit = render_amounts(cluster, queue.used), get_queue_max(cluster, queue)
    names = sorted(queue.children)
    children = (render_queue(cluster, queue.children[name], loads_by_queue, subtree=True) for name in names)
    return {
        "queuename": queue.path,
        "partition": "",
        "isLeaf": spec.leaf,
        "isManaged": queue.configured,
        "currentPriority": load.priority,
        "prioritySorting": policy.priority_first,
        "preemptionEnabled": policy.preemption != "disabled",
        "isPreemptionFence": policy.preemption == "fence",
        "isPriorityFence": policy.priority_fence,
        **omit_empty_fields(
            status="Draining" if queue.draining else "Active",
            pendingResource=render_amounts(cluster, load.pending),
            maxResource=limit,
            guaranteedResource=convert_resource_names(spec.quota.guaranteed),
            allocatedResource=used,
            preemptingResource=render_amounts(cluster, load.preempting),
            headroom=_compute_headroom(cluster, queue),
            properties=spec.properties,
            parent=queue.parent and queue.parent.path,
            template=template
            and omit_empty_fields(
                maxApplications=template.quota.max_applications,
                maxResource=convert_resource_names(template.quota.max),
                guaranteedResource=convert_resource_names(template.quota.guaranteed),
                properties=template.properties,
            ),
            children=subtree and list(children),
            childNames=names,
            absUsedCapacity=used and compute_percentages(used, limit),
            maxRunningApps=spec.quota.max_applications,
            runningApps=load.running,
            allocatingAcceptedApps=load.allocating,
            sortingPolicy=policy.order if spec.leaf else "fair",
            preemptionDelay=format_go_duration(policy.preemption_delay),
            quotaPreemptionDelay=format_go_duration(policy.quota_preemption_delay),
            priorityOffset=policy.priority_offset,
        ),
    }


def _compute_headroom(cluster: Cluster, queue: Queue) -> Resources:
    headroom: Resources = {}
    for ancestor in queue.ancestors:
        used = render_amounts(cluster, ancestor.used)
        for name, limit in get_queue_max(cluster, ancestor).items():
            remaining = limit - used.get(name, 0)
            headroom[name] = min(remaining, headroom.get(name, remaining))
    return headroom


def count_running_apps_and_allocations(cluster: Cluster) -> tuple[int, int]:
    running = sum(app.state in (STARTING, RUNNING) for app in cluster.apps.values())
    return running, get_amount(cluster.queues.root.used, PODS_INDEX)


def render_partition(cluster: Cluster, last_transition_time: int) -> Json:
    config = cluster.config or BUILT_IN_CONFIG
    capacity, used = (
        render_capacity(cluster, cluster.capacity),
        render_amounts(cluster, cluster.queues.root.used),
    )
    states = Counter(get_yunikorn_state(app) for app in cluster.all_apps.values())
    weights = {convert_resource_name(name): weight for name, weight in config.node_weights.items()}
    return {
        "clusterId": CLUSTER_ID,
        "name": PARTITION,
        "capacity": omit_empty_fields(
            capacity=capacity, usedCapacity=used, utilization=used and compute_percentages(used, capacity)
        ),
        "nodeSortingPolicy": {
            "type": config.node_order,
            "resourceWeights": weights or {"vcore": 1, "memory": 1},
        },
        "preemptionEnabled": config.preemption,
        "quotaPreemptionEnabled": config.quota_preemption,
        **omit_empty_fields(
            totalNodes=sum(node.spec is not None for node in cluster.nodes.values()),
            applications={**states, "total": states.total()},
            totalContainers=used.get("pods"),
            state="Active",
            lastStateTransitionTime=last_transition_time,
        ),
    }


def group_nodes_by_utilization(
    cluster: Cluster, *, whole_percent: bool = False
) -> dict[str, list[list[str]]]:
    """For each resource, the names of the nodes in each utilization decile, without other schedulers' pods.

    With `whole_percent` the share is first rounded down, as YuniKorn's REST API does and its metric does not.
    """
    buckets: dict[str, list[list[str]]] = defaultdict(lambda: [[] for _ in range(10)])
    for node in cluster.nodes.values():
        used = render_amounts(
            cluster, node.used - sum(p.shape.vector for p in node.pods.values() if p.app is None)
        )
        for name, capacity in render_capacity(cluster, node.capacity).items():
            in_use = used.get(name, 0)
            bucket = (
                compute_decile(in_use * 100 // capacity, 100)
                if whole_percent
                else compute_decile(in_use, capacity)
            )
            buckets[name][bucket].append(node.name)
    return buckets


def render_node_utilizations(cluster: Cluster) -> Json:
    utilizations = [
        {
            "type": name,
            "utilization": [
                omit_empty_fields(
                    bucketName=f"{10 * n}-{10 * n + 10}%", numOfNodes=len(nodes), nodeNames=nodes
                )
                for n, nodes in enumerate(buckets)
            ],
        }
        for name, buckets in sorted(group_nodes_by_utilization(cluster, whole_percent=True).items())
    ]
    return {"clusterId": CLUSTER_ID, "partition": PARTITION, **omit_empty_fields(utilizations=utilizations)}
