import msgspec

from playhead.aggregates.application import Pod
from playhead.aggregates.checkpoint import Checkpoint, capture_checkpoint
from playhead.aggregates.cluster import Cluster, restore_cluster
from playhead.aggregates.pod_state import RECALLED
from playhead.events.pods import PodPreempted, PodSubmitted, ShapeDefined
from playhead.events.shapes import Shape
from playhead.events.storage import ClaimAssigned


def test_checkpoint_preserves_every_optional_pod_field():
    expected = {
        "state": RECALLED,
        "node": "n",
        "allocation_event_number": 1,
        "allocated_at": 2,
        "ended_at": 3,
        "outcome": "Failed",
        "revocation_count": 4,
        "revocation_cause": "cause",
        "retry_at": 5,
        "preemption": PodPreempted("p", "preemptor", "message"),
        "assigned_claims": (ClaimAssigned("p", "claim"),),
        "placeholder_released": True,
        "placeholder_used": True,
    }
    cluster = Cluster.create_empty()
    cluster.apply_event(ShapeDefined(1, Shape()))
    cluster.apply_event(PodSubmitted("p", 1))
    for name, value in expected.items():
        setattr(cluster.pods["p"], name, value)
    saved = msgspec.json.decode(msgspec.json.encode(capture_checkpoint(cluster)), type=Checkpoint)
    pod = restore_cluster(saved, 1, 1).pods["p"]
    optional_names = [field.name for field in msgspec.structs.fields(Pod) if not field.required]
    assert {name: getattr(pod, name) for name in optional_names} == expected
