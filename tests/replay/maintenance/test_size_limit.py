"""`playhead prune --max-size` and `--every`."""

import os
import random
import sqlite3
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from playhead.eventlog.factory import open_log
from playhead.events.checkpoints import CheckpointSaved
from playhead.replay.maintenance.size_limit import SizeLimit
from tests.support.process import PLAYHEAD, read_events, wait_until
from tests.support.producers import build_node_added, drain_inbox, run_cli, run_cli_json, send_records

MAX_BYTES = 400 * 1024


def get_used_bytes(path):
    with closing(sqlite3.connect(path)) as db:
        names = ("page_count", "freelist_count", "page_size")
        page_count, free_count, page_size = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
    return (page_count - free_count) * page_size


def append_history(path, seed):
    """About 30 KiB of records that leave the state's size unchanged."""
    rng = random.Random(seed)
    labels = [{f"k{index}": rng.randbytes(30).hex() for index in range(20)} for _ in range(10)]
    send_records(path, *(build_node_added(labels=node_labels) for node_labels in labels))
    drain_inbox(path, batch=1)


def test_size_limit_bounds_a_growing_log_and_keeps_recent_history(tmp_path):
    path, limit, prune_count = tmp_path / "log.db", SizeLimit(MAX_BYTES), 0
    for seed in range(40):
        append_history(path, seed)
        was_over_limit = get_used_bytes(path) >= MAX_BYTES
        with open_log(str(path)) as log:
            result = limit.enforce_limit(log)
        prune_count += result is not None
        assert bool(result and result.dropped_events) == was_over_limit
        assert get_used_bytes(path) < MAX_BYTES
        assert not was_over_limit or get_used_bytes(path) > MAX_BYTES / 4
    assert 3 <= prune_count <= 10
    run_cli("verify", "--log", path)


def test_max_size_leaves_a_small_log_unchanged(tmp_path):
    append_history(path := tmp_path / "log.db", 0)
    assert "under half" in run_cli("prune", "--log", path, "--max-size", "1Gi").output
    assert read_events(path, CheckpointSaved) == []


def set_volume_usage(monkeypatch, total_bytes, free_bytes):
    stats = SimpleNamespace(f_frsize=1, f_blocks=total_bytes, f_bavail=free_bytes)
    monkeypatch.setattr(os, "statvfs", lambda _: stats)


def count_dropped_events(path, max_size):
    return run_cli_json("prune", "--log", path, "--max-size", max_size)["dropped_events"]


def test_percentage_refers_to_the_file_system(tmp_path, monkeypatch):
    for seed in range(6):
        append_history(path := tmp_path / "log.db", seed)
    set_volume_usage(monkeypatch, total_bytes=50 * get_used_bytes(path), free_bytes=2**22)
    assert "under half" in run_cli("prune", "--log", path, "--max-size", "5%").output
    assert count_dropped_events(path, "3%") == 0
    for seed in range(5):
        append_history(path, seed)
    assert count_dropped_events(path, "3%") > 0


def test_oversized_log_without_checkpoint_keeps_recent_history(tmp_path):
    max_bytes = MAX_BYTES // 2
    for seed in range(8):
        append_history(path := tmp_path / "log.db", seed)
    assert get_used_bytes(path) > max_bytes
    for seed in range(10):
        if count_dropped_events(path, max_bytes):
            break
        append_history(path, seed)
    assert seed >= 2 and max_bytes / 4 < get_used_bytes(path) < max_bytes
    run_cli("verify", "--log", path)


def test_nearly_full_volume_is_pruned_at_oldest_checkpoint_first(tmp_path, monkeypatch):
    path, checkpoint_events = tmp_path / "log.db", []
    for history_count in (8, 1):
        for seed in range(history_count):
            append_history(path, seed)
        checkpoint_events.append(run_cli_json("prune", "--log", path, "--keep", "9999w")["checkpoint"])
    set_volume_usage(monkeypatch, total_bytes=2**30, free_bytes=2**17)
    result = run_cli_json("prune", "--log", path, "--max-size", "256Ki")
    assert result["first_event"] == checkpoint_events[0]


def test_every_retries_until_the_log_exists_and_stops_on_sigterm(tmp_path):
    for seed in range(5):
        append_history(source := tmp_path / "source.db", seed)
        if seed == 2:
            run_cli("prune", "--log", source, "--keep", "9999w")
    path = tmp_path / "log.db"
    command = [*PLAYHEAD, "prune", "--log", path, "--max-size=128Ki", "--every=0.1s"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "retrying" in process.stderr.readline()
            run_cli("copy", source, tmp_path / "copy.db")
            (tmp_path / "copy.db").rename(path)
            wait_until(lambda: get_used_bytes(path) < 128 * 1024)
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    "options",
    ["--max-size=60", "--max-size=0%", "--max-size=101%", "--max-size=big", "--max-size=1Gi --keep=1d"],
)
def test_invalid_max_size_is_rejected(tmp_path, options):
    output = run_cli("prune", "--log", tmp_path / "log.db", *options.split(), status=2).output
    assert "--max-size" in output and "No such option" not in output
