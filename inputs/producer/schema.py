"""Producer events, one JSON object per record. They are requests; the log stores their results."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

MAX_RECORD_BYTES = 256 * 1024
MAX_SECONDS = 10**10
MAX_SEQ = 2**63 - 1

Name = Annotated[str, Meta(min_length=1, max_length=253)]
Segment = Annotated[str, Meta(min_length=1, max_length=253, pattern="^[^/]*$")]
Id = Annotated[str, Meta(min_length=1, max_length=512)]
Key = Annotated[str, Meta(min_length=1, max_length=317)]
Text = Annotated[str, Meta(max_length=1024)]
Seq = Annotated[int, Meta(ge=0, le=MAX_SEQ)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Quantity = str | Annotated[int, Meta(ge=0, le=MAX_SEQ)] | Annotated[float, Meta(ge=0)]
Quantities = Annotated[dict[Key, Quantity], Meta(max_length=64)]
Labels = Annotated[dict[Key, Text], Meta(max_length=1024)]
Groups = Annotated[tuple[Name, ...], Meta(max_length=256)]


class _StrictStruct(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Taint(_StrictStruct, frozen=True):
    """Keeps pods that do not tolerate it off a node."""

    key: Key
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"
    value: Text = ""


class Toleration(_StrictStruct, frozen=True):
    """An empty `key` or `effect` stands for any."""

    key: Text = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Text = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""


class Requirement(_StrictStruct, frozen=True):
    """A test of one node label."""

    key: Key
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"] = "In"
    values: Annotated[tuple[Text, ...], Meta(max_length=5000)] = ()


Taints = Annotated[tuple[Taint, ...], Meta(max_length=256)]
Term = Annotated[tuple[Requirement, ...], Meta(min_length=1, max_length=64)]
Affinity = Annotated[tuple[Term, ...], Meta(max_length=64)]
Tolerations = Annotated[tuple[Toleration, ...], Meta(max_length=256)]
Int32 = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]
GroupName = Annotated[str, Meta(max_length=253)]


class TaskGroup(_StrictStruct, frozen=True):
    """Members that are alike. `requests` is for each one."""

    name: GroupName
    members: Int32
    requests: Quantities
    labels: Labels = {}
    node_selector: Labels = {}
    affinity: Affinity = ()
    tolerations: Tolerations = ()


class Gang(_StrictStruct, frozen=True):
    """Either `task_groups`, or `min_members` and `min_resources` in all.

    `style` is Strict, Hard or Soft. It defaults to Strict, or to Soft if `timeout` is set.
    """

    task_groups: tuple[TaskGroup, ...] = ()
    min_members: Int32 | None = None
    min_resources: Quantities = {}
    style: Text | None = None
    timeout: float = 0


class _ProducerEventBase(_StrictStruct, frozen=True, kw_only=True, tag_field="type"):
    producer: Name | None = None
    seq: Seq | None = None
    at: Seconds | None = None


class NodeAdded(_ProducerEventBase, frozen=True, tag="NodeAdded"):
    """Describes a node in full, whether or not it is known."""

    node: Name
    capacity: Quantities
    labels: Labels = {}
    taints: Taints = ()
    cordoned: bool = False


class NodeChanged(_ProducerEventBase, frozen=True, tag="NodeChanged"):
    """Replaces the fields that it gives, and keeps the others."""

    node: Name
    capacity: Quantities | None = None
    labels: Labels | None = None
    taints: Taints | None = None
    cordoned: bool | None = None


class NodeRemoved(_ProducerEventBase, frozen=True, tag="NodeRemoved"):
    """The node's pods end with the outcome NodeLost."""

    node: Name


class PodSubmitted(_ProducerEventBase, frozen=True, tag="PodSubmitted"):
    """A pod with a `node` is already running. A node must meet every requirement of one `affinity` term."""

    pod: Segment
    app: Id | None = None
    queue: Text = ""
    requests: Quantities = {}
    namespace: Segment = "default"
    user: Name = "nobody"
    groups: Groups = ()
    labels: Labels = {}
    priority: Int32 = 0
    node_selector: Labels = {}
    affinity: Affinity = ()
    tolerations: Tolerations = ()
    node: Name | None = None
    runs_for: Seconds | None = None
    task_group: GroupName = ""
    gang: Gang | None = None
    may_preempt: bool = True
    allow_preemption: bool = True


class PodFinished(_ProducerEventBase, frozen=True, tag="PodFinished"):
    """Ends a pod, running or waiting. `pod` is its name, or `namespace/name` as the log has it."""

    pod: Id
    namespace: Segment = "default"
    outcome: Literal["Succeeded", "Failed", "Deleted"] = "Succeeded"


class ApplicationSubmitted(_ProducerEventBase, frozen=True, tag="ApplicationSubmitted"):
    """Places an application in a queue ahead of its pods."""

    app: Id
    queue: Text = ""
    namespace: Segment = "default"
    user: Name = "nobody"
    groups: Groups = ()
    gang: Gang | None = None


class ApplicationWithdrawn(_ProducerEventBase, frozen=True, tag="ApplicationWithdrawn"):
    """No more pods will come: the application completes as soon as its last pod ends."""

    app: Id


class ApplicationFailed(_ProducerEventBase, frozen=True, tag="ApplicationFailed"):
    """Fails the application and its waiting pods. Pods that have a node run on."""

    app: Id
    message: Text = ""


ProducerEvent = (
    NodeAdded
    | NodeChanged
    | NodeRemoved
    | PodSubmitted
    | PodFinished
    | ApplicationSubmitted
    | ApplicationWithdrawn
    | ApplicationFailed
)


def build_pod_id(namespace: str, pod: str) -> str:
    """Return the pod's id in the log. It is unique, since a name or namespace cannot contain a slash."""
    if "/" in pod:
        return pod.removeprefix("default/")
    return pod if namespace == "default" else f"{namespace}/{pod}"
