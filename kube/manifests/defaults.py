"""Applies the defaults of the API server and the kubelet to objects read from manifests."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from playhead.inputs.documents.loader import Document
from playhead.kube.models.core import (
    ApiStruct,
    Container,
    Int32,
    Metadata,
    Namespace,
    Node,
    PodSpec,
    PreemptionPolicy,
    Quantities,
    ResourceRequirements,
    Toleration,
)

_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class PriorityClass(ApiStruct, frozen=True):
    value: Int32
    metadata: Metadata = Metadata()
    global_default: bool = False
    preemption_policy: PreemptionPolicy = ""


class Overhead(ApiStruct, frozen=True):
    pod_fixed: Quantities = {}


class RuntimeScheduling(ApiStruct, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


@dataclass
class ClassRegistry:
    priority_classes: dict[str, PriorityClass] = field(default_factory=dict)
    runtime_classes: dict[str, RuntimeClass] = field(default_factory=dict)

    def get_default_class_name(self) -> str:
        defaults = [
            (priority_class.value, name)
            for name, priority_class in self.priority_classes.items()
            if priority_class.global_default
        ]
        return min(defaults, default=(0, ""))[1]

    def get_priority(self, name: str) -> int | None:
        if not name:
            return 0
        return (
            self.priority_classes[name].value
            if name in self.priority_classes
            else _SYSTEM_PRIORITIES.get(name)
        )


def apply_pod_defaults(spec: PodSpec, classes: ClassRegistry, source: Document) -> PodSpec:
    """`source` is the location of `spec` in its file, for error messages."""
    if spec.priority is None and not spec.priority_class_name:
        spec = replace(spec, priority_class_name=classes.get_default_class_name())
    if not spec.preemption_policy and (
        priority_class := classes.priority_classes.get(spec.priority_class_name)
    ):
        spec = replace(spec, preemption_policy=priority_class.preemption_policy)
    if not spec.containers:
        raise source.build_error("a pod needs at least one container", "containers")
    priority = classes.get_priority(spec.priority_class_name) if spec.priority is None else spec.priority
    if priority is None:
        cause = "no such PriorityClass is in the input; add it, or set priority beside this field"
        raise source.build_error(cause, "priorityClassName")
    containers = tuple(
        _apply_container_defaults(container, spec.host_network) for container in spec.containers
    )
    init_containers = tuple(
        _apply_container_defaults(container, spec.host_network) for container in spec.init_containers
    )
    spec = replace(
        spec,
        priority=priority,
        containers=containers,
        init_containers=init_containers,
        resources=spec.resources
        and _apply_pod_resource_defaults(spec.resources, containers + init_containers),
    )
    if runtime := classes.runtime_classes.get(spec.runtime_class_name):
        spec = replace(
            spec,
            overhead=spec.overhead or runtime.overhead.pod_fixed,
            node_selector=runtime.scheduling.node_selector | spec.node_selector,
            tolerations=spec.tolerations + runtime.scheduling.tolerations,
        )
    return spec


def _apply_container_defaults(container: Container, host_network: bool) -> Container:
    ports, resources = container.ports, container.resources
    if host_network:
        ports = tuple(replace(port, host_port=port.host_port or port.container_port) for port in ports)
    return replace(
        container, ports=ports, resources=ResourceRequirements(resources.limits | resources.requests)
    )


def _apply_pod_resource_defaults(
    resources: ResourceRequirements, containers: tuple[Container, ...]
) -> ResourceRequirements:
    """A request defaults to the limit, except for cpu or memory that one of `containers` requests."""
    requested_names = {name for container in containers for name in container.resources.requests} & {
        "cpu",
        "memory",
    }
    limits = {name: limit for name, limit in resources.limits.items() if name not in requested_names}
    return ResourceRequirements(limits | resources.requests)


def apply_node_defaults(node: Node) -> Node:
    status = replace(node.status, allocatable=node.status.allocatable or node.status.capacity)
    metadata = (
        node.metadata if node.metadata.uid else _add_name_label(node.metadata, "kubernetes.io/hostname")
    )
    return replace(node, metadata=metadata, status=status)


def apply_namespace_defaults(namespace: Namespace) -> Namespace:
    return Namespace(_add_name_label(namespace.metadata, "kubernetes.io/metadata.name"))


def _add_name_label(metadata: Metadata, key: str) -> Metadata:
    return replace(metadata, labels={key: metadata.name} | metadata.labels)
