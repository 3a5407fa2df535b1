"""The whatif command, on small logs with hand-computed expected results."""

import json
from html.parser import HTMLParser

import pytest

from tests.support.producers import (
    build_node_added,
    build_pod_submitted,
    build_record,
    run_cli,
    run_cli_json,
    write_lines,
)


def write_queue_file(path, *queues, **limits):
    queues = [
        *queues,
        *({"name": name, "resources": {"max": {"vcore": cpu}}} for name, cpu in limits.items()),
    ]
    root = {"name": "root", "submitacl": "*", "queues": queues}
    path.write_text(json.dumps({"partitions": [{"name": "default", "queues": [root]}]}))
    return path


def build_job(name, at, runs_for=100, cpu=4, **fields):
    return build_pod_submitted(
        name, cpu, **{"app": name, "queue": "root.a"} | fields, at=at, runs_for=runs_for
    )


def simulate_log(directory, *records, options=()):
    run_cli(
        "simulate", write_lines(directory / "in.jsonl", *records), "--log", directory / "log.db", *options
    )
    return directory / "log.db"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Two jobs run from 0 to 100 s, so `third` waits 90 s. `late` is submitted to an idle cluster."""
    nodes = [build_node_added(f"n{n}", labels={"zone": zone}) for n, zone in ((1, "a"), (2, "b"))]
    jobs = [build_job("first", 0), build_job("second", 0), build_job("third", 10), build_job("late", 1000)]
    return simulate_log(tmp_path_factory.mktemp("whatif"), *nodes, *jobs)


def run_whatif(log, *options):
    return run_cli_json("whatif", "--log", log, *options)


def get_waits_by_app(deltas):
    return {delta["app"]: (delta["unchanged"]["wait"], delta["changed"]["wait"]) for delta in deltas}


def test_unchanged_run_matches_recorded_log(log):
    report = run_whatif(log)
    assert (report["recorded_placements"], report["repeated_placements"]) == (4, 4)
    assert report["overall"]["unchanged"] == report["overall"]["changed"]
    assert report["overall"]["unchanged"]["wait"] == {"p50": 0, "p90": 90, "p99": 90, "max": 90}
    assert report["overall"]["unchanged"]["utilisation"] == {"cpu": pytest.approx(1600 / 8 / 1130, abs=1e-6)}
    assert report["gainers"] == report["losers"] == []


def test_lower_queue_max_increases_waits(log, tmp_path):
    report = run_whatif(log, "--queues", write_queue_file(tmp_path / "q.yaml", a=4))
    assert get_waits_by_app(report["losers"]) == {"second": (0, 100), "third": (90, 190)}
    assert report["queues"]["root.a"]["changed"]["wait"]["max"] == 190
    top = run_whatif(log, "--queues", tmp_path / "q.yaml", "--top", 1)
    assert (top["apps_losing"], len(top["losers"])) == (2, 1)


def test_pod_pending_after_node_removal_counts_as_never_placed(tmp_path):
    log = simulate_log(
        tmp_path,
        build_node_added("n1"),
        build_node_added("n2"),
        build_job("a", 0, None),
        build_job("b", 0, None),
    )
    report = run_whatif(log, "--from", "2025-01-01T00:00:50", "--remove-nodes", "n2")
    assert [metrics["never_placed"] for metrics in report["overall"].values()] == [0, 1]
    assert [delta["app"] for delta in report["losers"]] == ["b"]


def test_victim_pending_after_preemption_counts_as_never_placed(tmp_path):
    log = simulate_log(
        tmp_path, build_node_added(), build_job("hog", 0, None), build_job("owed", 100, None, queue="root.b")
    )
    guaranteed_queue = {"name": "b", "resources": {"guaranteed": {"vcore": 4}}}
    report = run_whatif(
        log, "--queues", write_queue_file(tmp_path / "q.yaml", {"name": "a"}, guaranteed_queue)
    )
    assert [metrics["never_placed"] for metrics in report["overall"].values()] == [1, 1]
    assert report["queues"]["root.a"]["changed"]["never_placed"] == 1


def test_missing_queue_rejects_its_jobs(log, tmp_path):
    runs = run_whatif(log, "--queues", write_queue_file(tmp_path / "q.yaml", b=4))["queues"]["root.a"]
    assert [(metrics["rejections"], metrics["never_placed"]) for metrics in runs.values()] == [(0, 0), (4, 4)]


def test_new_guarantee_preempts_and_victim_restarts(tmp_path):
    jobs = build_job("hog", 0, 1000), build_job("owed", 100, queue="root.b")
    log = simulate_log(tmp_path, build_node_added(), *jobs)
    guaranteed_queue = {"name": "b", "resources": {"guaranteed": {"vcore": 4}}}
    report = run_whatif(
        log, "--queues", write_queue_file(tmp_path / "q.yaml", {"name": "a"}, guaranteed_queue)
    )
    assert (get_waits_by_app(report["gainers"]), get_waits_by_app(report["losers"])) == (
        {"owed": (900, 30)},
        {"hog": (0, 100)},
    )
    assert report["queues"]["root.a"]["changed"]["preemptions"] == 1


@pytest.mark.parametrize("nodes", ["1", "1:n2", "1:cpu=4", " 1 : vcore=4, label:zone=c", "nodes.yaml"])
def test_added_node_removes_wait(log, nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nodes.yaml").write_text(
        "{apiVersion: v1, kind: Node, metadata: {name: x}, status: {allocatable: {cpu: '4', pods: '9'}}}"
    )
    assert get_waits_by_app(run_whatif(log, "--add-nodes", nodes)["gainers"]) == {"third": (90, 0)}


def test_added_node_helps_only_when_pod_fits_and_selects_it(tmp_path):
    jobs = [build_job(name, 0, node_selector={"zone": "a"}) for name in ("first", "second")]
    log = simulate_log(tmp_path, build_node_added(labels={"zone": "a"}), *jobs)
    node_options = ("1", "1:cpu=4,label:zone=a", "1:cpu=4", "1:cpu=2,label:zone=a")
    assert [run_whatif(log, "--add-nodes", nodes)["apps_gaining"] for nodes in node_options] == [1, 1, 0, 0]


@pytest.mark.parametrize("nodes", ["n2", "*2", "zone=b", "label:zone=b"])
def test_removed_node_increases_waits(log, nodes):
    assert get_waits_by_app(run_whatif(log, "--remove-nodes", nodes)["losers"]) == {
        "second": (0, 100),
        "third": (90, 190),
    }


def test_removing_all_nodes_places_no_pod(log):
    assert run_whatif(log, "--remove-nodes", "n1,n2")["overall"]["changed"]["never_placed"] == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--add-nodes", "0"], "1 to 50,000 nodes"),
        (["--add-nodes", "50001"], "1 to 50,000 nodes"),
        (["--add-nodes", "1:n11"], "no node 'n11'; did you mean n1?"),
        (["--add-nodes", "1:cpu=lots"], "--add-nodes: cpu:"),
        (["--add-nodes", "1:memroy=1Gi"], "did you mean memory?"),
        (["--add-nodes", "1:cpu=4,zone=a"], "label:zone=a"),
        (["--add-nodes", "1:cpu=4,big"], "'big' is not RESOURCE=AMOUNT"),
        (["--add-nodes", "1:cpu=4,vcore=8"], "cpu is given twice"),
        (["--add-nodes", "1:label:zone=a"], "needs a capacity"),
        (["--add-nodes", "four"], "cannot read 'four'"),
        (["--add-nodes", "taken.jsonl"], "node n1 in taken.jsonl already exists"),
        (["--add-nodes", "pods.jsonl"], "contains no node"),
        (["--remove-nodes", "zone=c"], "no node in the log matches 'zone=c'"),
        (["--from", "2025-01-01T00:10", "--to", "2025-01-01T00:05"], "--to is before --from"),
        (["--from", "2025-01-01T00:10", "--to", "2025-01-01T00:11"], "no pod to schedule"),
    ],
)
def test_bad_input_names_its_cause(log, options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "taken.jsonl", build_node_added())
    write_lines(tmp_path / "pods.jsonl", build_job("x", 0))
    result = run_cli("whatif", "--log", log, *options, status=1)
    assert cause in result.stderr
    assert not result.stdout


def test_to_option_excludes_later_jobs_and_keeps_run_times(log):
    report = run_whatif(log, "--to", "2025-01-01T00:00:20", "--add-nodes", "1")
    assert report["overall"]["changed"]["pods"] == 3
    assert get_waits_by_app(report["gainers"]) == {"third": (90, 0)}


def test_from_option_starts_with_running_and_pending_pods(log):
    report = run_whatif(log, "--from", "2025-01-01T00:00:50", "--add-nodes", "1")
    assert report["repeated_placements"] == report["recorded_placements"] == 2  # `third` and `late`
    assert get_waits_by_app(report["gainers"]) == {"third": (90, 40)}
    assert run_whatif(log, "--from", "2025-01-01T00:10")["overall"]["unchanged"]["pods"] == 1


def test_executor_submission_is_relative_to_driver_start(tmp_path):
    """The driver starts at 100 s and its executor 20 s later; with a second node, at 10 s and 30 s."""
    spark = (
        build_job("driver", 10, 500, cpu=1, app="spark"),
        build_job("executor", 120, 50, cpu=1, app="spark"),
    )
    log = simulate_log(tmp_path, build_node_added(), build_job("blocker", 0), *spark)
    report = run_whatif(log, "--add-nodes", "1", "--to", "2025-01-01T00:02:00")
    cores = [round(share * 8) for share in report["plots"]["cpu"]["changed"]]  # one point a second
    assert cores == [4] * 10 + [5] * 20 + [6] * 50 + [5] * 20 + [1] * 20


def test_job_deleted_while_pending_runs_on_added_node(tmp_path):
    finish_event = build_record("PodFinished", pod="second", at=50)
    log = simulate_log(
        tmp_path, build_node_added(), build_job("first", 0), build_job("second", 0), finish_event
    )
    report = run_whatif(log, "--add-nodes", "1")
    assert [metrics["never_placed"] for metrics in report["overall"].values()] == [1, 0]
    assert any("median" in text for text in report["assumptions"])


def test_report_is_equal_on_sqlite_and_kafka(log, any_log):
    run_cli("copy", log, any_log)
    for period in ((), ("--from", "2025-01-01T00:00:50"), ("--to", "2025-01-01T00:00:20")):
        report = run_whatif(any_log, "--add-nodes", "1", *period)
        assert report["apps_gaining"] == 1
        assert report == run_whatif(log, "--add-nodes", "1", *period)


def test_pruned_log_starts_from_checkpoint_state(any_log, monkeypatch):
    """At 10 s `first` runs and `second` waits. They end at 100 s and 150 s."""
    monkeypatch.setattr("playhead.eventlog.checkpoints.PART_CHARACTERS", 700)
    jobs = build_node_added(), build_job("first", 0, None), build_job("second", 10, None)
    run_cli("simulate", "-", "--log", any_log, "--until", 10, stdin=b"\n".join(jobs))
    assert run_cli_json("prune", "--log", any_log, "--keep", "0")["dropped_events"]
    finish_events = (
        build_record("PodFinished", pod="first", at=90),
        build_record("PodFinished", pod="second", at=140),
    )
    run_cli("simulate", "-", "--log", any_log, stdin=b"\n".join(finish_events))
    report = run_whatif(any_log, "--add-nodes", "1")
    assert get_waits_by_app(report["gainers"]) == {"second": (90, 0)}
    assert report["repeated_placements"] == report["recorded_placements"] == 1
    assert any("starts from the recorded state" in text for text in report["assumptions"])
    assert run_whatif(any_log, "--add-nodes", "1", "--from", "2000-01-01") == report
    for option in ("--from", "--to"):
        assert "pruned" in run_cli("whatif", "--log", any_log, option, 2, status=1).stderr


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(dict(attrs))

    def handle_data(self, data):
        self.texts.append(data)


def test_names_are_escaped_in_html_and_table(tmp_path):
    app, node = "<img/src=x/onerror=alert(1)>[bold]&amp;", '"><script>alert(1)</script>'
    log = simulate_log(
        tmp_path, build_node_added(node), build_job("first", 0), build_job("second", 0, app=app)
    )
    page = ParsedPage(run_cli("whatif", "--log", log, "--add-nodes", "1", "-o", "html").stdout)
    assert "polyline" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert app in page.texts
    assert any(node in text for text in page.texts)
    assert app in run_cli("whatif", "--log", log, "--add-nodes", "1").stdout


def test_whatif_does_not_modify_log(log):
    before = log.read_bytes()
    run_whatif(log, "--add-nodes", "1", "--remove-nodes", "n1", "--from", "2025-01-01T00:00:50")
    assert log.read_bytes() == before
    assert not any(path.stat().st_size for path in log.parent.glob("*-wal"))


def test_forked_run_keeps_baseline_and_change_separate(tmp_path):
    log = simulate_log(
        tmp_path, build_node_added(cpu=500), *(build_job(f"p{n}", 0, cpu=1, app="wide") for n in range(1000))
    )
    assert get_waits_by_app(run_whatif(log, "--add-nodes", "1")["gainers"]) == {"wide": (100, 0)}
