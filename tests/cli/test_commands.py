import json
import shlex
import signal
import subprocess
import sys

import pytest

from playhead.events.pods import PodSubmitted
from tests.support.process import PLAYHEAD, read_events
from tests.support.producers import (
    build_node_added,
    build_pod_submitted,
    build_record,
    drain_inbox,
    run_cli,
    run_cli_json,
    write_lines,
)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    log = tmp_path_factory.mktemp("demo") / "demo.db"
    run_cli("demo", "--log", log)
    return log


def test_demo_is_repeatable_and_suggested_commands_work(any_log):
    stdout = run_cli("demo", "--log", any_log).stdout
    assert run_cli("demo", "--log", any_log).stdout == stdout
    commands = [shlex.split(line, comments=True) for line in stdout.partition("Ask next:\n")[2].splitlines()]
    assert len(commands) >= 3
    for command in commands:
        assert len(run_cli(*command[1:]).stdout.splitlines()) > 1


def test_demo_does_not_modify_other_log(tmp_path):
    log = tmp_path / "log.db"
    run_cli("simulate", "-", "--log", log, stdin=build_node_added())
    before = read_events(log)
    assert "not the demo's log" in run_cli("demo", "--log", log, status=1).stderr
    assert read_events(log) == before


def test_get_shows_states_reasons_and_usage(demo):
    apps = {
        app["id"]: (app["queue"], app["state"], app["reason"])
        for app in run_cli_json("get", "apps", "--log", demo)
    }
    assert apps["etl"] == ("root.batch.etl", "Completed", None)
    assert apps["sweep"] == ("root.ml", "Failed", "ApplicationFailed")
    assert apps["stray"] == (None, "Rejected", "ApplicationRejected")
    (waiting,) = run_cli_json("get", "pods", "--state", "pending", "--log", demo)
    assert (waiting["name"], waiting["node"], waiting["reason"]) == ("finetune-0", None, "Unschedulable")
    assert {pod["app"] for pod in run_cli_json("get", "pods", "--queue", "batch", "--log", demo)} == {
        "etl",
        "report",
    }
    (queue,) = run_cli_json("get", "queues", "root.ml", "--log", demo)
    assert (queue["running"], queue["pending"], queue["used"]["nvidia.com/gpu"]) == (3, 1, "6")
    assert len(run_cli_json("get", "nodes", "--log", demo)) == 5
    assert "is one of" in run_cli("get", "pods", "--state", "runing", "--log", demo, status=2).stderr


@pytest.mark.parametrize("output", ["table", "json"])
@pytest.mark.parametrize(
    ("kind", "noun"), [("apps", "application"), ("pods", "pod"), ("nodes", "node"), ("queues", "queue")]
)
def test_get_fails_for_unknown_name(demo, serve_log, kind, noun, output):
    for source in (("--log", demo), ("--server", serve_log(demo).url)):
        result = run_cli("get", kind, "nosuch", *source, "-o", output, status=1)
        assert f"there is no {noun} 'nosuch'" in result.stderr
        assert not result.stdout


def test_get_looks_up_name_at_requested_position(demo):
    assert (
        "no pod 'etl-0' at that point"
        in run_cli("get", "pods", "etl-0", "--at", 1, "--log", demo, status=1).stderr
    )


@pytest.mark.parametrize(("typed", "kind"), [("pod", "pods"), ("Node", "nodes"), ("applications", "apps")])
def test_get_accepts_kubectl_spellings_of_kind(demo, typed, kind):
    assert run_cli_json("get", typed, "--log", demo) == run_cli_json("get", kind, "--log", demo) != []


def test_get_returns_empty_list_when_filters_match_nothing(demo):
    assert run_cli_json("get", "pods", "--app", "nosuch", "--log", demo) == []
    assert run_cli_json("get", "pods", "etl-0", "--state", "pending", "--log", demo) == []


def test_events_are_filtered_by_subject_type_and_range(demo):
    def list_events(*options):
        return run_cli_json("events", "--log", demo, *options)

    all_events = list_events()
    assert [event["number"] for event in all_events] == list(range(1, len(all_events) + 1))
    assert list_events("--from", 70, "--to", 90) == all_events[69:90]
    assert [e["type"] for e in list_events("--pod", "etl-0")] == [
        "PodSubmitted",
        "PodAllocated",
        "PodFinished",
    ]
    assert len(list_events("--app", "report", "--type", "podallocated,PodFinished")) == 8
    assert "NodeLost" in {event.get("outcome") for event in list_events("--node", "cpu-4")}
    assert len(list_events("--queue", "root.batch", "--type", "PodSubmitted")) == 14
    lines = run_cli("events", "--log", demo, "-o", "jsonl").stdout.splitlines()
    assert list(map(json.loads, lines)) == all_events
    assert "'PodAlocated'; try PodAllocated" in run_cli("events", "--type", "PodAlocated", status=2).stderr


def test_output_escapes_control_characters_in_names(tmp_path):
    name, log = "[bold]\x1b[2J\x9b\n\u202e", tmp_path / "log.db"
    run_cli(
        "simulate",
        "-",
        "--log",
        log,
        stdin=build_node_added(name) + b"\n" + build_pod_submitted(name, app=name),
    )
    for command in (("get", "pods"), ("get", "apps"), ("get", "nodes"), ("events",)):
        for output in ("table", "json"):
            stdout = run_cli(*command, "--log", log, "-o", output).stdout
            assert "[bold]" in stdout
            assert stdout.replace("\n", "").isprintable()
    assert run_cli_json("get", "nodes", "--log", log)[0]["name"] == name


def test_emit_sends_file_atomically(tmp_path):
    log, file = (
        tmp_path / "log.db",
        write_lines(tmp_path / "in.jsonl", build_node_added(), build_pod_submitted("a", "two")),
    )
    assert "in.jsonl, line 2: requests.cpu" in run_cli("emit", file, "--log", log, status=1).stderr
    assert not log.exists()
    assert "sent before it: 1" in run_cli("emit", file, "--stream", "--log", log, status=1).stderr
    drain_inbox(log)
    assert len(run_cli_json("get", "nodes", "--log", log)) == 1


def test_emit_with_producer_name_deduplicates_only_identical_files(any_log):
    for name in "aab":
        lines = build_pod_submitted(name) + b"\n" + build_record("PodFinished", pod=name)
        assert run_cli_json("emit", "-", "--producer", "nightly", "--log", any_log, stdin=lines) == {
            "sent": 2
        }
    drain_inbox(any_log)
    assert [event.pod for event in read_events(any_log, PodSubmitted)] == ["a", "b"]


def test_emit_rejects_simulation_log(demo):
    assert (
        "records a simulation"
        in run_cli("emit", "-", "--log", demo, stdin=build_node_added(), status=1).stderr
    )


def test_events_follow_exits_without_error_output_on_sigint(demo):
    command = [*PLAYHEAD, "events", "--follow", "-o", "json", "--log", demo]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        assert json.loads(process.stdout.readline())["type"] == "LogOpened"
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


def test_command_exits_without_error_output_on_closed_pipe(demo):
    command = [*PLAYHEAD, "events", "--log", demo]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", *PLAYHEAD[1:], "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "kafka", "aiohttp", "kubernetes", "rich", "eventsourcing"}
