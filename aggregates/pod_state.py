"""The states of a pod, and the timeout of its preemption."""

from enum import StrEnum
from typing import Final

from playhead.events.base import SECOND


class PodState(StrEnum):
    PENDING = "Pending"
    ALLOCATED = "Allocated"
    RECALLED = "Recalled"  # its unconfirmed allocation is being revoked
    BOUND = "Bound"
    FAILED = "Failed"  # failed by Playhead before it had a node
    FINISHED = "Finished"


PENDING: Final = PodState.PENDING
ALLOCATED: Final = PodState.ALLOCATED
RECALLED: Final = PodState.RECALLED
BOUND: Final = PodState.BOUND
POD_FAILED: Final = PodState.FAILED
FINISHED: Final = PodState.FINISHED

ON_NODE: Final = frozenset({ALLOCATED, RECALLED, BOUND})

VICTIM_TIMEOUT: Final = 3600 * SECOND  # how long a preemptor waits for its victims to terminate
