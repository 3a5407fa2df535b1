"""Regression tests for mismatches with kube-scheduler that the differential test found."""

import pytest

from playhead.events.cluster import NamespaceSpec
from playhead.events.shapes import ClaimUse, HostPort, PeerRules, PodTerm, Requirement
from playhead.events.storage import AttachLimits, Attachment, Claim, Volume
from playhead.inputs.observations import NamespaceObserved, NodeDeleted
from tests.scheduling.plugins.volume_builders import (
    LOCAL_STORAGE_CLASS,
    NODES,
    ZONE,
    build_local_volume,
    build_pod_with_claims,
    observe_storage,
)
from tests.support.scheduler_harness import SchedulerHarness, make_pod

READ_WRITE_ONCE_POD_CLAIM = [
    observe_storage("d/c", Claim(volume="v", bound=True, access_modes=("ReadWriteOncePod",))),
    observe_storage("v", Volume(driver="csi", handle="v")),
]


@pytest.mark.parametrize(
    "shape", [{"peers": PeerRules(ports=(HostPort(80),))}, {"claims": (ClaimUse("d/c"),)}]
)
def test_foreign_pod_stops_counting_when_it_ends(shape):
    harness = SchedulerHarness(
        NODES[0],
        *READ_WRITE_ONCE_POD_CLAIM,
        make_pod("theirs", None, node="a", shape=shape),
        make_pod("ours", shape=shape),
    )
    assert harness.get_pod_node("ours") is None
    harness.finish_pods("theirs")
    assert harness.get_pod_node("ours") == "a"


def test_unused_attachment_counts_against_attach_limit_for_same_volume():
    limits = [observe_storage(name, AttachLimits({"csi": 1})) for name in "ab"]
    harness = SchedulerHarness(
        *NODES,
        *READ_WRITE_ONCE_POD_CLAIM,
        *limits,
        observe_storage("left", Attachment("a", "v")),
        build_pod_with_claims("p", "d/c"),
    )
    assert harness.get_pod_node("p") == "b"


def test_assigned_volume_is_available_after_its_pod_is_deleted():
    claims = [observe_storage(f"d/{name}", Claim(storage_class="local")) for name in ("shared", "other")]
    pinned = build_pod_with_claims("pinned", "d/shared", app=None, node="b")
    harness = SchedulerHarness(
        *NODES,
        LOCAL_STORAGE_CLASS,
        build_local_volume("v", "a"),
        *claims,
        pinned,
        build_pod_with_claims("p", "d/shared"),
        build_pod_with_claims("q", "d/other"),
    )
    assert harness.list_allocated_pods() == ["p"]
    harness.finish_pods("p", outcome="Deleted")
    assert harness.get_pod_node("q") == "a"


def test_pod_on_deleted_node_releases_read_write_once_pod_claim():
    harness = SchedulerHarness(
        *NODES,
        *READ_WRITE_ONCE_POD_CLAIM,
        build_pod_with_claims("old", "d/c", node="a"),
        build_pod_with_claims("new", "d/c"),
        source="kubernetes",
    )
    assert harness.get_pod_node("new") is None
    harness.apply_observations(NodeDeleted("a"))
    assert harness.get_pod_node("new") == "b"


# Where kube-scheduler 1.34 deviates from the API's documented semantics, Playhead follows the API.


def test_negative_namespace_selector_excludes_namespace():
    not_red = (Requirement("team", "NotIn", ("red",)),)
    anti_affinity_rules = PeerRules(anti_affinity=(PodTerm(ZONE, (), namespace_selector=not_red),))
    red = NamespaceObserved("red", NamespaceSpec({"team": "red"}))
    others = [make_pod("r", None, namespace="red", node="b"), make_pod("d", None, node="a")]
    harness = SchedulerHarness(*NODES, red, *others, make_pod("p", shape={"peers": anti_affinity_rules}))
    assert harness.get_pod_node("p") == "b"


def test_host_port_is_in_use_until_last_pod_ends():
    shape = {"peers": PeerRules(ports=(HostPort(80),))}
    harness = SchedulerHarness(
        NODES[0], *(make_pod(name, None, node="a", shape=shape) for name in "xy"), make_pod("p", shape=shape)
    )
    harness.finish_pods("x")
    assert harness.get_pod_node("p") is None
    harness.finish_pods("y")
    assert harness.get_pod_node("p") == "a"


def test_claim_listed_twice_needs_one_volume():
    claim = observe_storage("d/c", Claim(storage_class="local"))
    harness = SchedulerHarness(
        *NODES,
        LOCAL_STORAGE_CLASS,
        build_local_volume("v", "b"),
        claim,
        build_pod_with_claims("p", "d/c", "d/c"),
    )
    assert harness.get_pod_node("p") == "b"
