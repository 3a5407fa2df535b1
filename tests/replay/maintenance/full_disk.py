"""Fills a small volume through a log and recovers it. As a program, it takes a directory on such a volume."""

import errno
import sys
from itertools import count
from pathlib import Path
from random import Random

import pytest

from playhead.common.errors import PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state
from tests.support.producers import (
    build_node_added,
    build_record,
    drain_inbox,
    run_cli,
    run_cli_json,
    send_records,
)

VOLUME_BYTES = 3 * 2**20


class Producer:
    """Each batch adds history and almost no state: one new node, and one that is relabelled."""

    def __init__(self, path):
        self.path = path
        self.acknowledged_nodes = set()
        self._rng, self._batch_numbers = Random(0), count()

    def send_batch(self):
        name = f"n{next(self._batch_numbers)}"
        records = []
        for _ in range(20):
            labels = {f"key{n}": self._rng.randbytes(30).hex() for n in range(50)}
            records += [
                build_node_added("temporary", labels=labels),
                build_record("NodeRemoved", node="temporary"),
            ]
        send_records(self.path, *records, build_node_added(name))
        self.acknowledged_nodes.add(name)

    def fill_volume(self):
        """Return the number of batches that were acknowledged."""
        initial_count = len(self.acknowledged_nodes)
        with pytest.raises(PlayheadError, match="is full") as caught:
            for _ in range(200):
                self.send_batch()
                drain_inbox(self.path, batch=10)
        self.error = str(caught.value)
        return len(self.acknowledged_nodes) - initial_count


def fill_with_other_file(path):
    with open(path, "ab", buffering=0) as file, pytest.raises(OSError) as caught:
        for _ in range(VOLUME_BYTES // 4096):
            file.write(bytes(4096))
    assert caught.value.errno == errno.ENOSPC


def check_recovery(directory, *, has_checkpoint, is_open_elsewhere, exhaust_volume=lambda: None):
    producer = Producer(path := directory / "log.db")
    producer.send_batch()
    drain_inbox(path)
    if has_checkpoint:
        run_cli("prune", "--log", path, "--keep", "9999w")
    other_connection = open_log(str(path)) if is_open_elsewhere else None
    batch_counts = []
    for _ in range(2):
        batch_counts.append(producer.fill_volume())
        exhaust_volume()
        assert run_cli_json("prune", "--log", path, "--keep", "0")["dropped_events"]
        assert "playhead prune" in producer.error
        drain_inbox(path, batch=10)
        with open_log(str(path)) as log:
            assert set(rebuild_state(log).nodes) == producer.acknowledged_nodes
    assert min(batch_counts) > 0.7 * batch_counts[0] > 5, batch_counts
    run_cli("verify", "--log", path)
    if other_connection:
        other_connection.close()


def check_all_recoveries(directory):
    for has_checkpoint, is_open_elsewhere in ((False, True), (True, False)):
        check_recovery(
            directory,
            has_checkpoint=has_checkpoint,
            is_open_elsewhere=is_open_elsewhere,
            exhaust_volume=lambda: fill_with_other_file(directory / "other"),
        )
        for file in directory.iterdir():
            file.unlink()


if __name__ == "__main__":
    check_all_recoveries(Path(sys.argv[1]))
