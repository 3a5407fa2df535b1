"""Keeps a SQLite log under a size by pruning its oldest history."""

from dataclasses import dataclass
from math import inf

from playhead.common.errors import BadInput
from playhead.eventlog.checkpoints import is_checkpoint_start
from playhead.eventlog.log import Log
from playhead.eventlog.recovery import OnCommit, read_first_and_last_commit
from playhead.eventlog.sqlite.log import SQLiteLog
from playhead.events.commit import Commit
from playhead.replay.maintenance.prune import PruneResult, prune_log

_MIN_RETAINED_FRACTION = 1 / 4  # of the limit
_MIN_GROWTH_FRACTION = 1 / 8  # of the limit, between two prunes, since each pauses scheduling


@dataclass
class SizeLimit:
    """A log can only be cut at a checkpoint, so one is appended at half the limit and cut at the limit.

    If that would retain too little history, the log exceeds the limit for as long as its volume has space.
    """

    amount: float  # in bytes, or with `is_percentage` in percent of the log's file system
    is_percentage: bool = False
    _due_bytes: float = 0  # after a prune, the size below which another one would gain nothing

    def enforce_limit(self, log: Log, on_commit: OnCommit | None = None) -> PruneResult | None:
        """Return None, without a replay, if no prune is due."""
        if not isinstance(log, SQLiteLog):
            raise BadInput("--max-size is for a SQLite log; on Kafka use --keep")
        usage = log.measure_usage()
        max_bytes = self.amount * (usage.volume_bytes / 100 if self.is_percentage else 1)
        is_over_limit = usage.used_bytes >= max_bytes
        is_urgent = is_over_limit and usage.is_volume_nearly_full
        if not is_urgent and usage.used_bytes < max(max_bytes / 2, self._due_bytes):
            return None
        first_commit, last_commit = read_first_and_last_commit(log)
        last_event, max_cut_event = last_commit.last, 0.0
        if is_over_limit:
            events_per_byte = (last_event - first_commit.first + 1) / usage.used_bytes
            max_cut_event = last_event - events_per_byte * max_bytes * _MIN_RETAINED_FRACTION
        dropped_records = 0
        while True:
            result = _prune_at(log, max_cut_event, on_commit, must_drop=is_urgent)
            dropped_records += result.dropped_records
            usage = log.measure_usage()
            is_urgent = usage.used_bytes >= max_bytes and usage.is_volume_nearly_full
            if not is_urgent or result.first_event == result.checkpoint or result.first_event > last_event:
                break
        self._due_bytes = max_bytes if usage.used_bytes > max_bytes / 4 else 0
        if is_over_limit:
            self._due_bytes = max(self._due_bytes, usage.used_bytes + max_bytes * _MIN_GROWTH_FRACTION)
        dropped_events = result.first_event - first_commit.first
        return PruneResult(result.checkpoint, result.first_event, dropped_events, dropped_records)


def _prune_at(log: Log, max_cut_event: float, on_commit: OnCommit | None, *, must_drop: bool) -> PruneResult:
    """Cut at or before `max_cut_event`. `must_drop` also allows the oldest checkpoint that frees space."""
    first_version = log.read_first_version()
    min_cut_event = inf if must_drop else 0

    def find_oldest_checkpoint(commit: Commit) -> None:
        nonlocal min_cut_event
        if commit.originator_version > first_version and is_checkpoint_start(commit):
            min_cut_event = min(min_cut_event, commit.first)
        if on_commit:
            on_commit(commit)

    return prune_log(
        log, lambda checkpoint: checkpoint.event <= max(max_cut_event, min_cut_event), find_oldest_checkpoint
    )
