"""Divides quota headroom among the pods that wait for nodes, since autoscalers add a node for each."""

from collections import Counter

from playhead.aggregates.resources import FIELD_WIDTH, get_amount
from playhead.common.quantities import format_resources
from playhead.events.queues import QuotaExcess
from playhead.scheduling.cache.quota import ResourceLimit
from playhead.scheduling.queue.ordering import EquivalenceClass
from playhead.scheduling.wait_messages import format_quota_phrase

_Amounts = dict[tuple[ResourceLimit, int], int]  # by limit and resource index


class QuotaDemand:
    """The headroom that each unschedulable class would use, as of its last wait reason. It limits nothing."""

    def __init__(self) -> None:
        self.by_class: dict[EquivalenceClass, _Amounts] = {}
        self._totals: Counter[tuple[ResourceLimit, int]] = Counter()

    def remove_class(self, equivalence_class: EquivalenceClass) -> None:
        for key, amount in self.by_class.pop(equivalence_class, {}).items():
            self._totals[key] -= amount
            if not self._totals[key]:
                del self._totals[key]

    def add_class(self, equivalence_class: EquivalenceClass) -> QuotaExcess | None:
        """Count the pods of `equivalence_class` that fit the remaining headroom. Describe the others."""
        first_group = equivalence_class.ask_groups.peek_first()
        # A gang has one reason for all members, and unassigned resources are already charged.
        if first_group is None or not first_group.pods or first_group.quota_tracker.app.unassigned_resources:
            return None
        shape = next(iter(first_group.pods)).shape
        requests = {
            (limit, resource_index): requested
            for limit in first_group.quota_tracker.resource_limits
            for resource_index, requested in shape.amounts
            if limit.mask >> resource_index * FIELD_WIDTH & (1 << FIELD_WIDTH) - 1
        }
        if not requests:
            return None
        counts = {
            key: (get_amount(key[0].headroom, key[1]) - self._totals[key]) // requested
            for key, requested in requests.items()
        }
        tightest = min(counts, key=counts.__getitem__)
        groups = list(equivalence_class.ask_groups.iterate_in_order())
        pod_count = sum(len(group.pods) for group in groups)
        # At least one, or a class that no new node would fit could hide all other demand indefinitely.
        admitted_count = min(pod_count, max(counts[tightest], 1))
        amounts = {key: requested * admitted_count for key, requested in requests.items()}
        self.by_class[equivalence_class] = amounts
        self._totals.update(amounts)
        if admitted_count == pod_count:
            return None
        event_numbers = sorted(pod.event_number for group in groups for pod in group.pods)
        limit = tightest[0]
        return QuotaExcess(
            event_numbers[admitted_count - 1],
            limit.reason,
            f"{format_quota_phrase(limit)}. The limit of {limit.subject} is {format_resources(limit.max)}, "
            "and other pods that wait for nodes need what is left of it.",
        )
