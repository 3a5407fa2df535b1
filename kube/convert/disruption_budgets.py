"""Converts PodDisruptionBudgets to observations."""

import re
from collections.abc import Iterable
from typing import Annotated

from playhead.common.errors import BadInput
from playhead.events.cluster import Budget
from playhead.events.shapes import matches_selector
from playhead.inputs.documents.coercion import build_validator
from playhead.inputs.limits import truncate_text
from playhead.inputs.observations import BudgetObserved
from playhead.kube.convert import constraints
from playhead.kube.convert.object_limits import find_object_excess
from playhead.kube.models.core import ApiStruct, Int32, LabelSelector, Metadata


def _resolve_pod_count(value: int | str, total: int = 0) -> int:
    """Return `value` as a pod count. A percentage of `total` is rounded up, as in Kubernetes."""
    match = re.fullmatch(r"([0-9]{1,10})|(100|[0-9]{1,2})%", str(value).strip())
    if match is None:
        raise BadInput("expected a number of pods, or a percentage such as 50%")
    return int(match[1]) if match[1] else -(-int(match[2]) * total // 100)


IntOrPercent = Annotated[str | int, build_validator(_resolve_pod_count)]


class BudgetSpec(ApiStruct, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(ApiStruct, frozen=True):
    disruptions_allowed: Int32 | None = None


class DisruptionBudget(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class BudgetBounds(ApiStruct, frozen=True):
    """The spec fields that only manifests need; in a cluster, the disruption controller reads them."""

    min_available: IntOrPercent | None = None
    max_unavailable: IntOrPercent | None = None


def convert_budget(budget: DisruptionBudget) -> BudgetObserved:
    """A budget whose selector is missing, unsupported or above a limit is reported as absent."""
    namespace = budget.metadata.namespace or "default"
    unsupported: set[str] = set()
    selector = constraints.convert_label_selector(budget.spec.selector, unsupported)
    allowed = max(0, budget.status.disruptions_allowed or 0)
    spec = None if selector is None or unsupported else Budget(namespace, selector, allowed)
    return BudgetObserved(
        truncate_text(f"{namespace}/{budget.metadata.name}"), None if find_object_excess(spec) else spec
    )


def convert_manifest_budget(
    budget: DisruptionBudget, bounds: BudgetBounds, pods: Iterable[Metadata]
) -> BudgetObserved:
    """If `budget` has no status, compute the allowed disruptions with all of `pods` healthy."""
    observation = convert_budget(budget)
    spec = observation.spec
    if spec is None or budget.status.disruptions_allowed is not None:
        return observation
    matched_count = sum(
        pod.namespace == spec.namespace and matches_selector(spec.selector, pod.labels) for pod in pods
    )
    allowed = 0
    if bounds.max_unavailable is not None:
        allowed = _resolve_pod_count(bounds.max_unavailable, matched_count)
    elif bounds.min_available is not None:
        allowed = max(0, matched_count - _resolve_pod_count(bounds.min_available, matched_count))
    return BudgetObserved(observation.budget, Budget(spec.namespace, spec.selector, allowed))
