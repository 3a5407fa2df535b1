"""Checkpoints as commits of the log, from which a pruned log starts."""

from playhead.aggregates.checkpoint import capture_checkpoint
from playhead.aggregates.cluster import Cluster
from playhead.events.checkpoints import CheckpointSaved
from playhead.events.codec import encode_record
from playhead.events.commit import Commit

PART_CHARACTERS = 200_000  # fits a record even at four bytes each


def build_checkpoint_commit(cluster: Cluster) -> list[Commit]:
    """Return the log's next records. They keep the epoch and the timestamp, which are part of the state."""
    assert cluster.source is not None
    text = encode_record(capture_checkpoint(cluster)).decode()
    chunks = [text[start : start + PART_CHARACTERS] for start in range(0, len(text), PART_CHARACTERS)]
    return [
        Commit(
            cluster.format,  # only a leader upgrades the format
            cluster.id,
            cluster.version + part,
            cluster.epoch,
            cluster.now,
            cluster.position + part,
            part < len(chunks),
            [CheckpointSaved(part, len(chunks), cluster.source, cluster.identity, chunk)],
        )
        for part, chunk in enumerate(chunks, 1)
    ]


def get_checkpoint_part(record: Commit) -> CheckpointSaved | None:
    first_event = record.events[0] if record.events else None
    return first_event if isinstance(first_event, CheckpointSaved) else None


def is_checkpoint_start(record: Commit) -> bool:
    return (saved := get_checkpoint_part(record)) is not None and saved.part == 1
