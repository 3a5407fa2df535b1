"""Selects the lowest-cost set of victims that covers a shortfall."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.pod_state import ON_NODE
from playhead.aggregates.queue import Queue
from playhead.aggregates.resources import Vector, clamp_negative_amounts, get_amount
from playhead.events.shapes import matches_selector
from playhead.scheduling.indexes import Indexes
from playhead.scheduling.plugins.transaction import Transaction
from playhead.scheduling.preemption.policies import (
    PreemptionPolicy,
    ProjectedUsage,
    find_violated_guarantee,
    get_reclaimable_names,
    is_reclaimable,
)
from playhead.scheduling.preemption.protection import Protection, ProtectionRule

_MAX_PODS_SEARCHED = 32
_STEPS_PER_SEARCH = 250
_STEPS_PER_ATTEMPT = 2000


class VictimCost(NamedTuple):
    """The cost of evicting a set of pods. Costs are compared field by field, and lower is better."""

    budget_violations: int = 0
    opted_out_pods: int = 0
    gangs: int = 0  # evicted entirely
    originators: int = 0
    pod_count: int = 0

    @property
    def penalties(self) -> tuple[int, ...]:
        """Every field but `pod_count`."""
        return self[:-1]


_ZERO_COST = VictimCost()
MINIMUM_COST = VictimCost(pod_count=1)
_MAX_OPTIMAL_GREEDY_COST = VictimCost(pod_count=2)


class VictimUnit(NamedTuple):
    """The pods that must be evicted together: one pod, or an entire gang."""

    app: Application
    pods: tuple[Pod, ...]
    vector: Vector


def is_daemon_pod(pod: Pod) -> bool:
    return pod.submitted_event.owner is not None and pod.submitted_event.owner.kind == "DaemonSet"


class VictimSet:
    """Tentatively evicted victims, with their effect on queue usage and disruption budgets."""

    def __init__(self, indexes: Indexes, projected_usage: ProjectedUsage, transaction: Transaction) -> None:
        self._indexes = indexes
        self._projected_usage = projected_usage
        self._transaction = transaction
        self.disruptions: Counter[str] = Counter()  # by disruption budget
        self._budgets_by_namespace: defaultdict[str, list[str]] = defaultdict(list)
        for name, budget in indexes.cluster.budgets.items():
            self._budgets_by_namespace[budget.namespace].append(name)
        self._budgets_by_pod: dict[Pod, list[str]] = {}
        self.units: list[VictimUnit] = []
        self.evicted: set[Pod] = set()
        self.costs: list[VictimCost] = []
        self._running_counts: dict[Application, Counter[str]] = {}
        # All members of a gang share one unit. These two caches are cleared when the victims change.
        self._gang_units: dict[tuple[PreemptionPolicy, Application], VictimUnit | None] = {}
        self._gang_costs: dict[Application, tuple[VictimUnit, VictimCost]] = {}
        self._steps_left = _STEPS_PER_ATTEMPT
        # A pod that was allocated at the current time, and after this event, is not a victim.
        self.preemptor_event_number: float = float("inf")
        self.has_skipped_new_pod = False
        self.shortfall: Vector = 0  # at the start of the current selection; guarantees are judged against it

    def get_budgets(self, pod: Pod) -> list[str]:
        if pod not in self._budgets_by_pod:
            budgets, names = self._indexes.cluster.budgets, self._budgets_by_namespace[pod.namespace]
            self._budgets_by_pod[pod] = [
                name for name in names if matches_selector(budgets[name].selector, pod.labels)
            ]
        return self._budgets_by_pod[pod]

    def has_minimum_cost(self, policy: PreemptionPolicy, pod: Pod) -> bool:
        """Whether `policy` allows evicting `pod` alone, at `MINIMUM_COST`."""
        if pod in self.evicted or pod.app is None or not self._is_eligible_victim(policy, pod, pod.app):
            return False
        unit = self._build_unit(policy, pod)
        return unit is not None and self._compute_cost(unit) == MINIMUM_COST

    def compute_cost_since(self, savepoint: int) -> VictimCost:
        return VictimCost(*map(sum, zip(_ZERO_COST, *self.costs[savepoint:], strict=True)))

    def add_victim(self, unit: VictimUnit) -> None:
        self.costs.append(self._compute_cost(unit))
        self.units.append(unit)
        self._apply_unit(unit, -1)
        for pod in unit.pods:
            self._transaction.remove_occupant(pod, self._indexes.nodes.by_name[pod.node or ""])

    def roll_back_victims(self, savepoint: int) -> list[VictimUnit]:
        """Undo and return `units[savepoint:]`. They must be the latest operations in the transaction."""
        self._transaction.roll_back_to(
            self._transaction.depth - sum(len(unit.pods) for unit in self.units[savepoint:])
        )
        return self.drop_victims(savepoint)

    def drop_victims(self, savepoint: int) -> list[VictimUnit]:
        reprieved = self.units[savepoint:]
        for unit in reversed(reprieved):
            self._apply_unit(unit, 1)
        del self.units[savepoint:], self.costs[savepoint:]
        return reprieved

    def select_victims(
        self,
        policy: PreemptionPolicy,
        pods: Iterable[Pod],
        compute_shortfall: Callable[[], Vector | None],
        allow_partial: bool = False,
    ) -> bool:
        """Add victims from `pods` until `compute_shortfall` returns None. Return whether it did.

        On failure none is added, unless `allow_partial`. A shortfall of 0 means that a filter fails, so that
        any victim might help.
        """
        self.shortfall = initial_shortfall = compute_shortfall() or 0
        usage, savepoint = self._projected_usage, len(self.units)
        if not (names := get_reclaimable_names(policy)):
            return self._cover_shortfall(policy, pods, compute_shortfall, allow_partial)

        def compute_reclaimable_shortfall() -> Vector | None:
            shortfall = compute_shortfall()
            return shortfall if shortfall and usage.list_requested_names(names, shortfall) else None

        # The borrowed resources must be free, or be freed by the victims that the guaranteed ones require.
        if compute_reclaimable_shortfall():
            pods = (pod for pod in pods if is_reclaimable(policy, usage, pod.shape.vector, initial_shortfall))
            self._cover_shortfall(policy, pods, compute_reclaimable_shortfall, allow_partial)
        if compute_shortfall() is None:
            return True
        self.roll_back_victims(savepoint)
        return False

    def _cover_shortfall(
        self,
        policy: PreemptionPolicy,
        pods: Iterable[Pod],
        compute_shortfall: Callable[[], Vector | None],
        allow_partial: bool,
    ) -> bool:
        savepoint = len(self.units)
        candidates = [
            pod for pod in pods if pod.app is not None and self._is_eligible_victim(policy, pod, pod.app)
        ]
        while (shortfall := compute_shortfall()) is not None:
            if not self._add_cheapest_victims(
                policy, [pod for pod in candidates if pod not in self.evicted], shortfall, compute_shortfall
            ):
                break
        found = shortfall is None
        if found and len(self.units) > savepoint + 1:
            self._reprieve_victims(savepoint, compute_shortfall)
        if allow_partial:
            return found
        cost = self.compute_cost_since(savepoint) if found else None
        # One or two minimum-cost victims are optimal, and if the greedy pass found no victim, none exists.
        needs_exhaustive_search = len(self.units) > savepoint and (
            cost is None or cost > _MAX_OPTIMAL_GREEDY_COST
        )
        if needs_exhaustive_search and self._steps_left > 0 and len(candidates) <= _MAX_PODS_SEARCHED:
            greedy = self.roll_back_victims(savepoint)
            better = self._search_exhaustively(policy, candidates, compute_shortfall, cost)
            if better or found:
                for unit in better or greedy:
                    self.add_victim(unit)
            if better:
                self._reprieve_victims(savepoint, compute_shortfall)
            return found or bool(better)
        if not found:
            self.roll_back_victims(savepoint)
        return found

    def _search_exhaustively(
        self,
        policy: PreemptionPolicy,
        pods: list[Pod],
        compute_shortfall: Callable[[], Vector | None],
        bound: VictimCost | None,
    ) -> list[VictimUnit]:
        """Return the lowest-cost victim set below `bound`, which the greedy pass can miss, or []."""
        pods = sorted(pods, key=lambda pod: (pod.shape.spec.priority, -pod.event_number))
        savepoint, stop = len(self.units), max(0, self._steps_left - _STEPS_PER_SEARCH)
        best: list[VictimUnit] = []

        def extend_selection(start: int, shortfall: Vector) -> None:
            nonlocal best, bound
            remaining, tried = sum(pod.shape.vector for pod in pods[start:]), set()
            for index, pod in enumerate(pods[start:], start):
                if self._steps_left <= stop or clamp_negative_amounts(shortfall - remaining):
                    return
                remaining -= pod.shape.vector
                self._steps_left -= 1
                unit = None if pod in self.evicted else self._build_unit(policy, pod)
                if unit is None:
                    continue
                kind = (
                    pod.shape,
                    unit.app if unit.app.gang else unit.app.ancestors[0],
                    self._compute_cost(unit),
                )
                if shortfall and kind in tried:
                    continue
                tried.add(kind)
                self.add_victim(unit)
                cost, remaining_shortfall = self.compute_cost_since(savepoint), compute_shortfall()
                if remaining_shortfall is None and (bound is None or cost < bound):
                    best, bound = self.units[savepoint:], cost
                elif remaining_shortfall is not None and (
                    bound is None or (*cost.penalties, cost.pod_count + 1) < bound
                ):
                    extend_selection(index + 1, remaining_shortfall)
                self.roll_back_victims(len(self.units) - 1)

        extend_selection(0, compute_shortfall() or 0)
        return best

    def _add_cheapest_victims(
        self,
        policy: PreemptionPolicy,
        pods: list[Pod],
        shortfall: Vector,
        compute_shortfall: Callable[[], Vector | None],
    ) -> bool:
        """Rank `pods` once, and add victims in that order while the ranking stays valid."""
        registry = self._indexes.cluster.resource_registry
        shortfall_amounts = [
            (registry.get_index(name), amount) for name, amount in registry.unpack_vector(shortfall).items()
        ]
        ranked = []
        for pod in pods:
            coverage = sum(
                min(get_amount(pod.shape.vector, resource_index) / requested, 1)
                for resource_index, requested in shortfall_amounts
            )
            if (coverage or not shortfall) and (unit := self._build_unit(policy, pod)):
                penalties = self._compute_cost(unit).penalties
                ranked.append((penalties, -coverage, pod.shape.spec.priority, -pod.event_number, pod))
        added_count = 0
        for penalties, *_, pod in sorted(ranked, key=lambda entry: entry[:-1]):
            unit = None if pod in self.evicted else self._build_unit(policy, pod)
            if unit is None or self._compute_cost(unit).penalties != penalties:
                continue
            if added_count and penalties != self.costs[-1].penalties:
                break
            self.add_victim(unit)
            added_count += 1
            # A short list is ranked again after each victim.
            if added_count * 16 > len(pods) or compute_shortfall() is None:
                break
        return added_count > 0

    def _reprieve_victims(self, savepoint: int, compute_shortfall: Callable[[], Vector | None]) -> None:
        """Reprieve the victims after `savepoint` that later victims made unnecessary."""
        chosen = self.units[savepoint:]
        for candidate in chosen[::-1][1:64]:
            previous_units = self.roll_back_victims(savepoint)
            for unit in previous_units:
                if unit is not candidate:
                    self.add_victim(unit)
            if compute_shortfall() is not None or not self.can_reprieve(candidate, self.units):
                self.roll_back_victims(savepoint)
                for unit in previous_units:
                    self.add_victim(unit)

    def can_reprieve(self, reprieved: VictimUnit, selected: list[VictimUnit]) -> bool:
        """False if `selected` evicts the rest of the gang of `reprieved`, which cannot run alone."""
        return not any(unit.app is reprieved.app and self._is_gang_unit(unit) for unit in selected)

    def find_protection(self, policy: PreemptionPolicy, pod: Pod) -> Protection | None:
        """Return the rule that keeps `policy` from evicting the running `pod`, or None."""
        app = pod.app
        if is_daemon_pod(pod):
            return Protection(ProtectionRule.DAEMON_SET)
        if app is None or not app.ancestors:
            return Protection(ProtectionRule.OTHER_SCHEDULER)
        if not policy.allows_victim(pod, app):
            return policy.get_protection(app)
        if (unit := self._get_unit(policy, pod, app)) is None:
            return Protection(ProtectionRule.GANG)
        if queue := self._find_violated_guarantee(policy, unit):
            return Protection(ProtectionRule.GUARANTEE, queue.path)
        if not is_reclaimable(policy, self._projected_usage, unit.vector, self.shortfall):
            return Protection(ProtectionRule.NOT_RECLAIMABLE, policy.reason.queue_path)
        return None

    def assume_evicted(self, policy: PreemptionPolicy, pod: Pod) -> None:
        """Subtract the unit of `pod` from the projected usage, without changing the node table."""
        if unit := self._build_unit(policy, pod):
            self._apply_unit(unit, -1)

    def _is_eligible_victim(self, policy: PreemptionPolicy, pod: Pod, app: Application) -> bool:
        on_known_node = pod.node in self._indexes.nodes.by_name
        if not (
            on_known_node
            and app.ancestors
            and not (pod.is_terminating or is_daemon_pod(pod))
            and policy.allows_victim(pod, app)
        ):
            return False
        if (
            pod.allocated_at == self._indexes.cluster.now
            and pod.allocation_event_number > self.preemptor_event_number
        ):
            self.has_skipped_new_pod = True
            return False
        return True

    def _build_unit(self, policy: PreemptionPolicy, pod: Pod) -> VictimUnit | None:
        """Return the unit that evicting `pod` implies, or None if `policy` protects any of it."""
        app = pod.app
        if app is None:
            return None
        unit = self._get_unit(policy, pod, app)
        return None if unit is None or self._find_violated_guarantee(policy, unit) else unit

    def _get_unit(self, policy: PreemptionPolicy, pod: Pod, app: Application) -> VictimUnit | None:
        if self._is_surplus_member(pod, app):
            return VictimUnit(app, (pod,), pod.shape.vector)
        return self._get_gang_unit(policy, app)

    def _find_violated_guarantee(self, policy: PreemptionPolicy, unit: VictimUnit) -> Queue | None:
        return find_violated_guarantee(policy, self._projected_usage, unit.app, unit.vector, self.shortfall)

    def _get_gang_unit(self, policy: PreemptionPolicy, app: Application) -> VictimUnit | None:
        if (policy, app) not in self._gang_units:
            pods = tuple(self._iterate_running_pods(app))
            allowed = all(self._is_eligible_victim(policy, member, app) for member in pods)
            unit = VictimUnit(app, pods, sum(member.shape.vector for member in pods))
            self._gang_units[policy, app] = unit if allowed else None
        return self._gang_units[policy, app]

    def _iterate_running_pods(self, app: Application) -> Iterator[Pod]:
        return (
            p
            for p in app.pods.values()
            if p.state in ON_NODE and not p.is_terminating and p not in self.evicted
        )

    def _is_surplus_member(self, pod: Pod, app: Application) -> bool:
        gang = app.gang
        if gang is None:
            return True
        if app not in self._running_counts:
            self._running_counts[app] = Counter(
                p.submitted_event.task_group for p in self._iterate_running_pods(app)
            )
        running_counts, group = self._running_counts[app], pod.submitted_event.task_group
        if not gang.groups:
            return running_counts.total() > gang.min_members and pod is not next(iter(app.pods.values()))
        return running_counts[group] > sum(
            task_group.members for task_group in gang.groups if task_group.name == group
        )

    @staticmethod
    def _is_gang_unit(unit: VictimUnit) -> bool:
        return len(unit.pods) > 1

    def _compute_cost(self, unit: VictimUnit) -> VictimCost:
        if (cached := self._gang_costs.get(unit.app)) and cached[0] is unit:
            return cached[1]
        budgets, budget_violations = self._indexes.cluster.budgets, 0
        if budgets:
            for name, count in Counter(name for pod in unit.pods for name in self.get_budgets(pod)).items():
                budget_violations += min(
                    count, max(0, self.disruptions[name] + count - budgets[name].allowed)
                )
        opted_out = sum(pod.shape.spec.spare for pod in unit.pods)
        has_originator = len(unit.app.pods) > 1 and next(iter(unit.app.pods.values())) in unit.pods
        cost = VictimCost(
            budget_violations, opted_out, self._is_gang_unit(unit), has_originator, len(unit.pods)
        )
        if self._is_gang_unit(unit):
            self._gang_costs[unit.app] = unit, cost
        return cost

    def _apply_unit(self, unit: VictimUnit, sign: int) -> None:
        self._projected_usage.add_usage(unit.app, sign * unit.vector)
        self.evicted.symmetric_difference_update(unit.pods)
        self._gang_units.clear()
        self._gang_costs.clear()
        for pod in unit.pods:
            if unit.app in self._running_counts:
                self._running_counts[unit.app][pod.submitted_event.task_group] += sign
            for name in self.get_budgets(pod):
                self.disruptions[name] -= sign
