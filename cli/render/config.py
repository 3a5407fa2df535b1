"""Formats a queue configuration as text."""

from collections.abc import Iterator

from msgspec.structs import asdict

from playhead.common.quantities import format_resources
from playhead.events.queues import Acl, PlacementRule, Policy, QueueConfig, QueueSpec, Quota

HEADER = ("QUEUE", "KIND", "GUARANTEED", "MAX", "APPS", "DETAILS")


def format_queue_rows(spec: QueueSpec) -> Iterator[tuple[str, ...]]:
    acls = (("submit", spec.submit_acl), ("admin", spec.admin_acl))
    details = [f"{name}: {_format_acl(acl)}" for name, acl in acls if acl != Acl()] + _format_policy(
        spec.policy
    )
    yield _format_row(spec.path, "leaf" if spec.leaf else "parent", spec.quota, details)
    if spec.template:
        yield _format_row(spec.path, "template", spec.template.quota, _format_policy(spec.template.policy))
    for limit in spec.limits:
        quota = Quota(max=limit.max, max_applications=limit.max_applications)
        yield _format_row(
            spec.path, "limit", quota, [_format_acl(Acl(users=limit.users, groups=limit.groups))]
        )


def format_settings(config: QueueConfig) -> dict[str, str]:
    weights = config.node_weights or {"cpu": 1, "memory": 1}
    return {
        **{f"Rule {number}": _format_rule(rule) for number, rule in enumerate(config.rules, 1)},
        "Node order": f"{config.node_order}, weighing " + ", ".join(f"{n} {w:g}" for n, w in weights.items()),
        "Checksum": config.checksum or "none: this is the built-in configuration",
    }


def _format_row(path: str, kind: str, quota: Quota, details: list[str]) -> tuple[str, ...]:
    sizes = map(format_resources, (quota.guaranteed, quota.max))
    return path, kind, *sizes, str(quota.max_applications or ""), "; ".join(details)


def _format_acl(acl: Acl) -> str:
    lists = (("users", acl.users), ("groups", acl.groups))
    return "everyone" if acl.everyone else " ".join(f"{k} {','.join(names)}" for k, names in lists if names)


def _format_policy(policy: Policy) -> list[str]:
    defaults = asdict(Policy())
    changed = ((name, value) for name, value in asdict(policy).items() if value != defaults[name])
    return [f"{name.replace('_', ' ')}: {value}".lower() for name, value in changed]


def _format_rule(rule: PlacementRule) -> str:
    text = f"{rule.name} {rule.value}".strip() + ", creating" * rule.create
    if rule_filter := rule.filter:
        users = (f"/{rule_filter.user_pattern}/",) if rule_filter.user_pattern else rule_filter.users
        groups = (f"/{rule_filter.group_pattern}/",) if rule_filter.group_pattern else rule_filter.groups
        text += (
            f", {'not ' * rule_filter.deny}for {_format_acl(Acl(not users and not groups, users, groups))}"
        )
    return f"{text}, under ({_format_rule(rule.parent)})" if rule.parent else text
