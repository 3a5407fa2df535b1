"""The system under test: the real conversion and scheduler, which receive each change as from a watch."""

import json

from playhead.aggregates.cluster import Cluster
from playhead.aggregates.invariants import find_invariant_violations
from playhead.inputs.observations import NodeDeleted, NodeObserved, PodEnded, PodObserved, StorageObserved
from playhead.kube.convert.core import convert_namespace, convert_node, convert_pod
from playhead.kube.convert.storage import DECODERS, KINDS
from playhead.kube.models import core
from playhead.kube.models.decoding import build_decoder
from playhead.scheduling.scheduler import Scheduler
from tests.differential.generator import get_object_key
from tests.support.scheduler_harness import START

_CONVERSIONS = {
    "Namespace": (build_decoder(core.Namespace), convert_namespace),
    "Node": (build_decoder(core.Node), convert_node),
    "Pod": (build_decoder(core.Pod), lambda pod: convert_pod(pod, {"oracle"})),
}


def _convert_to_observation(item):
    text = json.dumps(item).encode()
    if item["kind"] not in _CONVERSIONS:
        return KINDS[item["kind"]].convert_object(DECODERS[item["kind"]](text))
    decode, convert = _CONVERSIONS[item["kind"]]
    return convert(decode(text))


def _build_deletion(observation):
    match observation:
        case NodeObserved():
            return NodeDeleted(observation.node)
        case StorageObserved():
            return StorageObserved(observation.key, None)
        case PodObserved() | PodEnded():
            return PodEnded(observation.pod, "Deleted")


class Subject:
    def __init__(self):
        self._cluster = Cluster.create_empty()
        self._scheduler = Scheduler(self._cluster)
        self._scheduler.start_term(START, "test", "kubernetes")
        self._observations = {}

    def observe_objects(self, items):
        observations = {get_object_key(item): _convert_to_observation(item) for item in items}
        deletions = [
            _build_deletion(observation)
            for key, observation in self._observations.items()
            if key not in observations
        ]
        self._run_until_idle(
            deletions
            + [
                observation
                for key, observation in observations.items()
                if observation != self._observations.get(key)
            ]
        )
        self._observations = observations
        assert list(find_invariant_violations(self._cluster)) == []

    def submit_probe(self, result):
        """Submit the probe, and return its feasible nodes as of just before the scheduling cycle."""
        scheduler = self._scheduler
        scheduler.begin_cycle(START)
        scheduler.apply_observations([_convert_to_observation(item) for item in (*result.claims, result.pod)])
        nodes = scheduler.find_feasible_nodes(self._get_pod(result).id)
        scheduler.finish_cycle()
        self._run_until_idle([])
        return nodes

    def delete_probe(self, result):
        """Delete the probe, and return the node that it was allocated, or None."""
        node = self._get_pod(result).node
        self._run_until_idle(
            [_build_deletion(_convert_to_observation(item)) for item in (result.pod, *result.claims)]
        )
        return node

    def _get_pod(self, result):
        return self._cluster.pods[result.pod["metadata"]["uid"]]

    def _run_until_idle(self, observations):
        self._scheduler.run_cycle(START, observations)
        for _ in range(100):
            deadline = self._scheduler.get_next_deadline()
            if deadline is None or deadline > START:
                return
            self._scheduler.run_cycle(START)
        raise AssertionError("the scheduler is not idle after 100 cycles")
