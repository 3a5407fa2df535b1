"""Converts between commits and stored records. The transcoder checks the format version."""

from eventsourcing.domain import DomainEventProtocol
from eventsourcing.persistence import Mapper, StoredEvent

from playhead.events.codec import CommitTranscoder
from playhead.events.commit import Commit

COMMIT_TOPIC = "Commit"


class CommitMapper(Mapper[str]):
    """The base class goes through a dict of attributes. Here msgspec converts a whole commit in one pass."""

    transcoder: CommitTranscoder

    def __init__(self) -> None:
        super().__init__(CommitTranscoder())

    def to_stored_event(self, domain_event: DomainEventProtocol[str]) -> StoredEvent:
        state = self.transcoder.encode(domain_event)
        return StoredEvent(domain_event.originator_id, domain_event.originator_version, COMMIT_TOPIC, state)

    def to_domain_event(self, stored_event: StoredEvent) -> Commit:
        return self.transcoder.decode(stored_event.state)
