"""A SQLite log on a full disk loses nothing, and `prune` recovers it."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from playhead.client import client
from playhead.common.errors import PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state
from playhead.eventlog.sqlite.connection import LogFile
from playhead.replay.maintenance.prune import prune_log
from tests.replay.maintenance.full_disk import VOLUME_BYTES, Producer, check_recovery
from tests.support.producers import build_node_added, drain_inbox, run_cli, run_cli_json


@pytest.fixture
def volume(tmp_path, monkeypatch):
    """A directory that reports the free space of a small volume, which its files must never exceed."""

    def measure_volume(_):
        free_bytes = VOLUME_BYTES - sum(file.stat().st_size for file in tmp_path.iterdir())
        assert free_bytes >= 0
        return SimpleNamespace(f_frsize=1, f_blocks=VOLUME_BYTES, f_bavail=free_bytes)

    monkeypatch.setattr(os, "statvfs", measure_volume)
    return tmp_path


@pytest.mark.slow
def test_prune_recovers_a_full_tmpfs(tmp_path):
    script = f'mount -t tmpfs -o size={VOLUME_BYTES} tmpfs "$0" && exec "$@"'
    mount_command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if (
        not shutil.which("unshare")
        or subprocess.run([*mount_command, "true"], capture_output=True).returncode
    ):
        pytest.skip("mounting a tmpfs is not permitted")
    command = [*mount_command, sys.executable, "-m", "tests.replay.maintenance.full_disk", tmp_path]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_prune_recovers_a_full_simulated_volume(volume):
    check_recovery(volume, has_checkpoint=False, is_open_elsewhere=True)


def test_emit_reports_full_disk_and_leaves_space_for_leader(volume, monkeypatch):
    monkeypatch.setattr(client, "_RETRY_DELAYS", ())
    producer = Producer(path := volume / "log.db")
    with pytest.raises(PlayheadError, match="is full"):
        for _ in range(200):
            producer.send_batch()
    lines = b"\n".join(build_node_added(f"refused-{n}") for n in range(3000))
    output = run_cli("emit", "-", "--log", path, stdin=lines, status=1).output
    assert "is full" in output and "playhead prune" in output
    for _ in range(20):
        try:
            drain_inbox(path, batch=10)
            break
        except PlayheadError:
            assert run_cli_json("prune", "--log", path, "--keep", "0")["dropped_events"]
    with open_log(str(path)) as log:
        assert set(rebuild_state(log).nodes) == producer.acknowledged_nodes


def test_prune_that_drops_nothing_keeps_reserve(volume):
    Producer(path := volume / "log.db").fill_volume()
    reserve_bytes = os.path.getsize(f"{path}-reserve")
    run_cli("prune", "--log", path, "--keep", "9999w")
    assert os.path.getsize(f"{path}-reserve") >= reserve_bytes > 0


def test_max_size_recovers_full_volume_without_checkpoint(volume):
    producer = Producer(path := volume / "log.db")
    producer.fill_volume()
    assert run_cli_json("prune", "--log", path, "--max-size", "30%")["dropped_events"]
    drain_inbox(path, batch=10)
    with open_log(str(path)) as log:
        assert set(rebuild_state(log).nodes) == producer.acknowledged_nodes


@pytest.fixture
def checkpointed_log(tmp_path):
    """A log with history on both sides of a checkpoint, and the checkpoint's version."""
    producer = Producer(path := tmp_path / "log.db")
    producer.send_batch()
    drain_inbox(path, batch=1)
    with open_log(str(path)) as log:
        version = log.read_last_version() + 1
        prune_log(log, lambda checkpoint: False)
    producer.send_batch()
    drain_inbox(path)
    return path, version


def test_prune_drops_to_an_existing_checkpoint_before_it_appends(checkpointed_log, monkeypatch):
    path, version = checkpointed_log
    with open_log(str(path)) as log, open_log(str(path)) as other:
        acquire_writer_epoch = log.acquire_writer_epoch
        monkeypatch.setattr(
            log, "acquire_writer_epoch", lambda: (acquire_writer_epoch(), other.acquire_writer_epoch())
        )
        with pytest.raises(PlayheadError, match="checkpoint was confirmed"):
            prune_log(log, lambda checkpoint: True)
        assert log.read_first_version() == version


def test_interrupted_drop_leaves_a_valid_log_and_is_resumed(checkpointed_log, monkeypatch):
    path, version = checkpointed_log
    expected_digest = run_cli_json("verify", "--log", path)["digest"]
    delete_below = LogFile.delete_rows_below

    def delete_half(file, table, column, rowid):
        delete_below(file, table, column, rowid // 2)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LogFile, "delete_rows_below", delete_half)
        run_cli("prune", "--log", path, "--keep", "0", status=130)
    assert run_cli_json("verify", "--log", path)["digest"] == expected_digest
    with open_log(str(path)) as log:
        assert log.read_first_version() == version
        prune_log(log, lambda checkpoint: checkpoint.version == version)
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT min(rowid) FROM stored_events").fetchall() == [(version,)]
