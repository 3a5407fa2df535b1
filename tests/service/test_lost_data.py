"""An inbox or a log that is deleted, recreated, truncated or rolled back, with and without a live process."""

import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaAdminClient, TopicPartition

from playhead.client import Client, NodeAdded
from playhead.common.errors import PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.location import parse_kafka_location
from playhead.eventlog.recovery import rebuild_state
from playhead.eventlog.snapshots import save_snapshot
from playhead.events.pods import PodSubmitted
from tests.support.process import read_state, wait_until
from tests.support.producers import (
    build_node_added,
    build_pod_submitted,
    build_record,
    drain_inbox,
    run_cli,
    run_cli_json,
    send_records,
)

pytestmark = pytest.mark.slow


def build_nodes(prefix, count):
    return [build_node_added(f"{prefix}{index}") for index in range(count)]


def count_nodes(location, prefix):
    return sum(name.startswith(prefix) for name in read_state(location).nodes)


def wait_for_nodes(location, prefix, count):
    wait_until(lambda: count_nodes(location, prefix) == count, timeout=30)


def run_sql(location, script):
    with closing(sqlite3.connect(location, timeout=60, isolation_level=None)) as database:
        database.executescript(f"BEGIN IMMEDIATE; {script}; COMMIT")


def connect_admin(location):
    return closing(KafkaAdminClient(bootstrap_servers=parse_kafka_location(location)[0]))


def delete_topics(location, *suffixes):
    topics = [parse_kafka_location(location)[1] + suffix for suffix in suffixes]
    with connect_admin(location) as admin:
        admin.delete_topics(topics)
        wait_until(lambda: not set(topics) & set(admin.list_topics()))


def remove_watermarks(location):
    """They would make every later open fail, before the checks that are tested here."""
    Path(f"{location}-ack").unlink(missing_ok=True)


def truncate_sqlite_inbox(location, count):
    remove_watermarks(location)
    run_sql(location, f"DELETE FROM inbox WHERE position > {count}; UPDATE sqlite_sequence SET seq = {count}")


def recreate_inbox(location):
    if location.startswith("kafka://"):
        delete_topics(location, ".inbox")
    else:
        truncate_sqlite_inbox(location, 0)


def read_verify_errors(location):
    return "\n".join(run_cli_json("verify", "--log", location, status=1)["faults"])


def assert_verifies(location):
    assert run_cli_json("verify", "--log", location)["faults"] == []


@pytest.mark.parametrize("is_leader_running", [False, True])
def test_recreated_inbox_is_reported_and_read_from_start(any_log, run_playhead, tmp_path, is_leader_running):
    send_records(any_log, *build_nodes("old", 20))
    leader = run_playhead(log=any_log)
    wait_for_nodes(any_log, "old", 20)
    if not is_leader_running:
        leader.stop_process()
    recreate_inbox(any_log)
    send_records(any_log, *build_nodes("new", 30))
    if not is_leader_running:
        assert "the inbox was" in read_verify_errors(any_log)
        assert "the inbox was" in run_cli("copy", any_log, tmp_path / "copy.db", status=1).output
        run_cli("prune", "--log", any_log, "--keep", "0")  # must keep the unread records
        leader = run_playhead(log=any_log)
    wait_for_nodes(any_log, "new", 30)
    assert "the inbox was" in leader.output
    assert run_cli_json("events", "--log", any_log, "--type", "InboxRecordsLost")
    assert read_verify_errors(any_log).startswith("event ")
    leader.stop_process()
    run_cli("prune", "--log", any_log, "--keep", "0")
    assert_verifies(any_log)


def test_recreated_inbox_topic_is_reported_before_first_read(kafka_log, run_playhead):
    run_playhead(log=kafka_log).stop_process()
    send_records(kafka_log, *build_nodes("lost", 3))
    recreate_inbox(kafka_log)
    assert "the inbox was deleted or recreated" in read_verify_errors(kafka_log)


def test_truncated_inbox_resumes_after_last_intact_batch(run_playhead):
    leader = run_playhead()
    # A finished pod may be submitted again, so a record that was applied twice would show.
    send_records(
        leader.log, build_pod_submitted("once"), build_record("PodFinished", pod="once"), *build_nodes("a", 3)
    )
    wait_for_nodes(leader.log, "a", 3)
    send_records(leader.log, *build_nodes("b", 5))
    wait_for_nodes(leader.log, "b", 5)
    truncate_sqlite_inbox(leader.log, 7)
    send_records(leader.log, *build_nodes("c", 9))
    wait_for_nodes(leader.log, "c", 9)
    assert len(leader.list_events(PodSubmitted)) == 1
    assert "reading resumes at position 6" in read_verify_errors(leader.log)


def test_replaced_inbox_is_found_without_recorded_checksum(tmp_path):
    location = str(tmp_path / "log.db")
    send_records(location, build_node_added(producer="first", seq=1))
    drain_inbox(location)
    assert_verifies(location)
    recreate_inbox(location)
    send_records(location, build_node_added(producer="second", seq=1))
    assert "the inbox was truncated or replaced" in read_verify_errors(location)


def test_unread_records_deleted_by_retention_are_reported(any_log, run_playhead):
    send_records(any_log, *build_nodes("n", 10))
    if any_log.startswith("kafka://"):
        with connect_admin(any_log) as admin:
            admin.delete_records({TopicPartition(f"{parse_kafka_location(any_log)[1]}.inbox", 0): 6})
        expected = ["0 to 5"]
    else:
        run_sql(any_log, "DELETE FROM inbox WHERE position IN (1, 2, 5, 6, 7, 10)")
        expected = ["1 to 2", "5 to 7", "10 to 10"]
    leader = run_playhead(log=any_log)
    wait_for_nodes(any_log, "n", 4)
    wait_until(lambda: f"positions {expected[-1]} were deleted" in leader.output, timeout=30)
    errors = read_verify_errors(any_log).splitlines()
    assert [error.split("positions ")[1].split(" were")[0] for error in errors] == expected


def test_copied_and_pruned_inbox_is_not_reported(any_log, run_playhead, tmp_path):
    source = str(tmp_path / "source.db")
    with open_log(source, create=True) as log:  # positions skip, as with a transactional Kafka producer
        log.inbox.import_records(list(zip((2, 4, 7), build_nodes("a", 3), strict=True)), 9)
    leader = run_playhead(log=source)
    wait_for_nodes(source, "a", 3)
    leader.stop_process()
    run_cli("prune", "--log", source, "--keep", "0")
    send_records(source, *build_nodes("b", 2))
    run_cli("copy", source, any_log)
    run_playhead(log=any_log)
    wait_for_nodes(any_log, "b", 2)
    assert_verifies(any_log)


def assert_stopped(*processes):
    for process in processes:
        assert process.process.wait(30) == 1
        assert "was deleted or" in process.output


@pytest.mark.parametrize("is_replaced", [False, True])
def test_processes_stop_when_sqlite_file_is_deleted_or_replaced(run_playhead, tmp_path, is_replaced):
    leader, standby = run_playhead(), run_playhead()
    run_cli("copy", leader.log, tmp_path / "backup.db")
    if is_replaced:
        os.replace(tmp_path / "backup.db", leader.log)
    else:
        os.unlink(leader.log)
        successor = run_playhead()
        assert 200 not in (leader.get_http_status(), standby.get_http_status())
        send_records(successor.log, *build_nodes("n", 1))
        wait_for_nodes(successor.log, "n", 1)
        assert_verifies(successor.log)
    assert_stopped(leader, standby)


def test_client_send_to_deleted_file_fails(tmp_path):
    with Client(tmp_path / "log.db") as client:
        (tmp_path / "log.db").unlink()
        with pytest.raises(PlayheadError, match="was deleted or replaced"):
            client.send(NodeAdded(node="n1", capacity={"cpu": 1}))


def test_processes_stop_when_log_topic_is_recreated(kafka_log, run_playhead, tmp_path):
    leader, standby = run_playhead(log=kafka_log), run_playhead(log=kafka_log)
    delete_topics(kafka_log, "")
    open_log(kafka_log, create=True).close()
    assert_stopped(leader, standby)
    assert "a lease record shows" in read_verify_errors(kafka_log)
    assert "lost acknowledged records" in run_cli("copy", kafka_log, tmp_path / "copy.db", status=1).output
    assert "lost acknowledged records" in run_playhead(log=kafka_log).output
    assert read_verify_errors(kafka_log).startswith("event ")


@pytest.mark.parametrize("evidence", ["Memory", "Lease", "Snapshot"])
def test_rolled_back_sqlite_log_is_reported_once(run_playhead, tmp_path, evidence):
    leader = run_playhead()
    location, version = leader.log, leader.read_state().version
    send_records(location, *build_nodes("n", 20))
    wait_for_nodes(location, "n", 20)
    if evidence == "Memory":
        remove_watermarks(location)
    else:
        leader.stop_process()
    if evidence == "Snapshot":
        with open_log(location) as log:
            save_snapshot(log, rebuild_state(log))
        run_sql(location, "DELETE FROM lease")
    run_sql(location, f"DELETE FROM stored_events WHERE rowid > {version}")
    if evidence != "Memory":
        assert "lost acknowledged records" in read_verify_errors(location)
        assert "lost acknowledged records" in run_cli("copy", location, tmp_path / "a.db", status=1).output
        leader = run_playhead()
    wait_for_nodes(location, "n", 20)
    assert "lost acknowledged records" in leader.output
    leader.stop_process()
    run_playhead()
    losses = run_cli_json("events", "--log", location, "--type", "LogRecordsLost")
    assert [loss["evidence"] for loss in losses] == [evidence]
    assert "lost acknowledged records" in read_verify_errors(location)
    run_cli("copy", location, tmp_path / "b.db")


def test_broker_that_loses_last_records_is_reported(kafka_processes, run_playhead, tmp_path):
    brokers = kafka_processes()
    location, data, backup = brokers.generate_log_location(), brokers.directory / "data-0", tmp_path / "data"
    leader = run_playhead(log=location)
    # Copy an idle broker: a copy made during a commit can restore a transaction that never ends.
    send_records(location, *build_nodes("kept", 1))
    wait_for_nodes(location, "kept", 1)
    time.sleep(2)
    brokers.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, brokers.pids[0], os.WSTOPPED)
    shutil.copytree(data, backup, ignore=shutil.ignore_patterns("*index"))
    brokers.send_signal(signal.SIGCONT)
    send_records(location, *build_nodes("lost", 5))
    wait_for_nodes(location, "lost", 5)
    brokers.kill_broker()
    shutil.rmtree(data)
    shutil.move(backup, data)
    brokers.restart_broker()
    send_records(location, *build_nodes("new", 2))
    wait_until(lambda: count_nodes(location, "new") == 2)
    assert count_nodes(location, "lost") == 0
    assert "lost acknowledged records" in leader.output
    assert "a running process shows" in read_verify_errors(location)
