"""The scheduler's only source of commit timestamps."""

import logging
import time
from datetime import timedelta

from playhead.events.base import SECOND

logger = logging.getLogger(__name__)

TOLERANCE = SECOND
MAX_DOWNTIME = 7 * 86_400 * SECOND  # a longer gap after the last leader is treated as a clock error
# A step is irreversible, so the system clock must first keep its new offset for this long.
STEP_DELAY = 60 * SECOND
LARGE_STEP = 86_400 * SECOND
LARGE_STEP_DELAY = 900 * SECOND
_SLEW_DIVISOR = 2000  # 500 parts per million, as in NTP


class Clock:
    """The log's time in microseconds. It runs at the monotonic clock's rate, regardless of the system clock.

    Each `offset` is a time minus the monotonic clock's reading.
    """

    def __init__(self) -> None:
        self._offset = _read_system_offset()
        self._latest_time = 0
        self._leader_offset: int | None = None  # of the last live leader, which may be this process
        self._last_heartbeat = 0
        self._checked_at = _read_monotonic()
        self._deviation: tuple[int, int] | None = None  # the system clock's offset, and since when

    def __call__(self) -> int:
        self._latest_time = max(self._latest_time, _read_monotonic() + self._offset)
        return self._latest_time

    def get_heartbeat_time(self) -> int:
        """Return the log's time, or 0 if it is not known yet. Called on the lease's thread."""
        return 0 if self._leader_offset is None else _read_monotonic() + self._leader_offset

    def observe_heartbeat(self, log_time: int, is_live: bool) -> None:
        """Record another process's `log_time`, current if `is_live`. Called on the lease's thread."""
        self._last_heartbeat = log_time
        if is_live:
            self._leader_offset = log_time - _read_monotonic()

    def start_term(self, last_commit_time: int) -> None:
        """Continue the time of the previous leader, whose clock may differ from this one."""
        monotonic, system_offset = _read_monotonic(), _read_system_offset()
        offset = max(last_commit_time, self._last_heartbeat) - monotonic
        max_gap = MAX_DOWNTIME
        if self._leader_offset is not None:
            offset, max_gap = max(offset, self._leader_offset), TOLERANCE
        if not last_commit_time or 0 < system_offset - offset <= max_gap:
            offset = system_offset
        self._latest_time, self._last_heartbeat, self._checked_at = 0, 0, monotonic
        self._offset = self._leader_offset = offset

    def check_system_clock(self) -> int:
        """Compare with the system clock, and return the forward step that is due, or 0. Call it often."""
        monotonic, system_offset = _read_monotonic(), _read_system_offset()
        max_slew, self._checked_at = (monotonic - self._checked_at) // _SLEW_DIVISOR, monotonic
        error = system_offset - self._offset
        if error <= TOLERANCE:
            self.apply_step(max(-max_slew, min(error, max_slew)))
        if abs(error) <= TOLERANCE:
            if self._deviation:
                logger.info("the system clock agrees with the log's time again")
            self._deviation = None
            return 0
        delay = STEP_DELAY if error < LARGE_STEP else LARGE_STEP_DELAY
        if self._deviation is None or abs(system_offset - self._deviation[0]) > TOLERANCE:
            self._deviation = (system_offset, monotonic)
            _warn_of_error(error, delay)
        return error if error > 0 and monotonic - self._deviation[1] >= delay else 0

    def apply_step(self, step: int) -> None:
        """A step from `check_system_clock` must be stored in the log first."""
        self._offset = self._leader_offset = self._offset + step


def format_step(step: int) -> str:
    return str(timedelta(seconds=round(abs(step) / SECOND)))


def _warn_of_error(error: int, delay: int) -> None:
    if error > 0:
        logger.warning(
            "the system clock is ahead of the log's time by %s; if it stays so for %d s, the log's time "
            "steps forward, and neither timers nor usage count the step",
            format_step(error),
            delay // SECOND,
        )
    else:
        logger.warning(
            "the system clock is behind the log's time by %s; commit times cannot go back, so new events "
            "are dated that much ahead of it, while timers and usage stay correct",
            format_step(error),
        )


def _read_monotonic() -> int:
    return time.monotonic_ns() // 1000


def _read_system_offset() -> int:
    return time.time_ns() // 1000 - _read_monotonic()
