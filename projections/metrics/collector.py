"""Prometheus families under YuniKorn's names: gauges from the state, counters from `EventCounters`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, UnknownMetricFamily

from playhead.aggregates.cluster import Cluster
from playhead.projections.metrics.counters import EventCounters
from playhead.projections.yunikorn.queues import (
    compute_queue_loads,
    get_queue_max,
    group_nodes_by_utilization,
)
from playhead.projections.yunikorn.values import convert_resource_names, get_yunikorn_state, render_amounts

_LIVE_STATES = ("New", "Accepted", "Running", "Completing", "Failing", "Resuming")
_TOTAL_STATES = ("Running", "Completing", "Completed", "Failing", "Failed", "Resuming")
_USAGE_RANGES = ("[0,10%]", *(f"({low}%,{low + 10}%]" for low in range(10, 100, 10)))


class _StaticCollector(list[Metric]):
    def collect(self) -> Iterable[Metric]:
        return self


def format_metrics(families: Iterable[Metric]) -> bytes:
    return generate_latest(_StaticCollector(families))


def collect_gauges(cluster: Cluster, *, root_only: bool = False) -> Iterator[Metric]:
    """Labels come from the current state, so a removed queue or node has no series."""
    states = Counter(get_yunikorn_state(app) for app in cluster.all_apps.values())
    yield _build_metric_family(
        GaugeMetricFamily,
        "yunikorn_scheduler_application_total",
        "Applications in each state. Ended ones count while they are in memory.",
        "state",
        {state.lower(): states[state] for state in _TOTAL_STATES},
    )
    cordoned = Counter(node.spec.cordoned for node in cluster.nodes.values() if node.spec)
    yield _build_metric_family(
        GaugeMetricFamily,
        "yunikorn_scheduler_node",
        "Nodes; a draining one is cordoned.",
        "state",
        {"active": cordoned[False], "draining": cordoned[True]},
    )
    by_resource: dict[str, Counter[str]] = defaultdict(Counter)
    for resource, buckets in group_nodes_by_utilization(cluster).items():
        by_resource[_sanitize_metric_name(resource)].update(
            dict(zip(_USAGE_RANGES, map(len, buckets), strict=True))
        )
    for metric_name, nodes in by_resource.items():
        name = f"yunikorn_scheduler_{metric_name}_node_usage_total"
        yield _build_metric_family(GaugeMetricFamily, name, "Nodes by the share in use.", "range", nodes)
    yield from _collect_queue_gauges(cluster, root_only)


def _collect_queue_gauges(cluster: Cluster, root_only: bool) -> Iterator[Metric]:
    apps = GaugeMetricFamily("yunikorn_queue_app", "Live applications.", labels=["queue", "state"])
    resources = GaugeMetricFamily(
        "yunikorn_queue_resource", "Amounts; vcore in millicores.", labels=["queue", "resource", "state"]
    )
    loads_by_queue = compute_queue_loads(cluster)
    for queue in [cluster.queues.root] if root_only else cluster.queues.values():
        path, load, quota = queue.path, loads_by_queue[queue.path], queue.spec.quota
        if queue.spec.leaf:
            for state in _LIVE_STATES:
                apps.add_metric([path, state.lower()], load.states[state])
        zero_amounts = {"vcore": 0, "memory": 0, "pods": 0}
        for state, values in {
            "guaranteed": convert_resource_names(quota.guaranteed),
            "max": get_queue_max(cluster, queue),
            "allocated": zero_amounts | render_amounts(cluster, queue.used),
            "pending": zero_amounts | render_amounts(cluster, load.pending),
            "preempting": render_amounts(cluster, load.preempting),
            "maxRunningApps": {"apps": quota.max_applications} if quota.max_applications else {},
        }.items():
            for resource, value in values.items():
                resources.add_metric([path, resource, state], value)
    yield apps
    yield resources


def collect_counters(counts: EventCounters, *, root_only: bool = False) -> Iterator[Metric]:
    overall = counts.overall
    attempts = {"allocated": "allocated", "released": "released", "rejected": "refused", "error": "recalled"}
    yield _build_metric_family(
        CounterMetricFamily,
        "yunikorn_scheduler_container_allocation_attempt_total",
        "Pods allocated, released, failed with their application, and recalled before they were bound.",
        "state",
        {state: overall[name] for state, name in attempts.items()},
    )
    yield _build_metric_family(
        CounterMetricFamily,
        "yunikorn_scheduler_application_submission_total",
        "Application submissions by result.",
        "result",
        {result: overall[result] for result in ("new", "accepted", "rejected")},
    )
    yield CounterMetricFamily("playhead_preempted_pods_total", "Victims chosen.", overall["preempted"])
    ended = CounterMetricFamily("yunikorn_queue_app_total", "Ended applications.", labels=["queue", "state"])
    by_metric_name: dict[str, Counter[str]] = defaultdict(Counter)  # root.a-b and root.a_b share a name
    if not root_only:
        for path, queue_counts in counts.by_queue.items():
            pod_counts = {state: queue_counts[state] for state in ("allocated", "released")}
            by_metric_name[_sanitize_metric_name(path)].update(pod_counts)
            for state in ("completed", "failed", "rejected"):
                ended.add_metric([path, state], queue_counts[state])
    yield ended
    for (
        metric_name,
        pods,
    ) in by_metric_name.items():  # untyped, as the library would add _total to a counter's name
        yield _build_metric_family(
            UnknownMetricFamily, f"yunikorn_{metric_name}_queue_container", "Pods.", "state", pods
        )


def _build_metric_family(
    family_type: type[GaugeMetricFamily | CounterMetricFamily | UnknownMetricFamily],
    name: str,
    help_text: str,
    label: str,
    values: Mapping[str, int],
) -> Metric:
    family = family_type(name, help_text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _sanitize_metric_name(text: str) -> str:
    return re.sub("[^a-zA-Z0-9_]", "_", text)
