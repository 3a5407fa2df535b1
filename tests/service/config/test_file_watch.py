"""Which contents the queue file watcher loads from a sequence of reads."""

import asyncio

import pytest

from playhead.service.config import file_watch
from tests.support.jobs import build_queue_file


def test_partially_written_file_is_skipped(monkeypatch, tmp_path):
    old, truncated, new = (
        build_queue_file(**{key: {"vcore": "1"} for key in names}).encode() for names in ("ab", "a", "abc")
    )
    read_results, queue_counts = [old, old, b"", truncated, "cannot read it", new, new, new], []

    class FakeConfigManager:
        async def load_config(self, load, content, origin):
            queue_counts.append(len(load().config.queues))

    monkeypatch.setattr(file_watch, "POLL_SECONDS", 0)
    monkeypatch.setattr(file_watch, "_read_file", lambda path: read_results.pop(0))
    with pytest.raises(IndexError):  # raised once `read_results` is empty
        asyncio.run(file_watch.watch_queue_file(tmp_path / "queues.yaml", FakeConfigManager()))
    assert queue_counts == [3, 4]
