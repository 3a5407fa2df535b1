"""A scheduler harness that receives Kubernetes objects through the real watch caches."""

import json

from playhead.kube.informers.core import InformerSet
from tests.support.kube import build_node_object
from tests.support.scheduler_harness import SchedulerHarness


class WatchHarness(SchedulerHarness):
    def __init__(self, *items):
        super().__init__(source="kubernetes")
        self.observed = InformerSet(["playhead"])
        self.relist_objects(*items)

    def relist_objects(self, *items):
        for kind in self.observed.informers:
            kind.clear_cache()
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}}
        self.observe_objects(namespace, build_node_object("n", cpu=6), *items)

    def enqueue_object(self, item, deleted=False):
        plural = item["kind"].lower() + ("es" if item["kind"].endswith("s") else "s")
        path = f"/{item['apiVersion']}/{plural}"
        item["metadata"] |= {"uid": item["metadata"]["name"], "creationTimestamp": "2023-11-14T22:13:20Z"}
        next(k for k in self.observed.informers if k.path.endswith(path)).on_update(
            json.dumps(item).encode(), deleted
        )

    def observe_objects(self, *items, deleted=False):
        for item in items:
            self.enqueue_object(item, deleted)
        self.apply_observations(*self.observed.take_observations(self.cluster))
