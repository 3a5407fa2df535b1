"""No object makes an event that is too large to store, and a gang's labels are stored once."""

import json
import re
from pathlib import Path

import pytest

from playhead.aggregates.checkpoint import capture_checkpoint
from playhead.aggregates.cluster import restore_cluster
from playhead.events import codec
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.pods import RoomReserved
from playhead.events.shapes import Shape
from playhead.inputs.observations import ApplicationAborted
from playhead.kube.convert.metadata import TASK_GROUP_NAME, TASK_GROUPS
from playhead.kube.models.core import REQUIRED
from tests.inputs.limits.child import run_with_resource_limits
from tests.inputs.limits.harness import KubeHarness, build_pod
from tests.support.kube import build_node_object
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

GROUP_LABELS = {"a": {"role": "a"}, "b": {}, "c": {"role": "c"}}


def build_anti_affinity(term_count, label_key="large"):
    term = {"labelSelector": {}, "matchLabelKeys": [label_key]}
    return {"podAntiAffinity": {REQUIRED: [term | {"topologyKey": f"t{n}"} for n in range(term_count)]}}


def submit_gang(harness, **fields):
    group = {"name": "g", "minMember": 1000, "minResource": {"cpu": "1m"}} | fields
    annotations = {TASK_GROUPS: json.dumps([group]), TASK_GROUP_NAME: "g"}
    harness.observe_object("pods", build_pod("member", {"cpu": "1m"}, annotations, app="gang"))
    harness.run_cycles()


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        (
            {"labels": {"large": "x" * 100_000}, "affinity": build_anti_affinity(90)},
            "1,024 characters in a label",
        ),
        ({"minMember": 2, "labels": {f"k{n}": "x" * 200 for n in range(1000)}}, "65,536 bytes of labels"),
        ({"minMember": 2, "affinity": build_anti_affinity(65)}, "64 inter-pod affinity and spread terms"),
    ],
)
def test_task_group_past_a_limit_is_rejected_alone(fields, expected_message):
    harness = KubeHarness()
    submit_gang(harness, **fields)
    reason = harness.get_reason("member")
    assert reason and reason.reason == "ApplicationRejected" and expected_message in reason.message
    harness.assert_ordinary_pod_is_bound()
    harness.restart_leader()


def check_gang_with_many_terms():
    harness = KubeHarness()
    submit_gang(harness, minMember=10_000, affinity=build_anti_affinity(64))
    assert "100,000 inter-pod terms" in harness.get_reason("member").message


def test_gang_with_too_many_terms_in_all_members_is_rejected():
    run_with_resource_limits(check_gang_with_many_terms, cpu_seconds=10)


def test_task_group_labels_are_stored_once_for_all_placeholders():
    harness, labels = KubeHarness(), {f"k{n}": "x" * 60 for n in range(200)}
    submit_gang(harness, labels=labels)
    log_bytes, checkpoint_bytes = (
        sum(map(len, harness.records)),
        len(codec.encode_record(capture_checkpoint(harness.cluster))),
    )
    assert log_bytes < 200_000 and checkpoint_bytes < 200_000
    harness.restart_leader()
    placeholders = harness.cluster.apps["gang"].placeholders.values()
    assert len(placeholders) == 999 and len({id(placeholder.labels) for placeholder in placeholders}) == 1
    assert labels.items() <= next(iter(placeholders)).labels.items()


def test_restored_placeholders_keep_labels_of_their_task_group():
    groups = tuple(TaskGroup(name, 3, Shape({"cpu": 1}), labels) for name, labels in GROUP_LABELS.items())
    harness = SchedulerHarness(
        make_node("n", cpu=4), make_pod("member", cpu="1m", task_group="a", gang=Gang(groups))
    )
    placeholders = (
        restore_cluster(capture_checkpoint(harness.cluster), 0, 0).apps["member"].placeholders.values()
    )
    assert len(placeholders) == 8 and all(
        placeholder.labels == GROUP_LABELS[placeholder.member] for placeholder in placeholders
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"labels": {f"k{n}": "v" for n in range(1025)}}, "1,024 labels"),
        ({"annotations": {"yunikorn.apache.org/app-id": "x" * 1025}}, "1,024 characters"),
        ({"affinity": build_anti_affinity(65)}, "64 inter-pod affinity"),
        ({"tolerations": [{"key": f"k{n}"} for n in range(257)]}, "256 rules in its tolerations"),
        ({"nodeSelector": {f"k{n}": "v" for n in range(2049)}}, "2,048 rules in its node selector"),
        ({"nodeSelector": {f"k{n}": "v" * 1000 for n in range(600)}}, "524,288 bytes of placement rules"),
    ],
)
def test_pod_past_a_limit_waits_with_a_reason(options, expected_message):
    harness = KubeHarness()
    harness.observe_object("pods", build_pod("large", {}, **options))
    harness.assert_ordinary_pod_is_bound()
    reason = harness.get_reason("large")
    assert reason and reason.reason == "Unsupported" and expected_message in reason.message


def test_pod_at_the_limits_is_bound():
    harness = KubeHarness()
    hosts = {"key": "kubernetes.io/hostname", "operator": "In", "values": [f"n{n}" for n in range(16_000)]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [hosts]}]}}}
    options = {
        "labels": {f"k{n}": "v" for n in range(1023)} | {"large": "x" * 1024},
        "affinity": affinity | build_anti_affinity(64),
        "tolerations": [{"key": f"k{n}"} for n in range(256)],
    }
    harness.observe_object("pods", build_pod("large", {}, **options))
    harness.run_cycles()
    assert harness.bindings == {"large": "n1"}


def test_node_that_loses_labels_takes_no_pods():
    harness = KubeHarness()
    harness.observe_object("nodes", build_node_object("large", {f"k{n}": "v" for n in range(1025)}, cpu=5000))
    assert harness.schedule_pod("p", {"cpu": "2000"}) is None
    assert "playhead/limit-exceeded" in harness.get_reason("p").message


def test_observation_too_large_to_store_is_rejected_alone():
    harness = SchedulerHarness(
        make_node("n", cpu=4), make_pod("large", labels={"k": "x" * 8_000_000}), make_pod("small", cpu=1)
    )
    assert max(map(len, harness.records)) < 8_000_000
    assert harness.list_allocated_pods() == ["small"]
    assert [
        event.name for event in harness.list_events() if type(event).__name__ == "ObservationRefused"
    ] == ["large"]


def test_long_message_is_truncated():
    harness = SchedulerHarness(make_pod("p", cpu=1), ApplicationAborted("p", "x" * 8_000_000))
    assert harness.get_app_state("p") == "Failed"
    assert max(map(len, harness.records)) < 20_000


def test_reservation_too_large_to_store_keeps_its_first_nodes():
    harness = SchedulerHarness(make_pod("p", cpu=1))
    node_resources = tuple((f"{n:0250}", {"cpu": 1}) for n in range(50_000))
    harness.scheduler.journal.record_event(RoomReserved("p", node_resources, 0))
    kept = harness.cluster.reservations["p"].rooms
    assert len(kept) > 25_000 and kept == node_resources[: len(kept)]
    assert (
        max(len(codec.encode_record(commit)) for commit in harness.scheduler.journal.build_commit())
        < 8_000_000
    )


def test_manual_states_every_limit():
    from playhead.inputs import limits

    page = (Path(__file__).parents[3] / "docs" / "limits.md").read_text()
    stated = {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", page)}
    expected = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert {name for name, value in expected.items() if value not in stated} == set()
