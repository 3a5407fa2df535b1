"""The application ids that Playhead derives from the id that a pod requests."""

import re
from functools import lru_cache
from hashlib import sha256

from playhead.events.applications import Submission

# Pods with no node, where the requested application accepts only pods that have one.
PENDING_SUFFIX = "~new"
# Pods that came with a node, where the requested application cannot accept them.
BOUND_SUFFIX = "~bound"

_SUFFIX = re.compile(r"new|bound|[0-9a-f]{16}")


def strip_derived_suffixes(app_id: str) -> str:
    """Applied to every requested id, so that a pod cannot request a derived application."""
    if "~" not in app_id:
        return app_id
    parts = app_id.split("~")
    min_part_count = 1 if parts[0] else 2  # the result must not be empty
    while len(parts) > min_part_count and _SUFFIX.fullmatch(parts[-1]):
        parts.pop()
    return "~".join(parts)


def get_submitter_key(submission: Submission) -> tuple[str, str, str]:
    """Return the fields that all pods of one generated application have in common."""
    return submission.namespace, submission.user, submission.queue


@lru_cache(maxsize=1024)
def derive_submitter_id(app_id: str, submitter_key: tuple[str, str, str]) -> str:
    return f"{app_id}~{sha256(ascii(submitter_key).encode()).hexdigest()[:16]}"


def is_derived_from(app_id: str, requested_id: str, namespace: str) -> bool:
    """Return True if a pod in `namespace` that requests `requested_id` can belong to `app_id`."""
    app_id, requested_id = strip_derived_suffixes(app_id), strip_derived_suffixes(requested_id)
    return app_id.startswith(requested_id) and not app_id[len(requested_id) :].replace(f"@{namespace}", "")
