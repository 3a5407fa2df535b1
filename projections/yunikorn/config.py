"""The active queue configuration, in the schemas of YuniKorn's REST API."""

from collections import defaultdict
from typing import Any

from playhead.common.quantities import Resources, format_amount
from playhead.events.queues import ROOT, Acl, PlacementRule, QueueConfig, QueueFileSource, QueueSpec, Quota
from playhead.projections.yunikorn.config_source import render_source
from playhead.projections.yunikorn.values import PARTITION, Json, convert_resource_name, omit_empty_fields

# The keys of these mappings are user-defined, so their case is preserved.
_FREE_FORM = frozenset({"Properties", "Guaranteed", "Max", "MaxResources", "ResourceWeights"})


def render_config(config: QueueConfig, source: QueueFileSource | None) -> Json:
    """With Go's field names: the file as written, or `config` if the log does not have its text."""
    if source and source.text:
        return render_source(source)
    children: dict[str, list[QueueSpec]] = defaultdict(list)
    for spec in config.queues:
        children[spec.path.rpartition(".")[0]].append(spec)
    weights = {convert_resource_name(name): weight for name, weight in config.node_weights.items()}
    partition = {
        "Name": PARTITION,
        "Queues": [_render_queue(spec, children) for spec in config.queues if spec.path == ROOT],
        "PlacementRules": [_render_rule(rule) for rule in config.rules],
        "Preemption": {"Enabled": config.preemption, "QuotaPreemptionEnabled": config.quota_preemption},
        "NodeSortPolicy": omit_empty_fields(Type=config.node_order, ResourceWeights=weights),
    }
    return omit_empty_fields(Partitions=[partition], Checksum=(source or config).checksum)


def convert_to_file_keys(value: Any) -> Any:
    """Convert the field names in `value`, a result of `render_config`, to the keys of a queue file."""
    if isinstance(value, list | tuple):
        return [convert_to_file_keys(item) for item in value]
    if isinstance(value, dict):
        return {
            key.lower(): dict(v) if key in _FREE_FORM else convert_to_file_keys(v) for key, v in value.items()
        }
    return value


def render_placement_rules(config: QueueConfig) -> list[Json]:
    recovery = {"name": "recovery", "parameters": {"queue": "root.@recovery@"}}
    return [*map(_render_rule_info, config.rules), recovery]


def _get_rule_name(rule: PlacementRule) -> str:
    return "provided" if rule.name == "producer" else rule.name


def _render_rule_info(rule: PlacementRule) -> Json:
    parameters = {"create": str(rule.create).lower()}
    if rule.name == "tag":
        parameters["tagName"] = rule.value
    elif rule.name == "fixed":
        qualified = f"{rule.value}.".startswith("root.")
        parameters |= {"queue": rule.value, "qualified": str(qualified).lower()}
    rule_filter = rule.filter
    return omit_empty_fields(
        name=_get_rule_name(rule),
        parameters=parameters,
        filter=rule_filter
        and omit_empty_fields(
            type="deny" if rule_filter.deny else "allow",
            userList=rule_filter.users,
            groupList=rule_filter.groups,
            userExp=rule_filter.user_pattern,
            groupExp=rule_filter.group_pattern,
        ),
        parentRule=rule.parent and _render_rule_info(rule.parent),
    )


def _render_rule(rule: PlacementRule) -> Json:
    rule_filter = rule.filter
    return omit_empty_fields(
        Name=_get_rule_name(rule),
        Create=rule.create,
        Value=rule.value,
        Parent=rule.parent and _render_rule(rule.parent),
        Filter=rule_filter
        and omit_empty_fields(
            Type="deny" if rule_filter.deny else "allow",
            Users=[rule_filter.user_pattern] if rule_filter.user_pattern else rule_filter.users,
            Groups=[rule_filter.group_pattern] if rule_filter.group_pattern else rule_filter.groups,
        ),
    )


def _render_queue(spec: QueueSpec, children: dict[str, list[QueueSpec]]) -> Json:
    limits = [
        omit_empty_fields(
            Limit=limit.description,
            Users=limit.users,
            Groups=limit.groups,
            MaxResources=_format_quantities(limit.max),
            MaxApplications=limit.max_applications,
        )
        for limit in spec.limits
    ]
    template = spec.template
    return omit_empty_fields(
        Name=spec.path.rpartition(".")[2],
        Parent=not spec.leaf,
        **_render_quota(spec.quota),
        Properties=spec.properties,
        AdminACL=_format_acl(spec.admin_acl),
        SubmitACL=_format_acl(spec.submit_acl),
        ChildTemplate=template
        and omit_empty_fields(**_render_quota(template.quota), Properties=template.properties),
        Limits=limits,
        Queues=[_render_queue(child, children) for child in children.get(spec.path, ())],
    )


def _render_quota(quota: Quota) -> Json:
    resources = omit_empty_fields(
        Guaranteed=_format_quantities(quota.guaranteed), Max=_format_quantities(quota.max)
    )
    return {"Resources": resources, "MaxApplications": quota.max_applications}


def _format_quantities(resources: Resources) -> dict[str, str]:
    return {convert_resource_name(name): format_amount(name, amount) for name, amount in resources.items()}


def _format_acl(acl: Acl) -> str:
    return "*" if acl.everyone else f"{','.join(acl.users)} {','.join(acl.groups)}".rstrip()
