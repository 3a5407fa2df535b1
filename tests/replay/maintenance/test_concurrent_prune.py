"""A prune while other processes lead, stand by or read."""

import signal
import time
from contextlib import nullcontext

from playhead.aggregates.checkpoint import compute_state_digest
from playhead.aggregates.cluster import Cluster
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import apply_commit, rebuild_state
from playhead.replay.maintenance import prune
from tests.support.process import wait_until
from tests.support.producers import build_node_added, build_pod_submitted, drain_inbox, run_cli


def test_slow_checkpoint_is_not_fenced_by_leader(tmp_path, run_playhead, monkeypatch):
    with open_log(location := str(tmp_path / "log.db"), create=True) as log:
        log.inbox.send_records([build_node_added(cpu=100)])
        leader = run_playhead(log=location)
        # Once the leader has the writer epoch, it will not fence the prune.
        wait_until(lambda: leader.read_state().nodes)
        submitted_pods, build_checkpoint_commit = [], prune.build_checkpoint_commit

        def build_checkpoint_slowly(cluster):
            submitted_pods.append(f"p{len(submitted_pods)}")
            log.inbox.send_records([build_pod_submitted(submitted_pods[-1])])
            time.sleep(2)  # as for a large cluster; longer than the lease duration
            return build_checkpoint_commit(cluster)

        monkeypatch.setattr(prune, "build_checkpoint_commit", build_checkpoint_slowly)
        assert prune.prune_log(log, lambda checkpoint: True).dropped_events
    assert list(wait_until(lambda: leader.read_state().pods)) == submitted_pods == ["p0"]
    run_cli("verify", "--log", location)


def test_read_resumes_at_checkpoint_after_concurrent_prune(any_log, monkeypatch):
    with open_log(any_log, create=True) as log:
        log.inbox.send_records([build_node_added(cpu=100), *(build_pod_submitted(f"p{n}") for n in range(4))])
        drain_inbox(any_log, batch=1)
        monkeypatch.setattr("playhead.eventlog.subscription._MAX_PAGE_SIZE", 1)
        if "://" in any_log:  # one record a fetch, and then the checkpoint within the same read
            partition, scan = log.recorder._partition, log.recorder._partition.scan_records

            def scan_single_records(offset, end, page_size):
                yield from scan(offset, offset + 1, page_size)
                yield from scan(max(offset + 1, partition.read_start_offset()), end, page_size)

            monkeypatch.setattr(partition, "scan_records", scan_single_records)
        run_cli("prune", "--log", any_log, "--keep", "9999w")
        cluster, commits = Cluster.create_empty(), log.read_commits()
        apply_commit(cluster, next(commits), log)
        run_cli("prune", "--log", any_log, "--keep", "0")
        for commit in commits:
            apply_commit(cluster, commit, log)
        assert len(cluster.pods) == 4
        assert compute_state_digest(cluster) == compute_state_digest(rebuild_state(log))


def test_suspended_leader_rereads_log_after_inbox_is_pruned(kafka_log, run_playhead, monkeypatch):
    # Without the lease, the leader detects the prune only through the inbox.
    monkeypatch.setattr(prune, "hold_lease", lambda *_: nullcontext())
    leader = run_playhead(log=kafka_log)
    wait_until(lambda: leader.read_state().source)  # its term has begun
    with open_log(kafka_log) as log:
        leader.process.send_signal(signal.SIGSTOP)
        time.sleep(0.3)  # lets its long poll return empty; the result is the same if it does not
        log.inbox.send_records([build_node_added(), build_pod_submitted("before")])
        drain_inbox(kafka_log)
        run_cli("prune", "--log", kafka_log, "--keep", "0")
        leader.process.send_signal(signal.SIGCONT)
        log.inbox.send_records([build_pod_submitted("after")])
    wait_until(lambda: leader.process.poll() is not None or "after" in leader.read_state().pods)
    assert list(leader.read_state().pods) == ["before", "after"]
