import pytest

from playhead.events.shapes import NodeRules, NodeTerm, Requirement, Taint, Toleration
from playhead.inputs.observations import NodeDeleted
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


def schedule_pod(nodes, **rules):
    harness = SchedulerHarness(*nodes, make_pod("p", cpu=1, shape={"nodes": NodeRules(**rules)}))
    return harness.get_pod_node("p")


def test_least_used_node_is_selected_and_ties_break_by_name():
    harness = SchedulerHarness(
        make_node("b", cpu=4), make_node("a", cpu=4), *(make_pod(f"p{i}", "app", cpu=1) for i in range(4))
    )
    assert [harness.get_pod_node(f"p{i}") for i in range(4)] == ["a", "b", "a", "b"]


def test_pod_counts_against_node_pod_capacity():
    harness = SchedulerHarness(make_node("n", cpu=8, pods=1), make_pod("a"), make_pod("b"))
    assert harness.list_allocated_pods() == ["a"]
    harness.wait_for_reasons()
    assert "1 Too many pods" in harness.get_pod_reason("b").message


def test_unlisted_node_resource_has_zero_capacity():
    harness = SchedulerHarness(make_node("n", cpu=8), make_pod("p", gpu=1))
    harness.wait_for_reasons()
    assert harness.get_pod_reason("p") == (
        "Unschedulable",
        "0/1 nodes are available: 1 Insufficient gpu (it needs 1, and the largest node offers 0).",
    )


def test_oversized_request_fits_no_node():
    harness = SchedulerHarness(
        make_node("n", memory="1Ti"), make_pod("p", memory="1e30"), make_pod("q", memory=1)
    )
    assert harness.list_allocated_pods() == ["q"]


@pytest.mark.parametrize(
    ("toleration", "fits"),
    [
        (Toleration("k", "Equal", "v"), True),
        (Toleration("k", "Equal"), False),
        (Toleration("k", "Exists", effect="NoExecute"), False),
        (Toleration("k", "Exists", effect="NoSchedule"), True),
        (Toleration(operator="Exists"), True),
        (Toleration("other", "Exists"), False),
    ],
)
def test_tainted_node_requires_matching_toleration(toleration, fits):
    tainted = make_node("n", cpu=1, taints=[Taint("k", "NoSchedule", "v")])
    assert (schedule_pod([tainted], tolerations=(toleration,)) == "n") is fits


def test_cordoned_node_accepts_only_tolerating_pods_until_uncordoned():
    tolerant = {"nodes": NodeRules(tolerations=(Toleration("node.kubernetes.io/unschedulable", "Exists"),))}
    harness = SchedulerHarness(
        make_node("n", cpu=2, cordoned=True), make_pod("p", cpu=1), make_pod("daemon", cpu=1, shape=tolerant)
    )
    assert harness.list_allocated_pods() == ["daemon"]
    harness.wait_for_reasons()
    assert (
        harness.get_pod_reason("p").message
        == "0/1 nodes are available: 1 node(s) were unschedulable (cordoned)."
    )
    harness.apply_observations(make_node("n", cpu=2))
    assert harness.get_pod_node("p") == "n"


@pytest.mark.parametrize(
    ("requirement", "labels", "fits"),
    [
        (Requirement("k", "In", ("",)), {}, False),
        (Requirement("k", "In", ("",)), {"k": ""}, True),
        (Requirement("k", "NotIn", ("a",)), {}, True),
        (Requirement("k", "NotIn", ("a",)), {"k": "a"}, False),
        (Requirement("k", "Exists"), {"k": "a"}, True),
        (Requirement("k", "DoesNotExist"), {"k": "a"}, False),
        (Requirement("k", "Gt", ("9",)), {"k": "10"}, True),
        (Requirement("k", "Lt", ("9",)), {"k": "x"}, False),
        (Requirement("k", "Lt", ("x",)), {"k": "1"}, False),
    ],
)
def test_node_affinity_operators_match_labels(requirement, labels, fits):
    assert (
        schedule_pod([make_node("n", labels, cpu=1)], affinity=(NodeTerm((requirement,)),)) == "n"
    ) is fits


def test_affinity_terms_are_alternatives_and_empty_term_matches_nothing():
    nodes = [make_node("a", cpu=1), make_node("b", cpu=1)]
    by_name = NodeTerm(names=(Requirement("metadata.name", "In", ("b",)),))
    assert schedule_pod(nodes, affinity=(NodeTerm(),)) is None
    assert schedule_pod(nodes, affinity=(NodeTerm(), by_name)) == "b"
    assert schedule_pod(nodes, affinity=(by_name,), selector=(Requirement("k", "Exists"),)) is None


def test_preferred_affinity_ranks_feasible_nodes():
    preferred_rules = NodeRules(preferred=(NodeTerm((Requirement("ssd", "Exists"),), weight=1),))
    nodes = [make_node("a", cpu=99, taints=[Taint("k", "PreferNoSchedule")]), make_node("b", cpu=30)]
    pods = [make_pod(f"p{i}", "app", cpu=1, shape={"nodes": preferred_rules}) for i in range(61)]
    harness = SchedulerHarness(*nodes, make_node("c", {"ssd": "1"}, cpu=30), *pods)
    assert [harness.get_pod_node(p.pod) for p in pods] == ["c"] * 30 + ["b"] * 30 + ["a"]


def test_foreign_pod_uses_node_capacity_but_no_quota():
    harness = SchedulerHarness(
        make_node("n", cpu=8), make_pod("outside", None, cpu=6, node="n"), make_pod("p", cpu=4)
    )
    assert (harness.get_pod_node("p"), harness.get_queue_usage()) == (None, {})
    harness.finish_pods("outside")
    assert harness.get_pod_node("p") == "n"


def test_bound_pod_counts_against_node_observed_later():
    harness = SchedulerHarness(
        make_pod("outside", None, cpu=6, node="n"), make_pod("p", cpu=4), source="kubernetes"
    )
    harness.apply_observations(make_node("n", cpu=8))
    assert harness.get_pod_node("p") is None


def test_node_that_loses_gpus_accepts_only_pods_without_gpus():
    harness = SchedulerHarness(make_node("n", cpu=8, gpu=8), make_pod("train", gpu=6))
    harness.apply_observations(
        make_node("n", cpu=8, gpu=0),
        make_pod("plugin", cpu=1),
        *(make_pod(f"g{i}", "g", gpu=1) for i in range(3)),
    )
    assert harness.list_allocated_pods() == ["train", "plugin"]
    harness.apply_observations(make_node("n", cpu=8, gpu=8))
    assert harness.list_allocated_pods() == ["train", "plugin", "g0", "g1"]


def test_producer_pod_ends_when_its_node_is_deleted():
    harness = SchedulerHarness(make_node("n", cpu=1), make_pod("p", cpu=1))
    harness.apply_observations(NodeDeleted("n"))
    assert (harness.get_pod("p").outcome, harness.get_queue_usage(), harness.cluster.nodes) == (
        "NodeLost",
        {},
        {},
    )


def test_pod_with_unsupported_feature_is_pending_with_reason():
    harness = SchedulerHarness(
        make_node("n", cpu=1), make_pod("p", shape={"unsupported": ("device claims",)})
    )
    harness.wait_for_reasons()
    assert harness.get_pod_reason("p") == (
        "Unsupported",
        "The pod needs device claims, which Playhead does not implement.",
    )


def test_gated_pod_is_allocated_after_gates_are_removed():
    harness = SchedulerHarness(make_node("n", cpu=1), make_pod("p", shape={"gates": ("example.com/wait",)}))
    harness.wait_for_reasons()
    assert harness.get_pod_reason("p").reason == "SchedulingGated"
    harness.apply_observations(make_pod("p"))
    assert harness.get_pod_node("p") == "n"
