import json
import sqlite3
from contextlib import closing

import pytest

from playhead.aggregates.checkpoint import compute_state_digest
from playhead.aggregates.cluster import Cluster
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state, rebuild_state_at
from playhead.events.applications import Submission
from playhead.events.nodes import NodeSpec
from playhead.events.shapes import Shape
from playhead.inputs.observations import ConfigObserved, NodeObserved, PodObserved
from playhead.projections.history import blocks as history_blocks
from playhead.projections.history import index as history_index
from playhead.projections.history.index import History
from playhead.projections.history.store import BlockStore
from playhead.replay.why.explain import explain_object
from playhead.scheduling.shadow import ShadowScheduler
from tests.support.kube import build_node_object
from tests.support.producers import build_node_added, build_pod_submitted, build_record, run_cli, run_cli_json
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import START

QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - {name: a, resources: {max: {vcore: %s}}}
          - {name: one, maxapplications: 1}
          - {name: owed, resources: {guaranteed: {vcore: 4}}}
"""
JOB = """
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  parallelism: 2
  template:
    metadata: {labels: {queue: root.a}}
    spec: {containers: [{name: c, resources: {requests: {cpu: "1"}}}]}
"""


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(history_blocks, "BLOCK_EVENTS", 12)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.db"


def write_queue_options(log, cpu):
    (file := log.with_name("queues.yaml")).write_text(QUEUES % cpu)
    return "--queues", file


def run_simulation(log, *lines, cpu=4):
    run_cli("simulate", "-", "--log", log, *write_queue_options(log, cpu), stdin=b"\n".join(lines))


def build_pod_record(name, cpu=1, queue="root.a", **fields):
    return build_pod_submitted(name, cpu, queue=queue, **{"app": name.partition("-")[0], **fields})


def get_timeline_texts(log, *arguments):
    return {line["kind"]: line["text"] for line in run_cli_json("why", *arguments, "--log", log)["story"]}


def test_queue_limit_reports_amounts_consumers_and_sufficient_max(log):
    run_simulation(
        log,
        build_node_added(cpu=16),
        build_pod_record("hog-0", 3),
        build_pod_record("stuck-0", 2, at=5),
        build_pod_record("stuck-1", 2),
    )
    before = log.read_bytes()
    (obstacle,) = run_cli_json("why", "stuck", "--log", log)["blocked"][0]["obstacles"]
    assert obstacle["shortfalls"] == [
        {"resource": "cpu", "max": "4", "used": "3", "needed": "2", "max_needed": "5", "nominated": "0"}
    ]
    assert [(consumer["app"], consumer["used"]) for consumer in obstacle["holders"]] == [
        ("hog", {"cpu": "3"})
    ]
    output = run_cli("why", "stuck", "--log", log).stdout
    assert "root.a to cpu 5 (cpu 7 for all 2 pods)" in output and "wait for hog-0 to finish" in output
    stdin_option = {"stdin": build_pod_record("stuck-0", 2)}
    run_cli("why", "-f", "-", "--log", log, *write_queue_options(log, 4.9), status=3, **stdin_option)
    run_cli("why", "-f", "-", "--log", log, *write_queue_options(log, 5), **stdin_option)
    assert log.read_bytes() == before


def test_wait_time_is_capped_at_end_of_log(log):
    run_simulation(log, build_node_added(), build_pod_record("big-0", 5))
    assert run_cli_json("why", "big", "--log", log, "--at", "2999-01-01") == run_cli_json(
        "why", "big", "--log", log
    )


def test_wait_reason_from_checkpoint_applies_to_later_pod(log):
    run_simulation(log, build_node_added(cpu=16), build_pod_record("hog-0", 4), build_pod_record("a-0", 2))
    run_cli("prune", "--log", log, "--keep", 0)
    run_simulation(log, build_pod_record("b-0", 2, at=5), build_record("PodFinished", pod="hog-0", at=65))
    assert get_timeline_texts(log, "b-0")["Waited"].startswith("Was pending for 1m")
    assert "(QueueLimitReached)" in get_timeline_texts(log, "b-0")["Waited"]


def test_diagnosis_lists_every_blocking_constraint(log):
    run_simulation(
        log,
        build_node_added(),
        build_pod_record("a-0", 3, "root.one"),
        build_pod_record("b-0", 2, "root.one", at=5),
    )
    count, nodes = run_cli_json("why", "b-0", "--log", log)["blocked"][0]["obstacles"]
    assert [(r["amounts"], r["names"]) for r in count["remedies"]] == [
        ({"applications": "2"}, []),
        ({}, ["a"]),
    ]
    assert [(r["amounts"], r["names"]) for r in nodes["remedies"]] == [({"cpu": "2"}, []), ({}, ["a-0"])]


def test_existing_wait_reason_applies_to_later_pod(log):
    first, second = (
        build_pod_record("b-0", 1, "root.one", at=5, runs_for=10),
        build_pod_record("c-0", 1, "root.one", at=20),
    )
    run_simulation(
        log, build_node_added(), build_pod_record("a-0", 1, "root.one", runs_for=100), first, second
    )
    assert get_timeline_texts(log, "c-0")["Waited"].startswith(
        "Was pending for 1m30s (ApplicationLimitReached)"
    )


def test_gang_remedy_gives_missing_member_count(log):
    gang = {"task_groups": [{"name": "w", "members": 4, "requests": {"cpu": 1}}]}
    run_simulation(log, build_node_added(cpu=1))
    result = run_cli_json(
        "why", "-f", "-", "--log", log, stdin=build_pod_record("g-0", gang=gang, task_group="w"), status=3
    )
    assert (
        "capacity for 3 gang members"
        in result["apps"][0]["blocked"][0]["obstacles"][0]["remedies"][0]["text"]
    )


@pytest.mark.parametrize("used_cpu", [0, 19])
def test_gang_with_two_task_groups_fits_after_all_remedies(log, used_cpu):
    groups = [
        {"name": name, "members": n, "requests": {"cpu": cpu}} for name, n, cpu in (("d", 1, 8), ("w", 5, 2))
    ]
    job = build_pod_record("g-0", 8, gang={"task_groups": groups}, task_group="d")
    run_simulation(log, build_node_added(cpu=used_cpu + 1), build_pod_record("hog-0", used_cpu), cpu=20)
    (blocked,) = run_cli_json("why", "-f", "-", "--log", log, stdin=job, status=3)["apps"][0]["blocked"]
    remedies = [obstacle["remedies"][0]["text"] for obstacle in blocked["obstacles"]]
    assert remedies == [
        *["raise the max of queue root.a to cpu 37"] * bool(used_cpu),
        "add a node with at least cpu 8",
        "add node capacity for 5 gang members, each with at least cpu 2",
    ]
    remediated_input = b"\n".join(
        [build_node_added("d", 8), *(build_node_added(f"w{n}", 2) for n in range(5)), job]
    )
    assert run_cli_json(
        "why", "-f", "-", "--log", log, *write_queue_options(log, 37), stdin=remediated_input
    )["fits"]


def test_victim_timeline_names_preemptor(log):
    run_simulation(
        log, build_node_added(), build_pod_record("low-0", 4), build_pod_record("vip-0", 4, "root.owed", at=5)
    )
    assert (
        "vip" in get_timeline_texts(log, "low-0")["Preempted"]
        and "vip" in get_timeline_texts(log, "low")["Preempted"]
    )
    assert get_timeline_texts(log, "vip-0")["Preempting"] == "Preempted 1 pod to free resources."


def test_pruned_preemption_is_reported_at_victim_end_time(log):
    run_simulation(
        log, build_node_added(), build_pod_record("low-0", 4), build_pod_record("vip-0", 4, "root.owed", at=5)
    )
    run_cli("prune", "--log", log, "--keep", 0)
    for name in ("low-0", "low"):
        timeline = [
            (line["kind"], line["time"][14:19]) for line in run_cli_json("why", name, "--log", log)["story"]
        ]
        assert timeline.index(("Preempted", "00:35")) == timeline.index(("Finished", "00:35")) - 1


def test_shadow_log_wait_reasons_are_computed(log):
    def build_pod_observation(name, cpu, node=None):
        return PodObserved(
            f"uid-{name}", Shape({"cpu": cpu}), f"{name}s", Submission(queue="root.a"), name, node
        )

    shadow, limited = (
        ShadowScheduler(Cluster.create_empty()),
        ConfigObserved(make_config(make_queue("root.a", max={"cpu": 4}))),
    )
    observations = [
        limited,
        NodeObserved("n1", NodeSpec({"cpu": 8000})),
        build_pod_observation("hog", 3000, "n1"),
    ]
    with open_log(str(log), create=True) as opened_log:
        opened_log.append_commits(shadow.start_term(START, "test", "shadow", "uid"))
        opened_log.append_commits(
            shadow.run_cycle(
                START,
                [*observations, build_pod_observation("big", 2000), build_pod_observation("small", 1000)],
            )
        )
    assert run_cli_json("why", "uid-big", "--log", log)["blocked"][0]["reason"] == "QueueLimitReached"
    assert run_cli_json("why", "small", "--log", log)["blocked"][0]["reason"] == "Fits"
    rejected = run_cli_json("why", "-f", "-", "--log", log, stdin=JOB.replace("root.a", "root.b"), status=3)
    assert not rejected["apps"][0]["accepted"]


def test_history_index_is_built_on_sqlite_and_kafka(any_log):
    run_cli("demo", "--log", any_log)
    assert get_timeline_texts(any_log, "etl-9")["Allocated"] == "Allocated to node cpu-1 after 3m30s."
    assert len(read_index_blocks(any_log)) > 5


def test_name_resolution_reports_ambiguous_and_similar_names(log):
    same_name_pods = (
        build_pod_record("x-0", namespace="red", app="r"),
        build_pod_record("x-0", namespace="blue", app="b"),
    )
    run_simulation(log, build_node_added(), *same_name_pods, build_pod_record("r", app="other"))
    assert "pod/blue/x-0\n  pod/red/x-0" in run_cli("why", "x-0", "--log", log, status=1).stderr
    assert "app/r\n  pod/default/r" in run_cli("why", "r", "--log", log, status=1).stderr
    for name, app in {"red/x-0": "r", "pod/blue/x-0": "b", "app/r": "r", "pod/r": "other"}.items():
        assert run_cli_json("why", name, "--log", log)["app"] == app
    assert "similar names:\n  other" in run_cli("why", "othre", "--log", log, status=1).stderr


def test_reused_app_id_lists_earlier_submission_and_survives_prune(log):
    failed = build_record("ApplicationFailed", app="a", message="\x1b[2Jbad", at=3)
    run_simulation(
        log,
        build_node_added(),
        build_pod_record("a-0", runs_for=5),
        failed,
        build_pod_record("a-0", 2, at=100),
    )
    (earlier,) = run_cli_json("why", "a", "--log", log)["earlier"]
    assert "Failed" not in get_timeline_texts(log, "a")
    output = run_cli("why", "a", "--log", log, "--at", earlier["until"]).stdout
    assert "failed by its producer" in output and "\x1b" not in output
    before = get_timeline_texts(log, "a"), get_timeline_texts(log, "a-0")
    run_cli("prune", "--log", log, "--keep", 0)
    assert (get_timeline_texts(log, "a"), get_timeline_texts(log, "a-0")) == before


def test_timeline_of_out_of_order_pods_is_unchanged_by_prune(log):
    run_simulation(
        log,
        build_node_added(),
        build_pod_record("a-0", 1, runs_for=100),
        build_pod_record("a-1", 2, at=10, runs_for=5),
    )

    def get_timeline():
        lines = run_cli_json("why", "a", "--log", log)["story"]
        return {line["kind"]: (line["time"][14:19], line["text"]) for line in lines}

    before = get_timeline()
    run_cli("prune", "--log", log, "--keep", 0)
    assert get_timeline() == before
    assert before["Pods"] == ("00:00", "2 pods submitted over 10s, the first requesting cpu 1.")
    assert before["Finished"] == ("01:40", "2 pods finished: 2 succeeded.")


def test_large_purged_application_is_summarised(log):
    pods = (build_pod_record(f"big-{n}", "1m", runs_for=5) for n in range(24_000))
    run_simulation(log, build_node_added(), *pods, cpu=100)
    assert "there is no pod 'big-0'" in run_cli("get", "pods", "big-0", "--log", log, status=1).stderr
    assert get_timeline_texts(log, "big-0")["Finished"] == "Finished after running for 5s: succeeded."
    timeline = run_cli_json("why", "big", "--log", log)["story"]
    assert len(timeline) < 10 and "24,000 pods finished: 24,000 succeeded." in [
        line["text"] for line in timeline
    ]


def test_dry_run_does_not_submit_manifest(log):
    run_simulation(log, build_node_added(), build_pod_record("hog-0", 2))
    (result,) = run_cli_json("why", "-f", "-", "--log", log, stdin=JOB)["apps"]
    assert (result["queue"], list(result["placed"].values())) == ("root.a", ["n1", "n1"])
    rejected = run_cli("why", "-f", "-", "--log", log, stdin=JOB.replace("root.a", "root.b"), status=3)
    assert "would be rejected" in rejected.stdout and "root.b does not exist" in rejected.stdout
    assert "no pod" in run_cli("why", "-f", "-", "--log", log, stdin=build_node_added(), status=1).stderr
    assert len(run_cli_json("get", "pods", "--log", log)) == 1


def test_explain_is_independent_of_index_and_does_not_mutate_state(log):
    run_cli("demo", "--log", log)
    with open_log(str(log)) as opened_log, History(opened_log) as indexed, History(opened_log) as unindexed:
        unindexed.update_index = lambda: unindexed
        for event in range(1, rebuild_state(opened_log).position + 1, 3):
            state = rebuild_state_at(opened_log, event=event)
            before = compute_state_digest(state)
            for name in [*list(state.apps)[-2:], *list(state.pods)[-1:], *list(state.pods)[9:10]]:
                assert explain_object(state, opened_log, name, history=indexed) == explain_object(
                    state, opened_log, name, history=unindexed
                )
            assert compute_state_digest(state) == before
        assert len(indexed.blocks) > 5 and not unindexed.blocks


def build_sequential_workload(name):
    return build_node_added(), *(build_pod_record(f"{name}-{n}", at=n * 10, runs_for=5) for n in range(12))


def read_index_blocks(location):
    with open_log(str(location)) as log, History(log) as index:
        return index.update_index().blocks


@pytest.mark.parametrize(
    "corruption", ["delete", "garbage", "directory", "DELETE FROM blocks WHERE rowid = 2", "zero"]
)
def test_corrupt_index_is_rebuilt(log, corruption):
    run_simulation(log, *build_sequential_workload("a"))
    expected_blocks, index = read_index_blocks(log), log.with_name("log.db-history")
    if corruption in ("delete", "garbage", "directory"):
        index.unlink()
        {"delete": bool, "directory": index.mkdir, "garbage": lambda: index.write_text("x" * 9000)}[
            corruption
        ]()
    else:
        with closing(sqlite3.connect(index)) as connection, connection:
            connection.execute("UPDATE blocks SET keys = zeroblob(8)" if corruption == "zero" else corruption)
    assert read_index_blocks(log) == expected_blocks == read_index_blocks(log)
    assert len(list(log.parent.glob("cache/playhead/*-history"))) == (corruption == "directory")


def test_index_is_rebuilt_when_log_file_is_replaced(log):
    other = log.with_name("other.db")
    run_simulation(log, *build_sequential_workload("a"))
    run_simulation(other, *(line.replace(b'"a-3"', b'"z-3"') for line in build_sequential_workload("a")))
    log.write_bytes(other.read_bytes())
    assert run_cli_json("why", "z-3", "--log", log)["state"] == "Succeeded"


def test_index_update_resumes_after_interruption(log, monkeypatch):
    run_simulation(log, *build_sequential_workload("a"))
    expected_blocks = read_index_blocks(log)
    log.with_name("log.db-history").unlink()
    insert_tracking, added_blocks = BlockStore._insert_tracking, []

    def insert_then_interrupt(store, cursor, tracking):
        insert_tracking(store, cursor, tracking)
        if tracking.notification_id > expected_blocks[1].last:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(history_index, "_BLOCKS_PER_TRANSACTION", 2)
        patch.setattr(BlockStore, "_insert_tracking", insert_then_interrupt)
        read_index_blocks(log)
    monkeypatch.setattr(BlockStore, "add_blocks", lambda _, new: added_blocks.extend(new))
    assert read_index_blocks(log) == expected_blocks
    assert added_blocks == expected_blocks[2:]


def test_job_name_resolves_to_the_pods_of_that_job(log):
    large_job = JOB.replace("name: job", "name: stuck").replace("parallelism: 2", "parallelism: 3")
    single_job = JOB.replace("name: job", "name: single").replace("parallelism: 2", "parallelism: 1")
    same_name_jobs = [JOB.replace("name: job", f"name: twin, namespace: {item}") for item in ("x", "y")]
    manifests = [JOB, large_job.replace('cpu: "1"', 'cpu: "99"'), single_job, *same_name_jobs]
    node = json.dumps(build_node_object("n", cpu=16))
    run_cli("simulate", "-", "--log", log, stdin="\n---\n".join([node, *manifests]).encode())
    assert get_timeline_texts(log, "job")["Pods"].startswith("2 pods submitted")
    assert run_cli_json("why", "job", "--log", log)["blocked"] == []
    assert [item["pods"] for item in run_cli_json("why", "job/default/stuck", "--log", log)["blocked"]] == [3]
    assert run_cli_json("why", "single", "--log", log)["name"].startswith("single-")
    assert "job/y/twin" in run_cli("why", "twin", "--log", log, status=1).stderr
    assert run_cli_json("why", "y/twin", "--log", log)["namespace"] == "y"
