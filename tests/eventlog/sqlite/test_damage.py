"""Truncations and bit flips of a SQLite log's files are reported, or change no result."""

import os
import shutil
import sqlite3
from contextlib import closing
from random import Random

import pytest

from playhead.aggregates.checkpoint import compute_state_digest
from playhead.common.errors import CorruptHistory, PlayheadError
from playhead.eventlog import snapshots
from playhead.eventlog.factory import open_log
from playhead.eventlog.inbox_reader import InboxReader
from playhead.eventlog.recovery import rebuild_state
from playhead.replay.maintenance.copy import copy_log
from playhead.replay.maintenance.prune import prune_log
from playhead.replay.maintenance.verify import verify_log
from playhead.scheduling.inbox import apply_inbox_records
from playhead.scheduling.scheduler import Scheduler
from tests.support.producers import build_node_added, build_pod_submitted, drain_inbox, run_cli, send_records
from tests.support.scheduler_harness import START

MUTATION_COUNT = int(os.environ.get("PLAYHEAD_TEST_MUTATIONS", "500"))
PAGE_BYTES = 4096


def write_history(path, prefix):
    """Adds records, a checkpoint, a snapshot and unread inbox records."""
    send_records(path, build_node_added(prefix), *(build_pod_submitted(f"{prefix}{n}") for n in range(8)))
    drain_inbox(path, batch=1)
    with open_log(str(path)) as log:
        prune_log(log, lambda checkpoint: False)
        snapshots.save_snapshot(log, rebuild_state(log))
    send_records(path, build_pod_submitted(f"{prefix}-last"))
    drain_inbox(path)
    for n in range(3):
        send_records(path, build_pod_submitted(f"{prefix}-unread-{n}"))


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir() if not file.name.endswith("-shm")}


def write_files(directory, files):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return directory / "log.db"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """The files of a log after a clean close, and as a crash leaves them."""
    path = tmp_path_factory.mktemp("source") / "log.db"
    write_history(path, "a")
    write_history(path, "b")
    closed = read_files(path.parent)
    with open_log(str(path)):  # while it is open, the other connections leave the WAL in place
        write_history(path, "c")
        return {"closed": closed, "crashed": read_files(path.parent)}


def read_contents(log):
    cluster = rebuild_state(log)
    return compute_state_digest(cluster), log.inbox.read_records(cluster.inbox_position, 1000, 0)


def get_verified_result(path):
    """None if `verify` reports damage."""
    try:
        with open_log(str(path)) as log:
            result = verify_log(log)
            return None if result.faults else (result, log.read_first_version(), read_contents(log))
    except PlayheadError:
        return None


def get_restart_result(path):
    try:
        with open_log(str(path)) as log:
            return read_contents(log)
    except PlayheadError:
        return None


def get_copy_result(path):
    try:
        with open_log(str(path)) as log, open_log(f"{path}.copy", create=True) as target:
            copy_log(log, target)
            return read_contents(target)
    except PlayheadError:
        return None


def flip_bit(content, offset, bit=0):
    return content[:offset] + bytes([content[offset] ^ 1 << bit]) + content[offset + 1 :]


def corrupt_randomly(rng, content):
    match rng.randrange(6):
        case 0:
            return content[: rng.randrange(len(content))]
        case 1:
            return content[: -rng.randint(1, PAGE_BYTES)]
        case 2:  # page headers and cell pointers
            offset = rng.randrange(len(content) // PAGE_BYTES) * PAGE_BYTES + rng.randrange(16)
        case _:  # most of a small file is unused, and zero
            while not content[offset := rng.randrange(len(content))]:
                pass
    return flip_bit(content, offset, rng.randrange(8))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image", "name", "fraction"),
    [("closed", "log.db", 0.6), ("crashed", "log.db", 0.15), ("crashed", "log.db-wal", 0.25)],
)
def test_random_damage_is_reported_or_changes_no_result(images, tmp_path, image, name, fraction):
    files, directory = images[image], tmp_path / "damaged"
    readers = (get_verified_result, get_restart_result, get_copy_result)
    expected = {read: read(write_files(directory, files)) for read in readers}
    assert all(expected.values())
    detected_count, mutation_count = 0, round(MUTATION_COUNT * fraction)
    for seed in range(mutation_count):
        damaged = {**files, name: corrupt_randomly(Random(seed), files[name])}
        for read in (get_verified_result, readers[1 + seed % 2]):
            result = read(write_files(directory, damaged))
            assert result in (None, expected[read]), f"{read.__name__}, seed {seed}"
            detected_count += result is None
    assert detected_count > mutation_count / 4


@pytest.mark.parametrize("byte_count", [1, 897, PAGE_BYTES])
def test_truncated_log_fails_every_command(tmp_path, byte_count):
    run_cli("demo", "--log", path := tmp_path / "demo.db")
    path.write_bytes(path.read_bytes()[:-byte_count])
    for command in (["verify", "--log", path], ["get", "pods", "--log", path], ["copy", path, f"{path}2"]):
        assert "is damaged" in run_cli(*command, status=1).output


def test_lost_wal_is_reported_until_ack_file_is_deleted(images, tmp_path):
    files = images["crashed"]
    damaged_wal = flip_bit(files["log.db-wal"], len(files["log.db-wal"]) // 2)
    path = write_files(tmp_path / "damaged", {**files, "log.db-wal": damaged_wal})
    for _ in range(2):
        assert "lost acknowledged writes" in run_cli("verify", "--log", path, status=1).output
    assert read_files(path.parent)["log.db-wal"] == damaged_wal
    os.unlink(f"{path}-ack")
    run_cli("verify", "--log", path)


def test_new_log_ignores_watermarks_of_deleted_log(images, tmp_path):
    path = write_files(tmp_path / "crashed", images["crashed"])
    path.unlink()
    send_records(path, build_node_added())
    drain_inbox(path)
    run_cli("verify", "--log", path)


def test_changed_inbox_record_is_not_applied(images, tmp_path):
    content = images["closed"]["log.db"].replace(b"b-unread-1", b"b-unread-9")
    path = write_files(tmp_path / "damaged", {"log.db": content})
    with pytest.raises(CorruptHistory, match=r"inbox record 25 of .* is damaged"):
        drain_inbox(path)
    assert "inbox record 25" in run_cli("verify", "--log", path, status=1).output
    assert "inbox record 25" in run_cli("copy", path, tmp_path / "copy.db", status=1).output
    with closing(sqlite3.connect(path)) as db, db:  # the manual's way to skip it
        db.execute("UPDATE inbox SET record = NULL, checksum = NULL WHERE position = 25")
    drain_inbox(path)
    assert "RecordRefused" in run_cli("events", "--log", path).output
    assert "b-unread-2" in run_cli("get", "pods", "--log", path).output


@pytest.mark.parametrize("table", ["stored_events", "inbox"])
def test_rows_hidden_by_a_damaged_cell_count_are_reported(tmp_path, table):
    send_records(path := tmp_path / "log.db", build_node_added())
    drain_inbox(path)
    send_records(path, build_pod_submitted("p1"), build_pod_submitted("p2"))
    with closing(sqlite3.connect(path)) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,))
    content = bytearray(path.read_bytes())
    content[(page - 1) * PAGE_BYTES + 4] -= 1
    path.write_bytes(content)
    with pytest.raises(CorruptHistory, match="is damaged"):
        drain_inbox(path)


def test_inbox_without_checksum_column_is_read_and_extended(tmp_path):
    send_records(path := tmp_path / "log.db", b"old")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("ALTER TABLE inbox DROP COLUMN checksum")
    with open_log(str(path)) as log:
        assert log.inbox.read_records(0, 9, 0) == [(1, b"old")]
        send_records(path, b"new")
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("INSERT INTO inbox (record) VALUES (?)", (b"old again",))
        assert log.inbox.read_records(0, 9, 0) == [(1, b"old"), (2, b"new"), (3, b"old again")]


@pytest.mark.parametrize("damaged", [[1], [2], [4], [2, 3], [1, 4]])
def test_leader_reports_damaged_inbox_records_and_applies_the_others(tmp_path, damaged):
    send_records(path := tmp_path / "log.db", *(build_pod_submitted(f"p{n}") for n in range(1, 5)))
    with closing(sqlite3.connect(path)) as db, db:
        db.executemany("UPDATE inbox SET record = 'x' WHERE position = ?", [(n,) for n in damaged])
    losses = []
    for _ in range(6):  # a new term for each batch, so that every position is checked after a restart
        with open_log(str(path)) as log:
            log.acquire_writer_epoch()
            scheduler = Scheduler(cluster := rebuild_state(log))
            log.append_commits(scheduler.start_term(START, "test", "producers"))
            batch = InboxReader(log).read_batch(cluster, 1000, 0)
            scheduler.begin_cycle(START)
            if batch.event:
                losses.append((batch.event.cause, batch.event.expected_position))
                scheduler.journal.record_event(batch.event)
            apply_inbox_records(scheduler, batch.records, batch.fingerprint)
            log.append_commits(scheduler.finish_cycle())
    assert losses == [("Damaged", n) for n in damaged]
    assert [pod.name for pod in cluster.pods.values()] == [f"p{n}" for n in range(1, 5) if n not in damaged]
    assert f"inbox record {damaged[0]}" in run_cli("verify", "--log", path, status=1).output
