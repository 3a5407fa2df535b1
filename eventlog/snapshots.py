"""Saves and loads snapshots. One is skipped if its checksum, format or record hash does not match."""

from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING

import msgspec
import zstandard
from msgspec.structs import replace

from playhead.aggregates.checkpoint import Checkpoint, capture_checkpoint
from playhead.aggregates.cluster import Cluster, restore_cluster
from playhead.common.errors import PlayheadError
from playhead.eventlog.log import Log, LogUnavailable
from playhead.eventlog.snapshot_store import SnapshotHeader
from playhead.events.codec import encode_record

if TYPE_CHECKING:
    from logging import Logger

SNAPSHOT_FORMAT = 2  # raise it when older snapshots would no longer restore to the state that replay gives
MIN_INTERVAL_EVENTS = 100_000  # in events
_EVENTS_PER_RECORD = 25  # reading a record takes about as long as applying so many events


class InvalidSnapshot(PlayheadError):
    """A snapshot cannot be used."""


class OutdatedSnapshot(InvalidSnapshot):
    """Another version of Playhead wrote it."""


class SnapshotPolicy:
    """Decides when a snapshot is due. The interval grows with the state, to bound the space they take."""

    def __init__(self, last_snapshot: Cluster | SnapshotHeader | None = None) -> None:
        self._last_replay_cost = _compute_replay_cost(last_snapshot) if last_snapshot else 0

    def compute_progress(self, cluster: Cluster) -> float:
        """Return the elapsed fraction of the interval. A snapshot is due at 1 or more."""
        object_count = (
            len(cluster.pods) + len(cluster.ended_pods) + len(cluster.all_apps) + len(cluster.nodes)
        )
        return (_compute_replay_cost(cluster) - self._last_replay_cost) / max(
            MIN_INTERVAL_EVENTS, object_count
        )

    def advance_if_due(self, cluster: Cluster) -> bool:
        """If a snapshot is due, start the next interval and return True."""
        if self.compute_progress(cluster) < 1:
            return False
        self._last_replay_cost = _compute_replay_cost(cluster)
        return True


def _compute_replay_cost(state: Cluster | SnapshotHeader) -> int:
    return state.position + _EVENTS_PER_RECORD * state.version


def save_snapshot(log: Log, cluster: Cluster) -> SnapshotHeader:
    """`cluster` must be at the end of a stored commit."""
    record = log.read_raw_record(cluster.version)
    if record is None:
        raise InvalidSnapshot(f"{log.location} has no record {cluster.version}")
    state = zstandard.compress(encode_record(capture_checkpoint(cluster)), 3)
    header = SnapshotHeader(
        SNAPSHOT_FORMAT, cluster.version, cluster.epoch, cluster.position, cluster.now, _compute_hash(record)
    )
    header = replace(header, checksum=_compute_checksum(header, state))
    log.snapshots.write_snapshot(header, state)
    return header


def read_verified_state(log: Log, header: SnapshotHeader) -> bytes:
    """Return the compressed state. Raise `InvalidSnapshot` if it is damaged or does not match `log`."""
    if not header.format:
        raise InvalidSnapshot("its header is damaged")
    state = log.snapshots.read_state(header)
    if _compute_checksum(header, state) != header.checksum:
        raise InvalidSnapshot("it is damaged or incomplete")
    if header.format != SNAPSHOT_FORMAT:
        raise OutdatedSnapshot(f"it has format {header.format}, not {SNAPSHOT_FORMAT}")
    if _compute_hash(log.read_raw_record(header.version) or b"") != header.record:
        raise InvalidSnapshot(f"its record hash does not match record {header.version} of the log")
    return state


def load_snapshot(log: Log, header: SnapshotHeader) -> Cluster:
    state = read_verified_state(log, header)
    try:
        checkpoint = msgspec.json.decode(zstandard.decompress(state), type=Checkpoint)
        return restore_cluster(checkpoint, header.version, header.epoch)
    except (msgspec.DecodeError, zstandard.ZstdError, LookupError) as error:
        raise InvalidSnapshot(f"it cannot be restored: {error!r}") from None


def load_latest_snapshot(
    log: Log, selector: Callable[[SnapshotHeader], bool] | None = None
) -> Cluster | None:
    """Return the state of the latest valid snapshot that `selector` accepts, or None."""
    try:
        headers = log.snapshots.list_headers()
    except LogUnavailable:
        raise
    except PlayheadError as error:
        _get_logger().warning("skipping all snapshots: %s", error)
        return None
    for header in filter(selector, reversed(headers)):
        try:
            return load_snapshot(log, header)
        except LogUnavailable:
            raise
        except OutdatedSnapshot as error:  # expected after an upgrade
            _get_logger().info("skipping the snapshot at record %d: %s", header.version, error)
        except PlayheadError as error:
            _get_logger().warning("skipping the snapshot at record %d: %s", header.version, error)
    return None


def _compute_checksum(header: SnapshotHeader, state: bytes) -> str:
    return _compute_hash(encode_record(replace(header, checksum="")) + state)


def _compute_hash(data: bytes) -> str:
    return sha256(data).hexdigest()


def _get_logger() -> "Logger":
    import logging  # slow to import, and a command that reads a log rarely needs it

    return logging.getLogger(__name__)
