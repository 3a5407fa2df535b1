"""Events about the log itself and the cluster as a whole."""

from typing import Literal

from playhead.events.base import Event, Labels, Value
from playhead.events.queues import Quota
from playhead.events.shapes import Selector
from playhead.events.store import InboxFingerprint

Source = Literal["kubernetes", "shadow", "producers", "simulation"]
CLUSTER_SOURCES = ("kubernetes", "shadow")  # a pod ends only when the API server reports it

DIGEST_BYTES = 4
DigestRun = tuple[int, bytes]  # a `seq`, and the concatenated digests of the records from that one on


class Settings(Value, frozen=True, omit_defaults=False):
    """Durations are seconds. Defaults are written out, so that new defaults cannot change an old log."""

    starting_timeout: float = 300.0
    waiting_timeout: float = 30.0
    gang_timeout: float = 900.0
    retention: float | None = 3600.0  # how long ended pods and applications stay in memory
    retained: int = 20_000  # the maximum count of each
    keep_idle_queues: bool = False


class NamespaceSpec(Value, frozen=True):
    labels: Labels = {}
    quota: Quota = Quota()
    parent_queue: str = ""


class Budget(Value, frozen=True):
    """A PodDisruptionBudget."""

    namespace: str
    selector: Selector
    allowed: int


class LogOpened(Event, frozen=True, tag="LogOpened"):
    """The first event of every log. On Kubernetes, `identity` is the UID of the kube-system namespace."""

    source: Source
    identity: str = ""
    format: int = 1


class FormatUpgraded(Event, frozen=True, tag="FormatUpgraded"):
    """This record and all later ones have `format`. State that only the new format folds starts here."""

    format: int


class TermStarted(Event, frozen=True, tag="TermStarted"):
    """`clock_step` is how many microseconds of the time since the previous commit did not elapse."""

    leader: str
    clock_step: int = 0


class SettingsChanged(Event, frozen=True, tag="SettingsChanged"):
    settings: Settings


class NamespaceChanged(Event, frozen=True, tag="NamespaceChanged"):
    namespace: str
    spec: NamespaceSpec | None  # None once it is deleted


class BudgetChanged(Event, frozen=True, tag="BudgetChanged"):
    budget: str  # namespace/name
    spec: Budget | None  # None once it is deleted


class DeviceResourcesChanged(Event, frozen=True, tag="DeviceResourcesChanged"):
    """All of the extended resources that a DeviceClass backs."""

    resources: tuple[str, ...]


class InboxRead(Event, frozen=True, tag="InboxRead"):
    """Inbox records before `position` have been applied, in this commit or an earlier one.

    `seen` holds, for each of their producers, every inclusive range of `seq` applied so far.
    `digests` holds a CRC-32 of each record whose `seq` is new.
    """

    position: int
    seen: dict[str, tuple[tuple[int, int], ...]] = {}
    digests: dict[str, list[DigestRun]] = {}
    fingerprint: InboxFingerprint | None = None


class RecordRefused(Event, frozen=True, tag="RecordRefused"):
    """An inbox record was rejected. Neither `field` nor `cause` repeats a value from it.

    `producer` and `seq` are the record's own, if both could be read.
    """

    position: int
    field: str
    cause: str
    producer: str | None = None
    seq: int | None = None


class ObservationRefused(Event, frozen=True, tag="ObservationRefused"):
    """An observation of the object `name` was rejected, because its event was too large to store."""

    name: str
    cause: str


class EndedForgotten(Event, frozen=True, tag="EndedForgotten"):
    """Purges the oldest `pods` ended pods and `apps` terminated applications from memory."""

    pods: int
    apps: int
