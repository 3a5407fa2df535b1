"""The log's interface, and the logic that all stores share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, NamedTuple, Protocol, Self

from eventsourcing.persistence import IntegrityError, Notification, PersistenceError, StoredEvent

from playhead.common.errors import BadInput, CorruptHistory, PlayheadError
from playhead.eventlog.commit_subscription import CommitSubscription
from playhead.eventlog.mapper import CommitMapper
from playhead.eventlog.snapshot_store import SnapshotStore
from playhead.eventlog.subscription import SubscribableRecorder
from playhead.events.commit import Commit

MAX_STORED_BYTES = 8_000_000  # of one record, in the log or the inbox, before compression


class DamagedInboxRecord(CorruptHistory):
    """The record at `position` differs from its checksum. The same read returned `preceding_records`."""

    def __init__(self, message: str, position: int, preceding_records: list[tuple[int, bytes]]) -> None:
        super().__init__(message)
        self.position, self.preceding_records = position, preceding_records


class LogUnavailable(PlayheadError):
    """The store is temporarily unreachable. A retry may succeed."""


class AppendFailed(PlayheadError):
    """An append failed or its outcome is unknown. The state is ahead of the log: step down and rebuild it."""


class LogReplaced(PlayheadError):
    """The file or topic that this process opened is no longer at its location. The process must stop."""

    def __init__(self, location: str) -> None:
        super().__init__(
            f"{location} was deleted or replaced while this process had it open. Restore it from a backup "
            "if that was not intended, and start the process again"
        )


class TopicIds(NamedTuple):
    """An id changes when its topic is recreated, and is None while it is missing. A file has empty ids."""

    log: str | None = ""
    inbox: str | None = ""


class Inbox(Protocol):
    """The queue of producer records for the leader. Positions increase from 0 and may have gaps."""

    def send_records(self, records: Sequence[bytes]) -> None:
        """Return once all `records` are stored."""

    def read_records(self, position: int, limit: int, timeout: float) -> list[tuple[int, bytes]]:
        """Return up to `limit` (position, record) pairs from `position`, waiting up to `timeout` seconds."""

    def read_record(self, position: int) -> bytes | None:
        """Return the record at `position`, or None if it was deleted or omitted from a copy."""

    def find_deleted_range(self, positions: range) -> range | None:
        """Return the first range of deleted records that starts within `positions`."""

    def read_position_range(self) -> range:
        """Return a range that contains every record's position. The next record gets a higher one."""

    def import_records(self, records: Sequence[tuple[int, bytes]], end: int) -> None:
        """Store `records` at their given positions, and advance the next position to `end`."""

    def delete_records_before(self, position: int) -> None: ...


def check_record_sizes(records: Iterable[bytes]) -> None:
    if (size := max(map(len, records), default=0)) > MAX_STORED_BYTES:
        raise BadInput(f"a record of {size:,} bytes is over the limit of {MAX_STORED_BYTES:,}")


class Log(ABC):
    """Thread-safe. The recorder's notification ids equal the versions of the records."""

    mapper = CommitMapper()
    snapshots: SnapshotStore
    min_restart_seconds = 0.0  # the store cannot be rolled back without being unreachable for this long

    def __init__(self, location: str, recorder: SubscribableRecorder, inbox: Inbox) -> None:
        self.location = location
        self.recorder = recorder
        self.inbox = inbox

    @abstractmethod
    def acquire_writer_epoch(self) -> None:
        """Fence all earlier writers. Afterwards `read_commits` returns everything that they stored."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def delete_records_before(self, version: int) -> None:
        """Atomically remove the records before `version`."""

    def use_reserve(self) -> AbstractContextManager[None]:
        """Writes in this block may use the disk space that the store reserves for pruning, if any."""
        return nullcontext()

    def check_integrity(self) -> None:  # noqa: B027 (Kafka's brokers check their own files)
        """Raise `CorruptHistory` if the store's files are damaged. May read all of them."""

    def read_topic_ids(self) -> TopicIds:
        return TopicIds()

    def has_lost_tail(self) -> bool:
        """Whether the store now ends before an end that this connection has cached."""
        return False

    def read_recent_values(self, name: Literal["lease", "apps"]) -> list[bytes]:
        """Return the latest values of the table or topic `name`, oldest first, or [] if it is missing."""
        return []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read_last_version(self) -> int:
        """Return the version of the last record, or 0 if the log is empty."""
        return self.recorder.max_notification_id() or 0

    def read_first_version(self) -> int:
        """Return the version of the oldest retained record, or 0 if the log is empty."""
        return next((notification.id for notification in self.recorder.select_notifications(None, 1)), 0)

    def read_raw_record(self, version: int) -> bytes | None:
        notification = self._read_notification(version)
        return notification.state if notification else None

    def read_record(self, version: int) -> Commit | None:
        notification = self._read_notification(version)
        return self.mapper.to_domain_event(notification) if notification else None

    def append_commits(self, commits: Sequence[Commit]) -> None:
        """Store `commits` atomically. They must directly follow the last record, and end a commit."""
        if not commits:
            return
        versions = [record.originator_version for record in commits]
        if commits[-1].more or versions != list(range(versions[0], versions[0] + len(versions))):
            raise ValueError(
                "`commits` must have consecutive versions and end with more=False; "
                f"got versions {versions}, more={commits[-1].more}"
            )
        self.append_raw_records([self.mapper.to_stored_event(record) for record in commits])

    def append_raw_records(self, stored_events: Sequence[StoredEvent], *, pruned: bool = False) -> None:
        """Append encoded records. With `pruned`, an empty log may begin at any version."""
        check_record_sizes(event.state for event in stored_events)
        try:
            self.recorder.insert_events(
                stored_events, first_id=stored_events[0].originator_version, pruned=pruned
            )
        except IntegrityError as error:
            raise AppendFailed(f"another process has written to {self.location}: {error}") from error
        except (PersistenceError, LogUnavailable) as error:
            raise AppendFailed(f"cannot write to {self.location}: {error}") from error

    def read_commits(self, after: int = 0) -> Iterator[Commit]:
        """Yield the stored records after version `after`, omitting an incomplete last commit."""
        notifications = self.recorder.read_notifications(after)
        return _buffer_whole_commits(map(self.mapper.to_domain_event, notifications))

    def read_raw_records(self, after: int) -> Iterator[bytes]:
        return (notification.state for notification in self.recorder.read_notifications(after))

    def subscribe_to_commits(self, after: int) -> CommitSubscription:
        """Follow the log from the record after version `after`."""
        return CommitSubscription(self.recorder.subscribe(gt=after), self.mapper)

    def _read_notification(self, version: int) -> Notification | None:
        notifications = self.recorder.select_notifications(version, 1)
        return notifications[0] if notifications and notifications[0].id == version else None


def _buffer_whole_commits(records: Iterable[Commit]) -> Iterator[Commit]:
    parts: list[Commit] = []
    for record in records:
        parts.append(record)
        if not record.more:
            yield from parts
            parts.clear()
