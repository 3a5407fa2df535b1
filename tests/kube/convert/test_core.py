import msgspec
import pytest

from playhead.common.quantities import MAX_AMOUNT
from playhead.events.applications import Submission
from playhead.events.pods import Owner
from playhead.events.queues import Quota
from playhead.events.shapes import HostPort, NodeTerm, PodTerm, Requirement, Shape, Spread, Taint
from playhead.inputs.observations import PodEnded
from playhead.kube.convert.core import convert_namespace, convert_node, convert_pod
from playhead.kube.models.core import Namespace, Node, Pod
from tests.support.scheduler_harness import SchedulerHarness, make_node, parse_amounts

YK = "yunikorn.apache.org/"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def build_container(name="main", **requests):
    return {"name": name, "resources": {"requests": requests}}


def build_sidecar(**requests):
    return build_container("side", **requests) | {"restartPolicy": "Always"}


def build_pod_observation(uid="p", extra_metadata=None, status=None, **spec):
    pod = {
        "metadata": {"name": uid, "uid": uid, "namespace": "team"} | (extra_metadata or {}),
        "spec": {"schedulerName": "playhead", "containers": [build_container()]} | spec,
        "status": status or {},
    }
    return convert_pod(msgspec.json.decode(msgspec.json.encode(pod), type=Pod), ["playhead"])


@pytest.mark.parametrize(
    ("init", "cpus"),
    [
        ([build_sidecar(cpu="1"), build_container("init", cpu="6")], 7),
        ([build_container("init", cpu="6"), build_sidecar(cpu="1")], 6),
        ([build_sidecar(cpu="1")], 3),
    ],
)
def test_sidecars_and_init_containers_cost_exactly_their_peak(init, cpus):
    pod = build_pod_observation(initContainers=init, containers=[build_container(cpu="2")])
    assert SchedulerHarness(make_node("n", cpu=cpus), pod).get_pod_node("p") == "n"
    assert SchedulerHarness(make_node("n", cpu=f"{cpus * 1000 - 1}m"), pod).get_pod_node("p") is None


def test_resize_costs_maximum_of_requested_and_allocated():
    def build_resizing_pod(requested, actual, pending=None):
        allocated = {"memory": actual}
        status = {
            "containerStatuses": [
                {"name": "main", "resources": {"requests": allocated}, "allocatedResources": allocated}
            ],
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": pending}]
            if pending
            else [],
        }
        return build_pod_observation(
            "big", status=status, nodeName="n", containers=[build_container(memory=requested)]
        )

    harness = SchedulerHarness(
        make_node("n", memory="16Gi"),
        build_resizing_pod("12Gi", "12Gi"),
        build_pod_observation(containers=[build_container(memory="8Gi")]),
    )
    harness.apply_observations(build_resizing_pod("4Gi", "12Gi"))
    assert harness.get_pod_node("p") is None
    harness.apply_observations(build_resizing_pod("4Gi", "4Gi"))
    assert harness.get_pod_node("p") == "n"
    harness.apply_observations(build_resizing_pod("64Gi", "4Gi", "Infeasible"))
    assert harness.get_queue_usage() == parse_amounts(memory="12Gi")
    assert build_resizing_pod("64Gi", "4Gi", "Deferred").shape.requests == parse_amounts(memory="64Gi")
    harness.apply_observations(build_resizing_pod("6Gi", "4Gi"))
    assert harness.get_queue_usage() == parse_amounts(memory="14Gi")


def test_overhead_counts_in_the_queue_as_on_the_node():
    pods = [
        build_pod_observation(f"p{i}", containers=[build_container(cpu="2")], overhead={"cpu": "500m"})
        for i in range(5)
    ]
    team = msgspec.convert(
        {"metadata": {"name": "team", "annotations": {YK + "namespace.max.cpu": "10"}}}, Namespace
    )
    harness = SchedulerHarness(make_node("n", cpu=64), convert_namespace(team), *pods)
    assert harness.list_allocated_pods() == ["p0", "p1", "p2", "p3"]
    assert harness.get_queue_usage("root.team") == parse_amounts(cpu=10)


def test_requests_are_summed_then_rounded_and_saturate():
    halves = [build_container(name, memory="500m", cpu="0", disk="1e30") for name in "ab"]
    assert build_pod_observation(containers=halves).shape.requests == {"memory": 1, "disk": MAX_AMOUNT}


def test_pod_level_requests_replace_the_containers_and_overhead_adds():
    pod = build_pod_observation(
        containers=[build_container(cpu="1", memory="1Gi", gpu="1")],
        resources={"requests": {"cpu": "4"}},
        overhead={"cpu": "100m"},
    )
    assert pod.shape.requests == parse_amounts(cpu="4100m", memory="1Gi", gpu=1)


def test_equivalent_pods_share_one_shape_object():
    def build_variant(index, order):
        return build_pod_observation(
            f"p{index}",
            {"labels": {"index": str(index)}},
            containers=[build_container(f"c{index}", cpu=["1", "1000m"][index])],
            nodeName=["", "n"][index],
            nodeSelector=dict([("a", "1"), ("b", "2")][::order]),
            tolerations=[{"key": "a", "operator": "Exists", "tolerationSeconds": index}, {"key": "b"}][
                ::order
            ],
            volumes=[{"name": f"kube-api-access-{index}", "projected": {}}],
        )

    assert build_variant(0, 1).shape is build_variant(1, -1).shape
    assert build_pod_observation(affinity={"nodeAffinity": {}, "podAffinity": {}}).shape == Shape()


def test_node_rules_restrict_placement():
    term = {"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["5"]}]}
    affinity = {
        "nodeAffinity": {
            REQUIRED: {"nodeSelectorTerms": [term]},
            PREFERRED: [{"weight": 3, "preference": term}],
        }
    }
    pod = build_pod_observation(
        affinity=affinity, nodeSelector={"zone": "a"}, tolerations=[{"key": "gpu", "operator": "Exists"}]
    )
    harness = SchedulerHarness(
        make_node("small", {"zone": "a", "size": "5"}), make_node("far", {"zone": "b", "size": "9"}), pod
    )
    assert harness.get_pod_node("p") is None
    harness.apply_observations(make_node("right", {"zone": "a", "size": "9"}, [Taint("gpu", "NoSchedule")]))
    assert harness.get_pod_node("p") == "right"
    assert pod.shape.nodes.preferred == (NodeTerm((Requirement("size", "Gt", ("5",)),), weight=3),)


@pytest.mark.parametrize("job", ["x", "y"])
def test_match_label_keys_merge_once_whether_or_not_the_server_did(job):
    def build_inter_pod_rules(expressions, label=job):
        rule = {"topologyKey": "zone", "labelSelector": {"matchExpressions": expressions}}
        rule["matchLabelKeys"] = ["job", "absent"]
        affinity = {
            "podAntiAffinity": {REQUIRED: [rule], PREFERRED: [{"weight": 5, "podAffinityTerm": rule}]}
        }
        spread = [rule | {"maxSkew": 2}]
        return build_pod_observation(
            extra_metadata={"labels": {"job": label}}, affinity=affinity, topologySpreadConstraints=spread
        ).shape.peers

    selector = (Requirement("job", "In", (job,)),)
    merged = [{"key": "job", "operator": "In", "values": [job]}]
    assert (
        build_inter_pod_rules([])
        == build_inter_pod_rules(merged)
        == build_inter_pod_rules(merged, "relabelled")
    )
    assert build_inter_pod_rules([]).anti_affinity == (PodTerm("zone", selector, ("team",)),)
    assert build_inter_pod_rules([]).preferred == (PodTerm("zone", selector, ("team",), weight=-5),)
    assert build_inter_pod_rules([]).spread == (Spread("zone", 2, selector),)


def test_host_ports_of_sidecars_count_and_those_of_plain_init_containers_do_not():
    pod = build_pod_observation(
        containers=[{"ports": [{"containerPort": 1}, {"hostPort": 80, "hostIP": "0.0.0.0"}]}],
        initContainers=[
            {"ports": [{"hostPort": 81}]},
            build_sidecar() | {"ports": [{"hostPort": 82, "protocol": "UDP"}]},
        ],
    )
    assert set(pod.shape.peers.ports) == {HostPort(80), HostPort(82, "UDP")}


@pytest.mark.parametrize(
    ("fields", "feature"),
    [
        ({"volumes": [{"gcePersistentDisk": {"pdName": "d"}}]}, "inline cloud disks"),
        ({"resourceClaims": [{"name": "gpu"}]}, "resource claims"),
        ({"schedulingGroup": {"podGroupName": "g"}}, "the pod groups of the Workload API"),
        ({"tolerations": [{"key": "sla", "operator": "Gt", "value": "9"}]}, "the toleration operator 'Gt'"),
        ({"containers": [build_container(cpu="1e99999")]}, "an amount of cpu in an unknown notation"),
    ],
)
def test_pod_with_unsupported_feature_waits_with_reason(fields, feature):
    harness = SchedulerHarness(make_node("n", cpu=4), build_pod_observation(**fields))
    assert harness.get_pod_node("p") is None
    harness.wait_for_reasons()
    assert feature in harness.get_pod_reason("p").message


def test_foreign_pod_keeps_only_requests_and_inter_pod_rules():
    pod = build_pod_observation(
        schedulerName="default-scheduler",
        nodeName="n",
        nodeSelector={"host": "n"},
        containers=[build_container(cpu="1")],
        affinity={"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", "labelSelector": {}}]}},
    )
    assert (pod.app, pod.node, pod.submission.namespace, pod.shape.nodes) == (None, "n", "team", None)
    assert pod.shape.requests == {"cpu": 1000}
    assert pod.shape.peers.anti_affinity == (PodTerm("zone", (), ("team",)),)


@pytest.mark.parametrize(
    ("labels", "annotations", "app", "queue"),
    [
        ({}, {}, "yunikorn-team-autogen", ""),
        ({"spark-app-selector": "s"}, {}, "s", ""),
        ({"spark-app-selector": "s", "applicationId": "a", "queue": "q"}, {}, "a", "q"),
        ({"applicationId": "a", "queue": "q"}, {YK + "app-id": "b", YK + "queue": "r"}, "b", "r"),
        ({YK + "app-id": "c", YK + "queue": "s"}, {YK + "app-id": "b", YK + "queue": "r"}, "c", "s"),
        ({"applicationId": "team-uniqueautogen"}, {}, "team-p", ""),
    ],
)
def test_application_and_queue_follow_yunikorns_precedence(labels, annotations, app, queue):
    pod = build_pod_observation(extra_metadata={"labels": labels, "annotations": annotations})
    assert (pod.app, pod.submission.queue) == (app, queue)


def test_observation_has_identity_and_no_secrets():
    extra_metadata = {
        "annotations": {YK + "user.info": '{"user": "sue", "groups": ["dev"]}', "note": "SECRET"},
        "ownerReferences": [{"kind": "X"}, {"kind": "Job", "name": "j", "uid": "u", "controller": True}],
    }
    pod = build_pod_observation(
        extra_metadata=extra_metadata,
        containers=[{"env": [{"name": "A", "value": "SECRET"}], "command": ["SECRET"]}],
    )
    assert (pod.submission, pod.owner) == (Submission("team", "", "sue", ("dev",)), Owner("Job", "j", "u"))
    assert "SECRET" not in repr(pod)
    assert (
        build_pod_observation(extra_metadata={"annotations": {YK + "user.info": "{"}}).submission.user
        == "nobody"
    )
    assert build_pod_observation(status={"phase": "Failed"}) == PodEnded("p", "Failed")


def test_bookmark_frame_decodes():
    frame = b'{"metadata":{"resourceVersion":"7","creationTimestamp":null},"spec":{"containers":null}}'
    assert msgspec.json.decode(frame, type=Pod).metadata.resource_version == "7"


def test_node_without_allocatable_pods_has_zero_pod_capacity():
    minimal_node = msgspec.convert({"metadata": {"name": "n"}, "status": {"allocatable": {"cpu": "2"}}}, Node)
    assert convert_node(minimal_node).spec.capacity == {"cpu": 2000, "pods": 0}


def test_namespace_quota_ignores_malformed_annotation():
    annotations = {
        YK + "namespace.quota": '{"cpu": "1.5", "gpu": 2}',
        YK + "namespace.max.memory": "1Gi",
        YK + "namespace.guaranteed": "{oops",
        YK + "namespace.maxApps": "3",
        YK + "parentqueue": "root.a",
    }
    spec = convert_namespace(msgspec.convert({"metadata": {"annotations": annotations}}, Namespace)).spec
    assert (spec.quota, spec.parent_queue) == (Quota({}, {"cpu": 1500, "gpu": 2}, 3), "root.a")


@pytest.mark.parametrize(
    ("first", "second", "has_conflict"),
    [
        ({"iscsi": {"iqn": "a", "lun": 0}}, {"iscsi": {"iqn": "a", "lun": 1}}, True),
        ({"iscsi": {"iqn": "a"}}, {"iscsi": {"iqn": "b"}}, False),
        ({"iscsi": {"iqn": "a", "readOnly": True}}, {"iscsi": {"iqn": "a"}}, True),
        ({"iscsi": {"iqn": "a"}}, {"iscsi": {"iqn": "a", "readOnly": True}}, True),
        ({"iscsi": {"iqn": "a", "readOnly": True}}, {"iscsi": {"iqn": "a", "readOnly": True}}, False),
        ({"rbd": {"monitors": ["x", "y"], "image": "i"}}, {"rbd": {"monitors": ["y"], "image": "i"}}, True),
        ({"rbd": {"monitors": ["x"], "image": "i"}}, {"rbd": {"monitors": ["y"], "image": "i"}}, False),
    ],
)
def test_inline_disk_is_shared_only_when_read_only(first, second, has_conflict):
    other = build_pod_observation("other", volumes=[first], schedulerName="default-scheduler", nodeName="n")
    harness = SchedulerHarness(make_node("n", cpu=4), other, build_pod_observation(volumes=[second]))
    assert (harness.get_pod_node("p") is None) is has_conflict
    harness.wait_for_reasons()
    assert not has_conflict or "1 node(s) had no available disk" in harness.get_pod_reason("p").message
    harness.finish_pods("other")
    assert harness.get_pod_node("p") == "n"
