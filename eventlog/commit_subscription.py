"""Follows a log: a recorder's subscription, decoded and grouped into commits."""

from collections.abc import Iterator

from playhead.eventlog.mapper import CommitMapper
from playhead.eventlog.subscription import RecorderSubscription
from playhead.events.commit import Commit

MAX_POLL_EVENTS = 20_000


class CommitSubscription:
    """For one thread at a time. It needs no closing, and must be discarded after an error."""

    def __init__(self, subscription: RecorderSubscription, mapper: CommitMapper) -> None:
        self._subscription = subscription
        self._mapper = mapper
        self._incomplete_commit: list[Commit] = []

    def poll_records(self, timeout: float) -> Iterator[Commit]:
        """Like `poll_commits`, but yield single records lazily, for a reader that must not buffer."""
        return map(self._mapper.to_domain_event, self._subscription.poll_notifications(timeout))

    def poll_commits(self, timeout: float) -> list[list[Commit]]:
        """Return the next complete commits, each as its records, or [] after `timeout` seconds.

        It stops at the commit that reaches MAX_POLL_EVENTS. Versions skip if unread records were pruned.
        """
        commits: list[list[Commit]] = []
        event_count = 0
        for record in self.poll_records(timeout):
            self._incomplete_commit.append(record)
            event_count += len(record.events)
            if not record.more:
                commits.append(self._incomplete_commit)
                self._incomplete_commit = []
                if event_count >= MAX_POLL_EVENTS:
                    break
        return commits
