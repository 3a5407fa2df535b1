"""Task-group annotations and PodGroups, from the object to the decision."""

import json

import pytest

from playhead.events.applications import ApplicationSubmitted
from playhead.events.gangs import Gang
from playhead.events.shapes import Requirement
from playhead.kube.manifests.loader import read_manifest_files
from tests.support.gang_jobs import (
    PLUGINS,
    VOLCANO,
    YUNIKORN_PREFIX,
    build_pod_group,
    build_spark_pod,
    build_task_group,
    join_pod_group,
    set_annotations,
)
from tests.support.kube import build_node_object, build_pod_object
from tests.support.scheduler_harness import SchedulerHarness
from tests.support.watch_frames import WatchHarness

APP = "volcano:default:g"


def build_declaring_pod(groups, name="p", group_name="w", parameters="", **fields):
    text = groups if isinstance(groups, str) else json.dumps(groups)
    keys = {"task-groups": text, "task-group-name": group_name, "schedulingPolicyParameters": parameters}
    return set_annotations(
        build_pod_object(name, **fields), {YUNIKORN_PREFIX + key: value for key, value in keys.items()}
    )


def build_worker(name, dialect=VOLCANO, **fields):
    return join_pod_group(build_pod_object(name, **fields), dialect, "g")


def test_spark_driver_reserves_capacity_for_executors():
    harness = WatchHarness(build_spark_pod("etl", "driver"))
    harness.observe_objects(build_pod_object("other", cpu=2))
    harness.observe_objects(build_spark_pod("etl", "executor", 1), build_spark_pod("etl", "executor", 2))
    assert harness.list_allocated_pods() == ["etl-driver", "etl-executor1", "etl-executor2"]


def test_empty_ray_group_is_omitted_and_its_pods_run():
    groups = [build_task_group("headgroup", 1), build_task_group("small", 0)]
    harness = WatchHarness(
        *(
            build_declaring_pod(groups, group_name, group_name, app="ray")
            for group_name in ("small", "headgroup")
        )
    )
    assert [group.name for group in harness.cluster.apps["ray"].gang.groups] == ["headgroup"]
    assert len(harness.list_allocated_pods()) == 2


@pytest.mark.parametrize("group_name", ["", "w"])
def test_null_task_groups_declare_no_gang(group_name):
    harness = WatchHarness(build_declaring_pod("null", group_name=group_name, app="a"))
    assert (harness.cluster.apps["a"].gang, harness.list_allocated_pods()) == (None, ["p"])


def test_pod_with_unknown_task_group_name_runs_outside_the_groups():
    harness = WatchHarness(build_declaring_pod([build_task_group("x", 2)], app="a"))
    assert (harness.list_allocated_pods(), len(harness.cluster.apps["a"].placeholders)) == (["p"], 2)


def test_task_group_keys_ignore_case_and_keep_rules_priority_and_labels():
    group = {"Name": "w", "MINMEMBER": 2, "minresource": {"cpu": 0.5}, "NodeSelector": {"Zone": "a"}}
    group |= {"Tolerations": [{"Key": "gpu", "Operator": "Exists"}], "labels": {"Role": "w"}}
    parameters = "placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard"
    gang = (
        WatchHarness(build_declaring_pod([group], parameters=parameters, app="a", priority=7))
        .cluster.apps["a"]
        .gang
    )
    (parsed_group,) = gang.groups
    assert (gang.hard, gang.timeout, parsed_group.members) == (True, 60, 2)
    assert (parsed_group.shape.requests, parsed_group.shape.priority) == ({"cpu": 500}, 7)
    assert parsed_group.shape.nodes.selector == (Requirement("Zone", "In", ("a",)),)
    assert parsed_group.shape.nodes.tolerations[0].key == "gpu"
    assert parsed_group.labels == {"Role": "w", "applicationId": "a", YUNIKORN_PREFIX + "app-id": "a"}


@pytest.mark.parametrize(
    ("groups", "parameters", "cause"),
    [
        ("[{", "", "task-groups: not valid JSON"),
        pytest.param("[" * 100_000, "", "task-groups: not valid JSON", id="deep"),
        ("{}", "", "task-groups: expected a list"),
        ([build_task_group("", 1)], "", "[0].name: required"),
        ([{"name": "w", "minMember": 1}], "", "[0].minResource: required"),
        ([{"name": "w", "minResource": {}}], "", "[0].minMember: required"),
        ([build_task_group("w", -1)], "", "[0].minMember"),
        ([build_task_group("w", 1, "-1")], "", "[0].minResource.cpu: a quantity cannot be negative"),
        ([build_task_group("w", 1)] * 2, "", "[1].name: an earlier group"),
        (
            [build_task_group("w", 1)],
            "gangSchedulingStyle=Firm",
            "gangSchedulingStyle: expected Hard or Soft",
        ),
        (
            [build_task_group("w", 1)],
            "placeholderTimeoutInSeconds=1m",
            "placeholderTimeoutInSeconds: expected",
        ),
    ],
)
def test_malformed_gang_is_rejected_with_cause(groups, parameters, cause):
    harness = WatchHarness(build_declaring_pod(groups, parameters=parameters, app="a"))
    assert (harness.get_app_state("a"), harness.list_allocated_pods()) == ("Rejected", [])
    harness.wait_for_reasons()
    assert cause in harness.get_pod_reason("p").message


def test_gang_without_id_is_named_after_owner_or_pod():
    pods = [build_declaring_pod([build_task_group("w", 2)], name) for name in "abc"]
    for pod in pods[:2]:
        pod["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "j", "uid": "7", "controller": True}]
    pods[2]["metadata"]["labels"]["applicationId"] = "yunikorn-default-autogen"
    assert set(WatchHarness(*pods).cluster.apps) == {"job:default:j:7", "pod:default:c"}


def test_pod_group_is_one_application_and_can_shrink():
    harness = WatchHarness(build_worker("a", app="x"), build_worker("b", app="y"))
    harness.observe_objects(build_pod_group(VOLCANO, "g", minMember=3, queue="ml"))
    assert (list(harness.cluster.apps), harness.list_allocated_pods()) == ([APP], [])
    assert harness.cluster.apps[APP].submitted_event.submission.queue == "ml"
    harness.observe_objects(build_pod_group(VOLCANO, "g", minMember=0, queue="ml"))
    assert sorted(harness.list_allocated_pods()) == ["a", "b"]


def test_pod_group_timeout_leaves_pods_pending():
    harness = WatchHarness(build_pod_group(PLUGINS, "g", minMember=2, scheduleTimeoutSeconds=5))
    harness.observe_objects(build_worker("a", PLUGINS, cpu=4), build_worker("b", PLUGINS, cpu=4))
    [app] = harness.cluster.apps.values()
    harness.advance_time(6)
    assert (app.state, app.pending_pod_count, app.placeholders) == ("Accepted", 2, {})


def test_quota_keys_in_min_resources_are_not_resources():
    resources = {"cpu": "2", "requests.cpu": "2", "limits.cpu": "4", "pods": "2", "count/pods": "2"}
    harness = WatchHarness(
        build_pod_group(VOLCANO, "g", minMember=2, minResources=resources, queue="default")
    )
    app = harness.cluster.apps[APP]
    assert (app.gang, app.submitted_event.submission.queue) == (Gang((), 2, {"cpu": 2000}, strict=True), "")


def test_malformed_pod_group_rejects_its_pods():
    harness = WatchHarness(build_pod_group(VOLCANO, "g", minMember="many"), build_worker("a"))
    harness.wait_for_reasons()
    assert "spec.minMember: expected a whole number" in harness.get_pod_reason("a").message


def test_pod_group_with_only_foreign_pods_waits_until_deleted():
    harness = WatchHarness(build_pod_group(VOLCANO, "g", minMember=1), build_worker("a", scheduler="volcano"))
    assert (harness.get_app_state(APP), harness.observed.pods.observed) == ("Waiting", {})
    harness.restart_scheduler()
    harness.relist_objects()
    assert harness.get_app_state(APP) == "Completed"


@pytest.mark.parametrize("seconds", [60, 10_000])
def test_pod_group_of_ended_application_is_resubmitted_only_with_new_pod(seconds):
    group = build_pod_group(VOLCANO, "g", minMember=1)
    harness = WatchHarness(group, build_worker("a"))
    harness.observe_objects(build_worker("a"), deleted=True)
    harness.advance_time(seconds)
    harness.relist_objects(group)
    assert len(harness.list_events(ApplicationSubmitted)) == 1
    harness.observe_objects(build_worker("b"))
    assert (len(harness.list_events(ApplicationSubmitted)), harness.get_pod_node("b")) == (2, "n")


@pytest.mark.parametrize("member_count", [1, -1])
def test_recreated_pod_group_is_new_application(member_count):
    harness = WatchHarness(group := build_pod_group(VOLCANO, "g", minMember=member_count))
    harness.enqueue_object(group, deleted=True)
    harness.observe_objects(build_pod_group(VOLCANO, "g", minMember=2))
    assert (harness.get_app_state(APP), len(harness.list_events(ApplicationSubmitted))) == ("Waiting", 2)


def test_pause_pod_is_not_recorded():
    pod = build_pod_object("playhead-pause-0", labels={"playhead/placeholder": "true"})
    harness = WatchHarness(pod)
    assert (harness.cluster.pods, list(harness.observed.pods.pause_pods)) == ({}, ["playhead-pause-0"])
    harness.observe_objects(pod, deleted=True)
    assert harness.observed.pods.pause_pods == {}


@pytest.mark.parametrize(("member_count", "allocated"), [(2, 2), (3, 0)])
def test_simulation_reads_pod_groups(member_count, allocated):
    items = [
        build_node_object("n"),
        build_worker("a"),
        build_worker("b"),
        build_pod_group(VOLCANO, "g", minMember=member_count),
    ]
    harness = SchedulerHarness(
        *(timed.observation for timed in read_manifest_files([(json.dumps(items).encode(), "job.json")]))
    )
    assert (harness.cluster.apps[APP].gang.min_members, len(harness.list_allocated_pods())) == (
        member_count,
        allocated,
    )


def test_pod_with_only_placeholder_label_is_scheduled():
    harness = WatchHarness(build_pod_object("mine", labels={"playhead/placeholder": "true"}))
    assert (harness.get_pod_node("mine"), harness.observed.pods.pause_pods) == ("n", {})


@pytest.mark.parametrize(
    ("parameters", "hard", "timeout"),
    [
        ("owner=ml gangSchedulingStyle=hard placeholderTimeoutInSeconds=+30", True, 30),
        ("placeholderTimeoutInSeconds=-1", False, 0),
        ("placeholderTimeoutInSeconds=0", False, 0),
        ("placeholderTimeoutInSeconds= gangSchedulingStyle=", False, 0),
    ],
)
def test_gang_parameters_that_yunikorn_accepts_are_accepted(parameters, hard, timeout):
    harness = WatchHarness(build_declaring_pod([build_task_group("w", 1)], parameters=parameters, app="a"))
    gang = harness.cluster.apps["a"].gang
    assert (gang.hard, gang.timeout, harness.list_allocated_pods()) == (hard, timeout, ["p"])


@pytest.mark.parametrize("dialect", [VOLCANO, PLUGINS])
def test_kubeflow_job_starts_only_when_all_members_fit(dialect):
    def build_replica(role, index):
        labels = {"job-name": "g", "replica-type": role, "replica-index": str(index)}
        labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
        pod = build_worker(f"g-{role}-{index}", dialect, cpu=1 if role == "master" else 2, labels=labels)
        pod["metadata"]["ownerReferences"] = [
            {"kind": "PyTorchJob", "name": "g", "uid": "7", "controller": True}
        ]
        return pod

    harness = WatchHarness(other := build_pod_object("other", cpu=2))
    harness.observe_objects(build_pod_group(dialect, "g", minMember=3, minResources={"cpu": "5"}))
    for pod in (build_replica("master", 0), build_replica("worker", 0), build_replica("worker", 1)):
        harness.observe_objects(pod)
        assert harness.list_allocated_pods() == ["other"]
    harness.wait_for_reasons()
    assert harness.get_pod_reason("g-master-0").reason == "Unschedulable"
    harness.observe_objects(other, deleted=True)
    assert sorted(harness.list_allocated_pods()) == ["g-master-0", "g-worker-0", "g-worker-1", "other"]
    assert (harness.get_pod("g-master-0").app.state, harness.get_queue_usage()) == ("Running", {"cpu": 5000})
