"""YuniKorn's names, units and rule for omitting empty fields."""

from typing import Any

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.lifecycle import NEW, RUNNING, STARTING, WAITING
from playhead.aggregates.node import UNLIMITED_PODS
from playhead.aggregates.resources import Vector
from playhead.common.quantities import Resources
from playhead.events.applications import ApplicationStateChanged, Cause

Json = dict[str, Any]

PARTITION = "default"
CLUSTER_ID = "mycluster"
NO_PRIORITY = -(2**31)  # of a queue or application with nothing pending
NANOSECONDS = 1000  # in one unit of the log's time


def omit_empty_fields(**fields: Any) -> Json:
    """Return `fields` without the values that are zero, false or empty."""
    return {name: value for name, value in fields.items() if value}


def convert_resource_name(name: str) -> str:
    return "vcore" if name == "cpu" else name


def convert_resource_names(resources: Resources) -> Resources:
    return {convert_resource_name(name): amount for name, amount in resources.items()}


def render_amounts(cluster: Cluster, vector: Vector) -> Resources:
    return convert_resource_names(cluster.resource_registry.unpack_vector(vector)) if vector else {}


def render_capacity(cluster: Cluster, vector: Vector) -> Resources:
    """`pods` is omitted if it is unlimited."""
    capacity = render_amounts(cluster, vector)
    if capacity.get("pods", 0) >= UNLIMITED_PODS:
        del capacity["pods"]
    return capacity


def compute_percentages(used: Resources, limits: Resources) -> Resources:
    return {name: used.get(name, 0) * 100 // limit for name, limit in limits.items() if limit > 0}


def compute_decile(used: int, capacity: int) -> int:
    """0 for up to 10%, 1 for above that and up to 20%, and so on to 9."""
    return min(max((used * 10 - 1) // capacity, 0), 9)


def convert_state_change(change: ApplicationStateChanged) -> str:
    if change.state is WAITING:
        return NEW.value if change.cause is Cause.PLACED_EMPTY else "Completing"
    return RUNNING.value if change.state is STARTING else change.state.value


def get_yunikorn_state(app: Application) -> str:
    return convert_state_change(app.history[-1]) if app.history else NEW.value


def format_go_duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{seconds * 1000:f}".rstrip("0").rstrip(".") + "ms"
    minutes, remainder = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    prefix = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return prefix + f"{remainder:f}".rstrip("0").rstrip(".") + "s"
