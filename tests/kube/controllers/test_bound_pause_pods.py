"""Pause pods on the placeholders of a fully reserved gang, with no server and no clock."""

import json

import pytest

from playhead.kube.api.operations import Bind, CreatePausePod, DeletePausePod, PausePodWrite
from playhead.kube.api.placeholder_manifest import PausePodOptions, build_pause_pod_manifest
from playhead.kube.controllers.leader_term import ClusterTerm
from playhead.scheduling.scheduler import Scheduler
from tests.support.jobs import build_gang_pod
from tests.support.kube import build_pod_object
from tests.support.term_harness import LeaderTermHarness


class GangHarness(LeaderTermHarness):
    """A gang of three, of which only the driver exists."""

    def __init__(self, parameters=""):
        super().__init__()
        self.manifests = {}
        self.observe_object(build_gang_pod("driver", "job", 3, parameters=parameters))
        self.respond_to_write(*self.run_cycles(), 201)
        driver = build_gang_pod("driver", "job", 3, parameters=parameters)
        driver["spec"]["nodeName"] = "n1"
        self.observe_object(driver)

    def take_relevant_writes(self, seconds=0):
        return [write for write in self.run_cycles(seconds) if isinstance(write, PausePodWrite | Bind)]

    def observe_creation(self, write, **fields):
        manifest = build_pause_pod_manifest(
            write.pod.name, write.template, PausePodOptions("playhead", "pause")
        )
        self.manifests[write.pod] = manifest | {"kind": "Pod"} | fields
        self.observe_object(self.manifests[write.pod], namespace="default")

    def create_pause_pods(self):
        writes = self.take_relevant_writes(2)
        assert [(type(write), write.template.node) for write in writes] == [(CreatePausePod, "n1")] * 2
        for write in writes:
            self.respond_to_write(write, 201)
            self.observe_creation(write)
        assert self.take_relevant_writes() == []
        return writes

    def complete_deletion(self, write):
        self.respond_to_write(write, 200)
        self.observations.pods.on_update(json.dumps(self.manifests.pop(write.pod)).encode(), deleted=True)

    def restart_term(self, **options):
        scheduler = Scheduler(self.cluster)
        scheduler.start_term(self.now, "next", "kubernetes")
        self.term = ClusterTerm(scheduler, self.observations, [], **options)
        for informer in self.observations.informers:
            informer.predates_term = False


def test_members_that_come_within_two_seconds_cost_no_pause_pod():
    harness = GangHarness()
    assert harness.take_relevant_writes(1.9) == []
    for name in ("a", "b"):
        harness.observe_object(build_gang_pod(name, "job", 3))
    assert [type(write) for write in harness.take_relevant_writes()] == [Bind, Bind]
    assert harness.take_relevant_writes(10) == []


def test_pause_pods_are_not_counted_against_node_or_queue():
    harness = GangHarness()
    harness.create_pause_pods()
    cluster = harness.cluster
    assert list(cluster.pods) == ["driver"]
    for used in (cluster.nodes["n1"].used, cluster.queues["root"].used):
        assert cluster.resource_registry.unpack_vector(used) == {"cpu": 3000, "pods": 3}


def test_bound_pause_pod_of_another_scheduler_is_counted_and_kept():
    harness = GangHarness()
    write, _ = harness.create_pause_pods()
    foreign = json.loads(json.dumps(harness.manifests[write.pod]))
    foreign["metadata"]["name"], foreign["spec"]["schedulerName"] = "playhead-pause-other", "other"
    harness.observe_object(foreign)
    assert harness.take_relevant_writes() == []
    assert harness.cluster.pods["playhead-pause-other"].node == "n1"


def test_member_is_bound_only_after_its_pause_pod_is_gone():
    harness = GangHarness()
    harness.create_pause_pods()
    harness.observe_object(build_gang_pod("a", "job", 3))
    (deletion,) = harness.take_relevant_writes()
    assert type(deletion) is DeletePausePod
    harness.respond_to_write(deletion, 500)
    assert harness.take_relevant_writes(1) == [deletion]
    harness.complete_deletion(deletion)
    assert [(type(write), write.pod.name) for write in harness.take_relevant_writes()] == [(Bind, "a")]
    assert len(harness.manifests) == 1


def test_member_waits_for_a_creation_with_unknown_outcome_to_be_undone():
    harness = GangHarness()
    creations = harness.take_relevant_writes(2)
    harness.observe_object(build_gang_pod("a", "job", 3))
    assert harness.take_relevant_writes() == []
    harness.respond_to_write(creations[0], 0)
    (deletion,) = harness.take_relevant_writes()
    assert (type(deletion), deletion.pod) == (DeletePausePod, creations[0].pod)
    harness.respond_to_write(deletion, 404)
    assert [type(write) for write in harness.take_relevant_writes()] == [Bind]


def test_rejected_creation_does_not_delay_member():
    harness = GangHarness()
    for write in harness.take_relevant_writes(2):
        harness.respond_to_write(write, 403)
    harness.observe_object(build_gang_pod("a", "job", 3))
    assert [type(write) for write in harness.take_relevant_writes()] == [Bind]


def test_timeout_deletes_pause_pods_before_another_pod_takes_their_capacity():
    harness = GangHarness("placeholderTimeoutInSeconds=10")
    harness.create_pause_pods()
    harness.observe_object(build_pod_object("large", cpu=999))
    deletions = harness.take_relevant_writes(10)
    assert [type(write) for write in deletions] == [DeletePausePod] * 2
    for write in deletions:
        assert harness.take_relevant_writes() == []
        harness.complete_deletion(write)
    assert [write.pod.name for write in harness.take_relevant_writes()] == ["large"]


@pytest.mark.parametrize(("is_enabled", "expected"), [(True, []), (False, [DeletePausePod] * 2)])
def test_new_term_keeps_pause_pods_unless_they_are_disabled(is_enabled, expected):
    harness = GangHarness()
    harness.create_pause_pods()
    harness.restart_term(bind_placeholders=is_enabled)
    writes = harness.take_relevant_writes() + harness.take_relevant_writes(10)
    assert [type(write) for write in writes] == expected


def test_new_term_deletes_surplus_pause_pod_before_binding():
    harness = GangHarness()
    harness.create_pause_pods()
    harness.observe_object(build_gang_pod("a", "job", 3))
    (deletion,) = harness.take_relevant_writes()
    harness.restart_term()
    assert harness.take_relevant_writes() == [deletion]
    harness.complete_deletion(deletion)
    assert [type(write) for write in harness.take_relevant_writes()] == [Bind]


def test_failed_pause_pod_is_recreated_with_backoff():
    harness = GangHarness()
    creation, _ = harness.create_pause_pods()
    for delay in (2, 4, 8):
        harness.observe_creation(creation, status={"phase": "Failed"})
        harness.complete_deletion(*harness.take_relevant_writes())
        assert harness.take_relevant_writes(delay - 1) == []
        assert harness.take_relevant_writes(1) == [creation]
        harness.respond_to_write(creation, 201)


def test_tight_resource_quota_is_left_to_the_members():
    harness = GangHarness()
    quota = {"metadata": {"name": "quota", "namespace": "default"}, "spec": {"hard": {"pods": "3"}}}
    harness.observations.quotas.on_update(json.dumps(quota).encode())
    assert harness.take_relevant_writes() + harness.take_relevant_writes(10) == []
