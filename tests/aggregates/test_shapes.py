import pytest
from msgspec.structs import replace

from playhead.aggregates.resources import ResourceRegistry
from playhead.aggregates.shapes import ShapeRegistry
from playhead.events.shapes import Shape

SHAPE = Shape(requests={"cpu": 1, "memory": 2})


@pytest.fixture
def shapes():
    registry = ShapeRegistry(ResourceRegistry())
    registry.define_shape(1, SHAPE)
    return registry


def test_shape_lookup_ignores_order_of_requests(shapes):
    assert shapes.find_shape(Shape(requests={"memory": 2, "cpu": 1})).id == 1


@pytest.mark.parametrize("field", Shape.__struct_fields__)
def test_shape_lookup_compares_every_field(shapes, field):
    value = {"cpu": 2} if field == "requests" else "different"
    assert shapes.find_shape(replace(SHAPE, **{field: value})) is None
