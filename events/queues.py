"""Queue configuration, validated and with inheritance resolved, and the events of queues."""

import re
from typing import Literal

from playhead.common.quantities import Resources
from playhead.events.base import Event, Value

ROOT = "root"
RECOVERY_QUEUE = "root.@recovery@"
MAX_QUEUE_DEPTH = 64
QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")


class Acl(Value, frozen=True):
    everyone: bool = False
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class Policy(Value, frozen=True):
    """The parsed properties of a queue."""

    order: Literal["fifo", "fair", "stateaware"] = "fifo"
    priority_first: bool = True
    priority_fence: bool = False
    priority_offset: int = 0
    preemption: Literal["default", "fence", "disabled"] = "default"
    preemption_delay: float = 30.0
    quota_preemption_delay: float = 0.0
    preempt_by_priority: bool = False


class Quota(Value, frozen=True):
    """A resource that is not in `max` is unlimited. `max_applications` of 0 means unlimited."""

    guaranteed: Resources = {}
    max: Resources = {}
    max_applications: int = 0


class Template(Value, frozen=True):
    quota: Quota = Quota()
    policy: Policy = Policy()
    properties: dict[str, str] = {}


class UserLimit(Value, frozen=True):
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    max: Resources = {}
    max_applications: int = 0
    description: str = ""


class QueueSpec(Value, frozen=True):
    path: str  # lower case, from the root: root.team.etl
    leaf: bool = True
    quota: Quota = Quota()
    policy: Policy = Policy()
    properties: dict[str, str] = {}
    submit_acl: Acl = Acl()
    admin_acl: Acl = Acl()
    template: Template | None = None
    limits: tuple[UserLimit, ...] = ()


class RuleFilter(Value, frozen=True):
    deny: bool = False
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    user_pattern: str = ""
    group_pattern: str = ""


class PlacementRule(Value, frozen=True):
    """`producer` is `provided` for producers' applications alone; only the built-in configuration has it."""

    name: Literal["provided", "user", "tag", "fixed", "producer"]
    value: str = ""
    create: bool = False
    parent: "PlacementRule | None" = None
    filter: RuleFilter | None = None


class QueueConfig(Value, frozen=True):
    queues: tuple[QueueSpec, ...]  # the root first, and parents before their children
    rules: tuple[PlacementRule, ...]
    node_order: Literal["fair", "binpacking"] = "fair"
    node_weights: dict[str, float] = {}  # empty weights cpu and memory equally
    preemption: bool = True
    quota_preemption: bool = False
    checksum: str = ""  # empty for the built-in configuration
    config_maps: tuple[str, ...] = ()  # NAMESPACE/NAME of each ConfigMap that it depends on


BUILT_IN_CONFIG = QueueConfig(
    queues=(QueueSpec(ROOT, leaf=False, submit_acl=Acl(everyone=True)),),
    rules=(PlacementRule("producer", create=True), PlacementRule("tag", "namespace", create=True)),
)


class QueueFileSource(Value, frozen=True):
    checksum: str  # YuniKorn's, of the text
    text: str = ""  # empty if it is too large to record


class QueuesConfigured(Event, frozen=True, tag="QueuesConfigured"):
    """Configured queues that are missing from `config` begin to drain."""

    config: QueueConfig
    source: QueueFileSource | None = None  # None for the built-in configuration, and in format 1


class ConfigRefused(Event, frozen=True, tag="ConfigRefused"):
    checksum: str
    cause: str


class QueueCreated(Event, frozen=True, tag="QueueCreated"):
    """A placement rule created a queue."""

    spec: QueueSpec


class QueueQuotaChanged(Event, frozen=True, tag="QueueQuotaChanged"):
    """A namespace's annotations set the quota of a queue that a placement rule created."""

    queue: str
    quota: Quota


class QueueOverMax(Event, frozen=True, tag="QueueOverMax"):
    """The excess over the queue's max is preempted at `trim_at`: 0 when there is none, -1 once done."""

    queue: str
    trim_at: int


class QueueRemoved(Event, frozen=True, tag="QueueRemoved"):
    queue: str


class QuotaExcess(Value, frozen=True):
    """The wait reason of the pods that would exceed a quota even if there were nodes for them."""

    after: int  # it applies to pods whose PodSubmitted event has a higher number
    reason: str
    message: str


class WaitExplained(Event, frozen=True, tag="WaitExplained"):
    """The wait reason of the pending pods with `shape` in `queue`. `scope` is a formatted `WaitScope`."""

    queue: str
    shape: int
    scope: str
    reason: str
    message: str
    excess: QuotaExcess | None = None


class WaitEnded(Event, frozen=True, tag="WaitEnded"):
    queue: str
    shape: int
    scope: str
