"""Indexes of the storage objects, and of the claims and volumes that placed pods use on each node."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from playhead.aggregates.cluster import Cluster
from playhead.events.storage import (
    AttachLimits,
    Attachment,
    Claim,
    ClaimAssigned,
    StorageClass,
    StorageObject,
    Volume,
)
from playhead.scheduling.cache.node_table import NodeTable
from playhead.scheduling.cache.pod_counts import CountByNode, Member

F = TypeVar("F", bound=StorageObject)
K = TypeVar("K")


class AttachedVolumes:
    """The distinct volumes of one driver on each node."""

    def __init__(self) -> None:
        self.limits = CountByNode()  # one more than the limit, so that 0 is no limit
        self.count = CountByNode()
        self.nodes_by_volume: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # By volume and node; also in `nodes_by_volume`.
        self.attachments: Counter[tuple[str, str]] = Counter()

    def find_nodes_using(self, volume: str) -> list[str]:
        """Return the nodes where a pod uses `volume`. As in kube-scheduler, a bare attachment is no use."""
        users = self.nodes_by_volume.get(volume, Counter())
        return [node for node, count in users.items() if count > self.attachments[volume, node]]

    def update_count(
        self, node_table: NodeTable, volume: str, node: str, delta: int, is_attachment: bool
    ) -> None:
        if is_attachment:
            self.attachments[volume, node] += delta
            if not self.attachments[volume, node]:
                del self.attachments[volume, node]
        users = self.nodes_by_volume[volume]
        users[node] += delta
        if users[node] == (delta > 0):
            self.count.add_count(node_table, node, delta)
        if not users[node]:
            del users[node]
        if not users:
            del self.nodes_by_volume[volume]


class _AttachUsage(NamedTuple):
    """The volumes that a placed member or an attachment counts against its node's attach limits."""

    node: str
    attachables: list[tuple[str, str]]
    storage_keys: list[str]  # the storage objects that `attachables` was computed from


class VolumeUsageIndex:
    def __init__(self, cluster: Cluster, node_table: NodeTable) -> None:
        self._cluster = cluster
        self._node_table = node_table
        self._placed: dict[Hashable, tuple[Member, str]] = {}
        self._users: dict[str, Counter[str]] = {}  # by claim, then by node
        self.assigned: dict[str, tuple[ClaimAssigned, str]] = {}  # by claim, with the node
        self._assigned_by: dict[Hashable, tuple[ClaimAssigned, ...]] = {}
        self.attached: defaultdict[str, AttachedVolumes] = defaultdict(AttachedVolumes)  # by driver
        self._attach_usage: dict[Hashable, _AttachUsage] = {}  # by the key of the member or of the attachment
        self._dependents: dict[str, dict[Hashable, None]] = {}  # keys of `_attach_usage`, by storage key
        self._indexed: dict[str, StorageObject] = {}
        self._by_kind: dict[type, dict[str, Any]] = {}
        self._by_claim: dict[str, dict[str, Volume]] = {}
        self._free_by_class: dict[str, dict[str, Volume]] = {}
        self.sync_objects(cluster.storage)

    def sync_objects(self, keys: Iterable[str]) -> None:
        """Reindex the storage objects with `keys`, and the attach usage that depends on them."""
        for key in keys:
            old, new = self._indexed.pop(key, None), self._cluster.storage.get(key)
            if old is not None:
                self._index_object(key, old, -1)
            if new is not None:
                self._indexed[key] = new
                self._index_object(key, new, 1)
            for dependent in (key, *self._dependents.get(key, ())):
                self._update_attach_usage(dependent)

    def get_object(self, kind: type[F], name: str) -> F | None:
        storage_object = self._cluster.storage.get(kind.build_key(name))
        return storage_object if isinstance(storage_object, kind) else None

    def list_objects(self, kind: type[F]) -> Mapping[str, F]:
        return self._by_kind.get(kind, {})

    def get_prebound_volumes(self, claim: str) -> Mapping[str, Volume]:
        return self._by_claim.get(claim, {})

    def get_available_volumes(self, storage_class: str) -> Mapping[str, Volume]:
        return self._free_by_class.get(storage_class, {})

    def put_member(
        self, key: Hashable, member: Member, node: str, assigned: tuple[ClaimAssigned, ...]
    ) -> None:
        self.remove_member(key)
        self._placed[key] = member, node
        self._update_claim_users(member, node, 1)
        self._update_attach_usage(key)
        if assigned:
            self._assigned_by[key] = assigned
        for assignment in assigned:
            # A tentative assignment never replaces a recorded one.
            if assignment.pod or assignment.claim not in self.assigned:
                self.assigned[assignment.claim] = assignment, node

    def remove_member(self, key: Hashable) -> None:
        if key in self._placed:
            self._update_claim_users(*self._placed.pop(key), -1)
            self._update_attach_usage(key)
        for assignment in self._assigned_by.pop(key, ()):
            claim = assignment.claim
            others = self._assigned_by.values() if claim in self._users else ()
            if not any(other.claim == claim for assignments in others for other in assignments):
                self.assigned.pop(claim, None)

    def is_claim_in_use(self, claim: str) -> bool:
        """Whether a pod uses `claim`. As in kube-scheduler, pods on deleted nodes are ignored."""
        return any(node in self._node_table.by_name for node in self._users.get(claim, ()))

    def list_attachable_volumes(self, member: Member) -> list[tuple[str, str]]:
        """Return the driver and id of each volume of `member` that counts against an attach limit."""
        found: dict[tuple[str, str], None] = {}
        for claim_use in member.shape.spec.claims:
            claim = self.get_object(Claim, claim_use.claim)
            volume = self.get_object(Volume, claim.volume) if claim else None
            if volume is not None:
                found[volume.driver, volume.handle] = None
            elif claim and (storage_class := self.get_object(StorageClass, claim.storage_class)):
                found[storage_class.provisioner, Claim.build_key(claim_use.claim)] = None
        return [attachable for attachable in found if attachable[0]]

    def list_storage_keys(self, member: Member) -> list[str]:
        """Return the keys of the claims of `member`, and of their volumes and storage classes."""
        keys = []
        for claim_use in member.shape.spec.claims:
            keys.append(Claim.build_key(claim_use.claim))
            if claim := self.get_object(Claim, claim_use.claim):
                keys += Volume.build_key(claim.volume), StorageClass.build_key(claim.storage_class)
        return list(dict.fromkeys(keys))

    def _index_object(self, key: str, storage_object: StorageObject, delta: int) -> None:
        name = key.partition("/")[2]
        _update_index(self._by_kind, type(storage_object), name, storage_object, delta)
        if isinstance(storage_object, AttachLimits):
            for driver, limit in storage_object.by_driver.items():
                self.attached[driver].limits.add_count(self._node_table, name, delta * (limit + 1))
        elif isinstance(storage_object, Volume) and storage_object.claim:
            _update_index(self._by_claim, storage_object.claim, name, storage_object, delta)
        elif isinstance(storage_object, Volume) and storage_object.available:
            _update_index(self._free_by_class, storage_object.storage_class, name, storage_object, delta)

    def _update_attach_usage(self, key: Hashable) -> None:
        old, new = self._attach_usage.pop(key, None), self._compute_attach_usage(key)
        if new is not None:
            self._attach_usage[key] = new
        for usage, delta in ((old, -1), (new, 1)):
            if usage is not None:
                for driver, identity in usage.attachables:
                    self.attached[driver].update_count(
                        self._node_table, identity, usage.node, delta, isinstance(key, str)
                    )
                for storage_key in usage.storage_keys:
                    _update_index(self._dependents, storage_key, key, None, delta)

    def _compute_attach_usage(self, key: Hashable) -> _AttachUsage | None:
        if key in self._placed:
            member, node = self._placed[key]
            return _AttachUsage(node, self.list_attachable_volumes(member), self.list_storage_keys(member))
        if not isinstance(key, str) or not isinstance(attachment := self._indexed.get(key), Attachment):
            return None
        volume = self.get_object(Volume, attachment.volume)
        attachables = [(volume.driver, volume.handle)] if volume and volume.driver else []
        return _AttachUsage(attachment.node, attachables, [Volume.build_key(attachment.volume)])

    def _update_claim_users(self, member: Member, node: str, delta: int) -> None:
        for claim_use in member.shape.spec.claims:
            users = self._users.setdefault(claim_use.claim, Counter())
            users[node] += delta
            if not users[node]:
                del users[node]
            if not users:
                del self._users[claim_use.claim]


def _update_index(index: dict[Any, dict[K, Any]], group: object, key: K, value: object, delta: int) -> None:
    """Set `index[group][key]` to `value` if `delta` is positive, and delete it otherwise."""
    if delta > 0:
        index.setdefault(group, {})[key] = value
        return
    del index[group][key]
    if not index[group]:
        del index[group]
