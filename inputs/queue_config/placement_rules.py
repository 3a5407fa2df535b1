"""Placement rules in a queue file."""

import re
from typing import Any, cast

from playhead.common.errors import BadInput
from playhead.common.regex import compile_pattern
from playhead.events.queues import (
    MAX_QUEUE_DEPTH,
    QUEUE_NAME,
    RECOVERY_QUEUE,
    ROOT,
    PlacementRule,
    QueueSpec,
    RuleFilter,
)
from playhead.inputs.queue_config.location import Location, quote_text
from playhead.inputs.queue_config.schema import FilterEntry, RuleEntry

MAX_RULES = 1000  # including parent rules
_RULE_NAMES = ("provided", "user", "tag", "fixed")
_TAGS = ("namespace", "namespace.parentqueue")
_REGEX_METACHARACTER = re.compile(r"[\^$*+?()\[{}|]")
_NAME = re.compile(r"[_a-zA-Z][a-zA-Z0-9:#/_.@-]*")


def read_rules(
    entries: tuple[RuleEntry, ...], queues: dict[str, QueueSpec], location: Location
) -> tuple[PlacementRule, ...]:
    if sum(len(_list_rule_chain(entry)) for entry in entries) > MAX_RULES:
        raise location.build_error(f"more than the limit of {MAX_RULES:,} rules")
    rules = []
    for index, entry in enumerate(entries):
        rules.append(_read_rule(entry, location.get_child(index)))
        _check_fixed_prefix(entry, queues, location.get_child(index))
    return tuple(rules) or (PlacementRule("provided"),)


def _list_rule_chain(entry: RuleEntry) -> list[RuleEntry]:
    """Return `entry` and its parent rules, outermost parent first."""
    return [*_list_rule_chain(entry.parent), entry] if entry.parent else [entry]


def _is_qualified(value: str) -> bool:
    return f"{value}.".startswith(f"{ROOT}.")


def _read_rule(entry: RuleEntry, location: Location) -> PlacementRule:
    name, value = entry.name.lower(), entry.value.lower()
    if name not in _RULE_NAMES:
        raise location.get_child("name").build_error(
            f"no such rule; expected one of {', '.join(_RULE_NAMES)}"
        )
    if name in ("provided", "user"):
        if value:
            location.get_child("value").add_warning(f"ignored, as the {name} rule takes no value")
        value = ""
    elif not value:
        raise location.get_child("value").build_error(f"the {name} rule needs a value")
    elif name == "tag" and value not in _TAGS:
        location.get_child("value").add_warning(
            f"this rule never matches; the tags are {' and '.join(_TAGS)}, not pod labels"
        )
    elif name == "fixed":
        if not all(QUEUE_NAME.fullmatch(part) for part in value.split(".")):
            raise location.get_child("value").build_error(
                "not a queue name; use up to 64 letters, digits and _:#/@- a part"
            )
        if _is_qualified(value) and entry.parent:
            raise location.get_child("parent").build_error(
                "a fixed rule whose value starts at root cannot have a parent"
            )
        if value.startswith(ROOT) and not _is_qualified(value):
            location.get_child("value").add_warning(
                "read as a name below the parent; YuniKorn mistakes it for a full path"
            )
    parent = _read_rule(entry.parent, location.get_child("parent")) if entry.parent else None
    return PlacementRule(
        cast(Any, name), value, entry.create, parent, _read_filter(entry.filter, location.get_child("filter"))
    )


def _read_filter(entry: FilterEntry, location: Location) -> RuleFilter | None:
    if entry.type.lower() not in ("", "allow", "deny"):
        raise location.get_child("type").build_error("expected allow or deny")
    deny = entry.type.lower() == "deny"
    if deny and entry.type != "deny":
        location.get_child("type").add_warning("read as deny; YuniKorn takes this spelling for allow")
    users, user_pattern = _read_names_or_pattern(entry.users, location.get_child("users"))
    groups, group_pattern = _read_names_or_pattern(entry.groups, location.get_child("groups"))
    rule_filter = RuleFilter(deny, users, groups, user_pattern, group_pattern)
    return None if rule_filter == RuleFilter() else rule_filter


def _read_names_or_pattern(names: tuple[str, ...], location: Location) -> tuple[tuple[str, ...], str]:
    if len(names) == 1 and _REGEX_METACHARACTER.search(names[0]):
        try:
            compile_pattern(names[0])
        except BadInput as error:
            raise location.get_child(0).build_error(str(error)) from None
        if re.fullmatch(r"[\w-]+\*", names[0]):
            stem = names[0][:-1]
            location.get_child(0).add_warning(
                f"a regular expression, found anywhere in a name; for a prefix write ^{stem}"
            )
        return (), names[0]
    for index, name in enumerate(names):
        if _REGEX_METACHARACTER.search(name.removesuffix("$")):
            location.get_child(index).add_warning(
                "read as a plain name; only a list of one entry is a regular expression"
            )
        elif names == ("",):
            raise location.get_child(index).build_error("a name cannot be empty")
        elif not _NAME.fullmatch(name.removesuffix("$")):
            location.get_child(index).add_warning(
                f"{quote_text(name)} is matched as it is; YuniKorn does not take such a name"
            )
    return names, ""


def _check_fixed_prefix(entry: RuleEntry, queues: dict[str, QueueSpec], location: Location) -> None:
    """Check that the queue path given by the leading `fixed` rules of `entry` can accept applications."""
    chain = _list_rule_chain(entry)
    fixed_count = next(
        (index for index, rule in enumerate(chain) if rule.name.lower() != "fixed"), len(chain)
    )
    if not fixed_count:
        return
    path = ".".join(rule.value.lower() for rule in chain[:fixed_count])
    path = path if _is_qualified(path) else f"{ROOT}.{path}"
    has_dynamic_suffix = fixed_count < len(chain)
    location = location.get_child(*["parent"] * (len(chain) - fixed_count), "value")
    if f"{path}.".startswith(f"{RECOVERY_QUEUE}."):
        raise location.build_error(f"{RECOVERY_QUEUE} is reserved")
    if path.count(".") + has_dynamic_suffix >= MAX_QUEUE_DEPTH:
        raise location.build_error(f"more than the limit of {MAX_QUEUE_DEPTH} levels of queues")
    existing_ancestor = path
    while existing_ancestor not in queues:
        existing_ancestor = existing_ancestor.rpartition(".")[0]
    if queues[existing_ancestor].leaf and (has_dynamic_suffix or existing_ancestor != path):
        raise location.build_error(
            f"{existing_ancestor} is a leaf queue, so nothing can go below it; give it parent: true"
        )
    if existing_ancestor == path and not has_dynamic_suffix and not queues[path].leaf:
        raise location.build_error(f"{path} is a parent queue, and applications go only in leaves")
    if existing_ancestor != path and not entry.create:
        raise location.build_error(f"{path} does not exist; add it, or give the rule create: true")
    if existing_ancestor != path and not chain[fixed_count - 1].create:
        location.add_warning(
            f"{path} does not exist, and is made only if this parent rule has create: true itself"
        )
