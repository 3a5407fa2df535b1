"""The interface of the storage for lease records, which are separate from the log and short-lived."""

from typing import Protocol

RECENT_RECORD_COUNT = 32  # read by a new connection


class LeaseStore(Protocol):
    def append_record(self, record: bytes) -> None: ...

    def read_new_records(self, timeout: float) -> list[bytes]:
        """Return the records since the last call, or at first the recent ones. Wait up to `timeout` s."""

    def close(self) -> None: ...
