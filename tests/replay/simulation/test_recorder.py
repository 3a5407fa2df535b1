import json
import os
from collections import Counter, defaultdict

import pytest

from benchmarks import openb
from playhead.common.quantities import parse_amount
from playhead.events import pods
from tests.support.openb import write_openb_trace
from tests.support.process import read_events
from tests.support.producers import (
    build_node_added,
    build_pod_submitted,
    build_record,
    drain_inbox,
    run_cli,
    run_cli_json,
    write_lines,
)


@pytest.fixture
def simulate(tmp_path):
    def run_simulation(*records, options=(), status=0):
        file = write_lines(tmp_path / "in.jsonl", *records)
        result = run_cli("simulate", file, "--log", run_simulation.log, "-o", "json", *options, status=status)
        return result.stderr if status else json.loads(result.stdout)

    run_simulation.log = tmp_path / "log.db"
    return run_simulation


def get_pod_times(log):
    """Return each pod's name and its submission, allocation and end times as MM:SS."""
    fields = ("submitted_at", "allocated_at", "ended_at")
    return [
        (pod["name"], *(pod[field] and pod[field][14:19] for field in fields))
        for pod in run_cli_json("get", "pods", "--log", log)
    ]


def test_run_time_starts_at_allocation_with_unsorted_input(simulate):
    summary = simulate(
        build_pod_submitted("b", 4, at=10, runs_for=5),
        build_pod_submitted("c", 4, runs_for=0),
        build_node_added(at=0),
        build_pod_submitted("a", 4, runs_for=60),
    )
    assert get_pod_times(simulate.log) == [
        ("a", "00:00", "00:00", "01:00"),
        ("b", "00:10", "01:00", "01:05"),
        ("c", "00:10", "01:05", "01:05"),
    ]
    assert (summary["seconds"], summary["finished"]) == (95, True)
    assert {app["state"] for app in run_cli_json("get", "apps", "--log", simulate.log)} == {"Completed"}


def test_run_time_does_not_finish_later_pod_with_same_name(simulate):
    simulate(
        build_node_added(),
        build_pod_submitted("a", runs_for=60),
        build_record("PodFinished", pod="a", at=5),
        build_pod_submitted("a", node="n1", runs_for=100),
    )
    assert get_pod_times(simulate.log) == [("a", "00:00", "00:00", "00:05"), ("a", "00:05", "00:05", "01:45")]


@pytest.mark.parametrize(("until", "submitted"), [("3599.5", 0), ("1h", 1), ("1h1m", 2), ("2 Hours", 2)])
def test_until_accepts_seconds_or_duration(simulate, until, submitted):
    pods = build_pod_submitted("a", at=3600), build_pod_submitted("b", at=3601)
    assert simulate(build_node_added(), *pods, options=("--until", until))["submitted"] == submitted


@pytest.mark.parametrize("until", ["soon", "-1", "nan", "inf", "999999w"])
def test_until_rejects_invalid_value(simulate, until):
    assert "seconds or a duration" in simulate(build_node_added(), options=("--until", until), status=2)


def test_stopped_simulation_resumes_from_last_commit(simulate):
    first = simulate(
        build_node_added(),
        build_pod_submitted("a", at=7),
        build_pod_submitted("b", at=99),
        options=("--until", 9),
    )
    assert (first["submitted"], first["finished"]) == (1, False)
    second = simulate(build_record("PodFinished", pod="a", at=3))
    assert get_pod_times(simulate.log) == [("a", "00:07", "00:07", "00:10")]
    assert run_cli_json("replay", "--log", simulate.log)["digest"] == second["digest"]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (build_pod_submitted("a", "two"), "in.jsonl, line 2: requests.cpu"),
        (build_record("PodFinished", pod="typo"), "in.jsonl, line 2: pod: 'typo' is not defined"),
    ],
)
def test_bad_input_writes_nothing(simulate, line, error):
    assert error in simulate(build_node_added(), line, status=1)
    assert not simulate.log.exists()


def test_conflicting_event_is_reported_in_summary(simulate):
    summary = simulate(build_node_added(), build_pod_submitted("a"), build_pod_submitted("a", 2))
    assert [text.partition("in.jsonl, ")[2][:11] for text in summary["refused"]] == ["line 3: pod"]


def test_simulate_rejects_producer_log(simulate):
    run_cli("emit", "-", "--log", simulate.log, stdin=build_node_added())
    assert "in its inbox" in simulate(build_node_added(), status=1)
    drain_inbox(simulate.log)
    before = read_events(simulate.log)
    assert "records producers" in simulate(build_node_added(), status=1)
    assert read_events(simulate.log) == before


def test_kubernetes_files_mix_with_producer_lines(tmp_path):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}}
    dump = {
        "apiVersion": "v1",
        "kind": "List",
        "items": [node | {"status": {"allocatable": {"cpu": "2", "pods": "9"}}}],
    }
    (tmp_path / "nodes.json").write_text(json.dumps(dump, indent=4))
    (tmp_path / "pod.yaml").write_text(
        "apiVersion: v1\nkind: Pod\nmetadata: {name: k}\n"
        "spec: {schedulerName: playhead, containers: [{name: c, resources: {requests: {cpu: 1}}}]}\n"
    )
    log = tmp_path / "log.db"
    run_cli(
        "simulate",
        tmp_path / "nodes.json",
        tmp_path / "pod.yaml",
        "-",
        "--log",
        log,
        stdin=build_pod_submitted("p"),
    )
    assert [(pod["name"], pod["node"]) for pod in run_cli_json("get", "pods", "--log", log)] == [
        ("k", "n1"),
        ("p", "n1"),
    ]


@pytest.fixture
def openb_directory(tmp_path):
    """The real trace if PLAYHEAD_OPENB names its directory, otherwise a generated one."""
    return os.environ.get("PLAYHEAD_OPENB") or write_openb_trace(tmp_path, node_count=9, pod_count=300)


@pytest.mark.parametrize("at_once", [False, True], ids=["timed", "at-once"])
def test_openb_trace_overcommits_no_node_and_replays_to_same_digest(
    openb_directory, any_log, tmp_path, at_once
):
    input_events = list(openb.generate_producer_events(openb_directory, at_once))
    file = write_lines(tmp_path / "trace.jsonl", *(json.dumps(event).encode() for event in input_events))
    summary = run_cli_json("simulate", file, "--log", any_log)
    assert run_cli_json("replay", "--log", any_log)["digest"] == summary["digest"]
    assert run_cli_json("simulate", file, "--log", tmp_path / "again.db")["digest"] == summary["digest"]

    # Available resources are computed from the input; only the pod-to-node assignments come from the log.
    def parse_amounts(quantities):
        return {name: parse_amount(name, quantity) for name, quantity in quantities.items()}

    nodes = {event["node"]: event for event in input_events if "capacity" in event}
    pod_events = {event["pod"]: event for event in input_events if "requests" in event}
    available = {name: defaultdict(int, parse_amounts(node["capacity"])) for name, node in nodes.items()}
    requested = {name: Counter(parse_amounts(pod["requests"]), pods=1) for name, pod in pod_events.items()}

    def fits_on_node(pod, node):
        terms = pod_events[pod].get("affinity")
        allowed = not terms or nodes[node]["labels"].get(openb.MODEL) in terms[0][0]["values"]
        return allowed and all(amount <= available[node][name] for name, amount in requested[pod].items())

    nodes_by_pod = {}
    for event in read_events(any_log, pods.PodAllocated | pods.PodFinished):
        if allocated := isinstance(event, pods.PodAllocated):
            assert event.pod not in nodes_by_pod
            assert fits_on_node(event.pod, event.node)
            nodes_by_pod[event.pod] = event.node
        for name, amount in requested[event.pod].items():
            available[nodes_by_pod[event.pod]][name] += -amount if allocated else amount
    pending_pods = pod_events.keys() - nodes_by_pod.keys()
    assert (len(nodes_by_pod), len(pending_pods)) == (summary["allocated"], summary["waiting"])
    assert not any(fits_on_node(pod, node) for pod in pending_pods for node in nodes)
    assert pending_pods if at_once else summary["ended"] == len(nodes_by_pod)


def test_pod_submitted_and_finished_at_same_time_is_allocated(simulate):
    simulate(
        build_node_added("n", 4),
        build_pod_submitted("a", 4),
        build_pod_submitted("b", 4),
        build_record("PodFinished", pod="a"),
    )
    assert get_pod_times(simulate.log) == [("a", "00:00", "00:00", "00:00"), ("b", "00:00", "00:00", None)]
