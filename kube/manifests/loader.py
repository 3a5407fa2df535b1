"""Kubernetes manifests and `kubectl get` dumps as the input of a simulation."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from playhead.inputs.documents.loader import Document, read_documents
from playhead.inputs.observations import Observation, PodObserved, SucceededMembersObserved
from playhead.kube.convert import pod_groups
from playhead.kube.convert.core import convert_namespace, convert_node, convert_pod
from playhead.kube.convert.disruption_budgets import convert_manifest_budget
from playhead.kube.convert.metadata import parse_namespace_quota
from playhead.kube.convert.preemption import (
    apply_preemption_opt_out,
    get_opt_out_priority_class,
    get_preemption_opt_out,
)
from playhead.kube.manifests import defaults
from playhead.kube.manifests.names import NameRegistry, get_namespace
from playhead.kube.manifests.objects import ManifestObjects
from playhead.kube.manifests.storage import ManifestStorage
from playhead.kube.manifests.timing import get_arrival_time, get_run_time
from playhead.kube.manifests.workloads import Workload, list_owner_workloads
from playhead.kube.models.core import Namespace, Node, Pod

MANAGED_SCHEDULER_NAMES = ("playhead", "yunikorn")
MAX_PODS = 1_000_000


class TimedObservation(NamedTuple):
    observation: Observation
    at: float = 0.0  # seconds from the start
    runs_for: float | None = None


def read_manifest_files(
    files: Iterable[tuple[bytes, str]], skipped: Counter[str] | None = None
) -> list[TimedObservation]:
    """Read `files` as one input, so that a pod finds its PriorityClass in any of them.

    The result is sorted by time. The order at equal times is: namespaces, nodes, storage, running pods, other
    pods by age, PodGroups. Objects of kinds that a simulation ignores are counted in `skipped`.
    """
    objects = ManifestObjects(Counter() if skipped is None else skipped)
    for data, filename in files:
        for document in read_documents(data, filename):
            objects.add_document(document)
    timed = [_load_namespace(*entry) for entry in objects.namespaces] + [
        _load_node(*entry) for entry in objects.nodes
    ]
    storage = ManifestStorage()
    for kind, item, source in objects.storage:
        storage.add_object(kind, item, source, get_arrival_time(source))
    pods = sorted(_generate_pods(objects, storage), key=lambda entry: _get_pod_sort_key(entry[0]))
    timed += [TimedObservation(*entry) for entry in storage.build_observations()]
    group_arrival_times = {app: get_arrival_time(source) for app, (_, source) in objects.groups.items()}
    for budget, bounds, source in objects.budgets:
        budget_observation = convert_manifest_budget(budget, bounds, (entry[0].metadata for entry in pods))
        timed.append(TimedObservation(budget_observation, get_arrival_time(source)))
    opted_out = {
        name
        for name, entry in objects.classes.priority_classes.items()
        if get_preemption_opt_out(entry.metadata)
    }
    group_priorities = {
        app: priority
        for app, class_name in objects.group_priority_classes.items()
        if (priority := objects.classes.get_priority(class_name)) is not None
    }
    timed += map(TimedObservation, _collect_succeeded_members((entry[0] for entry in pods), objects.groups))
    for pod, at, runs_for in pods:
        observation = convert_pod(pod, MANAGED_SCHEDULER_NAMES if pod.spec.node_name else None)
        if (
            isinstance(observation, PodObserved)
            and observation.app in group_arrival_times
            and group_arrival_times[observation.app] <= at
        ):
            observation = pod_groups.merge_group_into_pod(observation, objects.groups[observation.app][0])
        if isinstance(observation, PodObserved) and observation.app in group_priorities:
            observation = pod_groups.apply_group_priority(observation, group_priorities[observation.app])
        if isinstance(observation, PodObserved) and get_opt_out_priority_class(pod) in opted_out:
            observation = apply_preemption_opt_out(observation)
        timed.append(TimedObservation(observation, at, runs_for))
    timed += [TimedObservation(group, group_arrival_times[app]) for app, (group, _) in objects.groups.items()]
    return sorted(timed, key=lambda entry: entry.at)


def _collect_succeeded_members(pods: Iterable[Pod], groups: Container[str]) -> list[SucceededMembersObserved]:
    members_by_group: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for pod in filter(pod_groups.has_succeeded, pods):
        if (membership := pod_groups.get_group_membership(pod.metadata)) and membership[0] in groups:
            members_by_group[membership[0]][pod.metadata.name] = pod_groups.get_task_name(pod.metadata)
    return [SucceededMembersObserved(app, members) for app, members in members_by_group.items()]


def _get_pod_sort_key(pod: Pod) -> tuple[bool, bool, str]:
    created_at = pod.metadata.creation_timestamp
    return not pod.spec.node_name, not created_at, created_at or ""


def _load_namespace(namespace: Namespace, source: Document) -> TimedObservation:
    for key, cause in parse_namespace_quota(namespace.metadata.annotations)[1].items():
        raise source.build_error(cause, "metadata", "annotations", key)
    return TimedObservation(
        convert_namespace(defaults.apply_namespace_defaults(namespace)), get_arrival_time(source)
    )


def _load_node(node: Node, source: Document) -> TimedObservation:
    node = defaults.apply_node_defaults(node)
    if not node.status.allocatable and not node.metadata.uid:
        raise source.build_error(
            "a Node needs allocatable or capacity, such as cpu: 4", "status", "allocatable"
        )
    for index, taint in enumerate(node.spec.taints):
        if not taint.key or not taint.effect:
            raise source.build_error("a taint needs a key and an effect", "spec", "taints", index)
    observation = convert_node(node)
    if not node.metadata.uid and "pods" not in node.status.allocatable:
        capacity = {name: amount for name, amount in observation.spec.capacity.items() if name != "pods"}
        observation = replace(observation, spec=replace(observation.spec, capacity=capacity))
    return TimedObservation(observation, get_arrival_time(source))


def _generate_pods(
    objects: ManifestObjects, storage: ManifestStorage
) -> Iterator[tuple[Pod, float, float | None]]:
    names = NameRegistry(objects.pod_sources)
    counts = _compute_pod_counts(objects)
    for pod_source, source, count in counts:
        if isinstance(pod_source, Workload) and pod_source.kind == "StatefulSet":
            for metadata in pod_source.generate_pod_metadata(count):
                names.register_name("Pod", metadata, source)  # before a generated name can collide with it
    for pod_source, source, count in counts:
        at, runs_for = get_arrival_time(source), get_run_time(source)
        templates = source.get_child("spec", "volumeClaimTemplates")
        if isinstance(pod_source, Pod):
            spec = defaults.apply_pod_defaults(pod_source.spec, objects.classes, source.get_child("spec"))
            pod = Pod(names.fill_name_and_uid("Pod", pod_source.metadata), spec, pod_source.status)
            yield storage.create_pod_claims(pod, source.get_child("spec"), templates, at), at, runs_for
        elif count:
            workload = replace(
                pod_source, metadata=names.fill_name_and_uid(pod_source.kind, pod_source.metadata)
            )
            template_source = source.get_child("spec", "template", "spec")
            spec = defaults.apply_pod_defaults(workload.spec.template.spec, objects.classes, template_source)
            for index, metadata in enumerate(workload.generate_pod_metadata(count)):
                # A Job's later pods arrive when the earlier ones would end with no scheduling delay.
                delay = index // workload.get_parallelism() * (runs_for or 0.0)
                pod = Pod(names.fill_name_and_uid("Pod", metadata), spec)
                yield (
                    storage.create_pod_claims(pod, template_source, templates, at + delay),
                    at + delay,
                    runs_for,
                )


def _compute_pod_counts(objects: ManifestObjects) -> list[tuple[Pod | Workload, Document, int]]:
    """A workload creates no pods if the input already contains objects that it owns."""
    existing_owners = {
        (get_namespace(pod_source.metadata), *owner)
        for pod_source, _ in objects.pod_sources
        for owner in list_owner_workloads(pod_source.metadata)
    }
    counts, total = [], 0
    for pod_source, source in objects.pod_sources:
        if isinstance(pod_source, Pod):
            count = 1
        elif (
            get_namespace(pod_source.metadata),
            pod_source.kind,
            pod_source.metadata.name,
        ) in existing_owners:
            count = 0
        else:
            count = pod_source.compute_pod_count(has_run_time=get_run_time(source) is not None)
        total += count
        if total > MAX_PODS:
            raise source.build_error(f"this takes the input past the limit of {MAX_PODS:,} pods", "spec")
        counts.append((pod_source, source, count))
    return counts
