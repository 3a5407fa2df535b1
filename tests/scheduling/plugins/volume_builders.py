"""Two nodes in separate zones, and builders for storage objects and pods with claims."""

from playhead.events.shapes import ClaimUse, NodeTerm, Requirement
from playhead.events.storage import StorageClass, Volume
from playhead.inputs.observations import StorageObserved
from tests.support.scheduler_harness import make_node, make_pod

ZONE = "topology.kubernetes.io/zone"
NODES = [make_node(name, {ZONE: name}, cpu=9) for name in "ab"]


def observe_storage(name, storage_object):
    return StorageObserved(storage_object.build_key(name), storage_object)


def build_zone_affinity(zone):
    return (NodeTerm((Requirement(ZONE, "In", (zone,)),)),)


def build_pod_with_claims(name, *claims, **fields):
    return make_pod(name, cpu=1, shape={"claims": tuple(map(ClaimUse, claims))}, **fields)


def build_local_volume(name, zone, size=1):
    return observe_storage(name, Volume("local", size, affinity=build_zone_affinity(zone), available=True))


LOCAL_STORAGE_CLASS = observe_storage("local", StorageClass(waits_for_pod=True))
