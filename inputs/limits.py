"""The limits on the size of one object or record. `docs/limits.md` has the same table."""

from collections.abc import Container
from hashlib import sha256
from itertools import islice

import msgspec

from playhead.common.quantities import Resources
from playhead.events.base import Labels

MAX_TEXT_LENGTH = 1024  # characters in any one name, key or value
MAX_LABELS = 1024
MAX_LABEL_BYTES = 64 * 1024  # all keys and values of one object
MAX_USER_GROUPS = 2048

MAX_REQUEST_NAMES = 64  # resource names in one pod, gang or namespace quota
MAX_NODE_RESOURCE_NAMES = 128
MAX_OFFERED_NAMES = 512  # over all nodes; each one widens every vector
MAX_UNOFFERED_NAMES = 32  # counted by name although no node offers them; further ones share one field

MAX_RULES = 2048  # terms, requirements, tolerations or volumes in one field of a pod
MAX_RULE_VALUES = 16_384  # the strings that those rules list
MAX_INTER_POD_TERMS = 64  # each one is matched against every running pod
MAX_SCHEDULING_GATES = 64
MAX_HOST_PORTS = 1024
MAX_TAINTS = 256  # on a node, and tolerations in a pod
MAX_RULE_BYTES = 512 * 1024  # the rules of one pod or budget, or one storage object, as recorded

MAX_GANG_MEMBERS = 50_000
MAX_TASK_GROUPS = 1024
MAX_TASK_GROUPS_LENGTH = 256 * 1024  # characters in the annotation; the API server allows no more
MAX_GANG_TERMS = 100_000  # inter-pod terms summed over all members, which one cycle evaluates
MAX_GANG_BYTES = 1024 * 1024  # all task groups, as recorded

MAX_MESSAGE_LENGTH = 8192
MAX_EVENT_BYTES = 7_900_000  # leaves space for the commit's header in a stored record

_STANDARD_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")
_encode = msgspec.json.Encoder().encode


def measure_bytes(value: object) -> int:
    """Return the size of `value` encoded as JSON."""
    return len(_encode(value))


def describe_excess(limit: int, unit: str) -> str:
    return f"more than the limit of {limit:,} {unit}"


def truncate_text(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """A truncated result ends in a hash of `text`, so that different identifiers stay different."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length - 19]}...{sha256(text.encode()).hexdigest()[:16]}"


def find_label_excess(labels: Labels) -> str | None:
    if len(labels) > MAX_LABELS:
        return describe_excess(MAX_LABELS, "labels")
    if max(map(len, (*labels, *labels.values())), default=0) > MAX_TEXT_LENGTH:
        return describe_excess(MAX_TEXT_LENGTH, "characters in a label")
    if measure_bytes(labels) > MAX_LABEL_BYTES:
        return describe_excess(MAX_LABEL_BYTES, "bytes of labels")
    return None


def truncate_labels(labels: Labels) -> Labels:
    """Return as many of `labels` as fit the limits, shortest first."""
    kept: Labels = {}
    size = 1
    for key, value in sorted(labels.items(), key=lambda label: (len(label[0]) + len(label[1]), label)):
        size += measure_bytes(key) + measure_bytes(value) + 2
        if len(kept) == MAX_LABELS or size > MAX_LABEL_BYTES:
            break
        if max(len(key), len(value)) <= MAX_TEXT_LENGTH:
            kept[key] = value
    return kept


def find_resource_excess(resources: Resources, max_count: int = MAX_REQUEST_NAMES) -> str | None:
    if len(resources) > max_count:
        return describe_excess(max_count, "kinds of resource")
    if max(map(len, resources), default=0) > MAX_TEXT_LENGTH:
        return describe_excess(MAX_TEXT_LENGTH, "characters in a resource name")
    return None


def truncate_resources(resources: Resources, max_count: int, required: Container[str] = ()) -> Resources:
    """Keep the standard and `required` names, then others in order, up to `max_count` names in total."""
    names = {name for name in resources if name in _STANDARD_RESOURCES or name in required}
    others = (name for name in resources if name not in names and len(name) <= MAX_TEXT_LENGTH)
    names.update(list(islice(others, max(0, max_count - len(names)))))
    return {name: amount for name, amount in resources.items() if name in names}


def find_rule_excess(rules: object) -> str | None:
    """Describe the first limit that the Structs, tuples, dicts and strings nested in `rules` exceed."""
    rule_count = value_count = 0
    stack = [rules]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            if len(item) > MAX_TEXT_LENGTH:
                return describe_excess(MAX_TEXT_LENGTH, "characters in a name or value")
        elif isinstance(item, msgspec.Struct):
            stack += msgspec.structs.astuple(item)
        elif isinstance(item, dict):
            rule_count += len(item)
            stack += (*item, *item.values())
        elif isinstance(item, tuple) and item:
            if isinstance(item[0], str):
                value_count += len(item)
            else:
                rule_count += len(item)
            stack += item
        if rule_count > MAX_RULES:
            return describe_excess(MAX_RULES, "rules")
        if value_count > MAX_RULE_VALUES:
            return describe_excess(MAX_RULE_VALUES, "values")
    return None
