"""The fields and annotations of Volcano's PodGroups and pods."""

import json

import pytest

from playhead.inputs.observations import PodObserved
from playhead.kube.manifests.loader import read_manifest_files
from tests.support.gang_jobs import VOLCANO, build_pod_group, join_pod_group
from tests.support.kube import build_pod_object
from tests.support.watch_frames import WatchHarness

APP = "volcano:default:g"
QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"


def build_member(name, group="g", **fields):
    return join_pod_group(build_pod_object(name, **fields), VOLCANO, group)


def build_priority_class(value=100):
    metadata = {"name": "high"}
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata,
        "value": value,
    }


def parse_gang(**spec):
    return WatchHarness(build_pod_group(VOLCANO, "g", **spec)).cluster.apps[APP].gang


@pytest.mark.parametrize(
    "key",
    [
        "requests.storage",
        "storage",
        "persistentvolumeclaims",
        "services.nodeports",
        "count/jobs.batch",
        "limits.nvidia.com/gpu",
        "fast.storageclass.storage.k8s.io/requests.storage",
        "gpu.deviceclass.resource.k8s.io/devices",
    ],
)
def test_min_resources_that_no_node_offers_do_not_block_the_gang(key):
    group = build_pod_group(VOLCANO, "g", minMember=2, minResources={"cpu": "2", key: "10"})
    assert WatchHarness(group, build_member("a"), build_member("b")).list_allocated_pods() == ["a", "b"]


def test_min_resources_keep_node_resources():
    names = ("ephemeral-storage", "hugepages-2Mi", "memory", "nvidia.com/gpu")
    gang = parse_gang(minResources={f"requests.{name}": "2" for name in names})
    assert gang.min_resources == dict.fromkeys(names, 2)


@pytest.mark.parametrize(("min_member", "expected"), [(3, {"server": 1, "worker": 2}), (2, {})])
def test_task_minimums_apply_unless_their_sum_exceeds_min_member(min_member, expected):
    gang = parse_gang(minMember=min_member, minTaskMember={"worker": 2, "server": 1, "idle": 0})
    assert gang.min_task_members == expected


@pytest.mark.parametrize(
    "minimums", [{"worker": -1}, {"w" * 1025: 1}, {f"task-{index}": 1 for index in range(1025)}]
)
def test_invalid_task_minimums_make_the_gang_malformed(minimums):
    assert "spec.minTaskMember" in parse_gang(minMember=2000, minTaskMember=minimums).malformed


def test_task_name_comes_from_annotation_or_label():
    labelled = build_member("b", labels={"volcano.sh/task-spec": "server"})
    del labelled["metadata"]["annotations"]["volcano.sh/task-spec"]
    pods = WatchHarness(build_member("a"), labelled).cluster.pods.values()
    assert [pod.submitted_event.task_group for pod in pods] == ["worker", "server"]


@pytest.mark.parametrize(
    ("spec_queue", "annotation", "expected_queue"),
    [("default", "ml", "ml"), ("etl", "ml", "etl"), ("default", "default", "")],
)
@pytest.mark.parametrize("annotated_index", [0, 1])
def test_queue_annotation_applies_unless_spec_names_a_queue(
    spec_queue, annotation, expected_queue, annotated_index
):
    items = [build_pod_group(VOLCANO, "g", minMember=1, queue=spec_queue), build_member("a")]
    items[annotated_index]["metadata"].setdefault("annotations", {})[QUEUE_ANNOTATION] = annotation
    assert WatchHarness(*items).cluster.apps[APP].submitted_event.submission.queue == expected_queue


def test_gang_with_higher_priority_class_starts_first():
    harness = WatchHarness(other := build_pod_object("other", cpu=6), build_priority_class())
    for name, class_name in (("old", ""), ("urgent", "high")):
        group = build_pod_group(VOLCANO, name, minMember=1, priorityClassName=class_name)
        harness.observe_objects(group, build_member(name, name, cpu=6))
    harness.observe_objects(other, deleted=True)
    assert harness.list_allocated_pods() == ["other", "urgent"]


@pytest.mark.parametrize("last_index", range(3))
def test_members_take_group_priority_in_any_order_of_arrival(last_index):
    group = build_pod_group(VOLCANO, "g", minMember=1, priorityClassName="high")
    items = [group, build_priority_class(), build_member("a", priority=7, nodeName="n")]
    harness = WatchHarness(*items[:last_index], *items[last_index + 1 :])
    harness.observe_objects(items[last_index])
    assert harness.get_pod("a").shape.spec.priority == 100
    position = harness.cluster.position
    harness.relist_objects(*items)
    assert harness.cluster.position == position
    harness.observe_objects(build_pod_group(VOLCANO, "g", minMember=1, priorityClassName="absent"))
    assert harness.get_pod("a").shape.spec.priority == 7


def test_simulation_reads_group_priority():
    items = [
        build_pod_group(VOLCANO, "g", priorityClassName="high"),
        build_member("a"),
        build_priority_class(),
    ]
    observations = [
        timed.observation for timed in read_manifest_files([(json.dumps(items).encode(), "a.json")])
    ]
    assert [pod.shape.priority for pod in observations if isinstance(pod, PodObserved)] == [100]
