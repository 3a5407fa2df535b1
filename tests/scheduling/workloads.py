"""A small cluster with every kind of limit, and the checks that any workload on it must pass."""

from collections import Counter

from msgspec.structs import replace

from playhead.aggregates.resources import has_any_increase
from playhead.events.queues import UserLimit
from playhead.events.shapes import HostPort, PeerRules, PodTerm, Requirement, Spread
from playhead.inputs.observations import PodEnded
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node

QUEUES = make_config(
    make_queue("root.a", max={"cpu": 10}, guaranteed={"cpu": 4}, apps=3),
    make_queue(
        "root.b",
        order="fair",
        guaranteed={"cpu": 6},
        limits=[UserLimit(users=("*",), max={"cpu": 9000}, max_applications=2)],
    ),
    make_queue("root.c", order="stateaware", priority_first=False, preempt_by_priority=True),
)
INTER_POD_RULE_KINDS = ("host port", "anti-affinity", "spread")


def build_zoned_node(index):
    return make_node(f"n{index}", {"host": f"n{index}", "zone": str(index % 2)}, cpu=4)


def build_harness(node_count):
    return SchedulerHarness(*map(build_zoned_node, range(node_count)), config=QUEUES)


def build_inter_pod_rules(kind, app):
    """Return rules of `kind` that select the pods with the label `app`, or None if `kind` is None."""
    selector = (Requirement("app", "In", (app,)),)
    return {
        None: None,
        "host port": PeerRules(ports=(HostPort(80),)),
        "anti-affinity": PeerRules(anti_affinity=(PodTerm("host", selector, ("default",)),)),
        "spread": PeerRules(spread=(Spread("zone", 1, selector),)),
    }[kind]


def check_invariants(harness):
    cluster = harness.cluster
    assert not any(has_any_increase(node.capacity, node.used) for node in cluster.nodes.values())
    assert harness.get_queue_usage("root.a").get("cpu", 0) <= 10_000
    placed = [(pod.node, pod.shape.spec.peers) for pod in cluster.pods.values() if pod.node]
    host_port_nodes = [node for node, rules in placed if rules and rules.ports]
    assert len(host_port_nodes) == len(set(host_port_nodes))
    indexes, allocator, _ = harness.scheduler.get_reconciled_components()
    classes = list(indexes.scheduling_queue.equivalence_classes.items())
    not_requeued = [key for key, item in classes if not allocator.get_wait_reason(item)]
    assert not not_requeued, "these classes are schedulable, but were not requeued"


def wait_until_evictions_stop(harness, submitted):
    """Resubmit each victim from `submitted`, as its controller would. Return the evictions by pod.

    The stateaware queue starts one application per 300 s, so evictions can be that far apart.
    """
    evictions, idle_seconds = Counter(), 0
    while idle_seconds < 840:
        for victim in list(harness.cluster.terminating_pods):
            harness.apply_observations(PodEnded(victim.id), replace(submitted[victim.id], gang=None))
            evictions[victim.id] += 1
            assert evictions[victim.id] <= 3, f"eviction loop: {evictions}"
        harness.advance_time(35)
        check_invariants(harness)
        idle_seconds = 0 if harness.cluster.terminating_pods else idle_seconds + 35
    return evictions
