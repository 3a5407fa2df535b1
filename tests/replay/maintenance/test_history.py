"""Snapshots, verify, copy and prune, on both stores."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from playhead.aggregates.checkpoint import compute_state_digest
from playhead.aggregates.cluster import Cluster
from playhead.client import Client
from playhead.common.errors import BadInput, PlayheadError
from playhead.eventlog import checkpoints, snapshots
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state, rebuild_state_at
from playhead.events import pods
from playhead.events.cluster import RecordRefused
from playhead.events.codec import decode_record
from playhead.replay.maintenance.prune import prune_log
from playhead.scheduling.journal import Journal
from playhead.service.scheduler.snapshots import Snapshotter
from tests.support.process import read_events, read_state, wait_until
from tests.support.producers import (
    build_node_added,
    build_pod_submitted,
    build_record,
    drain_inbox,
    run_cli,
    run_cli_json,
    send_records,
    write_lines,
)
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


@pytest.fixture(autouse=True)
def small_checkpoint_parts(monkeypatch):
    monkeypatch.setattr(checkpoints, "PART_CHARACTERS", 700)


def schedule_pods(location, *names):
    send_records(location, *(build_pod_submitted(name, app="a", queue="root.q") for name in names))
    drain_inbox(location)


def take_snapshot(location):
    with open_log(str(location)) as log:
        return snapshots.save_snapshot(log, rebuild_state(log))


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def write_history(location):
    send_records(location, build_node_added(cpu=100))
    schedule_pods(location, "p1", "p2")
    take_snapshot(location)
    schedule_pods(location, "p3")
    take_snapshot(location)
    schedule_pods(location, "p4")
    return location


@pytest.fixture
def path(tmp_path):
    return write_history(tmp_path / "source.db")


def get_first_replayed_version(location):
    """Return the first version that a restart reads, after checking its state against a full replay."""
    with open_log(str(location)) as log:
        replayed_commits = []
        assert compute_state_digest(rebuild_state(log, replayed_commits.append)) == compute_state_digest(
            rebuild_state(log, snapshots=False)
        )
        return replayed_commits[0].originator_version


def test_restart_uses_latest_valid_snapshot(any_log):
    assert get_first_replayed_version(write_history(any_log)) == 5
    assert run_cli_json("verify", "--log", any_log)["snapshots"] == 2
    with open_log(str(any_log)) as log:
        latest_header = log.snapshots.list_headers()[-1]
        log.snapshots.write_snapshot(latest_header, log.snapshots.read_state(latest_header)[:-9])
    assert get_first_replayed_version(any_log) == 3
    assert "snapshot at record 4" in run_cli("verify", "--log", any_log, status=1).stdout


def test_damaged_and_outdated_snapshots_are_skipped(path, monkeypatch):
    run_sql(path, "UPDATE snapshots SET header = 'x' WHERE version = 4")
    assert get_first_replayed_version(path) == 3
    monkeypatch.setattr(snapshots, "SNAPSHOT_FORMAT", snapshots.SNAPSHOT_FORMAT + 1)
    assert get_first_replayed_version(path) == 1
    result = run_cli_json("verify", "--log", path, status=1)
    assert (result["outdated_snapshots"], len(result["faults"])) == (1, 1)


def test_snapshot_of_other_log_is_skipped(path, tmp_path):
    for name in "xyz":
        schedule_pods(other := tmp_path / "other.db", name)
    with open_log(str(path)) as source, open_log(str(other)) as log:
        header = source.snapshots.list_headers()[0]
        log.snapshots.write_snapshot(header, source.snapshots.read_state(header))
    assert get_first_replayed_version(other) == 1


def test_kafka_snapshot_index_spans_pages_and_survives_partial_write(kafka_log, monkeypatch):
    monkeypatch.setattr("playhead.eventlog.kafka.snapshots.PAGE_ENTRIES", 1)
    monkeypatch.setattr("playhead.eventlog.kafka.snapshots.CHUNK_BYTES", 100)
    with open_log(write_history(kafka_log)) as log:
        log.snapshots._send_records([(b"torn", b"chunk")] * 7)
        assert [header.version for header in log.snapshots.list_headers()] == [2, 4]
        assert snapshots.load_latest_snapshot(log).version == 4
        monkeypatch.setattr(
            "playhead.eventlog.kafka.snapshots.read_topic_ids", lambda *_: ["recreated", "same"]
        )
        assert log.snapshots.list_headers() == []


def test_rebuild_state_at_matches_replay_at_every_event_and_time(tmp_path):
    harness = SchedulerHarness(make_node("n", cpu=2))
    for name in "abc":
        harness.advance_time(10)
        harness.apply_observations(make_pod(name, cpu=1))
    with open_log(str(tmp_path / "log.db"), create=True) as log:
        cluster, by_event, by_time = Cluster.create_empty(), {}, {}
        for commit in map(decode_record, harness.records):
            log.append_commits([commit])
            cluster.now, cluster.epoch, cluster.version = commit.timestamp, 1, commit.originator_version
            for event in commit.events:
                cluster.apply_event(event)
                by_event[cluster.position] = by_time[cluster.now] = compute_state_digest(cluster)
            if cluster.version % 2:
                snapshots.save_snapshot(log, cluster)
        assert {
            event: compute_state_digest(rebuild_state_at(log, event=event)) for event in by_event
        } == by_event
        for offset in (0, 1):
            assert {
                time: compute_state_digest(rebuild_state_at(log, time=time + offset)) for time in by_time
            } == by_time
        with pytest.raises(BadInput, match="is not in"):
            rebuild_state_at(log, event=cluster.position + 1)
        with pytest.raises(BadInput, match="begins later"):
            rebuild_state_at(log, time=min(by_time) - 1)


def test_simulation_takes_periodic_snapshots(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MIN_INTERVAL_EVENTS", 200)
    jobs = (build_pod_submitted(f"p{n}", at=n, runs_for=3) for n in range(30))
    run_cli(
        "simulate", write_lines(tmp_path / "in.jsonl", build_node_added(), *jobs), "--log", tmp_path / "s.db"
    )
    assert run_cli_json("verify", "--log", tmp_path / "s.db")["snapshots"] >= 3


def test_due_snapshot_is_taken_by_child_process(tmp_path):
    send_records(location := str(tmp_path / "log.db"), build_node_added())
    drain_inbox(location)
    snapshotter = Snapshotter(location)
    snapshotter.start_if_due(read_state(location))
    assert snapshotter._child is None
    append_events(location, *[RecordRefused(0, "", "")] * snapshots.MIN_INTERVAL_EVENTS)
    snapshotter.start_if_due(cluster := read_state(location))
    with open_log(location) as log:
        assert [header.position for header in wait_until(log.snapshots.list_headers)] == [cluster.position]
    asyncio.run(snapshotter.close())


def append_events(location, *events):
    with open_log(str(location)) as log:
        journal = Journal(rebuild_state(log))
        for event in events:
            journal.record_event(event)
        log.append_commits(journal.build_commit())


def test_verify_reports_overcommitted_node(tmp_path):
    send_records(path := tmp_path / "log.db", build_node_added(cpu=1))
    schedule_pods(path, "p1", "p2")
    append_events(path, pods.PodAllocated("p2", "n1"))
    assert "pod p2 does not fit node n1" in run_cli("verify", "--log", path, status=1).stdout


def test_invalid_checkpoint_fails_verify_and_prune(path):
    with open_log(str(path)) as log:
        cluster = rebuild_state(log)
        cluster.inbox_position += 1
        snapshots.save_snapshot(log, cluster)
        log.append_commits(checkpoints.build_checkpoint_commit(cluster))
    errors = run_cli_json("verify", "--log", path, status=1)["faults"]
    assert len(errors) == 2 and all("differs" in error for error in errors)
    assert "nothing was dropped" in run_cli("prune", "--log", path, "--keep", "0", status=1).output


def test_pruned_log_works_with_every_command(any_log, tmp_path):
    before = run_cli_json("get", "pods", "--log", write_history(any_log))
    with Client(any_log) as stale_client:
        stale_client.pods()
        schedule_pods(any_log, "p5")
        send_records(any_log, build_pod_submitted("unread"))
        pruned = run_cli_json("prune", "--log", any_log, "--keep", "0")
        assert len(stale_client.pods()) == 5
    assert pruned["dropped_events"] == pruned["first_event"] - 1 > 0
    assert run_cli_json("get", "pods", "--log", any_log)[:4] == before
    with open_log(str(any_log)) as log:
        assert (len(log.inbox.read_position_range()), log.snapshots.list_headers()) == (1, [])
        with pytest.raises(BadInput, match="pruned"):
            rebuild_state_at(log, event=pruned["first_event"])
        assert len(rebuild_state_at(log, event=rebuild_state(log).position).pods) == 5
    send_records(any_log, build_record("PodFinished", pod="p1"))
    drain_inbox(any_log)
    assert [event.pod for event in read_events(any_log, pods.PodSubmitted)] == ["unread"]
    assert [event["pod"] for event in run_cli_json("events", "--log", any_log, "--queue", "root.q")] == ["p1"]
    assert "pruned" in run_cli("events", "--log", any_log, "--from", 3, status=1).output
    run_cli("copy", any_log, tmp_path / "copy.db")
    assert (
        run_cli_json("verify", "--log", tmp_path / "copy.db")["digest"]
        == run_cli_json("replay", "--log", any_log)["digest"]
    )


def test_prune_cuts_only_at_eligible_checkpoint(path):
    first = run_cli_json("prune", "--log", path, "--keep", "9999w")
    assert first["dropped_events"] == 0
    schedule_pods(path, "p5")
    assert run_cli_json("prune", "--log", path, "--before", first["checkpoint"] - 1)["dropped_events"] == 0
    assert (
        run_cli_json("prune", "--log", path, "--before", first["checkpoint"])["first_event"]
        == first["checkpoint"]
    )
    assert run_cli_json("verify", "--log", path)["checkpoints"] == 2
    for options in ((), ("--keep", "30"), ("--before", "soon")):
        run_cli("prune", "--log", path, *options, status=2)


def test_repeatedly_fenced_prune_drops_nothing(path, monkeypatch):
    with open_log(str(path)) as log, open_log(str(path)) as other_writer:
        acquire_writer_epoch = log.acquire_writer_epoch
        monkeypatch.setattr(
            log, "acquire_writer_epoch", lambda: (acquire_writer_epoch(), other_writer.acquire_writer_epoch())
        )
        with pytest.raises(PlayheadError, match="nothing was dropped"):
            prune_log(log, lambda checkpoint: True)
        assert log.read_first_version() == 1


@pytest.mark.parametrize("missing_version", [1, 5])
def test_gap_in_log_fails_every_command(path, missing_version):
    run_sql(path, f"DELETE FROM stored_events WHERE rowid = {missing_version}")
    for command in (["get", "pods"], ["events"], ["replay"], ["verify"], ["prune", "--keep", "0"]):
        assert "gap" in run_cli(*command, "--log", path, status=1).output
    assert "gap" in run_cli("copy", path, path.with_name("copy.db"), status=1).output


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("is_export", [False, True])
def test_copy_applies_each_inbox_record_exactly_once(any_log, tmp_path, run_playhead, is_export, pruned):
    source, target = (any_log, tmp_path / "other.db")[:: 1 if is_export else -1]
    write_history(source)
    if pruned:
        run_cli("prune", "--log", source, "--keep", "0")
    assert run_cli_json("copy", source, target)["snapshots"] == (0 if pruned else 2)
    schedule_pods(source, "read")
    send_records(source, build_pod_submitted("unread"), b"nonsense")
    assert run_cli_json("copy", source, target)["inbox_records"] == 3
    assert not any(run_cli_json("copy", source, target).values())
    send_records(target, build_pod_submitted("later"))
    leader = run_playhead(log=target)
    wait_until(lambda: "later" in leader.read_state().pods)
    assert list(leader.read_state().pods) == ["p1", "p2", "p3", "p4", "read", "unread", "later"]
    assert len(leader.list_events(RecordRefused)) == 1
    run_cli("verify", "--log", target)


def test_copy_rejects_diverged_target(path, tmp_path):
    schedule_pods(other := tmp_path / "other.db", "x")
    run_cli("copy", path, modified_copy := tmp_path / "sent-to.db")
    send_records(modified_copy, build_pod_submitted("only here"))
    schedule_pods(path, "p5")
    for target in (other, modified_copy):
        before = read_events(target)
        assert "has diverged" in run_cli("copy", path, target, status=1).output
        assert read_events(target) == before


def test_leader_resumes_after_prune(any_log, run_playhead):
    leader = run_playhead(log=write_history(any_log))
    assert run_cli_json("prune", "--log", any_log, "--keep", "0")["dropped_events"]
    send_records(any_log, build_pod_submitted("after"))
    wait_until(lambda: "after" in leader.read_state().pods)
    assert len(leader.read_state().pods) == 5
    run_cli("verify", "--log", any_log)
