"""Resource maps and ACLs in a queue file."""

import re
from difflib import get_close_matches
from functools import lru_cache

from playhead.common.errors import BadInput
from playhead.common.quantities import Resources, convert_thousandths, parse_thousandths
from playhead.events.queues import Acl, Quota
from playhead.inputs.queue_config.location import Location, quote_text
from playhead.inputs.queue_config.schema import Quantities, ResourcesEntry

MAX_COUNT = 2**63 - 1
_MIN_PLAUSIBLE_MEMORY = 2**22  # bytes; a smaller number probably means MB, as before YuniKorn 1.0
_ACL_NAME = {
    "user": re.compile(r"[_a-zA-Z][a-zA-Z0-9_.@-]*[$]?"),
    "group": re.compile(r"[_a-zA-Z][a-zA-Z0-9_-]*"),
}


def read_resource_names(declared: dict[str, str] | dict[str, float], location: Location) -> dict[str, str]:
    """Map the Kubernetes name of each resource to its key in `declared`."""
    keys = {"cpu" if key == "vcore" else key: key for key in declared}
    if "vcore" in declared and "cpu" in declared:
        keys["cpu"] = "vcore"
        location.get_child("cpu").add_warning("ignored, as vcore is given too")
    elif "cpu" in declared:
        location.get_child("cpu").add_warning("read as vcore; YuniKorn ignores cpu")
    for key in declared:
        if not key or len(key) > 317 or not key.isprintable():
            raise location.get_child(key).build_error("not a resource name")
        if suggestion := _suggest_resource_name(key):
            location.get_child(key).add_warning(
                f"no pod requests a resource named {quote_text(key)}; did you mean {suggestion}?"
            )
    return dict(sorted(keys.items()))


@lru_cache(maxsize=1024)
def _suggest_resource_name(key: str) -> str | None:
    known_names = ("vcore", "cpu", "memory", "pods", "ephemeral-storage")
    if key in known_names or "/" in key:
        return None
    return next(
        iter(get_close_matches(key.lower(), known_names, 1, 0.667)), "memory" if key == "mem" else None
    )


def read_resources(declared: Quantities, location: Location) -> Resources:
    amounts = {}
    for name, key in read_resource_names(declared, location).items():
        text = declared[key].strip()
        try:
            thousandths = parse_thousandths(text)
        except BadInput as error:
            raise location.get_child(key).build_error(str(error)) from None
        if name != "cpu" and text.endswith(("m", "u", "n")):
            raise location.get_child(key).build_error(
                "only vcore comes in thousandths; for megabytes write M or Mi"
            )
        if name != "cpu" and thousandths % 1000 and not text[-1].isalpha():
            raise location.get_child(key).build_error("expected a whole number, or a unit as in 1.5Gi")
        if thousandths > MAX_COUNT * (1 if name == "cpu" else 1000):
            raise location.get_child(key).build_error("too large for a 64-bit integer")
        amounts[name] = convert_thousandths(name, thousandths)
        if name == "memory" and text.isdigit() and 0 < amounts[name] < _MIN_PLAUSIBLE_MEMORY:
            location.get_child(key).add_warning(
                "this is bytes, and vcore is cores; before YuniKorn 1.0 they were MB and 1/1000"
            )
    return amounts


def read_quota(declared: ResourcesEntry, max_applications: int, location: Location) -> Quota:
    guaranteed = read_resources(declared.guaranteed, location.get_child("resources", "guaranteed"))
    maximum = read_resources(declared.max, location.get_child("resources", "max"))
    if maximum and not any(maximum.values()):
        location.get_child("resources", "max").add_warning(
            "nothing may use these; YuniKorn ignores a max that is all zeros"
        )
    return Quota(guaranteed if any(guaranteed.values()) else {}, maximum, min(max_applications, MAX_COUNT))


def read_acl(text: str, location: Location) -> Acl:
    words = text.split()
    if len(words) > 2:
        raise location.build_error(
            "expected users, one space, then groups, with commas and no spaces between names"
        )
    if len(words) == 2 and text.split(" ") != words:
        location.add_warning("read as users, then groups; YuniKorn takes exactly one space")
    if len(words) == 2 and words[0].endswith(","):
        location.add_warning("the names after the space are groups; for more users, leave the space out")
    if len(words) == 1 and text.startswith(" "):
        words.insert(0, "")
    if "*" in words:
        return Acl(everyone=True)
    users, groups = [*words, "", ""][:2]
    return Acl(
        users=_read_acl_names(users, "user", location), groups=_read_acl_names(groups, "group", location)
    )


def _read_acl_names(text: str, kind: str, location: Location) -> tuple[str, ...]:
    names = []
    for name in dict.fromkeys(filter(None, text.split(","))):
        if "*" in name:
            location.add_warning(f"{quote_text(name)} admits nobody; * works only as the whole list")
            continue
        if not _ACL_NAME[kind].fullmatch(name):
            location.add_warning(f"{kind} {quote_text(name)} is admitted; YuniKorn drops such a name")
        names.append(name)
    return tuple(names)
