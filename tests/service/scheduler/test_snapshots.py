import asyncio
import os

from playhead.eventlog.snapshots import SnapshotPolicy
from playhead.service.scheduler.snapshots import Snapshotter
from tests.support.producers import store_log
from tests.support.scheduler_harness import SchedulerHarness, make_node


def test_setpriority_failure_is_not_logged_as_snapshot_failure(tmp_path, monkeypatch, caplog):
    def raise_permission_error(_, pid, __):
        child_pids.append(pid)
        raise PermissionError

    child_pids, harness = [], SchedulerHarness(make_node("n1", cpu=1))
    monkeypatch.setattr(os, "setpriority", raise_permission_error)
    monkeypatch.setattr(SnapshotPolicy, "advance_if_due", lambda *_: True)
    snapshotter = Snapshotter(store_log(harness, tmp_path))
    snapshotter.start_if_due(harness.cluster)
    asyncio.run(snapshotter.close())
    assert len(child_pids) == 1 and caplog.messages == []
