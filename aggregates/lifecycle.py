"""The application state machine."""

from typing import Final

from playhead.events.applications import AppState, Cause
from playhead.events.cluster import Settings

NEW: Final = AppState.NEW
ACCEPTED: Final = AppState.ACCEPTED
STARTING: Final = AppState.STARTING
RUNNING: Final = AppState.RUNNING
WAITING: Final = AppState.WAITING
RESUMING: Final = AppState.RESUMING
FAILING: Final = AppState.FAILING
REJECTED: Final = AppState.REJECTED
FAILED: Final = AppState.FAILED
COMPLETED: Final = AppState.COMPLETED

FINAL_STATES: Final = frozenset({REJECTED, FAILED, COMPLETED})

TRANSITIONS: Final[dict[tuple[AppState, Cause], AppState]] = {
    (NEW, Cause.PLACED): ACCEPTED,
    (NEW, Cause.PLACED_EMPTY): WAITING,
    (NEW, Cause.REFUSED): REJECTED,
    (ACCEPTED, Cause.FIRST_ALLOCATION): STARTING,
    (STARTING, Cause.SECOND_ALLOCATION): RUNNING,
    (STARTING, Cause.TIMEOUT): RUNNING,
    (ACCEPTED, Cause.IDLE): WAITING,
    (STARTING, Cause.IDLE): WAITING,
    (RUNNING, Cause.IDLE): WAITING,
    (WAITING, Cause.NEW_POD): ACCEPTED,
    (WAITING, Cause.NEW_POD_AFTER_RUN): RUNNING,
    (WAITING, Cause.TIMEOUT): COMPLETED,
    (WAITING, Cause.WITHDRAWN): COMPLETED,
    (ACCEPTED, Cause.SOFT_GANG_TIMEOUT): RESUMING,
    (RESUMING, Cause.HOLDS_RELEASED): ACCEPTED,
    **{(state, Cause.FAILURE): FAILING for state in (NEW, ACCEPTED, STARTING, RUNNING, WAITING, RESUMING)},
    (FAILING, Cause.HOLDS_RELEASED): FAILED,
}


def get_state_timeout(state: AppState, has_had_pods: bool, settings: Settings) -> float | None:
    """Return the seconds from entering `state` until `Cause.TIMEOUT`, or None if it has no timeout."""
    if state is STARTING:
        return settings.starting_timeout
    if state is WAITING and has_had_pods:
        return settings.waiting_timeout
    return None
