"""The schema of YuniKorn's queue file."""

from typing import Annotated

import msgspec

from playhead.common.errors import BadInput
from playhead.inputs.documents.coercion import build_choice_validator, build_validator


def _validate_count(value: int) -> None:
    if not 0 <= value < 2**64:
        raise BadInput("expected a count, or 0 for no limit")


def _validate_weight(value: float) -> None:
    if not 0 <= value < 1e100:
        raise BadInput("a weight is a finite number, and cannot be negative")


Count = Annotated[int, build_validator(_validate_count)]
Quantities = dict[str, str]


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ResourcesEntry(Entry, frozen=True):
    guaranteed: Quantities = {}
    max: Quantities = {}


class TemplateEntry(Entry, frozen=True):
    maxapplications: Count = 0
    properties: dict[str, str] = {}
    resources: ResourcesEntry = ResourcesEntry()


class LimitEntry(Entry, frozen=True):
    limit: str = ""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    maxresources: Quantities = {}
    maxapplications: Count = 0


class QueueEntry(Entry, frozen=True):
    name: str
    parent: bool = False
    queues: "tuple[QueueEntry, ...]" = ()
    resources: ResourcesEntry = ResourcesEntry()
    maxapplications: Count = 0
    submitacl: str = ""
    adminacl: str = ""
    properties: dict[str, str] = {}
    childtemplate: TemplateEntry = TemplateEntry()
    limits: tuple[LimitEntry, ...] = ()


class FilterEntry(Entry, frozen=True):
    type: str = ""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class RuleEntry(Entry, frozen=True):
    name: str
    create: bool = False
    value: str = ""
    parent: "RuleEntry | None" = None
    filter: FilterEntry = FilterEntry()


class PreemptionEntry(Entry, frozen=True):
    enabled: bool = True
    quotapreemptionenabled: bool = False


class NodeSortEntry(Entry, frozen=True):
    type: Annotated[str, build_choice_validator("", "fair", "binpacking")] = ""
    resourceweights: dict[str, Annotated[float, build_validator(_validate_weight)]] = {}


class ResolverEntry(Entry, frozen=True):
    type: str = ""


class PartitionEntry(Entry, frozen=True):
    queues: tuple[QueueEntry, ...]
    name: str = ""
    placementrules: tuple[RuleEntry, ...] = ()
    limits: tuple[LimitEntry, ...] = ()
    preemption: PreemptionEntry = PreemptionEntry()
    nodesortpolicy: NodeSortEntry = NodeSortEntry()
    usergroupresolver: ResolverEntry = ResolverEntry()


class FileEntry(Entry, frozen=True):
    partitions: tuple[PartitionEntry, ...] = ()
    checksum: str = ""
