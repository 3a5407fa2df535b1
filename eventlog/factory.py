"""Opens the SQLite or Kafka implementation for a location."""

from playhead.eventlog.lease.store import LeaseStore
from playhead.eventlog.location import is_file_location, parse_kafka_location
from playhead.eventlog.log import Log
from playhead.eventlog.sqlite.lease import SQLiteLeaseStore
from playhead.eventlog.sqlite.log import SQLiteLog


def open_log(location: str, *, create: bool = False) -> Log:
    """Raise `PlayheadError` if the log does not exist and `create` is false."""
    if is_file_location(location):
        return SQLiteLog(location, create=create)
    servers, name = parse_kafka_location(location)

    from playhead.eventlog.kafka.log import KafkaLog  # slow to import

    return KafkaLog(servers, name, create=create)


def open_lease_store(location: str) -> LeaseStore:
    """The log at `location` must exist."""
    if is_file_location(location):
        return SQLiteLeaseStore(location)
    servers, name = parse_kafka_location(location)

    from playhead.eventlog.kafka.lease import KafkaLeaseStore  # slow to import

    return KafkaLeaseStore(servers, f"{name}.lease")
