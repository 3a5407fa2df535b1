"""Work is charged to its submitter, and passes that user's quotas and ACLs."""

import json
from pathlib import Path

import pytest

from playhead.aggregates.cluster import Cluster
from playhead.eventlog.factory import open_log
from playhead.events.applications import ApplicationPlaced, ApplicationSubmitted, Cause, Submission
from playhead.events.cluster import RecordRefused
from playhead.events.codec import decode_record, encode_record
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.pods import PodSubmitted
from playhead.events.queues import RECOVERY_QUEUE, QueueCreated, QueueSpec
from playhead.events.shapes import Shape
from playhead.inputs.observations import ApplicationObserved, ConfigObserved
from playhead.replay.whatif.change import ClusterChange
from playhead.replay.whatif.runner import TraceRunner
from playhead.replay.whatif.trace_reader import read_trace
from playhead.scheduling.applications.lifecycle import record_transition
from playhead.scheduling.inbox import apply_inbox_records
from playhead.scheduling.shadow import ShadowScheduler
from tests.scheduling.queue_files import YUNIKORN_PREFIX, build_harness, parse_config
from tests.support.gang_jobs import VOLCANO, build_pod_group, build_spark_pod, join_pod_group, set_annotations
from tests.support.kube import build_node_object, build_pod_object
from tests.support.producers import build_pod_submitted, run_cli, run_cli_json
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod, parse_amounts
from tests.support.watch_frames import WatchHarness

GENERATED_ID = "yunikorn-default-autogen"
ONE_CPU_QUEUE = "{name: q, resources: {max: {vcore: 1}}}"


def create_user_pod(name, user, queue="", app_id="", **fields):
    item = build_pod_object(name, labels={"queue": queue} if queue else {}, **fields)
    return set_annotations(
        item, {YUNIKORN_PREFIX + "user.info": json.dumps({"user": user}), YUNIKORN_PREFIX + "app-id": app_id}
    )


def create_informer_harness(queues="{name: a}, {name: b}"):
    harness = WatchHarness()
    harness.apply_observations(ConfigObserved(parse_config(queues)))
    return harness


def get_charge(harness, name):
    app = harness.get_pod(name).app
    return app.id, app.submitted_event.submission.user, app.queue_path


def create_job(name, namespace, user, gpu_count, app_id=""):
    template = create_user_pod(name, user, f"root.{namespace}", app_id, gpu=gpu_count)
    del template["metadata"]["name"], template["metadata"]["namespace"]
    template["metadata"]["annotations"]["playhead/runs-for"] = "1h"
    spec = {"template": {key: template[key] for key in ("metadata", "spec")}}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def simulate_manifests(directory: Path, *items):
    gpu_node = build_node_object("n", cpu=16)
    gpu_node["status"]["allocatable"]["nvidia.com/gpu"] = "16"
    (directory / "input.yaml").write_text("\n---\n".join(map(json.dumps, (gpu_node, *items))))
    run_cli("simulate", directory / "input.yaml", "--log", directory / "log.db")
    return directory / "log.db"


@pytest.mark.parametrize(("namespace", "app_id"), [("vision", "train"), ("llm", "")])
def test_usage_charges_each_job_to_its_own_user(tmp_path, namespace, app_id):
    jobs = create_job("one", "llm", "alice", 1, app_id), create_job("two", namespace, "bob", 8, app_id)
    usage = run_cli_json("usage", "--by", "user", "--log", simulate_manifests(tmp_path, *jobs))
    assert {row["name"]: row["used"]["nvidia.com/gpu"] for row in usage["rows"]} == {"alice": 1, "bob": 8}


@pytest.mark.parametrize(
    ("user", "queue", "expected"),
    [
        ("alice", "root.a", ("train", "alice", "root.a")),
        ("alice", "b", ("train@other", "alice", "root.b")),
        ("bob", "a", ("train@other", "bob", "root.a")),
    ],
)
def test_pod_in_another_namespace_joins_only_with_same_user_and_queue(user, queue, expected):
    harness = create_informer_harness()
    harness.observe_objects(create_user_pod("first", "alice", "a", "train"))
    harness.observe_objects(create_user_pod("second", user, queue, "train", namespace="other"))
    assert get_charge(harness, "second") == expected


def test_spark_executor_joins_its_driver_after_application_with_same_id_ends():
    harness = create_informer_harness("{name: q}")
    same_id_pod = create_user_pod("same-id", "alice", "q", "spark-etl", namespace="other")
    harness.observe_objects(same_id_pod)
    harness.observe_objects(
        set_annotations(build_spark_pod("etl", "driver"), {YUNIKORN_PREFIX + "user.info": '{"user": "bob"}'})
    )
    harness.observe_objects(same_id_pod, deleted=True)
    harness.advance_time(31)
    harness.restart_scheduler()
    service_account = {YUNIKORN_PREFIX + "user.info": '{"user": "system:serviceaccount:default:spark"}'}
    harness.observe_objects(set_annotations(build_spark_pod("etl", "executor", 1), service_account))
    assert get_charge(harness, "etl-executor1") == ("spark-etl@default", "bob", "root.q")


@pytest.mark.parametrize("app_id", ["", GENERATED_ID])
def test_generated_application_is_one_per_user_and_queue_across_restarts(app_id):
    harness = create_informer_harness()
    submitters = [("dan", "a"), ("eve", "a"), ("dan", "b")]
    for round_name in ("first", "second"):
        for index, (user, queue) in enumerate(submitters):
            harness.observe_objects(create_user_pod(f"{round_name}{index}", user, queue, app_id))
        harness.restart_scheduler()
    charges = [get_charge(harness, f"first{index}") for index in range(3)]
    assert [charge[1:] for charge in charges] == [(user, f"root.{queue}") for user, queue in submitters]
    assert charges[0][0] == GENERATED_ID
    assert [get_charge(harness, f"second{index}") for index in range(3)] == charges


@pytest.mark.parametrize("namespace", ["default", "other"])
def test_derived_id_in_an_annotation_does_not_join_its_application(namespace):
    harness = create_informer_harness()
    harness.observe_objects(create_user_pod("dan", "dan", "a"), create_user_pod("eve", "eve", "a"))
    harness.observe_objects(
        create_user_pod("p", "mallory", "b", harness.get_pod("eve").app.id, namespace=namespace)
    )
    assert get_charge(harness, "p")[1:] == ("mallory", "root.b")


def test_pod_group_id_in_an_annotation_does_not_take_the_group_application():
    harness = WatchHarness(create_user_pod("p", "mallory", app_id="volcano:default:g", namespace="other"))
    harness.observe_objects(
        build_pod_group(VOLCANO, "g", minMember=1), join_pod_group(build_pod_object("worker"), VOLCANO, "g")
    )
    assert get_charge(harness, "worker") == ("volcano:default:g", "nobody", "root.default")
    assert harness.get_pod("p").app.gang is None


@pytest.mark.parametrize("arrival", ["later", "after restart", "same cycle", "same cycle, pending first"])
@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize("queue", ["nope", "private"])
def test_bound_pod_without_a_queue_gets_no_other_pod_scheduled(queue, adopted, arrival):
    harness = build_harness("{name: private, submitacl: bob}", root_fields="")
    bound = make_pod("bound", "a", queue, cpu=1, node="n")
    pending = [make_pod(f"pending{index}", "a", queue, cpu=8) for index in range(3)]
    if adopted:
        harness.restart_scheduler()
    if arrival.startswith("same cycle"):
        harness.apply_observations(*([bound, *pending] if arrival == "same cycle" else [*pending, bound]))
    else:
        harness.apply_observations(bound)
        if arrival == "after restart":
            harness.restart_scheduler()
        harness.apply_observations(*pending)
    assert harness.list_allocated_pods() == []
    assert {harness.get_pod(item.pod).app.state for item in pending} == {"Rejected"}
    assert harness.get_pod("bound").app.queue_path == (RECOVERY_QUEUE if adopted else "root.~unplaced")
    assert harness.get_queue_usage() == parse_amounts(cpu=1)


def test_later_pods_of_a_recovered_application_share_one_application_under_quota():
    config = parse_config(ONE_CPU_QUEUE)
    harness = SchedulerHarness(
        make_node("n", cpu=9), make_pod("bound", "a", "nope", cpu=1, node="n"), config=config
    )
    harness.apply_observations(make_pod("first", "a", "q", cpu=1), make_pod("second", "a", "q", cpu=1))
    harness.apply_observations(make_pod("unscheduled", "a", "nope", cpu=1, node="n"))
    assert (harness.list_allocated_pods(), harness.get_queue_usage(RECOVERY_QUEUE)) == (
        ["first"],
        parse_amounts(cpu=1),
    )
    harness.finish_pods("bound")
    harness.advance_time(31)
    harness.apply_observations(make_pod("third", "a", "q", cpu=1))
    assert list(harness.get_pod("first").app.pods) == ["first", "second", "third"]


@pytest.mark.parametrize("has_pod", [False, True])
def test_application_recorded_in_the_recovery_queue_accepts_no_pending_pod(has_pod):
    harness = build_harness(ONE_CPU_QUEUE)
    journal = harness.scheduler.journal
    journal.record_event(ApplicationSubmitted("a", Submission(queue="nope", from_producer=True)))
    journal.record_event(QueueCreated(QueueSpec(RECOVERY_QUEUE)))
    journal.record_event(ApplicationPlaced("a", RECOVERY_QUEUE, "recovery"))
    record_transition(journal, harness.cluster.apps["a"], Cause.PLACED_EMPTY)
    harness.apply_observations()
    harness.restart_scheduler()
    harness.apply_observations(*[make_pod("bound", "a", "nope", cpu=1, node="n")] * has_pod)
    harness.apply_observations(make_pod("first", "a", "q", cpu=1), make_pod("second", "a", "q", cpu=1))
    assert harness.list_allocated_pods() == ["first"]
    assert get_charge(harness, "first") == ("a~new" if has_pod else "a", "nobody", "root.q")


def test_bound_pod_outside_adoption_counts_against_the_default_queue():
    harness = build_harness("{name: default, resources: {max: {vcore: 1}}}")
    harness.apply_observations(
        make_pod("bound", "a", "nope", cpu=1, node="n"), make_pod("pending", "a", "nope", cpu=1)
    )
    assert (harness.get_queue_usage("root.default"), harness.list_allocated_pods()) == (
        parse_amounts(cpu=1),
        [],
    )


@pytest.mark.parametrize("pending_first", [False, True])
def test_bound_pod_does_not_start_an_application_past_maxapplications(pending_first):
    harness = build_harness("{name: q, maxapplications: 2}")
    harness.apply_observations(make_pod("running", queue="q", cpu=1))
    harness.apply_observations(
        make_pod("within", "a", "q", cpu=1, node="n"), make_pod("a-1", "a", "q", cpu=1)
    )
    observations = [make_pod("bound", "b", "q", cpu=1, node="n"), make_pod("b-1", "b", "q", cpu=1)]
    for observation in reversed(observations) if pending_first else observations:
        harness.apply_observations(observation)
    assert (harness.list_allocated_pods(), harness.get_queue_usage("root.q")) == (
        ["running", "a-1"],
        parse_amounts(cpu=4),
    )


def test_bound_pod_without_a_queue_reserves_nothing_for_its_gang():
    harness = build_harness(ONE_CPU_QUEUE)
    gang = Gang((TaskGroup("w", 50, Shape(parse_amounts(cpu=1))),))
    harness.apply_observations(make_pod("bound", "a", "nope", cpu=1, node="n", gang=gang, task_group="w"))
    assert harness.get_queue_usage() == parse_amounts(cpu=1)


def test_binding_one_member_of_a_missing_pod_group_admits_no_other_member():
    harness = build_harness(ONE_CPU_QUEUE)
    fields = {"app": "g", "cpu": 1, "gang": Gang(awaited="PodGroup default/g")}
    harness.apply_observations(make_pod("first", **fields), make_pod("second", **fields))
    harness.apply_observations(make_pod("first", node="n", **fields))
    harness.apply_observations(ApplicationObserved("g", Submission(queue="nope"), Gang(min_members=1)))
    assert (harness.list_allocated_pods(), harness.get_queue_usage()) == ([], parse_amounts(cpu=1))


def test_repeated_submission_of_a_pod_in_a_derived_application_is_not_refused():
    harness = build_harness(ONE_CPU_QUEUE)
    pending = build_pod_submitted("pending", app="a", queue="q")
    records = [build_pod_submitted("bound", app="a", queue="nope", node="n"), pending, pending]
    harness.scheduler.begin_cycle(harness.now)
    apply_inbox_records(harness.scheduler, list(enumerate(records)))
    harness.apply_observations()
    assert (get_charge(harness, "pending")[2], harness.list_events(RecordRefused)) == ("root.q", [])


def test_why_file_evaluates_application_with_same_id_in_its_own_queue(tmp_path):
    log = simulate_manifests(tmp_path, create_job("one", "llm", "alice", 1, "train"))
    job = json.dumps(create_job("two", "vision", "bob", 1, "train")).encode()
    results = run_cli_json("why", "-f", "-", "--log", log, "--at", "2025-01-01T00:30Z", stdin=job)["apps"]
    assert [(result["app"], result["queue"]) for result in results] == [("train@vision", "root.vision")]


def test_shadow_charges_each_pod_to_its_own_user():
    cluster = Cluster.create_empty()
    shadow = ShadowScheduler(cluster)
    shadow.start_term(0, "test", "shadow")
    same_id_pods = [make_pod(user, "train", namespace=user, user=user) for user in ("alice", "bob")]
    shadow.run_cycle(
        0, [*same_id_pods, *(make_pod(user, GENERATED_ID, user=user) for user in ("dan", "eve"))]
    )
    assert [item.app.submitted_event.submission.user for item in cluster.pods.values()] == list(cluster.pods)


def test_whatif_keeps_recovered_and_unplaced_pods_in_their_queues(tmp_path):
    harness = SchedulerHarness(make_node("n", cpu=9), config=parse_config(ONE_CPU_QUEUE), source="kubernetes")
    harness.advance_time(10)
    harness.apply_observations(
        make_pod("unplaced", "a", "nope", cpu=1, node="n"), make_pod("pending", "a", "q", cpu=1)
    )
    harness.advance_time(10)
    harness.restart_scheduler()
    harness.apply_observations(make_pod("recovered", "b", "nope", cpu=1, node="n"))
    with open_log(str(tmp_path / "log.db"), create=True) as log:
        log.acquire_writer_epoch()
        log.append_commits([decode_record(record) for record in harness.records])
        rerun = TraceRunner(read_trace(log), ClusterChange())
    list(rerun.run_cycles())
    expected = {"unplaced": "root.~unplaced", "pending": "root.q", "recovered": RECOVERY_QUEUE}
    assert {name: item.app.queue_path for name, item in rerun.cluster.pods.items()} == expected


def test_adoption_survives_a_commit_before_the_first_cycle_of_a_term():
    harness = build_harness(ONE_CPU_QUEUE)
    harness.restart_scheduler()
    assert harness.scheduler.journal.build_commit() == []  # the leader commits its opening events separately
    harness.apply_observations(make_pod("bound", "a", "nope", cpu=1, node="n"))
    assert get_charge(harness, "bound")[2] == RECOVERY_QUEUE


def test_pod_recorded_as_pending_in_the_recovery_queue_is_placed_again():
    harness = build_harness(ONE_CPU_QUEUE)
    harness.restart_scheduler()
    harness.apply_observations(make_pod("bound", "a", "nope", cpu=1, node="n"))
    journal = harness.scheduler.journal
    for name in ("first", "second"):
        journal.record_event(PodSubmitted(name, harness.get_pod("bound").shape.id, "a"))
    (commit,) = journal.build_commit()
    harness.records.append(encode_record(commit))
    commit.mutate(harness.replica)
    harness.restart_scheduler()
    harness.apply_observations(*(make_pod(name, "a", "q", cpu=1) for name in ("first", "second")))
    assert (harness.list_allocated_pods(), harness.get_pod("second").app.queue_path) == (["first"], "root.q")
    assert harness.get_queue_usage(RECOVERY_QUEUE) == parse_amounts(cpu=1)
