"""/api/v1, and the commands that query it."""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from openapi_spec_validator import validate

from benchmarks import workloads
from playhead.aggregates.application import Pod
from playhead.aggregates.cluster import Cluster
from playhead.common.errors import CorruptHistory
from playhead.eventlog.commit_subscription import CommitSubscription
from playhead.eventlog.factory import open_log
from playhead.eventlog.log import LogUnavailable
from playhead.events.base import SECOND
from playhead.events.cluster import Settings
from playhead.inputs.observations import PodEnded, SettingsObserved
from playhead.projections import views
from playhead.projections.pagination import Paginator
from playhead.replay.log_position import LogPosition
from playhead.scheduling.scheduler import Scheduler
from playhead.service.child_process import ChildProcess
from playhead.service.query import follower, state_cache
from playhead.service.query import worker as query_worker
from tests.support.process import wait_until
from tests.support.producers import build_node_added, build_pod_submitted, build_record, drain_inbox, run_cli
from tests.support.queries import QueryServer
from tests.support.scheduler_harness import START

NAMED_KINDS = ("apps", "pods", "nodes", "queues")


@pytest.fixture(scope="module")
def demo_server(tmp_path_factory):
    log = tmp_path_factory.mktemp("api") / "demo.db"
    run_cli("demo", "--log", log)
    with QueryServer(log) as served:
        yield served


@pytest.fixture
def live_server(tmp_path, serve_log):
    def append_records(*records):
        with open_log(location, create=True) as log:
            log.inbox.send_records(records)
        drain_inbox(location)

    location = str(tmp_path / "log.db")
    append_records(
        build_node_added(cpu=100), *(build_pod_submitted(f"p{index}", app="etl") for index in range(6))
    )
    served = serve_log(location)
    served.append_records = append_records
    return served


@pytest.mark.parametrize(
    "command",
    [
        *(f"get {kind}{options}" for kind in NAMED_KINDS for options in ("", " -o json", " --at 60")),
        "get reservations --at 60",
        "get reservations etl-5 --at 60 -o json",
        "get pods --state pending",
        "get pods --app ring --at 1sago",
        "get apps --node cpu-1",
        "why finetune",
        "why app/ring -o json --at 150",
        "usage --by app -o json",
        "usage --from 60 --to now -o csv",
        "events",
        "events -o json --app ring",
        "events -o jsonl --type podallocated,nodeadded --from 3 --at 90",
        "events --follow --to 20",
        "events --from 5mago --to now",
    ],
)
def test_command_output_is_same_from_server_and_log(demo_server, command):
    direct = run_cli(*command.split(), "--log", demo_server.log)
    remote = run_cli(*command.split(), "--server", demo_server.url)
    assert len(direct.stdout) > 80
    assert (remote.stdout, remote.stderr) == (direct.stdout, direct.stderr)


def test_command_reports_server_errors(demo_server):
    assert "finetune" in run_cli("why", "finetun", "--server", demo_server.url, status=1).stderr
    assert (
        "is not in" in run_cli("get", "pods", "--at", "99999", "--server", demo_server.url, status=1).stderr
    )
    assert "not both" in run_cli("get", "pods", "--log", "x", "--server", demo_server.url, status=2).stderr
    assert "hunter2" not in run_cli("usage", "--server", "http://me:hunter2@localhost", status=1).stderr


@pytest.mark.parametrize("kind", NAMED_KINDS)
def test_pages_concatenate_to_full_list_and_rows_resolve_by_name(demo_server, kind):
    full_page, rows, cursor = demo_server.get_json(f"/api/v1/{kind}"), [], ""
    while cursor is not None:
        page = demo_server.get_json(f"/api/v1/{kind}", limit=2, cursor=cursor)
        rows, cursor = rows + page["items"], page["next"]
    assert rows == full_page["items"] and len(rows) > 2
    assert full_page["event"] == demo_server.get_json("/api/v1/log")["last"]["event"]
    for row in rows:
        assert demo_server.get_json(f"/api/v1/{kind}/{row.get('id') or row['name']}")["item"] == row
    assert demo_server.get_response(f"/api/v1/{kind}/nothing").status == 404


def count_pod_objects():
    gc.collect()
    return sum(type(item) is Pod for item in gc.get_objects())


def test_pod_index_and_counts_match_state_after_every_commit():
    scheduler, cluster = Scheduler(Cluster.create_empty()), Cluster.create_empty()
    pages = Paginator(cluster)
    commits = scheduler.start_term(START, "test", "producers")
    commits += scheduler.run_cycle(
        START, [SettingsObserved(Settings(retention=100, retained=3)), *workloads.build_nodes(1)]
    )
    for index in range(60):  # they end out of order, and some in the commit that submits them
        ended = [
            PodEnded(f"pod-{k:07}", "Succeeded") for k in range(3 * index + 3) if k // 3 + k % 7 == index
        ]
        commits += scheduler.run_cycle(
            START + 40 * index * SECOND, [*workloads.build_pods(3, first=3 * index), *ended]
        )
    initial_pod_count = count_pod_objects()
    for commit in commits:
        commit.mutate(cluster)
        pages.sync_pods()
        rows = list(views.list_pods(cluster))
        assert pages.get_page("pods", views.NO_FILTER, "", 1000).items == rows
        for name in ("pod-0000000", "pod-0000100", *(f"{row.namespace}/{row.name}" for row in rows[-2:])):
            assert pages.get_by_name("pods", name).items == list(
                views.list_pods(cluster, views.RowFilter(name))
            )
        assert next(views.list_queues(cluster)).running == sum(
            bool(pod.node) for pod in cluster.pods.values()
        )
    assert 0 < len(rows) < 100  # the rest were purged
    assert count_pod_objects() - initial_pod_count < 100  # the paginator has released most of the 180


def test_pagination_skips_no_row_while_pods_change(live_server):
    first = live_server.get_json("/api/v1/pods", state="allocated", limit=3)
    live_server.append_records(
        build_record("PodFinished", pod="p0"),
        build_record("PodFinished", pod="p1"),
        build_pod_submitted("p6"),
    )
    wait_until(lambda: live_server.get_response("/api/v1/pods/p6").status == 200)
    rest = live_server.get_json("/api/v1/pods", state="allocated", cursor=first["next"])
    assert [row["name"] for row in first["items"] + rest["items"]] == [f"p{index}" for index in range(7)]
    assert live_server.get_json("/api/v1/pods", state="allocated", limit=3, at=first["event"]) == first


def test_event_stream_resumes_and_delivers_new_events(live_server):
    def read_submissions(**headers):
        url = f"{live_server.url}/api/v1/events?type=PodSubmitted"
        with urllib3.request("GET", url, headers=headers, preload_content=False, timeout=30) as response:
            data = b""
            while chunk := response.read1():
                *lines, data = (data + chunk).split(b"\n")
                yield from (json.loads(line[6:]) for line in lines if line.startswith(b"data: "))

    first = next(read_submissions())
    resumed = read_submissions(**{"Last-Event-ID": str(first["number"])})
    assert [next(resumed)["pod"] for _ in range(5)] == ["p1", "p2", "p3", "p4", "p5"]
    live_server.append_records(build_pod_submitted("late"))
    assert next(resumed)["pod"] == "late"
    resumed.close()
    wait_until(lambda: not any(thread.name.startswith("events") for thread in threading.enumerate()))


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("pods?limit=0", "limit"),
        ("pods?limit=many", "limit"),
        ("pods?limit=1&limit=2", "once"),
        ("pods?cursor=x", "cursor"),
        ("pods?state=asleep", "Pending"),
        ("nodes?app=etl", "'app'"),
        ("apps?at=teatime", "at:"),
        ("apps?at=999999", "is not in"),
        ("why/ring?at=9999-12-31T23:59-12:00", "9999"),
        ("usage?by=colour", "by"),
        ("events?type=PodAlocated", "PodAllocated"),
        ("events?after=-1", "after"),
    ],
)
def test_invalid_parameter_is_named_in_error(demo_server, query, cause):
    response = demo_server.get_response(f"/api/v1/{query}")
    assert response.status == 400 and cause in response.json()["error"]


def test_slow_query_times_out_without_blocking_list_requests(live_server, monkeypatch):
    def start_child(*arguments, **options):
        children.append(ChildProcess(*arguments, **options))
        return children[-1]

    children = []
    monkeypatch.setattr(query_worker, "ChildProcess", start_child)
    assert live_server.get_json("/api/v1/usage")["by"] == "queue"
    os.kill(children[0].pid, signal.SIGSTOP)
    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(query_worker, "QUERY_TIMEOUT_SECONDS", 1)
        slow = pool.submit(live_server.get_response, "/api/v1/usage")
        assert len(live_server.get_json("/api/v1/pods")["items"]) == 6
        assert slow.result().status == 503 and "timed out" in slow.result().json()["error"]
    wait_until(lambda: children[0].exit_status == -signal.SIGKILL)
    assert live_server.get_json("/api/v1/usage")["by"] == "queue"


def test_dropped_states_are_collected(demo_server, monkeypatch):
    monkeypatch.setattr(state_cache, "_GC_INTERVAL_CPU_SECONDS", 0)
    states = state_cache.StateCache()
    with open_log(demo_server.log) as log:
        app = weakref.ref(
            next(app for app in states.get_state(log, LogPosition(event=100)).apps.values() if app.pods)
        )
        with states.collect_garbage_afterwards():
            for event in range(10):
                states.get_state(log, LogPosition(event=101 + event))
    assert app() is None


def test_queries_use_last_state_while_log_is_unavailable(live_server, monkeypatch):
    def raise_unavailable(*_):
        raise LogUnavailable("unreachable")

    before = live_server.get_json("/api/v1/pods")
    with monkeypatch.context() as patch:
        patch.setattr(CommitSubscription, "poll_commits", raise_unavailable)
        patch.setattr(follower, "open_log", raise_unavailable)
        wait_until(lambda: live_server.get_response("/readyz").status == 503)
        assert live_server.get_json("/api/v1/pods") == before
    live_server.append_records(build_pod_submitted("late"))
    wait_until(lambda: live_server.get_response("/api/v1/pods/late").status == 200)
    assert live_server.get_json("/api/v1/why/late")["state"] == "Allocated"


def test_failed_rebuilds_do_not_leak_states(demo_server, monkeypatch, serve_log):
    def rebuild_then_fail(log, on_commit):
        apps.append(weakref.ref(next(app for app in rebuild(log, on_commit).apps.values() if app.pods)))
        raise CorruptHistory("a bad record")

    apps, rebuild = [], follower.rebuild_state
    monkeypatch.setattr(follower, "rebuild_state", rebuild_then_fail)
    monkeypatch.setattr(follower, "_RETRY_SECONDS", 0.02)
    served = serve_log(demo_server.log)
    wait_until(lambda: len(apps) > 3)
    assert apps[0]() is None and served.follower.error == "a bad record"


def test_openapi_document_is_valid(demo_server):
    document = demo_server.get_json("/api/v1/openapi.json")
    validate(document)
    assert "/api/v1/pods/{name}" in document["paths"]


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_or_undocumented_response(demo_server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.follow" = "false"\n')
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{demo_server.url}/api/v1/openapi.json"]
    command += ["--checks", checks, "--seed", "1", "--max-examples", "30", "--phases", "fuzzing"]
    command += ["--request-timeout", "60", "--suppress-health-check", "too_slow"]
    environment = os.environ | {"NO_PROXY": "127.0.0.1"}
    paths = len(demo_server.get_json("/api/v1/openapi.json")["paths"])
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0 and f"Tested: {paths}" in result.stdout, result.stdout + result.stderr


def test_kafka_log_gives_same_responses(kafka, demo_server, serve_log):
    run_cli("copy", demo_server.log, location := kafka.generate_log_location())
    served = serve_log(location)
    for command in ("get pods", "get apps --at 60", "why finetune", "usage", "events --from 100"):
        expected = run_cli(*command.split(), "--log", demo_server.log).stdout
        assert run_cli(*command.split(), "--server", served.url).stdout == expected
