import json
from collections import Counter

import pytest

from playhead.common.errors import BadInput
from playhead.events.shapes import HostPort
from playhead.inputs.observations import PodObserved
from playhead.kube.manifests.loader import read_manifest_files
from tests.support.scheduler_harness import SchedulerHarness, parse_amounts

NODE = "kind: Node\nmetadata: {name: n}\nstatus: {capacity: {cpu: 4}}\n"
POD = """\
kind: Pod
metadata:
  name: p
  labels: {version: 1.10, debug: on}
spec:
  containers:
  - name: main
    resources:
      limits: {cpu: 3, memory: 1e3}
      requests:
        cpu: 2
"""


def load_manifests(*documents, skipped=None):
    return read_manifest_files([("---\n".join(documents).encode(), "f.yaml")], skipped)


def load_pods(*documents):
    return [
        entry.observation
        for entry in load_manifests(*documents)
        if isinstance(entry.observation, PodObserved)
    ]


def build_workload(kind, annotations=None, **spec):
    template = {"metadata": {"annotations": annotations}, "spec": {"containers": [{"name": "c"}]}}
    return json.dumps({"kind": kind, "metadata": {"name": "w"}, "spec": spec | {"template": template}}) + "\n"


def build_dumped_pod(name, created="2026-01-01T00:00:00Z", extra_metadata=None, cpu="1", **spec):
    metadata = {"name": name, "uid": f"uid-{name}", "resourceVersion": "1", "creationTimestamp": created}
    spec["containers"] = [{"resources": {"requests": {"cpu": cpu}}}]
    return {"metadata": metadata | (extra_metadata or {}), "spec": spec}


def build_pod_list(*items):
    return json.dumps({"kind": "PodList", "items": items}, indent=1) + "\n"


def test_minimal_pod_manifest_runs_on_minimal_node_manifest():
    node, pod = (entry.observation for entry in load_manifests(POD, NODE))
    assert (node.spec.capacity, node.spec.labels) == ({"cpu": 4000}, {"kubernetes.io/hostname": "n"})
    assert (pod.pod, pod.labels) == ("default/p", {"version": "1.10", "debug": "on"})
    assert pod.shape.requests == parse_amounts(cpu=2, memory=1000)
    large_node = NODE.replace("cpu: 4", "cpu: 4, memory: 1Gi")
    assert (
        SchedulerHarness(*(entry.observation for entry in load_manifests(POD, large_node))).get_pod_node(
            "default/p"
        )
        == "n"
    )


def test_host_network_ports_and_pod_level_requests_are_defaulted():
    (pod,) = load_pods(
        POD
        + "    ports: [{containerPort: 80}]\n  hostNetwork: true\n"
        + "  resources: {limits: {cpu: 9, hugepages-2Mi: 2Mi}}"
    )
    assert pod.shape.peers.ports == (HostPort(80),)
    assert pod.shape.requests == {"cpu": 2000, "memory": 1000, "hugepages-2Mi": 2**21}


def test_classes_apply_from_any_file():
    classes = b"""[{kind: PriorityClass, metadata: {name: high}, value: 9},
      {kind: PriorityClass, metadata: {name: usual}, value: 2, globalDefault: true},
      {kind: RuntimeClass, metadata: {name: kata}, overhead: {podFixed: {cpu: 250m}}}]"""
    text = f"{POD}  priorityClassName: high\n  runtimeClassName: kata\n---\n{build_workload('Job')}"
    shapes = [
        entry.observation.shape for entry in read_manifest_files([(text.encode(), "a"), (classes, "b")])
    ]
    assert [(shape.priority, shape.requests.get("cpu")) for shape in shapes] == [(9, 2250), (2, None)]


def test_workloads_become_pods_with_distinct_names():
    pods = load_pods(
        build_workload("Deployment", replicas=2),
        build_workload("StatefulSet", replicas=2),
        build_workload("ReplicaSet"),
    )
    assert [(pod.name, pod.owner.kind) for pod in pods if pod.owner.kind == "StatefulSet"] == [
        ("w-0", "StatefulSet"),
        ("w-1", "StatefulSet"),
    ]
    assert len({pod.pod for pod in pods}) == 5


def test_job_creates_pods_in_batches_of_parallelism():
    timing = {"playhead/at": 5, "playhead/runs-for": "1m30s"}
    timed = load_manifests(build_workload("Job", timing, parallelism=2, completions=3))
    assert [(entry.at, entry.runs_for) for entry in timed] == [(5, 90), (5, 90), (95, 90)]
    assert len(load_pods(build_workload("Job", parallelism=2, completions=3))) == 2
    assert len(load_pods(build_workload("Job", parallelism=5, completions=3))) == 3
    assert load_pods(build_workload("Job", suspend=True)) == []


def test_workload_with_dumped_pods_creates_no_more_pods():
    owner = {"kind": "ReplicaSet", "name": "w-abc", "controller": True}
    pod = build_dumped_pod(
        "w-abc-x", extra_metadata={"labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]}
    )
    assert [
        entry.pod for entry in load_pods(build_workload("Deployment", replicas=3), build_pod_list(pod))
    ] == ["uid-w-abc-x"]


def test_running_pods_sort_first_and_only_running_pods_are_foreign():
    pods = load_pods(
        build_pod_list(
            build_dumped_pod("young", "2026-01-03T00:00:00Z", schedulerName="other"),
            build_dumped_pod("old", "2026-01-02T00:00:00Z"),
            build_dumped_pod("theirs", "2026-01-04T00:00:00Z", nodeName="n", schedulerName="other"),
            build_dumped_pod("ours", "2026-01-05T00:00:00Z", nodeName="n", schedulerName="yunikorn"),
        )
    )
    assert [pod.name for pod in pods] == ["theirs", "ours", "old", "young"]
    assert [pod.name for pod in pods if pod.app is None] == ["theirs"]


def test_unknown_kinds_are_counted_as_skipped():
    skipped = Counter()
    assert (
        load_manifests(
            "kind: Service\n", "apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\n", skipped=skipped
        )
        == []
    )
    assert skipped == {"Service": 1, "Job.batch.volcano.sh": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            POD.replace("cpu: 2", "cpu: 2GB"),
            "line 11: spec.containers[0].resources.requests.cpu: not a quantity",
        ),
        (
            build_pod_list(build_dumped_pod("p", cpu="-1")),
            "line 16: items[0].spec.containers[0].resources.requests.cpu: a quantity",
        ),
        (POD.replace("requests", "request"), "line 10: spec.containers[0].resources.request: unknown key"),
        (
            POD.replace("      requests:\n  ", ""),
            "line 10: spec.containers[0].resources.cpu: misplaced; it belongs under requests or limits",
        ),
        (
            POD.replace("      requests:", "      claims: []\n      amd.com/gpu: 1\n      requests:"),
            "line 11: spec.containers[0].resources.amd.com/gpu: misplaced",
        ),
        (
            POD.replace("      requests", "    requests"),
            "line 10: spec.containers[0].requests: misplaced; it belongs under resources",
        ),
        (
            POD + "    nodeSelector: {zone: a}",
            "line 12: spec.containers[0].nodeSelector: misplaced; it belongs in the pod's spec",
        ),
        (
            build_workload("Job", tolerations=[]),
            "line 1: spec.tolerations: misplaced; it belongs in the template's spec",
        ),
        (
            build_workload("Job", replicas=3),
            "line 1: spec.replicas: a Job has no such field; its number of pods is `parallelism`",
        ),
        (
            build_workload("Deployment", parallelism=3),
            "line 1: spec.parallelism: a Deployment has no such field; its number of pods is `replicas`",
        ),
        (build_workload("StatefulSet", completions=3), "line 1: spec.completions: a StatefulSet has no such"),
        (POD + "  priorityClassName: x", "line 12: spec.priorityClassName: no such PriorityClass"),
        (POD + "  priority: 99999999999", "line 12: spec.priority: expected"),
        (
            POD + "  tolerations: [{operator: exists}]",
            "line 12: spec.tolerations[0].operator: expected one of",
        ),
        (f"{POD}---\n{POD}", "line 15: metadata.name: another Pod"),
        (POD.replace("  name: p\n", ""), "line 2: metadata.name: a Pod needs a name"),
        (NODE.replace("status", "spec"), "line 1: status.allocatable: a Node needs"),
        (
            build_workload("Job", {"playhead/at": "-1"}),
            "line 1: spec.template.metadata.annotations.playhead/at: expected",
        ),
        (build_workload("Deployment", replicas=10**9), "line 1: spec: this takes the input past the limit"),
        (POD.replace("Pod", "POD"), "line 1: kind: write it as Pod"),
        (POD.replace("name: p", 'name: "\\e[2Jp"'), "line 3: metadata.name: contains a control"),
        ("partitions: []", "line 1: kind: missing"),
    ],
)
def test_invalid_manifest_error_names_file_line_and_field(text, message):
    with pytest.raises(BadInput) as caught:
        load_manifests(text)
    assert str(caught.value).startswith(f"f.yaml, {message}")
