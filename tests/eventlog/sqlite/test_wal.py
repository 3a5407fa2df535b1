"""WAL checkpoints never overlap a write, and the WAL stays bounded."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from random import Random

import pytest

from playhead.eventlog.factory import open_lease_store, open_log
from playhead.eventlog.snapshot_store import SnapshotHeader
from tests.eventlog.commits import build_commit

MIB = 2**20
PAYLOAD = Random(0).randbytes(100_000).hex()
PRODUCER = """
import os, sys
from playhead.eventlog.factory import open_log
with open_log(sys.argv[1]) as log:
    peak = 0
    for n in range(100):
        log.inbox.send_records([f"{sys.argv[2]}-{n}".encode().ljust(100_000)])
        peak = max(peak, os.path.getsize(sys.argv[1] + "-wal"))
print(peak)
"""


@pytest.mark.parametrize("writer", ["leader", "lease", "snapshots", "producer"])
def test_wal_is_checkpointed_only_under_the_write_lock(tmp_path, open_test_log, monkeypatch, writer):
    path, connect, lock_states = tmp_path / "log.db", sqlite3.connect, []

    def record_lock_state(statement):
        if statement.startswith("PRAGMA wal_checkpoint"):
            with closing(connect(path, timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                    lock_states.append("free")
                except sqlite3.OperationalError:
                    lock_states.append("locked")

    def connect_with_trace(*args, **kwargs):
        db = connect(*args, **kwargs)
        db.set_trace_callback(record_lock_state)
        return db

    monkeypatch.setattr(sqlite3, "connect", connect_with_trace)
    log = open_test_log(path, writer=True)
    with closing(open_lease_store(str(path))) as lease_store:
        write = {
            "leader": lambda n: log.append_commits([build_commit(n, PAYLOAD)]),
            "lease": lambda n: lease_store.append_record(PAYLOAD.encode()),
            "snapshots": lambda n: log.snapshots.write_snapshot(
                SnapshotHeader(1, n, 0, 0, 0, ""), PAYLOAD.encode()
            ),
            "producer": lambda n: log.inbox.send_records([PAYLOAD.encode()]),
        }[writer]
        for n in range(1, 80):
            size, checkpoint_count = path.stat().st_size, len(lock_states)
            write(n)
            assert path.stat().st_size == size or len(lock_states) > checkpoint_count, "automatic checkpoint"
            assert os.path.getsize(f"{path}-wal") < 5 * MIB
    assert set(lock_states) == {"locked"}


def test_wal_shrinks_after_a_large_transaction(tmp_path, open_test_log):
    log = open_test_log(path := tmp_path / "log.db", writer=True)
    log.inbox.send_records([PAYLOAD.encode()] * 60)
    log.inbox.send_records([b"small"])
    assert os.path.getsize(f"{path}-wal") <= 4 * MIB


@pytest.mark.slow
def test_concurrent_producers_lose_nothing_and_keep_the_wal_bounded(tmp_path):
    with open_log(path := str(tmp_path / "log.db"), create=True) as log:
        producers = [
            subprocess.Popen([sys.executable, "-c", PRODUCER, path, name], stdout=subprocess.PIPE)
            for name in "abc"
        ]
        peaks = [int(producer.communicate()[0]) for producer in producers]
        stored = [record.strip().decode() for _, record in log.inbox.read_records(0, 1000, 0)]
    assert sorted(stored) == sorted(f"{name}-{n}" for name in "abc" for n in range(100))
    assert max(peaks) < 8 * MIB
