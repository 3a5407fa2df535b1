import gc
import inspect
import os
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, takewhile

import pytest

from playhead.common.errors import CorruptHistory, PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.log import AppendFailed, Log
from playhead.eventlog.sqlite import connection
from playhead.eventlog.sqlite.log import SQLiteLog
from tests.eventlog.commits import build_commit, build_commits


@pytest.fixture
def path(tmp_path):
    """A closed log of three records."""
    with open_log(str(tmp_path / "log.db"), create=True) as log:
        log.append_commits(build_commits(1, 3))
    return tmp_path / "log.db"


def run_sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


@pytest.mark.parametrize("name", ["a b.db", "what?mode=memory", "#1.db", "100%41.db", ":memory:", "é.db"])
def test_special_characters_in_file_name_are_literal(tmp_path, name):
    with open_log(str(tmp_path / name), create=True) as log:
        log.append_commits([build_commit(1)])
    with open_log(str(tmp_path / name)) as log:
        assert list(log.read_commits()) == [build_commit(1)]
    assert os.listdir(tmp_path) == [name]


def test_open_error_names_directory_or_missing_parent(tmp_path):
    with pytest.raises(PlayheadError, match="is a directory"):
        open_log(str(tmp_path), create=True)
    with pytest.raises(PlayheadError, match=r"directory .*absent does not exist"):
        open_log(str(tmp_path / "absent" / "log.db"), create=True)


@pytest.mark.parametrize("create", [False, True])
@pytest.mark.parametrize("text", [None, "\n", "queues: []\n" * 100], ids=["database", "byte", "text"])
def test_foreign_file_is_rejected_and_unchanged(tmp_path, text, create):
    path = tmp_path / "theirs"
    if text:
        path.write_text(text)
    else:
        run_sql(path, "CREATE TABLE stored_events (x)")
    initial_files = read_files(tmp_path)
    with pytest.raises(PlayheadError, match="is not a Playhead log"):
        open_log(str(path), create=create)
    assert read_files(tmp_path) == initial_files


def test_concurrent_creation_yields_one_log(tmp_path, open_test_log):
    def send_record(_):
        with open_log(str(tmp_path / "log.db"), create=True) as log:
            log.inbox.send_records([b"x"])

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(send_record, range(8)))
    assert len(open_test_log(tmp_path / "log.db").inbox.read_records(0, 99, 0)) == 8


def test_read_leaves_files_unchanged(path):
    initial_files = read_files(path.parent)
    with open_log(str(path)) as log:
        assert list(log.read_commits()) == build_commits(1, 3)
    assert read_files(path.parent) == initial_files


def test_read_only_log_is_readable(path, open_test_log, monkeypatch):
    path.chmod(0o444)
    if os.geteuid() == 0:  # root may write anywhere
        monkeypatch.setattr(os, "access", lambda *_: False)
    initial_files = read_files(path.parent)
    log = open_test_log(path)
    assert list(log.read_commits()) == build_commits(1, 3)
    with pytest.raises(PlayheadError, match="read-only"):
        log.acquire_writer_epoch()
    assert read_files(path.parent) == initial_files


def test_flipped_bit_raises_corrupt_history(path, open_test_log):
    [(state,)] = run_sql(path, "SELECT state FROM stored_events WHERE rowid = 2")
    damaged = state[:30] + bytes([state[30] ^ 1]) + state[31:]
    run_sql(path, "UPDATE stored_events SET state = ? WHERE rowid = 2", damaged)
    with pytest.raises(CorruptHistory, match=r"record 2 of .* is damaged"):
        list(open_test_log(path).read_commits())


def test_truncated_file_raises_corrupt_history(path, open_test_log):
    path.write_bytes(path.read_bytes()[:6000])
    with pytest.raises(CorruptHistory, match="is damaged"):
        list(open_test_log(path).read_commits())


def test_pruned_log_accepts_appends(path, open_test_log):
    run_sql(path, "DELETE FROM stored_events WHERE rowid < 3")
    log = open_test_log(path, writer=True)
    log.append_commits([build_commit(4)])
    assert list(log.read_commits(2)) == build_commits(3, 4)


def test_held_write_lock_fails_append_but_not_reads(path, open_test_log, monkeypatch):
    log = open_test_log(path, writer=True)
    monkeypatch.setattr(connection, "LOCK_TIMEOUT_SECONDS", 0.05)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(AppendFailed, match="locked"):
            log.append_commits([build_commit(4)])
        assert log.read_last_version() == 3
    log.append_commits([build_commit(4)])
    assert log.read_last_version() == 4


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("operation", [Log.read_last_version, SQLiteLog.acquire_writer_epoch])
def test_log_closes_after_keyboard_interrupt_at_any_call(path, operation):
    def is_interrupted(call_index):
        calls = count()

        def raise_interrupt(frame, *_):
            if not frame.f_code.co_flags & inspect.CO_GENERATOR and next(calls) == call_index:
                raise KeyboardInterrupt

        tracer = sys.gettrace()
        try:
            with open_log(str(path)) as log:
                sys.settrace(raise_interrupt)
                try:
                    operation(log)
                finally:
                    sys.settrace(tracer)
        except KeyboardInterrupt:
            return True
        return False

    gc.collect()
    gc.disable()  # or the interrupt could land in some other object's finalizer
    try:
        assert len(list(takewhile(is_interrupted, count()))) > 10
    finally:
        gc.enable()
    with open_log(str(path)) as log:
        log.append_commits([build_commit(4)])
