"""JSON objects in which chosen strings, lists and maps are oversized, derived from the Struct types."""

from msgspec import inspect

LABEL_KEY = "key"  # every selector, topology key and `matchLabelKeys` names it
VALID_STRINGS = {
    "operator": "In",
    "effect": "NoSchedule",
    "whenUnsatisfiable": "DoNotSchedule",
    "nodeAffinityPolicy": "Honor",
    "nodeTaintsPolicy": "Honor",
    "protocol": "TCP",
    "mode": "soft",
    "style": "Soft",
}
OMITTED_FIELDS = {"task_groups": ("min_members", "min_resources")}  # a gang has one form or the other


def unwrap_type(type_info):
    while isinstance(type_info, inspect.Metadata | inspect.UnionType):
        type_info = type_info.type if isinstance(type_info, inspect.Metadata) else type_info.types[0]
    return type_info


def list_paths(type_info, path=()):
    """The path of every string, list and map. `[]` is a list's first item; `key` and `value` a map's."""
    type_info = unwrap_type(type_info)
    if isinstance(type_info, inspect.StructType):
        return [
            child_path
            for field in type_info.fields
            for child_path in list_paths(field.type, (*path, field.encode_name))
        ]
    if isinstance(type_info, inspect.VarTupleType):
        return [path, *list_paths(type_info.item_type, (*path, "[]"))]
    if isinstance(type_info, inspect.DictType):
        return [path, (*path, "key"), (*path, "value")]
    return [path] if isinstance(type_info, inspect.StrType) else []


class OversizedValueGenerator:
    """Oversizes the values at `paths`. Where a type has a `max_length`, most values stop just at it."""

    def __init__(self, rng, paths, text_length, item_count):
        self.rng, self.paths, self.text_length, self.item_count = rng, set(paths), text_length, item_count
        self.prefixes = {path[:length] for path in paths for length in range(len(path) + 1)}

    def choose_size(self, type_info, default):
        max_length = getattr(unwrap_type(type_info), "max_length", None)
        return max_length if max_length and self.rng.random() < 0.9 else default

    def build_text(self, type_info, path, default):
        return "x" * self.choose_size(type_info, self.text_length) if path in self.paths else default

    def build_value(self, type_info, base=None, path=(), index=0):
        """Where `base` has an object, only the fields on the way to an oversized value are added to it."""
        type_info = unwrap_type(type_info)
        if isinstance(type_info, inspect.StructType):
            value = dict(base or {})
            for field in type_info.fields:
                name = field.encode_name
                child = (*path, name)
                is_nested = isinstance(unwrap_type(field.type), inspect.StructType)
                if child in self.prefixes or (base is None and not (index and is_nested)):
                    value[name] = self.build_value(field.type, value.get(name), child, index)
            for name in value.keys() & OMITTED_FIELDS.keys():
                if not any((*path, other) in self.prefixes for other in OMITTED_FIELDS[name]):
                    value = {key: item for key, item in value.items() if key not in OMITTED_FIELDS[name]}
                else:
                    del value[name]
            return value
        if isinstance(type_info, inspect.VarTupleType | inspect.DictType):
            count = self.choose_size(type_info, self.item_count) if path in self.paths else 1
            if isinstance(type_info, inspect.DictType):
                return self.build_map(type_info, path, count) | (base or {})
            first = self.build_value(type_info.item_type, None, (*path, "[]"), index)
            return [first, *(self.build_value(type_info.item_type, None, ("",), n) for n in range(1, count))]
        if isinstance(type_info, inspect.StrType):
            return self.build_text(type_info, path, VALID_STRINGS.get(path[-1], f"{LABEL_KEY}{index or ''}"))
        if isinstance(type_info, inspect.LiteralType):
            return "In" if "In" in type_info.values else type_info.values[-1]
        return False if isinstance(type_info, inspect.BoolType) else index % 100 + 1

    def build_map(self, type_info, path, count):
        is_quantity = not isinstance(type_info.value_type, inspect.StrType)
        key = self.build_text(type_info.key_type, (*path, "key"), "memory" if is_quantity else LABEL_KEY)
        prefix = f"{self.rng.getrandbits(24):x}"  # so that each object brings new names
        value = self.build_text(type_info.value_type, (*path, "value"), "1")
        return {key: value} | {f"{prefix}/r{n}": "1" for n in range(1, count)}
