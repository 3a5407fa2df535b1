import json

import pytest

from playhead.aggregates.cluster import Cluster
from playhead.events.base import SECOND
from playhead.events.pods import AllocationRecalled
from playhead.events.shapes import ClaimUse, Requirement
from playhead.inputs.observations import PodObserved, StorageObserved
from playhead.kube.api.operations import Bind, BindVolume, WriteResponse
from playhead.kube.controllers.leader_term import ClusterTerm
from playhead.kube.controllers.volume_binding import MAX_IN_FLIGHT
from playhead.kube.convert.storage import BETA_CLASS, BIND_COMPLETED, DECODERS, KINDS, SELECTED_NODE
from playhead.kube.informers.core import InformerSet
from playhead.kube.manifests.loader import read_manifest_files
from playhead.scheduling.scheduler import Scheduler
from tests.support.kube import build_node_object, build_pod_object
from tests.support.scheduler_harness import SchedulerHarness
from tests.support.storage import (
    ZONE,
    build_claim_object,
    build_claim_spec,
    build_claim_volumes,
    build_storage_class,
    build_volume_object,
)


def convert_to_spec(item):
    kind = item["kind"]
    return KINDS[kind].convert_object(DECODERS[kind](json.dumps(item).encode())).spec


def add_annotations(item, annotations, **spec):
    return item | {"metadata": item["metadata"] | {"annotations": annotations}, "spec": item["spec"] | spec}


def test_claim_is_bound_only_with_bind_completed_annotation():
    claim = build_claim_object("c", "new")
    unconfirmed = convert_to_spec(add_annotations(claim, {BETA_CLASS: "old"}, volumeName="v"))
    assert (unconfirmed.bound, unconfirmed.storage_class, unconfirmed.size) == (False, "old", 2**30)
    bound = add_annotations(claim, {BIND_COMPLETED: "yes"}, volumeName="v")
    expanded = add_annotations(bound, {BIND_COMPLETED: "yes"}, resources={"requests": {"storage": "9Gi"}})
    assert convert_to_spec(bound).bound and convert_to_spec(bound) == convert_to_spec(expanded)


def test_volume_conversion_matches_kube_scheduler():
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    item = build_volume_object(
        "v", "", "a", nodeAffinity={"required": {"nodeSelectorTerms": [by_name]}}, csi=None
    )
    item["spec"]["awsElasticBlockStore"] = {"volumeID": "aws://zone/vol-1"}
    item["metadata"]["labels"] = {ZONE: "b__a", "topology.kubernetes.io/region": "r__"}
    volume = convert_to_spec(item)
    assert (volume.affinity, volume.zones) == (None, (Requirement(ZONE, "In", ("a", "b")),))
    assert (volume.driver, volume.handle) == ("ebs.csi.aws.com", "vol-1")


def test_simulation_creates_and_binds_claims():
    standard = build_storage_class("standard", "disks.example.com")
    standard["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    scratch = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": build_claim_spec("local")}}}
    database = {
        "replicas": 2,
        "template": {"spec": build_pod_object("")["spec"]},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {}}],
    }
    items = [
        *(build_node_object(name, {ZONE: name}) for name in "abc"),
        *(standard, build_storage_class("local"), build_volume_object("free", "local", "b")),
        *(build_volume_object("plain", "", "c"), build_claim_object("at-once", "")),
        *(
            build_pod_object("brief", volumes=[scratch]),
            build_pod_object("static", volumes=build_claim_volumes("at-once")),
        ),
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": database},
    ]
    observations = [
        entry.observation
        for entry in read_manifest_files([("\n---\n".join(map(json.dumps, items)).encode(), "f.yaml")])
    ]
    claims = {entry.name: entry.shape.claims for entry in observations if isinstance(entry, PodObserved)}
    assert claims["brief"] == (ClaimUse("default/brief-tmp", "default/brief"),)
    assert claims["db-1"] == (ClaimUse("default/data-db-1"),)
    specs = {entry.key: entry.spec for entry in observations if isinstance(entry, StorageObserved)}
    assert specs["Claim/default/data-db-1"].storage_class == "standard"
    harness = SchedulerHarness(*observations)
    assert (harness.get_pod_node("default/brief"), harness.get_pod_node("default/static")) == ("b", "c")
    assert harness.get_pod_node("default/db-0") and harness.get_pod_node("default/db-1")


class VolumeTermHarness:
    """A leader term with one node, in zone a."""

    def __init__(self, *items):
        self.now, self.version, self.revocation_causes = SECOND, 0, []
        self.informers = InformerSet(["playhead"])
        for kind in self.informers.informers:
            kind.has_synced = True
        scheduler = Scheduler(Cluster.create_empty())
        scheduler.start_term(self.now, "test", "kubernetes")
        self.term = ClusterTerm(scheduler, self.informers, [])
        classes = build_storage_class("local"), build_storage_class("fast", "disks.example.com")
        for item in (build_node_object("a", {ZONE: "a"}, cpu=100), *classes, *items):
            self.observe_object(item)

    def observe_object(self, item, deleted=False):
        self.version += 1
        item["metadata"] |= {"uid": item["metadata"]["name"], "resourceVersion": str(self.version)}
        kind = next(
            informer
            for informer in self.informers.informers
            if informer.name.rstrip("es") == item["kind"].lower().rstrip("es")
        )
        kind.on_update(json.dumps(item).encode(), deleted)

    def take_writes(self, kind=BindVolume | Bind):
        writes = []
        for _ in range(2):
            commits = self.term.run_cycle(self.now)
            self.term.on_commits_stored(commits, self.now)
            self.revocation_causes += [
                event.cause
                for commit in commits
                for event in commit.events
                if isinstance(event, AllocationRecalled)
            ]
            writes += self.term.take_writes(self.now)
        for write in writes:
            if not isinstance(write, kind):
                self.term.handle_response(write, WriteResponse(200), self.now)
        return [write for write in writes if isinstance(write, kind)]


def build_free_volume(zone="a", **spec):
    return build_volume_object("v", "local", zone, **spec) | {"status": {"phase": "Available"}}


def build_bound_claim():
    return add_annotations(build_claim_object("c", "local"), {BIND_COMPLETED: "yes"}, volumeName="v")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            [(build_free_volume(claimRef={"namespace": "default", "name": "other"}),)],
            "is bound to another claim",
        ),
        ([(build_free_volume(), True)], "Volume v, chosen for claim default/c, was deleted"),
        ([(build_claim_object("c", "local"), True)], "Claim default/c was deleted"),
        ([(build_free_volume("b"),), (build_bound_claim(),)], "node a cannot reach"),
    ],
)
def test_allocation_is_revoked_when_volume_cannot_be_bound(changes, cause):
    harness = VolumeTermHarness(
        build_free_volume(),
        build_claim_object("c", "local"),
        build_pod_object("p", volumes=build_claim_volumes("c")),
    )
    (write,) = harness.take_writes()
    assert (write.claim, write.volume) == ("default/c", "v")
    for change in changes:
        harness.observe_object(*change)
    harness.term.handle_response(write, WriteResponse(409), harness.now)
    assert harness.take_writes() == []
    assert len(harness.revocation_causes) == 1 and cause in harness.revocation_causes[0]


def test_shared_claim_is_written_once_and_times_out_after_ten_minutes():
    claim = build_claim_object("c", "fast")
    harness = VolumeTermHarness(
        claim, *(build_pod_object(name, volumes=build_claim_volumes("c")) for name in "pq")
    )
    (write,) = harness.take_writes()
    harness.term.handle_response(write, WriteResponse(200), harness.now)
    assert harness.take_writes() == []
    harness.observe_object(add_annotations(claim, {SELECTED_NODE: "a"}))
    harness.now += 599 * SECOND
    assert harness.take_writes() == harness.revocation_causes == []
    harness.now += SECOND
    assert harness.take_writes() == []
    assert harness.revocation_causes == ["Claim default/c was not bound in 10 minutes"] * 2


def test_allocation_is_revoked_after_three_rejected_writes():
    harness = VolumeTermHarness(
        build_claim_object("c", "fast"), build_pod_object("p", volumes=build_claim_volumes("c"))
    )
    for status in (503, 0, 403, 403, 403):
        (write,) = harness.take_writes()
        harness.term.handle_response(write, WriteResponse(status, "no"), harness.now)
        harness.now += 10 * SECOND
    assert harness.take_writes() == []
    assert harness.revocation_causes == ["The request to bind claim default/c was rejected (403): no"]


def test_pods_waiting_for_volumes_block_no_other_write():
    names = [f"p{i}" for i in range(70)]
    harness = VolumeTermHarness(
        *(
            x
            for n in names
            for x in (build_claim_object(n, "fast"), build_pod_object(n, volumes=build_claim_volumes(n)))
        )
    )
    harness.observe_object(build_pod_object("plain"))
    started, bound = [], []
    while writes := harness.take_writes():
        bound += [write.pod.name for write in writes if isinstance(write, Bind)]
        starts = [write for write in writes if isinstance(write, BindVolume)]
        assert len(starts) <= MAX_IN_FLIGHT
        for write in starts:
            started.append(write.pod.name)
            harness.term.handle_response(write, WriteResponse(200), harness.now)
    assert (sorted(started), bound) == (sorted(names), ["plain"])
