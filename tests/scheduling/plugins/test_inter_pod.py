from collections import Counter

from playhead.events.cluster import NamespaceSpec
from playhead.events.shapes import HostPort, PeerRules, PodTerm, Requirement, Spread
from playhead.inputs.observations import NamespaceObserved, NodeDeleted
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

WEB_SELECTOR = (Requirement("app", "In", ("web",)),)


def build_zone_nodes(*names, cpu=100):
    return [
        make_node(f"{zone}{i}", {"zone": zone, "host": f"{zone}{i}"}, cpu=cpu)
        for zone in names
        for i in (1, 2)
    ]


def build_web_pod(name, node=None, **rules):
    return make_pod(
        name,
        "web",
        cpu=1,
        node=node,
        labels={"app": "web", "index": name},
        shape={"peers": PeerRules(**rules)},
    )


def build_terms(key, **fields):
    return (PodTerm(key, WEB_SELECTOR, **{"namespaces": ("default",)} | fields),)


def test_host_port_conflicts_on_same_or_wildcard_address():
    ports = {
        "a": HostPort(80, ip="10.0.0.1"),
        "b": HostPort(80, ip="10.0.0.2"),
        "c": HostPort(80),
        "d": HostPort(80, "UDP"),
    }
    harness = SchedulerHarness(
        make_node("n", cpu=9), *(build_web_pod(name, ports=(port,)) for name, port in ports.items())
    )
    assert harness.list_allocated_pods() == ["a", "b", "d"]
    harness.wait_for_reasons()
    assert (
        "1 node(s) didn't have free ports for the requested pod ports (host port 80)"
        in harness.get_pod_reason("c").message
    )
    harness.finish_pods("a", "b")
    assert harness.get_pod_node("c") == "n"


def test_anti_affinity_allows_one_pod_per_domain():
    harness = SchedulerHarness(
        *build_zone_nodes("a", "b"),
        *(build_web_pod(f"p{i}", anti_affinity=build_terms("zone")) for i in range(3)),
    )
    assert [harness.get_pod_node(f"p{i}") for i in range(3)] == ["a1", "b1", None]
    harness.finish_pods("p1")
    assert harness.get_pod_node("p2") == "b1"


def test_existing_anti_affinity_excludes_matching_pods():
    anti_affinity_pod = make_pod(
        "exclusive", None, node="a1", shape={"peers": PeerRules(anti_affinity=build_terms("zone"))}
    )
    harness = SchedulerHarness(
        *build_zone_nodes("a"),
        anti_affinity_pod,
        make_pod("w", "x", labels={"app": "web"}),
        make_pod("other", "x", labels={"app": "db"}),
    )
    assert harness.list_allocated_pods() == ["other"]
    harness.wait_for_reasons()
    assert "2 node(s) didn't satisfy existing pods anti-affinity rules" in harness.get_pod_reason("w").message


def test_affinity_requires_matching_pod_unless_pod_matches_itself():
    harness = SchedulerHarness(
        *build_zone_nodes("a", "b"),
        make_pod("cache", shape={"peers": PeerRules(affinity=build_terms("zone"))}),
    )
    assert harness.get_pod_node("cache") is None
    harness.apply_observations(
        build_web_pod("w0", affinity=build_terms("host")), build_web_pod("w1", affinity=build_terms("host"))
    )
    assert [harness.get_pod_node(name) for name in ("w0", "w1", "cache")] == ["a1", "a1", "a2"]


def test_namespace_selector_tracks_namespace_labels():
    terms = build_terms("zone", namespaces=(), namespace_selector=(Requirement("team", "Exists"),))
    harness = SchedulerHarness(
        *build_zone_nodes("a"),
        build_web_pod("w"),
        make_pod("p", namespace="x", shape={"peers": PeerRules(affinity=terms)}),
    )
    assert harness.get_pod_node("p") is None
    harness.apply_observations(NamespaceObserved("default", NamespaceSpec({"team": "1"})))
    assert harness.get_pod_node("p") is not None


def test_topology_spread_is_blocked_by_full_zone_until_zone_is_deleted():
    pods = [build_web_pod(f"p{i}", spread=(Spread("zone", 1, WEB_SELECTOR),)) for i in range(9)]
    harness = SchedulerHarness(*build_zone_nodes("a"), *build_zone_nodes("b", cpu=1), *pods)
    assert Counter(harness.get_pod_node(name)[0] for name in harness.list_allocated_pods()) == {
        "a": 3,
        "b": 2,
    }
    harness.wait_for_reasons()
    assert (
        "2 node(s) didn't match pod topology spread constraints (zone)"
        in harness.get_pod_reason("p8").message
    )
    harness.apply_observations(NodeDeleted("b1"), NodeDeleted("b2"))
    assert len(harness.list_allocated_pods()) == 9


def test_preferred_rules_rank_nodes_without_excluding():
    affinity_harness = SchedulerHarness(
        *build_zone_nodes("a", "b"),
        build_web_pod("w", node="b2"),
        build_web_pod("p", preferred=build_terms("host", weight=5)),
    )
    assert affinity_harness.get_pod_node("p") == "b2"
    soft = (Spread("zone", 1, WEB_SELECTOR, required=False),)
    spread = SchedulerHarness(
        *build_zone_nodes("a"),
        *build_zone_nodes("b", cpu=1),
        *(build_web_pod(f"p{i}", spread=soft) for i in range(8)),
    )
    assert [spread.get_pod_node(f"p{i}")[0] for i in range(8)] == list("ababaaaa")


def test_unselected_labels_split_neither_shapes_nor_wait_reasons():
    harness = SchedulerHarness(
        make_node("n", {"host": "n"}, cpu=9),
        *(build_web_pod(f"p{i}", anti_affinity=build_terms("host")) for i in range(9)),
    )
    harness.advance_time(1)
    assert (len(harness.cluster.shapes.by_id), len(harness.cluster.waits)) == (1, 1)
