"""Several processes on one log, under load, while processes, brokers, the API server and the disk fail."""

import json
import os
import resource
import signal
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, nullcontext, suppress

import pytest
import urllib3
from kafka import KafkaAdminClient

from playhead.aggregates.pod_state import BOUND
from playhead.eventlog.factory import open_log
from playhead.eventlog.log import LogUnavailable
from playhead.events.cluster import TermStarted
from playhead.events.pods import PodAllocated, PodBound, PodFinished, PodSubmitted
from tests.support.kube import build_pod_object
from tests.support.process import read_events, read_state, wait_until

NODES, CPUS = 4, 10


def get_readiness(playhead):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", f"http://127.0.0.1:{playhead.port}/readyz", retries=False).data.decode()


def is_leader(playhead):
    return get_readiness(playhead) == "ok: leader\n"


def is_standby(playhead):
    return get_readiness(playhead) == "ok: standby\n"


@contextmanager
def repeat_in_background(step):
    stop, errors = threading.Event(), []

    def repeat_step():
        try:
            while not stop.wait(0.03):
                step()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=repeat_step)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not errors


class Churn:
    """Keeps the nodes full and a few pods pending, so that each binding needs newly freed capacity."""

    def __init__(self, kube):
        self.kube, self.created_count, self.deleted_uids = kube, 0, set()
        for i in range(NODES):
            kube.add_node(f"n{i}", cpu=CPUS)

    def replace_pods(self):
        with suppress(urllib3.exceptions.HTTPError):
            listed = self.kube.send_api_request("GET", "/api/v1/pods")
            if listed.status != 200:
                return
            pods = json.loads(listed.data)["items"]
            bound = [pod for pod in pods if pod["spec"].get("nodeName")]
            assert max(Counter(pod["spec"]["nodeName"] for pod in bound).values(), default=0) <= CPUS
            for _ in range(NODES * CPUS + 10 - len(pods)):
                self.created_count += 1
                self.kube.send_api_request(
                    "POST", "/api/v1/namespaces/default/pods", build_pod_object(f"p{self.created_count:05}")
                )
            for pod in bound[: 2 if len(bound) > CPUS else 0]:
                self.deleted_uids.add(pod["metadata"]["uid"])
                path = f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}?gracePeriodSeconds=0"
                self.kube.send_api_request("DELETE", path)

    def wait_for_progress(self):
        """Wait until more pods are deleted than the cluster holds, which proves that new ones were bound."""
        target_count = len(self.deleted_uids) + NODES * CPUS + 1
        wait_until(lambda: len(self.deleted_uids) >= target_count)

    def check_log(self, log):
        def is_consistent():
            actual = {pod["metadata"]["uid"]: pod["spec"].get("nodeName") for pod in self.kube.list_pods()}
            logged = {p.id: p.node if p.state is BOUND else None for p in read_state(log).pods.values()}
            full = {f"n{i}": CPUS for i in range(NODES)}
            return actual == logged and Counter(filter(None, actual.values())) == full

        wait_until(is_consistent)
        for kind in (PodSubmitted, PodAllocated, PodBound, PodFinished):
            assert max(Counter(event.pod for event in read_events(log, kind)).values()) == 1
        assert {event.pod for event in read_events(log, PodFinished)} <= self.deleted_uids


@contextmanager
def acquire_write_lock(path):
    """Hold SQLite's write lock, so that a process cannot be suspended with it and block all writers."""
    with closing(sqlite3.connect(path, 30, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def prevent_wal_reset(path):
    """Hold a read transaction, so that SQLite must grow its WAL instead of reusing it from the start."""
    with closing(sqlite3.connect(path, 30, isolation_level=None)) as database:
        database.execute("BEGIN")
        database.execute("SELECT count(*) FROM sqlite_master").fetchall()
        yield


def test_standby_takes_over_from_stopped_suspended_and_killed_leader(kube, any_log, run_playhead):
    churn = Churn(kube)
    first, *rest = (run_playhead(kube, log=any_log) for _ in range(3))
    wait_until(lambda: is_leader(first) and all(map(is_standby, rest)))
    with repeat_in_background(churn.replace_pods):
        churn.wait_for_progress()
        acknowledged = read_events(any_log)
        assert first.stop_process() == 0
        leader = wait_until(lambda: next(filter(is_leader, rest), None))
        (standby,) = set(rest) - {leader}
        churn.wait_for_progress()

        with nullcontext() if "://" in any_log else acquire_write_lock(any_log):
            leader.process.send_signal(signal.SIGSTOP)
            os.waitpid(leader.process.pid, os.WUNTRACED)
        wait_until(lambda: is_leader(standby))
        churn.wait_for_progress()
        leader.process.send_signal(signal.SIGCONT)
        wait_until(lambda: is_standby(leader) and is_leader(standby))

        standby.kill_process()
        wait_until(lambda: is_leader(leader))
        churn.wait_for_progress()
    churn.check_log(any_log)
    assert read_events(any_log)[: len(acknowledged)] == acknowledged
    assert len(read_events(any_log, TermStarted)) == 4


def test_idle_leader_detects_lost_leadership(run_playhead):
    old, new = run_playhead(), run_playhead()
    with acquire_write_lock(old.log):
        old.process.send_signal(signal.SIGSTOP)
        os.waitpid(old.process.pid, os.WUNTRACED)
    wait_until(lambda: is_leader(new))
    old.process.send_signal(signal.SIGCONT)
    wait_until(lambda: is_standby(old))
    assert "has taken over" in old.output
    assert len(new.list_events(TermStarted)) == 2


def test_lagging_standby_does_not_finish_unobserved_pods(kube, proxy, run_playhead):
    kube.add_node("n1")
    leader, standby = run_playhead(kube), run_playhead(proxy)
    proxy.faults["/api/v1/pods"] = "block"
    proxy.cut_watches()
    proxy.restore_watches(expired=False)
    kube.add_pod("unseen")
    wait_until(lambda: leader.list_events(PodBound))
    leader.kill_process()
    wait_until(lambda: "waiting for the watches" in standby.output or "listing the cluster" in standby.output)
    proxy.faults.clear()
    wait_until(lambda: is_leader(standby))
    assert standby.list_events(PodFinished) == []


def test_scheduling_resumes_after_full_disk_and_api_server_restart(kube, run_playhead):
    churn = Churn(kube)
    playhead = run_playhead(kube)
    with prevent_wal_reset(playhead.log), repeat_in_background(churn.replace_pods):
        churn.wait_for_progress()
        limits = resource.prlimit(playhead.process.pid, resource.RLIMIT_FSIZE)
        max_file_size = os.path.getsize(f"{playhead.log}-wal") + 20_000
        resource.prlimit(playhead.process.pid, resource.RLIMIT_FSIZE, (max_file_size, limits[1]))
        wait_until(lambda: "disk" in playhead.output and playhead.get_http_status() == 503)
        acknowledged = playhead.list_events()
        resource.prlimit(playhead.process.pid, resource.RLIMIT_FSIZE, limits)
        churn.wait_for_progress()
        kube.restart_apiserver()
        churn.wait_for_progress()
    churn.check_log(playhead.log)
    assert playhead.list_events()[: len(acknowledged)] == acknowledged


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_broker_restarts_cause_no_lost_or_duplicate_events(kafka_processes, run_playhead):
    brokers = kafka_processes(3)
    location = brokers.generate_log_location()
    topic = location.rpartition("/")[2]
    with closing(KafkaAdminClient(bootstrap_servers=brokers.address)) as admin:
        keep = {"retention.ms": "-1", "min.insync.replicas": "2", "max.message.bytes": "8100000"}
        admin.create_topics({topic: {"assignments": {0: [2, 1, 0]}, "configs": keep}})
        admin.wait_for_topics([topic])
    processes = [run_playhead(log=location) for _ in range(2)]
    sent = []

    def send_events(*events):
        numbered = [event | {"producer": "load", "seq": seq} for seq, event in events]
        while True:
            with suppress(LogUnavailable):
                return log.inbox.send_records([json.dumps(event).encode() for event in numbered])
            time.sleep(0.1)

    def submit_and_finish_pod():
        name, seq = f"p{len(sent)}", 2 * len(sent) + 2
        submitted = {"type": "PodSubmitted", "pod": name, "app": "etl", "requests": {"cpu": "1"}}
        send_events((seq, submitted), (seq + 1, {"type": "PodFinished", "pod": name}))
        sent.append(name)

    def wait_for_finished_pods(target_count):
        def has_reached_target():
            with suppress(LogUnavailable):
                return len(read_events(location, PodFinished)) >= target_count

        wait_until(has_reached_target, interval=0.3)

    def wait_for_progress():
        wait_for_finished_pods(len(sent) + 5)

    with open_log(location) as log:
        send_events((1, {"type": "NodeAdded", "node": "n1", "capacity": {"cpu": "4"}}))
        with repeat_in_background(submit_and_finish_pod):
            wait_for_progress()
            brokers.kill_broker(2)  # the leader of the log's partition
            wait_for_progress()
            brokers.kill_broker(1)
            for broker in range(3):
                brokers.restart_broker(broker)
            wait_for_progress()
    wait_for_finished_pods(len(sent))
    for kind in (PodSubmitted, PodFinished):
        assert [event.pod for event in read_events(location, kind)] == sent
    wait_until(lambda: any(map(is_leader, processes)) and any(map(is_standby, processes)))
