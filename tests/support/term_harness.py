"""A term on a cluster of one node, with no server and no clock."""

import json

from playhead.aggregates.cluster import Cluster
from playhead.events.base import SECOND
from playhead.kube.api.operations import WriteResponse
from playhead.kube.controllers.leader_term import ClusterTerm
from playhead.kube.informers.core import InformerSet
from playhead.scheduling.scheduler import Scheduler
from tests.support.kube import build_node_object


class LeaderTermHarness:
    def __init__(self):
        self.now, self.version = SECOND, 0
        self.observations = InformerSet(["playhead"])
        for kind in self.observations.informers:
            kind.has_synced = True
        self.cluster = Cluster.create_empty()
        scheduler = Scheduler(self.cluster)
        scheduler.start_term(self.now, "test", "kubernetes")
        self.term = ClusterTerm(scheduler, self.observations, [])
        self.observe_object(build_node_object("n1", cpu=1000, pods=1000))
        self.run_cycles()

    def observe_object(self, item, **metadata):
        self.version += 1
        item["metadata"] |= {"uid": item["metadata"]["name"], "resourceVersion": str(self.version)} | metadata
        (self.observations.nodes if item["kind"] == "Node" else self.observations.pods).on_update(
            json.dumps(item).encode()
        )

    def run_cycles(self, seconds=0):
        self.now += int(seconds * SECOND)
        while (due := self.term.get_next_cycle_time()) is not None and due <= self.now:
            self.term.on_commits_stored(self.term.run_cycle(self.now), self.now)
        return self.term.take_writes(self.now)

    def respond_to_write(self, write, status):
        self.term.handle_response(write, WriteResponse(status, "no"), self.now)
