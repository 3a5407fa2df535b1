"""A leader with one node and no server, which takes JSON objects or producers' records."""

import json

from playhead.aggregates.checkpoint import capture_checkpoint, compute_state_digest
from playhead.aggregates.cluster import Cluster, restore_cluster
from playhead.aggregates.invariants import find_invariant_violations
from playhead.eventlog.log import check_record_sizes
from playhead.events import codec
from playhead.events.base import SECOND
from playhead.kube.api.operations import Bind, WriteResponse
from playhead.kube.controllers.leader_term import ClusterTerm
from playhead.kube.informers.core import InformerSet
from playhead.projections.wait_reasons import get_wait_reason
from playhead.scheduling.inbox import apply_inbox_records
from playhead.scheduling.scheduler import Scheduler
from tests.support.kube import build_node_object, build_pod_object
from tests.support.producers import build_node_added, build_pod_submitted


class LeaderHarness:
    source = ""

    def __init__(self, records=()):
        self.now, self.records, self.probe_count = 1_700_000_000 * SECOND, list(records), 0
        self.cluster = None
        self.restart_leader()

    def restart_leader(self):
        """Replays the log, and checks that the replay, the leader and a checkpoint have one state."""
        cluster = Cluster.create_empty()
        for record in self.records:
            codec.decode_record(record).mutate(cluster)
        restored = restore_cluster(capture_checkpoint(cluster), cluster.version, cluster.epoch)
        assert (
            compute_state_digest(restored)
            == compute_state_digest(cluster)
            == compute_state_digest(self.cluster or cluster)
        )
        assert [*find_invariant_violations(cluster), *find_invariant_violations(restored)] == []
        self.cluster, self.scheduler = cluster, Scheduler(cluster)
        self.store_commits(self.scheduler.start_term(self.now, "test", self.source))

    def store_commits(self, commits):
        records = [codec.encode_record(commit) for commit in commits]
        check_record_sizes(records)
        self.records += records
        return commits


class KubeHarness(LeaderHarness):
    source = "kubernetes"

    def __init__(self, records=()):
        self.observations, self.bindings, self.version = InformerSet(["playhead"]), {}, 0
        self.kinds = {kind.name: kind for kind in self.observations.informers}
        for kind in self.kinds.values():
            kind.has_synced = True
        super().__init__(records)
        self.observe_object("nodes", build_node_object("n1", cpu=1000, pods=10_000, gpu=8))

    def restart_leader(self):
        super().restart_leader()
        self.term = ClusterTerm(self.scheduler, self.observations, [])
        for kind in self.kinds.values():
            kind.predates_term = False  # no watch can lag here

    def observe_object(self, kind, item, deleted=False):
        self.version += 1
        metadata = {"uid": item["metadata"]["name"], "resourceVersion": str(self.version)} | item["metadata"]
        self.kinds[kind].on_update(json.dumps(item | {"metadata": metadata}).encode(), deleted)

    def run_cycles(self):
        """Run for two virtual seconds, so that each pending pod has a reason. Every write succeeds."""
        for _ in range(2):
            self.now += SECOND
            while (due := self.term.get_next_cycle_time()) is not None and due <= self.now:
                self.term.on_commits_stored(self.store_commits(self.term.run_cycle(self.now)), self.now)
            for write in self.term.take_writes(self.now):
                if isinstance(write, Bind):
                    self.bindings[write.pod.uid] = write.pod.node
                self.term.handle_response(write, WriteResponse(201, ""), self.now)

    def schedule_pod(self, name, requests=None):
        """Submit the pod `name`, and return the node that it is bound to, or None."""
        pod = build_pod(name, requests or {}, namespace="ordinary")
        self.observe_object("pods", pod)
        self.run_cycles()
        if node := self.bindings.get(name):
            self.observe_object("pods", pod | {"spec": pod["spec"] | {"nodeName": node}})
        return node

    def assert_ordinary_pod_is_bound(self):
        self.probe_count += 1
        name = f"ordinary-{self.probe_count}"
        assert self.schedule_pod(name), self.get_reason(name)

    def get_reason(self, name):
        return get_wait_reason(self.cluster, self.cluster.pods[name])


class ProducerHarness(LeaderHarness):
    source = "producers"

    def __init__(self):
        super().__init__()
        self.observe_object("inbox", json.loads(build_node_added(cpu=1000)))

    def observe_object(self, _, item):
        self.scheduler.begin_cycle(self.now)
        apply_inbox_records(self.scheduler, [(self.cluster.inbox_position, json.dumps(item).encode())])
        self.store_commits(self.scheduler.finish_cycle())

    def run_cycles(self):
        self.now += SECOND
        while (due := self.scheduler.get_next_deadline()) is not None and due <= self.now:
            self.store_commits(self.scheduler.run_cycle(self.now))

    def assert_ordinary_pod_is_bound(self):
        self.probe_count += 1
        name = f"ordinary-{self.probe_count}"
        self.observe_object("inbox", json.loads(build_pod_submitted(name)))
        self.run_cycles()
        assert self.cluster.pods[name].node


def build_pod(name, requests, annotations=None, **options):
    pod = build_pod_object(name, **options)
    pod["spec"]["containers"][0]["resources"]["requests"] |= requests
    pod["metadata"]["annotations"] = annotations or {}
    return pod
