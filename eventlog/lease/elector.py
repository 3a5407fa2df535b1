"""Leader election. It only keeps processes from repeatedly fencing each other: the log provides safety.

All processes read the same heartbeats in the same order, and the first one of a generation wins it.
Each process measures lease expiry on its own monotonic clock, so clocks are never compared.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

import msgspec

from playhead.eventlog.lease.store import LeaseStore
from playhead.eventlog.log import LogUnavailable

logger = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_SECONDS = 0.3
SUSPECT_TIMEOUT_SECONDS = 0.5
LEASE_DURATION_SECONDS = 1.5
LIVENESS_TIMEOUT_SECONDS = 60.0
DISCONNECTED_TIMEOUT_SECONDS = 4.0
_ACQUIRE_TIMEOUT_SECONDS = 10.0
_READ_TIMEOUT_SECONDS = 0.25
_WARNING_INTERVAL_SECONDS = 5.0


class Heartbeat(msgspec.Struct, frozen=True, omit_defaults=True):
    holder: str
    generation: int
    count: int  # 0 is an attempt to acquire the lease
    released: bool = False
    seen: dict[str, int] = {}  # in a release: the last resource version that the holder observed, by kind
    disconnected: bool = False  # the holder cannot reach its source, and allows a takeover
    time: int = 0  # the log's time, if the holder knows it; not used in the election
    event: int = 0  # the number of the last event that the holder stored in its term, to detect a rollback

    @property
    def rank(self) -> tuple[int, int]:
        return self.generation, self.count


class LeaderElector:
    """Has its own thread, so a busy process still sends heartbeats. That thread calls `on_change`."""

    def __init__(
        self, name: str, open_store: Callable[[], LeaseStore], on_change: Callable[[], None]
    ) -> None:
        self.last_heartbeat = Heartbeat("", 0, 0, released=True)
        self.last_release = self.last_heartbeat
        self.permanent_error: Exception | None = None
        self.is_disconnected = False  # set by the owner, and sent with each heartbeat
        self.get_log_time: Callable[[], int] = lambda: 0  # set by the owner, and sent with each heartbeat
        # Set by the owner. It gets the time in another holder's heartbeat, and whether that was just sent.
        self.on_log_time: Callable[[int, bool], None] = lambda log_time, is_live: None
        self._disconnected_seconds = 0.0  # for which the holder was disconnected while this process was not
        self.stored_event = 0  # set by the owner, and sent with each heartbeat
        self.last_event = 0  # the latest `event` that any holder has sent
        self._name, self._open_store, self._on_change = name, open_store, on_change
        self._is_candidate = self._is_forcing = self._is_closing = self._has_live_heartbeat = False
        self._resource_versions: dict[str, int] = {}
        self._seconds_since_heartbeat = 0.0
        self._last_sent = (self.last_heartbeat.rank, 0.0)
        self._renewed_at = self._warned_at = -float("inf")
        self._liveness_at = time.monotonic()
        self._wakeup = threading.Event()
        self._thread = threading.Thread(target=self._run_thread, name="lease", daemon=True)

    @property
    def is_held(self) -> bool:
        last = self.last_heartbeat
        return last.holder == self._name and not last.released

    @property
    def is_valid(self) -> bool:
        """Whether the lease is held and was renewed within LEASE_DURATION_SECONDS."""
        return (
            self.is_held
            and not self.permanent_error
            and time.monotonic() - self._renewed_at < LEASE_DURATION_SECONDS
        )

    @property
    def has_other_holder(self) -> bool:
        """Whether another process holds the lease and has sent a heartbeat since this one connected."""
        return self._has_live_heartbeat and self.last_heartbeat.holder != self._name

    @property
    def is_holder_suspect(self) -> bool:
        return not self.last_heartbeat.released and (
            self._seconds_since_heartbeat >= SUSPECT_TIMEOUT_SECONDS or not self._has_live_heartbeat
        )

    def start_thread(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def record_liveness(self) -> None:
        """Heartbeats stop if the owner does not call this for LIVENESS_TIMEOUT_SECONDS."""
        self._liveness_at = time.monotonic()

    def set_candidate(self, is_candidate: bool) -> None:
        """A candidate tries to acquire the lease whenever it is vacant or its holder stays disconnected."""
        if is_candidate != self._is_candidate:
            self._is_candidate = is_candidate
            self._wakeup.set()

    def force_acquisition(self) -> None:
        """Try to acquire the lease even from a live holder, until it has been acquired once."""
        self._is_forcing = True
        self.set_candidate(True)

    def release_lease(self, resource_versions: Mapping[str, int]) -> None:
        self._resource_versions = dict(resource_versions)
        self.set_candidate(False)

    def close(self) -> None:
        """Wait up to LEASE_DURATION_SECONDS for the release to be stored. Otherwise the lease expires."""
        self._is_closing = True
        self._wakeup.set()
        if self._thread.ident is not None:
            self._thread.join(LEASE_DURATION_SECONDS)

    def _run_thread(self) -> None:
        while not self._is_closing:
            try:
                with closing(self._open_store()) as store:
                    self._run_election_loop(store)
            except LogUnavailable as error:
                if time.monotonic() - self._warned_at > _WARNING_INTERVAL_SECONDS and not self._is_closing:
                    self._warned_at = time.monotonic()
                    logger.warning("cannot reach the lease store: %s; retrying", error)
                time.sleep(HEARTBEAT_INTERVAL_SECONDS)
            except Exception as error:
                self.permanent_error = error
                self._on_change()
                return

    def _run_election_loop(self, store: LeaseStore) -> None:
        self._seconds_since_heartbeat = self._disconnected_seconds = 0.0
        self._apply_records(store.read_new_records(0), is_live=False)
        notified_status = None
        while not self._is_closing or self.is_held:
            started_at, initial_status = time.monotonic(), self._get_status()
            self._wakeup.clear()
            if heartbeat := self._build_next_heartbeat():
                if heartbeat.rank != self._last_sent[0]:
                    self._last_sent = (heartbeat.rank, started_at)
                store.append_record(
                    msgspec.json.encode(msgspec.structs.replace(heartbeat, time=self.get_log_time()))
                )
            timeout = _READ_TIMEOUT_SECONDS
            if not heartbeat:
                remaining_seconds = LEASE_DURATION_SECONDS - self._seconds_since_heartbeat
                timeout = 0 if self._is_vacant else min(remaining_seconds, timeout)
            if self._apply_records(store.read_new_records(timeout)):
                self._seconds_since_heartbeat, self._has_live_heartbeat = 0.0, True
            else:
                # Capped, so that a stall of this process or of the store does not expire the lease.
                self._seconds_since_heartbeat += min(time.monotonic() - started_at, 2 * _READ_TIMEOUT_SECONDS)
            if self.last_heartbeat.disconnected and self._is_candidate and not self.is_held:
                self._disconnected_seconds += min(time.monotonic() - started_at, 2 * _READ_TIMEOUT_SECONDS)
            else:
                self._disconnected_seconds = 0.0
            if self._get_status() != initial_status or initial_status != notified_status:
                notified_status = self._get_status()
                self._on_change()
            if self.is_held and self._is_candidate:
                self._wakeup.wait(started_at + HEARTBEAT_INTERVAL_SECONDS - time.monotonic())
            elif self._is_vacant and not (self._may_lead or self.is_held):
                self._wakeup.wait(_READ_TIMEOUT_SECONDS)

    def _get_status(self) -> tuple[object, ...]:
        return (
            self.last_heartbeat.generation,
            self.is_held,
            self.is_valid,
            self.is_holder_suspect,
            self._has_live_heartbeat,
        )

    @property
    def _is_vacant(self) -> bool:
        return self.last_heartbeat.released or self._seconds_since_heartbeat >= LEASE_DURATION_SECONDS

    @property
    def _may_lead(self) -> bool:
        return self._is_candidate and time.monotonic() - self._liveness_at < LIVENESS_TIMEOUT_SECONDS

    def _build_next_heartbeat(self) -> Heartbeat | None:
        last = self.last_heartbeat
        if not self.is_held:
            self.stored_event = 0
            may_take_over = self._is_forcing or self._disconnected_seconds >= DISCONNECTED_TIMEOUT_SECONDS
            may_acquire = self._may_lead and (self._is_vacant or may_take_over)
            return Heartbeat(self._name, last.generation + 1, 0) if may_acquire else None
        self._is_forcing = False
        if self._is_closing or not self._is_candidate:
            return Heartbeat(
                self._name,
                last.generation,
                last.count + 1,
                True,
                self._resource_versions,
                event=self.stored_event,
            )
        heartbeat = Heartbeat(
            self._name,
            last.generation,
            last.count + 1,
            disconnected=self.is_disconnected,
            event=self.stored_event,
        )
        return heartbeat if self._may_lead else None

    def _apply_records(self, records: list[bytes], is_live: bool = True) -> bool:
        """Return whether a record was accepted. Those that do not outrank the last heartbeat are ignored."""
        previous = self.last_heartbeat
        for record in records:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                if (heartbeat := msgspec.json.decode(record, type=Heartbeat)).rank > self.last_heartbeat.rank:
                    if heartbeat.released:
                        self.last_release = heartbeat
                    self.last_heartbeat = heartbeat
                    if heartbeat.time and heartbeat.holder != self._name:
                        self.on_log_time(heartbeat.time, is_live)
                    self.last_event = heartbeat.event or self.last_event
        if self.is_held and self.last_heartbeat.rank == self._last_sent[0]:
            self._renewed_at = self._last_sent[1]
        return self.last_heartbeat is not previous


@contextmanager
def hold_lease(open_store: Callable[[], LeaseStore], tool_name: str) -> Iterator[None]:
    """Hold the lease while a tool writes to the log. The block also runs if acquisition times out."""
    status_changed = threading.Event()
    elector = LeaderElector(f"{tool_name}-{secrets.token_hex(4)}", open_store, status_changed.set)
    elector.force_acquisition()
    elector.start_thread()
    try:
        deadline = time.monotonic() + _ACQUIRE_TIMEOUT_SECONDS
        while not (elector.is_held or elector.permanent_error) and status_changed.wait(
            deadline - time.monotonic()
        ):
            status_changed.clear()
        yield
    finally:
        elector.close()
