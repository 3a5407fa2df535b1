"""How many pause pods a term creates, against a model of the API server's ResourceQuota accounting."""

import json
from collections import Counter

import pytest

from playhead.kube.api.operations import CreatePausePod, DeletePausePod, MarkPausePodUnschedulable
from playhead.kube.api.placeholder_manifest import PausePodOptions, build_pause_pod_manifest
from playhead.kube.informers.resource_quotas import ResourceQuotaInformer
from tests.support.jobs import build_gang_pod
from tests.support.term_harness import LeaderTermHarness

UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


class ModelCluster(LeaderTermHarness):
    def __init__(self):
        self.pause_pods = {}
        self.quotas = {}  # by namespace: `hard`, and what real pods use of each key
        self.write_counts = Counter()
        super().__init__()

    def add_gang(self, app, members, namespace="default"):
        """Its pod requests 1 CPU, and no node matches its task group."""
        pod = build_gang_pod(app, app, members, nodeSelector={"pool": "none"})
        pod["spec"]["nodeSelector"] = {"pool": "none"}
        self.observe_object(pod, namespace=namespace)

    def set_quota(self, hard, used=1, namespace="default"):
        self.quotas[namespace] = (hard, used)
        self._publish_quotas()

    def _publish_quotas(self):
        counts = Counter(name.namespace for name in self.pause_pods)
        for namespace, (hard, used) in self.quotas.items():
            status = {"used": dict.fromkeys(hard, str(used + counts[namespace]))}
            metadata = {"name": "quota", "namespace": namespace}
            self.observations.quotas.on_update(
                json.dumps({"metadata": metadata, "spec": {"hard": hard}, "status": status}).encode()
            )

    def count_pause_pods(self):
        """Perform the due writes, and return the number of pause pods by application."""
        self.run_writes(self.run_cycles())
        self.run_writes(self.run_cycles(1))
        return Counter(pod["metadata"]["annotations"]["playhead/app"] for pod in self.pause_pods.values())

    def run_writes(self, writes):
        while writes:
            for write in writes:
                self._apply_write(write)
                self.respond_to_write(write, 200)
            self._publish_quotas()
            assert self.write_counts.total() < 6000, "pause pods are created without bound"
            writes = self.run_cycles()

    def _apply_write(self, write):
        assert not isinstance(write, MarkPausePodUnschedulable)
        if isinstance(write, CreatePausePod):
            pod = build_pause_pod_manifest(
                write.pod.name, write.template, PausePodOptions("playhead", "pause")
            )
            pod = self.pause_pods[write.pod] = pod | {"kind": "Pod", "status": UNSCHEDULABLE}
            self.observe_object(pod, namespace=write.pod.namespace)
            self.write_counts["create"] += 1
        elif isinstance(write, DeletePausePod):
            self.observations.pods.on_update(
                json.dumps(self.pause_pods.pop(write.pod)).encode(), deleted=True
            )
            self.write_counts["delete"] += 1


def test_pause_pods_of_one_gang_are_bounded():
    cluster = ModelCluster()
    cluster.add_gang("huge", 50_000)
    assert cluster.count_pause_pods() == {"huge": 1000}


@pytest.mark.slow
def test_total_limit_is_shared_between_namespaces_and_gangs():
    cluster = ModelCluster()
    for index in range(4):
        cluster.add_gang(f"huge-{index}", 2000)
    assert cluster.count_pause_pods() == {f"huge-{index}": 750 for index in range(4)}
    cluster.add_gang("other", 801, namespace="other")
    assert cluster.count_pause_pods() == {f"huge-{index}": 550 for index in range(4)} | {"other": 800}


def test_tight_resource_quota_gets_no_pause_pods():
    cluster = ModelCluster()
    quotas = [{key: "20"} for key in ("pods", "count/pods", "cpu", "requests.cpu", "limits.cpu")]
    quotas.append({"limits.memory": "1Ti"})  # the task group requests none, so a LimitRange would decide
    for index, hard in enumerate(quotas):
        cluster.set_quota(hard, namespace=f"tight-{index}")
        cluster.add_gang(f"tight-{index}", 11, namespace=f"tight-{index}")
    cluster.set_quota(
        {"pods": "1500", "cpu": "1k", "services": "1", "requests.storage": "1"}, namespace="ample"
    )
    cluster.add_gang("ample", 11, namespace="ample")
    assert cluster.count_pause_pods() == {"ample": 10}


def test_pause_pods_are_deleted_before_real_pods_fill_resource_quota():
    cluster = ModelCluster()
    cluster.set_quota({"pods": "101"})
    cluster.add_gang("first", 11)
    cluster.add_gang("second", 11)
    assert cluster.count_pause_pods() == {"first": 10}
    cluster.set_quota({"pods": "101"}, used=41)
    assert cluster.count_pause_pods() == {"first": 10}
    cluster.set_quota({"pods": "101"}, used=42)
    assert cluster.count_pause_pods() == {}
    assert cluster.write_counts == {"create": 10, "delete": 10}
    cluster.set_quota({"pods": "1000"}, used=42)
    assert cluster.count_pause_pods() == {"first": 10, "second": 10}


def test_quota_lowered_during_relist_deletes_pause_pods():
    cluster = ModelCluster()
    cluster.set_quota({"pods": "1000"})
    cluster.add_gang("first", 11)
    assert cluster.count_pause_pods() == {"first": 10}
    cluster.observations.quotas.clear_cache()
    cluster.set_quota({"pods": "20"})
    cluster.observations.quotas.has_synced = True
    assert cluster.count_pause_pods() == {}


def test_standby_retains_nothing_for_deleted_quota():
    informer = ResourceQuotaInformer()
    quota = json.dumps({"metadata": {"name": "quota", "namespace": "temporary"}}).encode()
    informer.on_update(quota)
    informer.on_update(quota, deleted=True)
    assert (informer.headroom, informer.changed_namespaces) == ({}, set())
