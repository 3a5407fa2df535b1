"""Capacity that another scheduler clears by preemption is not refilled."""

from collections import Counter

import pytest

from tests.support.kube import build_node_object, build_pod_object
from tests.support.term_harness import LeaderTermHarness

HOST_PORT = [{"containerPort": 80, "hostPort": 80}]


def build_critical_pod(node="n1", priority=1000, **options):
    pod = build_pod_object(
        "critical", scheduler="default-scheduler", priority=priority, **({"cpu": 2} | options)
    )
    return pod | {"status": {"nominatedNodeName": node}}


def finish_pod(harness, name):
    harness.observe_object(build_pod_object(name) | {"status": {"phase": "Failed"}})
    harness.run_cycles(1)


def get_allocated_pods(harness):
    return {pod.name for pod in harness.cluster.pods.values() if pod.node and pod.app}


@pytest.fixture
def harness():
    """Pods p0 to p3 fill a node of four CPUs, and p4 to p9 are pending."""
    harness = LeaderTermHarness()
    harness.observe_object(build_node_object("n1", cpu=4))
    for index in range(10):
        harness.observe_object(build_pod_object(f"p{index}"))
    harness.run_cycles()
    return harness


def test_nominated_capacity_is_not_refilled(harness):
    harness.observe_object(build_critical_pod())
    for victim in ("p0", "p1"):
        finish_pod(harness, victim)
    assert get_allocated_pods(harness) == {"p2", "p3"}
    harness.observe_object(build_critical_pod(nodeName="n1"))
    harness.run_cycles(1)
    assert get_allocated_pods(harness) == {"p2", "p3"}
    finish_pod(harness, "p2")
    assert get_allocated_pods(harness) == {"p3", "p4"}


@pytest.mark.parametrize(
    "update",
    [
        build_critical_pod(node=""),
        build_critical_pod(node="other"),
        build_critical_pod() | {"status": {"phase": "Failed"}},
    ],
    ids=["cleared", "moved", "ended"],
)
def test_capacity_is_used_again_when_nomination_ends(harness, update):
    harness.observe_object(build_critical_pod())
    finish_pod(harness, "p0")
    assert get_allocated_pods(harness) == {"p1", "p2", "p3"}
    harness.observe_object(update)
    harness.run_cycles()
    assert get_allocated_pods(harness) == {"p1", "p2", "p3", "p4"}


@pytest.mark.parametrize(("priority", "is_allocated"), [(999, False), (1000, False), (1001, True)])
def test_only_higher_priority_pod_uses_nominated_capacity(harness, priority, is_allocated):
    harness.observe_object(build_critical_pod())
    harness.observe_object(build_pod_object("urgent", priority=priority))
    harness.run_cycles(1)
    harness.observe_object(build_pod_object("p0") | {"status": {"phase": "Failed"}})
    harness.run_cycles()
    assert get_allocated_pods(harness) == {"p1", "p2", "p3"} | ({"urgent"} if is_allocated else set())


def test_starving_pod_does_not_take_nominated_capacity():
    harness = LeaderTermHarness()
    harness.observe_object(build_node_object("n1", cpu=4))
    for name, cpu in (("p0", 2), ("p1", 1), ("p2", 1), ("large", 3), ("small", 1)):
        harness.observe_object(build_pod_object(name, cpu=cpu))
    harness.run_cycles(60)
    harness.run_cycles(60)
    finish_pod(harness, "p1")
    assert list(harness.cluster.reservations) == ["large"]
    harness.observe_object(build_critical_pod(cpu=3))
    finish_pod(harness, "p0")
    assert get_allocated_pods(harness) == {"p2"}


def test_nominated_host_port_is_not_taken():
    harness = LeaderTermHarness()
    pods = [build_pod_object("victim"), build_pod_object("replacement"), build_critical_pod()]
    for pod in pods:
        pod["spec"]["containers"][0]["ports"] = HOST_PORT
        harness.observe_object(pod)
        harness.run_cycles(1)
    finish_pod(harness, "victim")
    assert get_allocated_pods(harness) == set()
    harness.observe_object(build_critical_pod(node=""))
    harness.run_cycles()
    assert get_allocated_pods(harness) == {"replacement"}


def test_wait_reason_names_nominated_pod(harness):
    harness.observe_object(build_critical_pod())
    finish_pod(harness, "p0")
    harness.run_cycles(60)
    harness.run_cycles(60)
    assert Counter("critical" in wait.message for wait in harness.cluster.waits.values()) == {True: 1}


def test_nomination_ends_if_pod_is_missing_from_new_list(harness):
    harness.observe_object(build_critical_pod())
    finish_pod(harness, "p0")
    assert get_allocated_pods(harness) == {"p1", "p2", "p3"}
    harness.observations.pods.clear_cache()
    for index in range(1, 10):
        harness.observe_object(build_pod_object(f"p{index}"))
    harness.observations.pods.has_synced = True
    harness.run_cycles()
    assert get_allocated_pods(harness) == {"p1", "p2", "p3", "p4"}
