"""Filters nodes by a pod's PersistentVolumeClaims, and assigns volumes to unbound claims."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from playhead.events.shapes import ClaimUse, NodeRules, NodeTerm, Requirement
from playhead.events.storage import (
    OLD_TOPOLOGY,
    TOPOLOGY,
    ZONE_LABELS,
    Capacity,
    Claim,
    ClaimAssigned,
    Driver,
    Hidden,
    StorageClass,
    Volume,
)
from playhead.scheduling.cache.label_index import Mask
from playhead.scheduling.cache.node_table import NodeInfo, NodeTable
from playhead.scheduling.cache.pod_counts import CountByNode, Member
from playhead.scheduling.cache.volume_usage import VolumeUsageIndex
from playhead.scheduling.plugins.inter_pod import FilterResult


class VolumeFilter:
    def __init__(self, node_table: NodeTable, volume_usage: VolumeUsageIndex) -> None:
        self._node_table = node_table
        self._volume_usage = volume_usage
        self.any_storage_change = CountByNode()  # its watchers are notified of every storage change

    def find_blocking_claim(self, member: Member) -> str | None:
        """Return a message if a claim of `member` excludes every node, including new ones, or None."""
        if member.shape.spec.claims and (hidden := sorted(self._volume_usage.list_objects(Hidden))):
            return f"Playhead may not list and watch {', '.join(hidden)}, so it cannot evaluate claims."
        return next(filter(None, map(self._check_claim, member.shape.spec.claims)), None)

    def _check_claim(self, claim_use: ClaimUse) -> str | None:
        claim, subject = self._volume_usage.get_object(Claim, claim_use.claim), f"Claim {claim_use.claim}"
        if claim is None:
            name = claim_use.claim.rpartition("/")[2]
            return f'{subject} does not exist: persistentvolumeclaim "{name}" not found.'
        if claim.unusable:
            return f"{subject} is {claim.unusable}."
        if claim_use.owner and claim.owner != claim_use.owner:
            return f"{subject} was not created for pod {claim_use.owner}."
        if self._is_exclusively_used(claim_use.claim, claim):
            return f"{subject} is ReadWriteOncePod, and another pod uses it."
        if claim.bound:
            return (
                None
                if self._volume_usage.get_object(Volume, claim.volume)
                else f"{subject} is bound to volume {claim.volume}, which does not exist."
            )
        storage_class = self._volume_usage.get_object(StorageClass, claim.storage_class)
        if claim.volume or storage_class is None or not storage_class.waits_for_pod:
            return f"{subject} is not bound yet: pod has unbound immediate PersistentVolumeClaims."
        return None

    def _is_exclusively_used(self, name: str, claim: Claim) -> bool:
        return "ReadWriteOncePod" in claim.access_modes and self._volume_usage.is_claim_in_use(name)

    def filter_nodes(self, member: Member) -> Iterator[FilterResult]:
        """Yield the volume filters' results. A result with no `counts` does not depend on other pods."""
        watched, present = [self.any_storage_change], self._node_table.labels.present
        claims, storage_keys = self._list_claims(member), self._volume_usage.list_storage_keys(member)
        if self.find_blocking_claim(member):
            depends_on_other_objects = self._volume_usage.list_objects(Hidden) or any(
                self._is_exclusively_used(*entry) for entry in claims
            )
            counts = watched if depends_on_other_objects else []
            yield FilterResult(
                np.zeros_like(present), "couldn't use the pod's claims", counts, storage_keys=storage_keys
            )
            return
        for name, claim in claims:
            if volume := self._get_claim_volume(name, claim):
                counts = [] if claim.bound else watched
                phrase = f"didn't match PersistentVolume's node affinity (claim {name})"
                yield FilterResult(
                    self._match_volume_affinity(volume), phrase, counts, storage_keys=storage_keys
                )
                if claim.bound and volume.zones:
                    phrase = f"had no available volume zone (claim {name})"
                    yield FilterResult(
                        self._match_volume_zones(volume), phrase, counts, storage_keys=storage_keys
                    )
        for name, feasible_mask, _ in self._match_unbound_claims(member):
            yield FilterResult(
                feasible_mask, f"didn't find available persistent volumes to bind (claim {name})", watched
            )
        volumes_by_driver: defaultdict[str, list[str]] = defaultdict(list)
        for driver, identity in self._volume_usage.list_attachable_volumes(member):
            volumes_by_driver[driver].append(identity)
        for driver, identities in volumes_by_driver.items():
            yield FilterResult(
                self._compute_attachable_mask(driver, identities),
                f"exceed max volume count (driver {driver})",
                watched,
            )

    def assign_claims(self, pod: str, member: Member, node_info: NodeInfo) -> list[ClaimAssigned]:
        """Return the assignments of the unbound claims of `member` for running on `node_info`."""
        chosen = {
            name: next((volume for volume, nodes in choices if nodes[node_info.index]), "")
            for name, _, choices in self._match_unbound_claims(member)
        }
        for name, claim in self._list_claims(member):
            if not claim.bound and name not in chosen:  # assigned by another pod that shares the claim
                chosen[name] = self._volume_usage.assigned[name][0].volume
        return [ClaimAssigned(pod, name, volume) for name, volume in chosen.items()]

    def _list_claims(self, member: Member) -> list[tuple[str, Claim]]:
        names = dict.fromkeys(claim_use.claim for claim_use in member.shape.spec.claims)
        return [(name, claim) for name in names if (claim := self._volume_usage.get_object(Claim, name))]

    def _get_claim_volume(self, name: str, claim: Claim) -> Volume | None:
        assigned = self._volume_usage.assigned.get(name)
        return self._volume_usage.get_object(
            Volume, claim.volume if claim.bound else assigned[0].volume if assigned else ""
        )

    def _match_volume_affinity(self, volume: Volume) -> Mask:
        return self._node_table.labels.match_selector(NodeRules(affinity=volume.affinity))

    def _match_volume_zones(self, volume: Volume) -> Mask:
        match_requirement = self._node_table.labels.match_requirement
        within = self._node_table.labels.present
        for zone in volume.zones:
            renamed = match_requirement(replace(zone, key=zone.key.replace(OLD_TOPOLOGY, TOPOLOGY)))
            within = within & (
                match_requirement(zone) | (match_requirement(Requirement(zone.key, "DoesNotExist")) & renamed)
            )
        unzoned = self._node_table.labels.match_selector(
            NodeRules(tuple(Requirement(k, "DoesNotExist") for k in ZONE_LABELS))
        )
        return within | unzoned

    def _match_unbound_claims(self, member: Member) -> Iterator[tuple[str, Mask, list[tuple[str, Mask]]]]:
        """Yield each unbound claim, smallest first, with its feasible nodes and each volume's nodes."""
        labels = self._node_table.labels
        taken: dict[str, Mask] = {}
        unbound = [
            (name, claim)
            for name, claim in self._list_claims(member)
            if not self._get_claim_volume(name, claim)
        ]
        for name, claim in sorted(unbound, key=lambda entry: entry[1].size):
            node = (
                self._volume_usage.assigned[name][1]
                if name in self._volume_usage.assigned
                else claim.selected_node
            )
            if node:
                selected_mask = labels.match_any_term(
                    [NodeTerm(names=(Requirement("metadata.name", "In", (node,)),))]
                )
                yield name, selected_mask & self._compute_provisionable_mask(claim), []
                continue
            unmatched, choices = labels.present, []
            for volume_name, volume in self._find_candidate_volumes(name, claim):
                nodes = (
                    unmatched & self._match_volume_affinity(volume) & ~taken.get(volume_name, ~labels.present)
                )
                if nodes.any():
                    choices.append((volume_name, nodes))
                    taken[volume_name] = nodes | taken.get(volume_name, nodes)
                    unmatched = unmatched & ~nodes
                    if not unmatched.any():
                        break
            yield name, ~unmatched | self._compute_provisionable_mask(claim), choices

    def _find_candidate_volumes(self, name: str, claim: Claim) -> list[tuple[str, Volume]]:
        """Return the volume pre-bound to `claim`, or else the matching volumes, smallest first."""
        for volume_name, volume in sorted(self._volume_usage.get_prebound_volumes(name).items()):
            if volume.matches_claim(claim) and volume.claim_uid in ("", claim.uid):
                return [(volume_name, volume)]
        free = self._volume_usage.get_available_volumes(claim.storage_class)
        assigned_volumes = (
            {assignment.volume for assignment, _ in self._volume_usage.assigned.values()} if free else ()
        )
        found = [
            (volume_name, volume)
            for volume_name, volume in free.items()
            if volume_name not in assigned_volumes
            and volume.matches_claim(claim)
            and volume.is_available_for_claim(claim)
        ]
        return sorted(found, key=lambda entry: (entry[1].size, entry[0]))

    def _compute_provisionable_mask(self, claim: Claim) -> Mask:
        labels, storage_class = (
            self._node_table.labels,
            self._volume_usage.get_object(StorageClass, claim.storage_class),
        )
        has_capacity = np.zeros_like(labels.present)
        if storage_class is None or not storage_class.provisioner:
            return has_capacity
        nodes = labels.match_selector(NodeRules(affinity=storage_class.topologies))
        driver = self._volume_usage.get_object(Driver, storage_class.provisioner)
        if driver is None or not driver.reports_capacity:
            return nodes
        for capacity in self._volume_usage.list_objects(Capacity).values():
            is_large_enough = (
                capacity.storage_class == claim.storage_class and capacity.largest_volume >= claim.size
            )
            if is_large_enough and capacity.nodes is not None:
                has_capacity |= labels.match_selector(NodeRules(capacity.nodes))
        return nodes & has_capacity

    def _compute_attachable_mask(self, driver: str, identities: list[str]) -> Mask:
        node_table, attached = self._node_table, self._volume_usage.attached[driver]
        new_volume_counts = np.full(node_table.labels.size, len(identities))
        for identity in identities:
            new_volume_counts[
                [
                    node_table.by_name[n].index
                    for n in attached.find_nodes_using(identity)
                    if n in node_table.by_name
                ]
            ] -= 1
        limits = attached.limits.to_array(node_table)
        within: Mask = np.less(attached.count.to_array(node_table) + new_volume_counts, limits)
        within |= np.equal(limits * new_volume_counts, 0)
        return within
