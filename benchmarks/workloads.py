"""Nodes and pending pods for the engine benchmark, as observations."""

import random
from collections.abc import Callable

from playhead.events.applications import Submission
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.nodes import NodeSpec
from playhead.events.queues import Acl, PlacementRule, Policy, QueueConfig, QueueSpec, Quota
from playhead.events.shapes import PeerRules, PodTerm, Requirement, Shape, Spread
from playhead.inputs.observations import ConfigObserved, NodeObserved, Observation, PodObserved

GIB = 2**30
SMALL = Shape({"cpu": 1000, "memory": 2 * GIB})


def build_nodes(count: int, cpu: int = 64) -> list[Observation]:
    capacity = {"cpu": cpu * 1000, "memory": 4 * cpu * GIB, "pods": 110}
    names = (f"node-{n:05}" for n in range(count))
    return [
        NodeObserved(n, NodeSpec(capacity, {"host": n, "zone": "abc"[i % 3]})) for i, n in enumerate(names)
    ]


def build_pods(
    count: int,
    per_app: int = 25,
    queues: list[str] | None = None,
    shape: Callable[[int], Shape] = lambda _: SMALL,
    gang: Gang | None = None,
    first: int = 0,
) -> list[PodObserved]:
    submissions = [
        Submission(queue=path, from_producer=True) for path in queues or [f"root.q{n}" for n in range(10)]
    ]
    return [
        PodObserved(
            f"pod-{n:07}",
            shape(n),
            app := f"app-{n // per_app:06}",
            submissions[n // per_app % len(submissions)],
            labels={"app": app},
            task_group="worker" if gang else "",
            gang=gang,
        )
        for n in range(first, first + count)
    ]


def build_random_shape(pod_index: int) -> Shape:
    rng = random.Random(pod_index)
    return Shape({"cpu": rng.randint(100, 4000), "memory": rng.randint(GIB // 4, 12 * GIB)})


def build_anti_affinity_shape(pod_index: int) -> Shape:
    app_selector = (Requirement("app", "In", (f"app-{pod_index // 25:06}",)),)
    peers = PeerRules(
        anti_affinity=(PodTerm("host", app_selector, ("default",)),),
        spread=(Spread("zone", 1, app_selector),),
    )
    return Shape(SMALL.requests, peers=peers)


def build_queue_tree(
    *fanouts: int, order: str = "fair", policy: Policy | None = None, guaranteed: int = 10_000
) -> tuple[Observation, list[str]]:
    """Return a configuration with a guarantee and a max on every queue, and its leaf queue paths."""
    quota = Quota({"cpu": guaranteed}, {"cpu": 10**9, "memory": 2**60})
    specs, level = [QueueSpec("root", leaf=False, submit_acl=Acl(everyone=True))], ["root"]
    for depth, fanout in enumerate(fanouts, 1):
        level = [f"{parent}.q{n}" for parent in level for n in range(fanout)]
        specs += [QueueSpec(path, depth == len(fanouts), quota, policy or Policy()) for path in level]
    is_binpacking = order == "binpacking"
    config = QueueConfig(
        tuple(specs), (PlacementRule("provided"),), "binpacking" if is_binpacking else "fair"
    )
    return ConfigObserved(config), level


def _build_pods_in_tree(
    count: int, per_app: int, configured: tuple[Observation, list[str]]
) -> list[Observation]:
    return [configured[0], *build_pods(count, per_app, configured[1])]


GANG = Gang((TaskGroup("worker", 64, SMALL),))

PENDING_WORKLOADS: dict[str, Callable[[int], list[Observation]]] = {
    "25 pods an application": lambda n: [*build_pods(n)],
    "one pod an application": lambda n: [*build_pods(n, per_app=1)],
    "no two pods alike": lambda n: [*build_pods(n, shape=build_random_shape)],
    "binpacking": lambda n: _build_pods_in_tree(n, 25, build_queue_tree(10, order="binpacking")),
    "fair application order": lambda n: _build_pods_in_tree(
        n, 25, build_queue_tree(10, policy=Policy(order="fair"))
    ),
    "1,000 queues, 10 pods an application": lambda n: _build_pods_in_tree(n, 10, build_queue_tree(10, 100)),
    "queues ten levels deep": lambda n: _build_pods_in_tree(n, 25, build_queue_tree(*[2] * 10)),
    "gangs of 64": lambda n: [*build_pods(n * 64 // 100, per_app=64, gang=GANG)],
    "anti-affinity and zone spread": lambda n: [*build_pods(n // 5, shape=build_anti_affinity_shape)],
}
