"""Converts a queue file's partitions and queue trees to a QueueConfig."""

from hashlib import sha256

import msgspec
from msgspec.structs import replace

from playhead.events.queues import (
    MAX_QUEUE_DEPTH,
    QUEUE_NAME,
    RECOVERY_QUEUE,
    ROOT,
    Acl,
    QueueConfig,
    QueueSpec,
    Template,
)
from playhead.inputs.queue_config.limits import read_limits
from playhead.inputs.queue_config.location import Location, quote_text
from playhead.inputs.queue_config.placement_rules import read_rules
from playhead.inputs.queue_config.properties import (
    build_policy,
    check_properties,
    compute_inherited_properties,
)
from playhead.inputs.queue_config.schema import FileEntry, PartitionEntry, QueueEntry, TemplateEntry
from playhead.inputs.queue_config.validation import QueueNode, validate_quotas
from playhead.inputs.queue_config.values import read_acl, read_quota, read_resource_names

MAX_QUEUES = 10_000
MAX_VALUES = 500_000
MAX_RESOURCE_TYPES = 256
MAX_CONFIG_BYTES = 3_500_000  # as recorded, which must fit one event
_TOO_LARGE_MESSAGE = (
    f"with inherited properties, the configuration is over the limit of {MAX_CONFIG_BYTES / 1e6} MB"
)


def read_config(location: Location) -> QueueConfig:
    _check_size(location)
    partitions = location.document.convert_to(FileEntry).partitions
    location = location.get_child("partitions")
    names = [partition.name.lower() or "default" for partition in partitions]
    if "default" not in names and len(names) != 1:
        raise location.build_error("a partition named default is needed")
    used_index = names.index("default") if "default" in names else 0
    configs: dict[str, QueueConfig] = {}
    for index, (name, partition) in enumerate(zip(names, partitions, strict=True)):
        child_location = location.get_child(index)
        if name in configs:
            raise child_location.get_child("name").build_error(
                f"there is already a partition named {quote_text(name)}"
            )
        if index != used_index:
            child_location.get_child("name").add_warning(
                f"partition {quote_text(name)} is checked but not used; only default is"
            )
            child_location = child_location._replace(warning_paths={})
        elif name != "default":
            child_location.get_child("name").add_warning(
                "used as the only partition; YuniKorn needs it to be named default"
            )
        configs[name] = _read_partition(partition, child_location)
    config = configs[names[used_index]]
    encoded = msgspec.json.encode(config, order="sorted")
    if len(encoded) > MAX_CONFIG_BYTES:
        raise location.build_error(_TOO_LARGE_MESSAGE)
    return replace(config, checksum=sha256(encoded).hexdigest().upper())


def _check_size(location: Location) -> None:
    """Check the size limits with aliases expanded. It runs before the slower conversion."""
    values = [location.document.data]
    queue_count = character_count = 0
    for value in values:
        if isinstance(value, dict):
            values += value.values()
            character_count += sum(map(len, value))
            queue_count += len(value["queues"]) if isinstance(value.get("queues"), list) else 0
        elif isinstance(value, list):
            values += value
        elif isinstance(value, str):
            character_count += len(value)
        if queue_count > MAX_QUEUES:
            raise location.build_error(f"more than the limit of {MAX_QUEUES:,} queues")
        if len(values) > MAX_VALUES:
            raise location.build_error(f"more than the limit of {MAX_VALUES:,} values")
        if character_count > MAX_CONFIG_BYTES:
            raise location.build_error(_TOO_LARGE_MESSAGE)


def _read_partition(entry: PartitionEntry, location: Location) -> QueueConfig:
    tree = _QueueTreeBuilder()
    validate_quotas(tree.add_root(entry, location))
    if all(spec.submit_acl == spec.admin_acl == Acl() for spec in tree.specs.values()):
        location.get_child("queues").add_warning(
            "no ACL admits anyone, so every application is rejected; try submitacl: '*'"
        )
    if entry.usergroupresolver.type in ("os", "ldap"):
        location.get_child("usergroupresolver").add_warning(
            "ignored; a user's groups come only with the pod or application"
        )
    weights = entry.nodesortpolicy.resourceweights
    keys = read_resource_names(weights, location.get_child("nodesortpolicy", "resourceweights"))
    if len(tree.resource_names | keys.keys()) > MAX_RESOURCE_TYPES:
        raise location.build_error(f"more than the limit of {MAX_RESOURCE_TYPES} types of resource")
    return QueueConfig(
        tuple(tree.specs.values()),
        read_rules(entry.placementrules, tree.specs, location.get_child("placementrules")),
        "binpacking" if entry.nodesortpolicy.type == "binpacking" else "fair",
        {name: weights[key] for name, key in keys.items()},
        entry.preemption.enabled,
        entry.preemption.quotapreemptionenabled,
    )


class _QueueTreeBuilder:
    def __init__(self) -> None:
        self.specs: dict[str, QueueSpec] = {}
        self.resource_names: set[str] = set()
        self._byte_count = 0

    def add_root(self, partition: PartitionEntry, location: Location) -> QueueNode:
        if [queue.name.lower() for queue in partition.queues] == [ROOT]:
            root, root_location = partition.queues[0], location.get_child("queues", 0)
        else:
            root, root_location = QueueEntry(ROOT, queues=partition.queues), location
        if root.name != ROOT:
            root_location.get_child("name").add_warning("read as root; YuniKorn fails to load this spelling")
        if root.resources.max or root.resources.guaranteed:
            raise root_location.get_child("resources").build_error(
                "root takes no resources, as it is the whole cluster"
            )
        if root.limits and partition.limits and root.limits != partition.limits:
            raise location.get_child("limits").build_error(
                "the partition's limits are root's, so give them once, or identically"
            )
        limits_location = (root_location if root.limits else location).get_child("limits")
        root = replace(root, parent=True, limits=root.limits or partition.limits)
        return self._add_queue(root, ROOT, {}, root_location, limits_location)

    def _add_queue(
        self,
        entry: QueueEntry,
        path: str,
        inherited_properties: dict[str, str],
        location: Location,
        limits_location: Location,
    ) -> QueueNode:
        check_properties(entry.properties, location)
        properties = dict(sorted((inherited_properties | entry.properties).items()))
        leaf = not (entry.parent or entry.queues)
        spec = self.specs[path] = QueueSpec(
            path,
            leaf,
            read_quota(entry.resources, entry.maxapplications, location),
            build_policy(properties),
            properties,
            read_acl(entry.submitacl, location.get_child("submitacl")),
            read_acl(entry.adminacl, location.get_child("adminacl")),
            _read_template(entry.childtemplate, leaf, location.get_child("childtemplate")),
            read_limits(entry.limits, limits_location),
        )
        self._track_size(spec, location)
        node = QueueNode(spec, entry, location, limits_location)
        child_properties = compute_inherited_properties(properties) if entry.queues else {}
        for index, child in enumerate(entry.queues):
            child_location = location.get_child("queues", index)
            child_path = self._build_child_path(path, child.name, child_location.get_child("name"))
            if child.limits and child.name != child.name.lower():
                child_location.get_child("limits").add_warning(
                    "these apply; YuniKorn ignores limits at or below a name with capitals"
                )
            node.children.append(
                self._add_queue(
                    child, child_path, child_properties, child_location, child_location.get_child("limits")
                )
            )
        return node

    def _build_child_path(self, parent: str, name: str, location: Location) -> str:
        path = f"{parent}.{name.lower()}"
        if not QUEUE_NAME.fullmatch(name):
            raise location.build_error(
                f"{quote_text(name)} is not a queue name; use up to 64 letters, digits and _:#/@-"
            )
        if path in self.specs:
            raise location.build_error(f"there is already a queue {path}; names ignore case")
        if path == RECOVERY_QUEUE:
            raise location.build_error(f"{RECOVERY_QUEUE} is reserved")
        if path.count(".") >= MAX_QUEUE_DEPTH:
            raise location.build_error(f"more than the limit of {MAX_QUEUE_DEPTH} levels of queues")
        return path

    def _track_size(self, spec: QueueSpec, location: Location) -> None:
        self._byte_count += len(msgspec.json.encode(spec))
        if self._byte_count > MAX_CONFIG_BYTES:
            raise location.build_error(_TOO_LARGE_MESSAGE)
        for quota in (spec.quota, (spec.template or spec).quota):
            self.resource_names.update(quota.max, quota.guaranteed)
        self.resource_names.update(name for limit in spec.limits for name in limit.max)


def _read_template(entry: TemplateEntry, leaf: bool, location: Location) -> Template | None:
    if entry == TemplateEntry():
        return None
    if leaf:
        location.add_warning("ignored on a leaf queue; give the queue parent: true")
        return None
    check_properties(entry.properties, location)
    quota = read_quota(entry.resources, entry.maxapplications, location)
    return Template(quota, build_policy(entry.properties), dict(sorted(entry.properties.items())))
