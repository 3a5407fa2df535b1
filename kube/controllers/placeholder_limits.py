"""Limits the number of pause pods: per gang, per cluster, and by the headroom of ResourceQuotas."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from playhead.common.quantities import Resources
from playhead.kube.api.operations import PausePodTemplate

MAX_PAUSE_PODS_PER_GANG = 1000
MAX_PAUSE_PODS = 3000
# The minimum ratio of quota headroom to the pause pods' cost. Creating them reduces the headroom, so
# _KEEP_FACTOR is lower; equal factors would create and delete them repeatedly.
_CREATE_FACTOR = 10
_KEEP_FACTOR = 5

GroupDemand = tuple[PausePodTemplate, int]
QuotaHeadroom = Mapping[str, Mapping[str, Resources]]  # by namespace and ResourceQuota: `hard` minus `used`


def limit_gang_demand(groups: Sequence[GroupDemand]) -> list[GroupDemand]:
    counts = _compute_fair_shares(MAX_PAUSE_PODS_PER_GANG, [count for _, count in groups])
    return [(template, count) for (template, _), count in zip(groups, counts, strict=True) if count]


def compute_pause_pod_counts(
    demand: Mapping[str, Sequence[GroupDemand]], headroom: QuotaHeadroom, active_apps: Collection[str]
) -> Iterator[tuple[str, int, int]]:
    """Yield an application, an index into its `demand`, and that group's number of pause pods.

    `active_apps` have pause pods already, and come first within a quota.
    """
    by_namespace: dict[str, list[tuple[str, int, int]]] = {}
    costs: dict[str, Counter[str]] = {}
    for app in sorted(demand, key=lambda app: app not in active_apps):
        groups = demand[app]
        namespace = groups[0][0].namespace
        if quotas := headroom.get(namespace):
            cost = costs.get(namespace, Counter()) + _compute_cost(groups)
            factor = _KEEP_FACTOR if app in active_apps else _CREATE_FACTOR
            if not all(_fits_quota(groups, cost, factor, free) for free in quotas.values()):
                continue
            costs[namespace] = cost
        by_namespace.setdefault(namespace, []).extend(
            (app, index, count) for index, (_, count) in enumerate(groups)
        )
    totals = [sum(count for _, _, count in rows) for rows in by_namespace.values()]
    for rows, limit in zip(by_namespace.values(), _compute_fair_shares(MAX_PAUSE_PODS, totals), strict=True):
        counts = _compute_fair_shares(limit, [count for _, _, count in rows])
        yield from ((app, index, count) for (app, index, _), count in zip(rows, counts, strict=True) if count)


def _compute_cost(groups: Sequence[GroupDemand]) -> Counter[str]:
    cost: Counter[str] = Counter()
    for template, count in groups:
        cost.update({name: amount * count for name, amount in template.shape.requests.items()}, pods=count)
    return cost


def _fits_quota(groups: Sequence[GroupDemand], cost: Counter[str], factor: int, free: Resources) -> bool:
    # Without a request for one of these, the pod is rejected, or a LimitRange adds an unknown amount.
    required = free.keys() & {"cpu", "memory"}
    return all(required <= template.shape.requests.keys() for template, _ in groups) and all(
        amount * factor <= free[name] for name, amount in cost.items() if name in free
    )


def _compute_fair_shares(limit: int, demands: Sequence[int]) -> list[int]:
    """Return the max-min fair share of `limit` for each of `demands`."""
    shares = [0] * len(demands)
    for rank, index in enumerate(sorted(range(len(demands)), key=demands.__getitem__)):
        shares[index] = min(demands[index], -(-limit // (len(demands) - rank)))
        limit -= shares[index]
    return shares
