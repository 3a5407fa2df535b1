import random

import pytest

from playhead.events.storage import AttachLimits, Attachment, Claim, ClaimAssigned, StorageClass, Volume
from playhead.inputs.observations import StorageObserved
from playhead.scheduling.plugins.node_filter import build_pod_member
from tests.scheduling.gangs.builders import build_gang
from tests.scheduling.plugins.volume_builders import (
    LOCAL_STORAGE_CLASS,
    NODES,
    build_local_volume,
    build_pod_with_claims,
    build_zone_affinity,
    observe_storage,
)
from tests.support.scheduler_harness import SchedulerHarness, make_node


def test_pod_waits_for_claim_and_is_allocated_in_volume_zone():
    harness = SchedulerHarness(*NODES, build_pod_with_claims("p", "d/data"))
    harness.wait_for_reasons()
    assert harness.get_pod_reason("p") == (
        "WaitingForVolume",
        'Claim d/data does not exist: persistentvolumeclaim "data" not found.',
    )
    harness.apply_observations(
        observe_storage("d/data", Claim(volume="v", bound=True)),
        observe_storage("v", Volume(affinity=build_zone_affinity("b"))),
    )
    assert harness.get_pod_node("p") == "b"


def test_claims_get_distinct_smallest_available_volumes():
    claims = [observe_storage(f"d/c{i}", Claim(storage_class="local", size=1)) for i in range(3)]
    harness = SchedulerHarness(
        *NODES,
        LOCAL_STORAGE_CLASS,
        build_local_volume("big", "b", 9),
        build_local_volume("small", "b"),
        *claims,
        build_pod_with_claims("p0", "d/c0"),
    )
    harness.restart_scheduler()
    harness.apply_observations(build_pod_with_claims("p1", "d/c1"), build_pod_with_claims("p2", "d/c2"))
    assert [(e.pod, e.volume) for e in harness.list_events(ClaimAssigned)] == [("p0", "small"), ("p1", "big")]
    harness.wait_for_reasons()
    assert (
        "2 node(s) didn't find available persistent volumes to bind (claim d/c2)"
        in harness.get_pod_reason("p2").message
    )


def test_gang_members_get_distinct_volumes():
    claims = [observe_storage(f"d/c{i}", Claim(storage_class="local")) for i in range(2)]
    members = [
        build_pod_with_claims(f"g{i}", f"d/c{i}", app="g", gang=build_gang(2), task_group="w")
        for i in range(2)
    ]
    harness = SchedulerHarness(
        *NODES,
        LOCAL_STORAGE_CLASS,
        build_local_volume("v0", "a"),
        build_local_volume("v1", "a"),
        *claims,
        *members,
    )
    assert sorted(event.volume for event in harness.list_events(ClaimAssigned)) == ["v0", "v1"]


def test_pods_sharing_unprovisioned_claim_get_same_node():
    fast = observe_storage("fast", StorageClass("csi", waits_for_pod=True))
    harness = SchedulerHarness(
        *NODES,
        fast,
        observe_storage("d/c", Claim(storage_class="fast")),
        build_pod_with_claims("p", "d/c"),
        build_pod_with_claims("q", "d/c"),
    )
    assert (harness.get_pod_node("p"), harness.get_pod_node("q")) == ("a", "a")


def test_read_write_once_pod_and_attach_limits_apply_until_pod_ends():
    storage_objects = [observe_storage(name, AttachLimits({"csi": 1})) for name in "ab"]
    for name in "xyz":
        storage_objects += [observe_storage(name, Volume(driver="csi", handle=name))]
        storage_objects += [
            observe_storage(f"d/{name}", Claim(volume=name, bound=True, access_modes=("ReadWriteOncePod",)))
        ]
    harness = SchedulerHarness(
        *NODES,
        *storage_objects,
        *(build_pod_with_claims(name, f"d/{name[0]}") for name in ("x", "x2", "y", "z")),
    )
    harness.wait_for_reasons()
    assert "ReadWriteOncePod" in harness.get_pod_reason("x2").message
    assert "2 node(s) exceed max volume count (driver csi)" in harness.get_pod_reason("z").message
    harness.finish_pods("x", "y")
    assert harness.list_allocated_pods() == ["x", "y", "x2", "z"]


def test_gang_is_pending_until_each_member_has_volume():
    claims = [observe_storage(f"d/c{i}", Claim(storage_class="local")) for i in range(2)]
    members = [
        build_pod_with_claims(f"g{i}", f"d/c{i}", app="g", gang=build_gang(2), task_group="w")
        for i in range(2)
    ]
    harness = SchedulerHarness(*NODES, LOCAL_STORAGE_CLASS, build_local_volume("v0", "a"), *claims, *members)
    harness.apply_observations(make_node("c", cpu=1))
    harness.wait_for_reasons()
    assert "didn't find available persistent volumes" in harness.get_pod_reason("g1").message
    assert harness.list_allocated_pods() == []
    harness.apply_observations(build_local_volume("v1", "b"))
    assert sorted(event.volume for event in harness.list_events(ClaimAssigned)) == ["v0", "v1"]


def test_allocated_pod_reports_waiting_for_volume_binding():
    claim = observe_storage("d/c", Claim(storage_class="local"))
    harness = SchedulerHarness(
        *NODES,
        LOCAL_STORAGE_CLASS,
        build_local_volume("v", "a"),
        claim,
        build_pod_with_claims("p", "d/c"),
        source="kubernetes",
    )
    harness.wait_for_reasons()
    assert harness.get_pod_reason("p") == (
        "WaitingForVolume",
        "The pod is allocated to node a, and waits until claim d/c is bound to volume v.",
    )
    harness.apply_observations(observe_storage("d/c", Claim(storage_class="local", volume="v", bound=True)))
    harness.wait_for_reasons()
    assert harness.get_pod_reason("p") is None


def test_partial_gang_is_retried_when_member_claim_is_created():
    members = [
        build_pod_with_claims(f"g{i}", f"d/c{i}", app="g", gang=build_gang(2), task_group="w")
        for i in range(2)
    ]
    claims = [observe_storage(f"d/c{i}", Claim(volume=f"v{i}", bound=True)) for i in range(2)]
    harness = SchedulerHarness(
        *NODES, observe_storage("v0", Volume()), observe_storage("v1", Volume()), claims[0], *members
    )
    assert harness.list_allocated_pods() == []
    harness.apply_observations(claims[1])
    assert harness.list_allocated_pods() == ["g0", "g1"]


def build_random_storage_observation(rng):
    claim, volume, zone = f"d/c{rng.randrange(4)}", f"v{rng.randrange(4)}", rng.choice("ab")
    modes = rng.choice([(), (), ("ReadWriteOncePod",)])
    bound_claim = rng.choice(["", claim])
    observation = rng.choice(
        [
            observe_storage(claim, Claim(storage_class="s", access_modes=modes)),
            observe_storage(claim, Claim(storage_class="s", access_modes=modes, volume=volume, bound=True)),
            observe_storage(
                volume, Volume("s", affinity=build_zone_affinity(zone), claim=bound_claim, available=True)
            ),
            observe_storage(
                volume, Volume("s", claim=bound_claim, available=True, driver="csi", handle=volume)
            ),
            observe_storage("s", StorageClass(rng.choice(["", "csi"]), waits_for_pod=rng.random() < 0.8)),
            observe_storage(zone, AttachLimits({"csi": rng.randrange(3)})),
            observe_storage(f"at{rng.randrange(3)}", Attachment(zone, volume)),
        ]
    )
    return observation if rng.random() < 0.85 else StorageObserved(observation.key, None)


@pytest.mark.slow
def test_incremental_volume_index_matches_rebuilt_index():
    def list_permitted_nodes(harness):
        indexes = harness.scheduler.get_reconciled_components().indexes
        masks = (
            indexes.node_filter.compute_permitted_mask(build_pod_member(item))
            for item in harness.cluster.pods.values()
        )
        return [[mask[indexes.nodes.by_name[name].index] for name in "ab"] for mask in masks]

    allocated_count = 0
    for seed in range(60):
        rng, harness = random.Random(seed), SchedulerHarness(*NODES)
        for step in range(40):
            if step % 5 == 0:
                harness.apply_observations(build_pod_with_claims(f"p{step}", f"d/c{rng.randrange(4)}"))
            harness.apply_observations(build_random_storage_observation(rng))
            for item, nodes in zip(harness.cluster.pods.values(), list_permitted_nodes(harness), strict=True):
                assert item.node or not any(nodes), f"seed {seed}: {item.id} is left waiting"
        incremental = list_permitted_nodes(harness)
        harness.restart_scheduler()
        assert list_permitted_nodes(harness) == incremental, seed
        allocated_count += len(harness.list_allocated_pods())
    assert allocated_count > 100
