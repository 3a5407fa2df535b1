"""Computes a pod's effective resource requests as the kubelet and kube-scheduler do."""

from playhead.common.errors import BadInput
from playhead.common.quantities import Resources, convert_thousandths, parse_thousandths
from playhead.kube.models.core import Container, ContainerStatus, Pod, PodStatus, Quantities

Thousandths = dict[str, int]


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


def is_pod_level_resource(resource: str) -> bool:
    """Return True if `spec.resources` can set `resource`."""
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


def is_resize_infeasible(status: PodStatus) -> bool:
    for condition in status.conditions:
        if condition.type == "PodResizePending":
            return condition.reason == "Infeasible"
    return status.resize == "Infeasible"


def compute_pod_requests(pod: Pod, unsupported: set[str]) -> Resources:
    """Sum in thousandths and round once. An invalid quantity is reported in `unsupported`."""
    spec, status = pod.spec, pod.status
    statuses = {
        container_status.name: container_status
        for container_status in (*status.container_statuses, *status.init_container_statuses)
    }
    is_infeasible = is_resize_infeasible(status)

    running_total: Thousandths = {}
    init_peak: Thousandths = {}
    for container in spec.init_containers:
        if is_sidecar(container):
            _add_amounts(
                running_total,
                _compute_container_requests(
                    container, statuses.pop(container.name, None), is_infeasible, unsupported
                ),
            )
        else:  # for resources that it does not request, `running_total` only increases
            for name, amount in _parse_quantities(container.resources.requests, unsupported).items():
                init_peak[name] = max(init_peak.get(name, 0), running_total.get(name, 0) + amount)
    for container in spec.containers or ():
        _add_amounts(
            running_total,
            _compute_container_requests(
                container, statuses.pop(container.name, None), is_infeasible, unsupported
            ),
        )

    total = _compute_elementwise_max(running_total, init_peak)
    if spec.resources is not None and any(map(is_pod_level_resource, spec.resources.requests)):
        pod_level = _parse_quantities(spec.resources.requests, unsupported)
        if status.resources is not None:  # the maximum of requested and allocated, as for a container
            actual = _compute_elementwise_max(
                _parse_quantities(status.resources.requests, unsupported),
                _parse_quantities(status.allocated_resources, unsupported),
            )
            pod_level = pod_level | actual if is_infeasible else _compute_elementwise_max(pod_level, actual)
        total |= {name: amount for name, amount in pod_level.items() if is_pod_level_resource(name)}
    _add_amounts(total, _parse_quantities(spec.overhead, unsupported))
    return {
        name: convert_thousandths(name, amount)
        for name, amount in sorted(total.items())
        if amount and name != "pods"
    }


def _compute_container_requests(
    container: Container, status: ContainerStatus | None, is_infeasible: bool, unsupported: set[str]
) -> Thousandths:
    """During a resize, return the maximum of the requested, allocated and actual amounts."""
    requested = _parse_quantities(container.resources.requests, unsupported)
    if status is None or (status.resources is None and not status.allocated_resources):
        return requested
    allocated = _parse_quantities(status.allocated_resources, unsupported)
    if status.resources is not None:
        allocated = _compute_elementwise_max(
            allocated, _parse_quantities(status.resources.requests, unsupported)
        )
    if is_infeasible:  # only cpu and memory are resizable, and `status` may omit the others
        requested = {name: amount for name, amount in requested.items() if name not in ("cpu", "memory")}
    return _compute_elementwise_max(requested, allocated)


def _parse_quantities(quantities: Quantities, unsupported: set[str]) -> Thousandths:
    parsed = {}
    for name, quantity in quantities.items():
        try:
            parsed[name] = parse_thousandths(quantity)
        except BadInput:
            unsupported.add(f"an amount of {name} in an unknown notation")
    return parsed


def _add_amounts(total: Thousandths, amounts: Thousandths) -> None:
    """Add `amounts` to `total` in place; a copy for each container would take quadratic time."""
    for name, amount in amounts.items():
        total[name] = total.get(name, 0) + amount


def _compute_elementwise_max(left: Thousandths, right: Thousandths) -> Thousandths:
    return left | {name: max(left.get(name, 0), amount) for name, amount in right.items()}
