"""The eventsourcing library's `subscribe`, for both stores."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

from eventsourcing.persistence import ApplicationRecorder, IntegrityError, Notification, Subscription

_MAX_PAGE_SIZE = 32
_TARGET_PAGE_BYTES = 256 * 2**10
_STOP_CHECK_SECONDS = 0.1


class SubscribableRecorder(ApplicationRecorder):
    """`insert_events` also takes `first_id`, and fails unless the first event would get that id."""

    @abstractmethod
    def wait_for_notification(self, after: int, timeout: float) -> bool:
        """Wait up to `timeout` seconds for an id above `after`, and return whether there is one."""

    def read_notifications(self, after: int) -> Iterator[Notification]:
        """Yield the notifications with ids above `after` that are stored when iteration starts."""
        return select_in_pages(self, after)

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> "RecorderSubscription":
        return RecorderSubscription(self, gt, topics)


class RecorderSubscription(Subscription[SubscribableRecorder]):
    def __init__(self, recorder: SubscribableRecorder, gt: int | None, topics: Sequence[str]) -> None:
        super().__init__(recorder, gt, topics)
        self._current_read: Iterator[Notification] | None = None

    def __next__(self) -> Notification:
        while not self._has_been_stopped:
            if notification := next(self.poll_notifications(_STOP_CHECK_SECONDS), None):
                return notification
        raise StopIteration

    def poll_notifications(self, timeout: float) -> Iterator[Notification]:
        """Yield the next notifications, waiting up to `timeout` seconds. The caller may stop early."""
        if (notifications := self._current_read) is None:
            after = self._last_notification_id or 0
            if not self._recorder.wait_for_notification(after, timeout):
                return
            notifications = self._current_read = self._recorder.read_notifications(after)
        for notification in notifications:
            self._last_notification_id = notification.id
            if not self._topics or notification.topic in self._topics:
                yield notification
        self._current_read = None


def select_in_pages(recorder: ApplicationRecorder, after: int) -> Iterator[Notification]:
    """Each page is sized by the records of the previous one, so that a slow reader holds little memory."""
    last_id, page_size = recorder.max_notification_id() or 0, 1
    while after < last_id and (page := recorder.select_notifications(after + 1, page_size, stop=last_id)):
        yield from page
        after = page[-1].id
        fitting_count = _TARGET_PAGE_BYTES * len(page) // (1 + sum(len(record.state) for record in page))
        page_size = max(1, min(fitting_count, 2 * page_size, _MAX_PAGE_SIZE))


def check_next_id(last_id: int, first_id: int | None) -> None:
    if first_id is not None and first_id != last_id + 1:
        raise IntegrityError(f"record {first_id} cannot follow record {last_id}")
