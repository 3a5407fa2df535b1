"""The retry limits that pod bindings and volume bindings share."""

from playhead.events.base import SECOND
from playhead.inputs.observations import BindRejected

MAX_REJECTIONS = 3
INITIAL_BACKOFF = SECOND // 10
MAX_BACKOFF = 10 * SECOND
_MAX_CAUSE_LENGTH = 500  # the cause may quote the API server, and is stored in the log


def build_bind_rejection(uid: str, allocation: int, cause: str) -> BindRejected:
    return BindRejected(uid, allocation, cause[:_MAX_CAUSE_LENGTH])
