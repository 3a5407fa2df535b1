"""Sends events to a log's inbox, follows the log and reads its state."""

import os
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from math import inf
from typing import Any, Self
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput, PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.log import LogUnavailable
from playhead.eventlog.recovery import apply_new_commits, rebuild_state
from playhead.events.applications import ApplicationStateChanged, AppState
from playhead.events.cluster import RecordRefused
from playhead.events.codec import encode_record
from playhead.events.commit import AnyEvent
from playhead.events.pods import PodAllocated, PodPreempted
from playhead.inputs.producer.decoder import read_record
from playhead.inputs.producer.errors import InvalidRecord
from playhead.inputs.producer.schema import ProducerEvent
from playhead.inputs.producer.sequence import read_producer_sequence
from playhead.projections import views
from playhead.projections.event_stream import Entry, Selection, read_entries, read_log_header
from playhead.replay.log_position import LogPosition, load_state_at, parse_log_position, resolve_timestamp
from playhead.replay.why.explain import explain_object
from playhead.replay.why.schema import Why

At = int | str | datetime | None  # an event number, a time, or text as `--at` takes it

_RETRY_DELAYS = (0.1, 0.5, 2.0)
_INBOX_PAGE_SIZE = 2000
_INBOX_TIMEOUT = 10.0
_ALL_EVENTS = Selection()


class Client:
    """One connection to a log, for one thread.

    Events get sequence numbers from `first_seq` under the name `producer`, by default unique to the client.
    If `producer` has used a number, an identical event is ignored and a different one is rejected.
    With `resume`, numbering starts after the highest number that `producer` has used.
    """

    def __init__(
        self,
        log: str | os.PathLike[str],
        *,
        producer: str | None = None,
        first_seq: int = 1,
        resume: bool = False,
        create: bool = True,
    ) -> None:
        if resume and not producer:
            raise BadInput("resume=True requires a producer name")
        self.producer = producer or uuid4().hex
        self.next_seq = first_seq
        self._log = open_log(os.fspath(log), create=create)
        self._cluster = Cluster.create_empty()
        self._is_source_checked = False
        self._unconfirmed: list[bytes] = []  # of the last send, if it failed
        self._unconfirmed_seq = first_seq
        if resume:
            try:
                self.next_seq = max(first_seq, self._find_last_seq() + 1)
            except BaseException:
                self.close()
                raise

    def _find_last_seq(self) -> int:
        """Return the highest `seq` of this producer in the log or the unread part of the inbox, or -1."""
        inbox, last_seq = self._log.inbox, -1
        inbox_range = inbox.read_position_range()
        position = max(self._load_state(None).inbox_position, inbox_range.start)
        while position < inbox_range.stop and (
            records := inbox.read_records(position, _INBOX_PAGE_SIZE, _INBOX_TIMEOUT)
        ):
            for _, data in records:
                producer, seq = read_producer_sequence(data)
                if producer == self.producer and seq is not None:
                    last_seq = max(last_seq, seq)
            position = records[-1][0] + 1
        # The log is read last, since a leader and a prune may have consumed inbox records meanwhile.
        ranges = self._load_state(None).producers.get(self.producer)
        return max(last_seq, ranges[-1][1]) if ranges else last_seq

    def close(self) -> None:
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, *events: ProducerEvent) -> range:
        """Validate all `events`, then store them in the inbox. Return the `seq` numbers assigned.

        If it raises anything but BadInput, some may be stored: send the same events next, and each
        still takes effect once.
        """
        first_seq = self._unconfirmed_seq if self._unconfirmed else self.next_seq
        records, next_seq = encode_records(events, self.producer, first_seq)
        if self._unconfirmed and records != self._unconfirmed:
            first_seq = self.next_seq
            records, next_seq = encode_records(events, self.producer, first_seq)
        self._unconfirmed, self._unconfirmed_seq, self.next_seq = records, first_seq, next_seq
        for delay in (*_RETRY_DELAYS, None):
            try:
                self._check_source()
                self._log.inbox.send_records(records)
                break
            except LogUnavailable:
                if delay is None:
                    raise
                time.sleep(delay)
        self._unconfirmed = []
        return range(first_seq, next_seq)

    def _check_source(self) -> None:
        if not self._is_source_checked and (opened := read_log_header(self._log)):
            if opened.source != "producers":
                kind = "a simulation" if opened.source == "simulation" else "a Kubernetes cluster"
                raise PlayheadError(f"{self._log.location} records {kind}, not producers; use another log")
            self._is_source_checked = True

    def follow(self, selection: Selection = _ALL_EVENTS, *, wait: float = inf) -> Iterator[Entry[AnyEvent]]:
        """Yield events as they are committed, until there is no commit for `wait` seconds."""
        return chain.from_iterable(read_entries(self._log, selection, wait))

    def allocations(
        self, after: int = 0, *, app: str = "", wait: float = inf
    ) -> Iterator[Entry[PodAllocated]]:
        """To resume, pass the `number` of the last entry that was handled as `after`."""
        return self._follow_event_type(PodAllocated, after, app, wait)

    def preemptions(
        self, after: int = 0, *, app: str = "", wait: float = inf
    ) -> Iterator[Entry[PodPreempted]]:
        """Yield preempted pods. Each keeps its resources until a `PodFinished` with the outcome Deleted."""
        return self._follow_event_type(PodPreempted, after, app, wait)

    def failures(
        self, after: int = 0, *, app: str = "", wait: float = inf
    ) -> Iterator[Entry[ApplicationStateChanged]]:
        """Yield applications that become Rejected or Failed. Their pending pods fail too."""
        state_changes = self._follow_event_type(ApplicationStateChanged, after, app, wait)
        return (entry for entry in state_changes if entry.event.state in (AppState.REJECTED, AppState.FAILED))

    def refusals(
        self, after: int = 0, *, producer: str = "", wait: float = inf
    ) -> Iterator[Entry[RecordRefused]]:
        """Yield rejected inbox records, from `producer` if it is given."""
        refused = self._follow_event_type(RecordRefused, after, "", wait)
        return (entry for entry in refused if producer in ("", entry.event.producer))

    def _follow_event_type(self, event_type: type, after: int, app: str, wait: float) -> Iterator[Entry[Any]]:
        return self.follow(Selection((event_type,), app=app, after=after), wait=wait)

    def apps(self, *, at: At = None, **where: str) -> list[views.AppRow]:
        """Here and below, `where` takes the fields of `views.Where`, and `at` a past log position."""
        return list(views.list_apps(self._load_state(at), views.RowFilter(**where)))

    def pods(self, *, at: At = None, **where: str) -> list[views.PodRow]:
        return list(views.list_pods(self._load_state(at), views.RowFilter(**where)))

    def nodes(self, *, at: At = None, **where: str) -> list[views.NodeRow]:
        return list(views.list_nodes(self._load_state(at), views.RowFilter(**where)))

    def queues(self, *, at: At = None, **where: str) -> list[views.QueueRow]:
        return list(views.list_queues(self._load_state(at), views.RowFilter(**where)))

    def reservations(self, *, at: At = None, **where: str) -> list[views.ReservationRow]:
        return list(views.list_reservations(self._load_state(at), views.RowFilter(**where)))

    def why(self, name: str, *, at: At = None) -> Why:
        """Return the timeline of the pod or application `name`, and why it is pending."""
        now = resolve_timestamp(self._log, _parse_position(at))
        return explain_object(self._load_state(at), self._log, name, now=now, private=at is not None)

    def _load_state(self, at: At) -> Cluster:
        if at is not None:
            return load_state_at(self._log, _parse_position(at))
        if self._cluster.version:
            apply_new_commits(self._cluster, self._log)
        else:
            self._cluster = rebuild_state(self._log)
        return self._cluster


def _parse_position(at: At) -> LogPosition | None:
    return None if at is None else parse_log_position(str(at))


def encode_records(events: Iterable[ProducerEvent], producer: str, seq: int) -> tuple[list[bytes], int]:
    """Return `events` as validated records, and the next unused `seq`. Unnumbered ones start at `seq`."""
    records = []
    for index, event in enumerate(events, 1):
        if not isinstance(event, ProducerEvent):
            raise BadInput(f"event {index}: {type(event).__name__} is not an event of playhead.client")
        if event.producer is None and event.seq is None:
            event = replace(event, producer=producer, seq=seq)
            seq += 1
        try:
            records.append(encode_record(event))
            read_record(records[-1])
        except (InvalidRecord, TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
            raise BadInput(f"event {index}: {error}") from None
    return records, seq
