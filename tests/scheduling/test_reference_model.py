"""The scheduler's allocations equal those of a reference that sorts everything for each pod."""

import random
from collections import Counter

import pytest

from playhead.events.pods import PodAllocated
from playhead.events.queues import BUILT_IN_CONFIG, QueueConfig
from playhead.events.shapes import NodeRules, Requirement
from playhead.inputs.observations import PodEnded
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


class ReferenceScheduler:
    def __init__(self, nodes, is_binpacking):
        self.nodes = {n.node: n.spec for n in nodes}
        self.is_binpacking = is_binpacking
        self.pending = []
        self.placed = {}
        self.used = {name: Counter() for name in self.nodes}
        self.by_queue = {}
        self.app_order = {}

    def submit_pod(self, observation):
        self.app_order.setdefault(observation.app, len(self.app_order))
        self.pending.append(observation)

    def finish_pod(self, name):
        observation, node_name = self.placed.pop(name)
        self.used[node_name].subtract(observation.shape.requests)
        self.by_queue[observation.submission.namespace].subtract(observation.shape.requests)

    def find_feasible_nodes(self, observation):
        rules = observation.shape.nodes
        return [
            name
            for name, spec in self.nodes.items()
            if all(self.used[name][r] + x <= spec.capacity[r] for r, x in observation.shape.requests.items())
            and (not rules or spec.labels["zone"] in rules.selector[0].values)
        ]

    def compute_pod_sort_key(self, observation):
        queue = observation.submission.namespace
        used = self.by_queue.setdefault(queue, Counter())
        share = max(
            used[r] / sum(spec.capacity[r] for spec in self.nodes.values()) for r in ("cpu", "memory")
        )
        return -observation.shape.priority, share, queue, self.app_order[observation.app]

    def compute_node_sort_key(self, name):
        usage = sum(self.used[name][r] / self.nodes[name].capacity[r] for r in ("cpu", "memory"))
        return -usage if self.is_binpacking else usage, name

    def schedule_pods(self):
        while observation := next(
            (n for n in sorted(self.pending, key=self.compute_pod_sort_key) if self.find_feasible_nodes(n)),
            None,
        ):
            node_name = min(self.find_feasible_nodes(observation), key=self.compute_node_sort_key)
            self.pending.remove(observation)
            self.placed[observation.pod] = observation, node_name
            self.used[node_name].update(observation.shape.requests)
            self.by_queue[observation.submission.namespace].update(observation.shape.requests)
            yield PodAllocated(observation.pod, node_name)


@pytest.mark.parametrize("seed", range(8))
def test_allocations_match_reference_scheduler(seed):
    rng = random.Random(seed)
    # Sizes are powers of two, so that both sides compute shares exactly.
    nodes = [make_node(f"n{i}", {"zone": "ab"[i % 2]}, cpu="16384m", memory=2**14) for i in range(8)]
    order = "binpacking" if seed % 2 else "fair"
    config = QueueConfig(BUILT_IN_CONFIG.queues, BUILT_IN_CONFIG.rules, node_order=order)
    harness, model = (
        SchedulerHarness(*nodes, config=config),
        ReferenceScheduler(nodes, is_binpacking=seed % 2),
    )
    zone_a = NodeRules(selector=(Requirement("zone", "In", ("a",)),))
    expected, serial = [], iter(range(10**6))
    for iteration in range(25):
        finished = rng.sample(sorted(model.placed), min(len(model.placed), rng.choice([1, 1, 3, 20])))
        new_pods = [
            make_pod(
                f"p{next(serial)}",
                f"app{iteration}-{app}",
                namespace=f"q{app % 2}",
                cpu=f"{rng.randint(1, 30 if seed < 4 else 2) * 256}m",
                memory=rng.randint(1, 30 if seed < 4 else 2) * 256,
                shape={"priority": int(rng.random() < 0.1), "nodes": zone_a if rng.random() < 0.2 else None},
            )
            for app in range(rng.choice([0, 1, 3]) if iteration else 30)
            for _ in range(rng.randint(1, 12))
        ]
        for name in finished:
            model.finish_pod(name)
        for new_pod in new_pods:
            model.submit_pod(new_pod)
        if iteration == 12:
            harness.restart_scheduler()
        harness.apply_observations(*map(PodEnded, finished), *new_pods)
        expected += model.schedule_pods()
    assert harness.list_events(PodAllocated) == expected
    assert len(expected) > 100
