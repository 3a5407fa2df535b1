"""Converts the requests and node constraints in a producer's record to a Shape."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from playhead.common.errors import BadInput
from playhead.common.quantities import MAX_AMOUNT, Resources, parse_amount
from playhead.events import shapes
from playhead.inputs.producer import schema
from playhead.inputs.producer.errors import InvalidRecord, join_field_path
from playhead.inputs.producer.schema import Quantity


def build_shape(pod_options: schema.PodSubmitted | schema.TaskGroup, priority: int) -> shapes.Shape:
    selector = tuple(pod_options.node_selector.items())
    shape = _build_cached_shape(
        tuple(pod_options.requests.items()), priority, selector, pod_options.affinity, pod_options.tolerations
    )
    if isinstance(pod_options, schema.PodSubmitted) and not (
        pod_options.may_preempt and pod_options.allow_preemption
    ):
        return replace(shape, may_preempt=pod_options.may_preempt, spare=not pod_options.allow_preemption)
    return shape


def parse_requests(field: str, quantities: Iterable[tuple[str, Quantity]]) -> Resources:
    amounts = parse_amounts(field, quantities)
    if "pods" in amounts:
        raise InvalidRecord(f"{field}.pods", "cannot be requested; every pod takes one")
    return {name: amount for name, amount in amounts.items() if amount}


@lru_cache(maxsize=1024)
def _build_cached_shape(
    requests: tuple[tuple[str, Quantity], ...],
    priority: int,
    selector: tuple[tuple[str, str], ...],
    affinity: tuple[schema.Term, ...],
    tolerations: tuple[schema.Toleration, ...],
) -> shapes.Shape:
    amounts = parse_requests("requests", requests)
    if not (selector or affinity or tolerations):
        return shapes.Shape(amounts, priority)
    rules = shapes.NodeRules(
        selector=tuple(shapes.Requirement(key, "In", (value,)) for key, value in sorted(selector)),
        affinity=tuple(_convert_term(f"affinity[{index}]", term) for index, term in enumerate(affinity))
        or None,
        tolerations=tuple(
            _convert_toleration(f"tolerations[{index}]", t) for index, t in enumerate(tolerations)
        ),
    )
    return shapes.Shape(amounts, priority, rules)


def parse_amounts(field: str, quantities: Iterable[tuple[str, Quantity]]) -> Resources:
    amounts = {}
    for name, quantity in sorted(quantities):
        try:
            amounts[name] = parse_amount(name, quantity)
        except BadInput as error:
            raise InvalidRecord(join_field_path(field, name), str(error)) from None
        if amounts[name] >= MAX_AMOUNT:
            raise InvalidRecord(join_field_path(field, name), "too large")
    return amounts


def _convert_term(field: str, term: schema.Term) -> shapes.NodeTerm:
    for index, rule in enumerate(term):
        if rule.operator in ("In", "NotIn"):
            valid, expected = bool(rule.values), "at least one value"
        elif rule.operator in ("Gt", "Lt"):
            valid = len(rule.values) == 1 and shapes.parse_label_number(rule.values[0]) is not None
            expected = "exactly one value, a whole number that fits 64 bits"
        else:
            valid, expected = not rule.values, "no values"
        if not valid:
            raise InvalidRecord(f"{field}[{index}].values", f"this operator takes {expected}")
    return shapes.NodeTerm(tuple(shapes.Requirement(rule.key, rule.operator, rule.values) for rule in term))


def _convert_toleration(field: str, rule: schema.Toleration) -> shapes.Toleration:
    if not rule.key and rule.operator != "Exists":
        raise InvalidRecord(f"{field}.key", "required, unless the operator is Exists")
    return shapes.Toleration(rule.key, rule.operator, rule.value, rule.effect)
