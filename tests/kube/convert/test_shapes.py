"""A pod's shape does not depend on which pods were converted before it."""

import msgspec
import pytest

from playhead.inputs.limits import MAX_LABELS, MAX_RULES
from playhead.kube.convert import shapes
from playhead.kube.convert.core import convert_pod
from playhead.kube.models.core import REQUIRED, Pod, PodSpec

ANTI_AFFINITY = {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", "labelSelector": {}}]}}


def convert_to_shape(metadata=None, status=None, **spec):
    pod = msgspec.convert({"metadata": metadata or {}, "spec": spec, "status": status or {}}, Pod)
    return convert_pod(pod, None).shape


def build_claim_volume(claim_name):
    return {"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}


@pytest.fixture
def built_shapes(monkeypatch):
    """Empties the cache, and lists the shape of each cache miss."""
    built, build_shape = [], shapes._build_shape

    def record_shape(shape_input):
        built.append(build_shape(shape_input))
        return built[-1]

    monkeypatch.setattr(shapes, "_shapes_by_key", {})
    monkeypatch.setattr(shapes, "_build_shape", record_shape)
    return built


def test_new_spec_field_is_part_of_cache_key(built_shapes):
    class ExtendedSpec(PodSpec, frozen=True):
        new_field: int = 0

    for value in (1, 2, 2):
        convert_pod(Pod(spec=ExtendedSpec(new_field=value)), None)
    assert len(built_shapes) == 2


def test_replicas_are_converted_once_through_binding_and_start(built_shapes):
    for index, phase in enumerate(["Pending", "Running"]):
        convert_to_shape(
            {"name": f"p{index}", "uid": str(index), "labels": {"index": str(index)}},
            {"phase": phase, "conditions": [{"type": "Ready", "message": phase}]},
            nodeName="n" * index,
            affinity=ANTI_AFFINITY,
            volumes=[{"name": f"kube-api-access-{index}"}],
        )
    assert len(built_shapes) == 1


def test_pod_above_volume_limit_does_not_get_cached_shape_of_smaller_pod():
    assert not convert_to_shape(volumes=[build_claim_volume("a")]).unsupported
    volumes = [build_claim_volume("a")] * MAX_RULES + [build_claim_volume("b")]
    (cause,) = convert_to_shape(volumes=volumes).unsupported
    assert "in its volumes" in cause


def test_shape_of_pod_above_label_limit_is_same_on_cache_hit_and_miss():
    metadata = {"namespace": "many-labels", "labels": {str(index): "" for index in range(MAX_LABELS + 1)}}
    first = convert_to_shape(metadata, affinity=ANTI_AFFINITY)
    assert not convert_to_shape({"namespace": "many-labels"}, affinity=ANTI_AFFINITY).unsupported
    assert first.unsupported and convert_to_shape(metadata, affinity=ANTI_AFFINITY) == first
