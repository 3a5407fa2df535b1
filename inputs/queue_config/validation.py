"""Checks that the quotas and limits of a queue tree are consistent.

Playhead honours `cpu` and a max of all zeros, which YuniKorn ignores. A conflict that arises only from
these is a warning, so that a file that YuniKorn loads still loads.
"""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field

from playhead.common.quantities import Resources, format_amount
from playhead.events.queues import QueueSpec
from playhead.inputs.queue_config.location import Location
from playhead.inputs.queue_config.schema import Quantities, QueueEntry

Conflict = tuple[Location, str]
SubjectLimits = ChainMap[tuple[str, str], tuple[Resources, int]]  # by "user" or "group", and name


@dataclass(slots=True)
class QueueNode:
    spec: QueueSpec
    entry: QueueEntry
    location: Location
    limits_location: Location
    children: "list[QueueNode]" = field(default_factory=list)


def validate_quotas(root: QueueNode) -> None:
    for location, cause in _QuotaValidator(as_yunikorn=True).find_conflicts(root, {}, ChainMap()):
        raise location.build_error(cause)
    for location, cause in _QuotaValidator(as_yunikorn=False).find_conflicts(root, {}, ChainMap()):
        location.add_warning(f"{cause}; every maximum applies")


@dataclass(slots=True)
class _QuotaValidator:
    as_yunikorn: bool
    effective_guarantees: dict[str, Resources] = field(default_factory=dict)  # own, or children's sum

    def find_conflicts(
        self, node: QueueNode, ancestor_max: Resources, ancestor_limits: SubjectLimits
    ) -> Iterator[Conflict]:
        spec, declared, location = node.spec, node.entry.resources, node.location.get_child("resources")
        own_max = self._select_enforced_amounts(spec.quota.max, declared.max)
        guaranteed = self._select_enforced_amounts(spec.quota.guaranteed, declared.guaranteed)
        yield from _find_excesses(
            guaranteed, own_max, location.get_child("guaranteed"), "the queue's own max"
        )
        yield from _find_excesses(
            own_max, ancestor_max, location.get_child("max"), "the max of an ancestor queue"
        )
        subtree_limits = ancestor_limits.new_child() if spec.limits else ancestor_limits
        yield from self._find_limit_conflicts(node, own_max, ancestor_limits, subtree_limits)
        maximum, max_applications = _merge_minimums(own_max, ancestor_max), spec.quota.max_applications
        total: Resources = {}
        for child in node.children:
            if max_applications and not 0 < child.spec.quota.max_applications <= max_applications:
                cause = f"must be set, and at most {max_applications}, the maxapplications of {spec.path}"
                yield child.location.get_child("maxapplications"), cause
            yield from self.find_conflicts(child, maximum, subtree_limits)
            for name, amount in self.effective_guarantees[child.spec.path].items():
                total[name] = total.get(name, 0) + amount
        prefix = "the children's guarantees together: "
        yield from _find_excesses(
            total, guaranteed, location.get_child("guaranteed"), f"the guarantee of {spec.path}", prefix
        )
        yield from _find_excesses(
            total, maximum, location.get_child("max"), f"the max that applies to {spec.path}", prefix
        )
        self.effective_guarantees[spec.path] = guaranteed or total

    def _find_limit_conflicts(
        self,
        node: QueueNode,
        own_max: Resources,
        ancestor_limits: SubjectLimits,
        subtree_limits: SubjectLimits,
    ) -> Iterator[Conflict]:
        max_applications = node.spec.quota.max_applications
        for index, (limit, entry) in enumerate(zip(node.spec.limits, node.entry.limits, strict=True)):
            resources_location, applications_location = (
                node.limits_location.get_child(index, key) for key in ("maxresources", "maxapplications")
            )
            limit_max = self._select_enforced_amounts(limit.max, entry.maxresources)
            yield from _find_excesses(limit_max, own_max, resources_location, "the queue's own max")
            if max_applications and limit.max_applications > max_applications:
                yield (
                    applications_location,
                    f"{limit.max_applications} is more than the queue's own {max_applications}",
                )
            for kind, names in (("user", limit.users), ("group", limit.groups)):
                for name in names:
                    bound, ancestor_max_apps = (
                        ancestor_limits.get((kind, name)) or ancestor_limits.get((kind, "*")) or ({}, 0)
                    )
                    bound_description = f"the limit for {kind} {name[:100]} in an ancestor queue"
                    yield from _find_excesses(limit_max, bound, resources_location, bound_description)
                    if ancestor_max_apps and not 0 < limit.max_applications <= ancestor_max_apps:
                        yield (
                            applications_location,
                            f"must be set, and at most {ancestor_max_apps}, which is {bound_description}",
                        )
                    effective_max = (
                        _merge_minimums(limit_max, bound) if (kind, name) in ancestor_limits else limit_max
                    )
                    subtree_limits[kind, name] = effective_max, limit.max_applications

    def _select_enforced_amounts(self, amounts: Resources, declared: Quantities) -> Resources:
        if not self.as_yunikorn:
            return amounts
        if not any(amounts.values()):
            return {}
        return {name: amount for name, amount in amounts.items() if name != "cpu" or "vcore" in declared}


def _merge_minimums(first: Resources, second: Resources) -> Resources:
    return second | {name: min(amount, second.get(name, amount)) for name, amount in first.items()}


def _find_excesses(
    amounts: Resources, bound: Resources, location: Location, bound_description: str, prefix: str = ""
) -> Iterator[Conflict]:
    for name, amount in amounts.items():
        if amount > bound.get(name, amount):
            amount_text, bound_text = format_amount(name, amount), format_amount(name, bound[name])
            key = "vcore" if name == "cpu" else name
            yield location, f"{prefix}{key} {amount_text} is more than {bound_text}, {bound_description}"
