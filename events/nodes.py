"""Input events about nodes."""

from playhead.common.quantities import Resources
from playhead.events.base import Event, Labels, Value
from playhead.events.shapes import Taint


class NodeSpec(Value, frozen=True):
    """A resource that `capacity` does not name is 0, except `pods`, which is then unlimited."""

    capacity: Resources
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    uid: str = ""
    features: tuple[str, ...] = ()  # the declared features that a pod can require


class NodeAdded(Event, frozen=True, tag="NodeAdded"):
    node: str
    spec: NodeSpec


class NodeChanged(Event, frozen=True, tag="NodeChanged"):
    node: str
    spec: NodeSpec


class NodeRemoved(Event, frozen=True, tag="NodeRemoved"):
    node: str
