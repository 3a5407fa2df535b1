"""The state that queries read, when the log changes underneath it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from playhead.eventlog.factory import open_log
from tests.support.process import wait_until
from tests.support.producers import build_node_added, drain_inbox


def add_node(location, name):
    with open_log(location, create=True) as log:
        log.inbox.send_records([build_node_added(name)])
        drain_inbox(location)
        return log.read_last_version()


def test_queries_drop_state_that_log_has_rolled_back(tmp_path, serve_log):
    def list_node_names():
        return [node["name"] for node in server.get_json("/api/v1/nodes")["items"]]

    location = str(tmp_path / "log.db")
    version = add_node(location, "kept")
    add_node(location, "lost")
    server = serve_log(location)
    assert list_node_names() == ["kept", "lost"]
    Path(f"{location}-ack").unlink(missing_ok=True)  # as when a backup is restored
    with closing(sqlite3.connect(location, timeout=60)) as database, database:
        database.execute("DELETE FROM stored_events WHERE rowid > ?", [version])
    wait_until(lambda: list_node_names() == ["kept"], timeout=15)
