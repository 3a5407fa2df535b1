"""The interface of a store's snapshot storage."""

from typing import Protocol

import msgspec


class SnapshotHeader(msgspec.Struct, frozen=True):
    """Identifies the record at which a snapshot was taken, which is the last of its commit."""

    format: int
    version: int
    epoch: int
    position: int  # the number of its last event
    time: int
    record: str  # the hash of that record, which ties the snapshot to its log
    checksum: str = ""  # of the fields above and the stored state


class SnapshotStore(Protocol):
    def list_headers(self) -> list[SnapshotHeader]:
        """Return the headers, oldest first, without reading any state. A damaged header has format 0."""

    def read_state(self, header: SnapshotHeader) -> bytes:
        """Return the stored bytes for `header`, unverified."""

    def write_snapshot(self, header: SnapshotHeader, state: bytes) -> None:
        """Store `state`, replacing any snapshot of the same version."""

    def delete_snapshots_before(self, version: int) -> None: ...
