"""Wait messages contain the phrases of kube-scheduler and YuniKorn, which users' tools match."""

import pytest

from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import NodeRules, Requirement, Shape, Taint
from playhead.inputs.queue_config.loader import read_queue_file
from playhead.replay.why.diagnosis import Diagnoser
from playhead.replay.why.explain import copy_cluster
from playhead.replay.why.schema import Shortfall
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

QUEUES = b"""
partitions:
- queues:
  - {name: small, submitacl: '*', resources: {max: {vcore: 1}}}
  - {name: limited, submitacl: '*', limits: [{users: [sue], maxresources: {vcore: 1}}]}
"""
ZONE_B = NodeRules((Requirement("zone", "In", ("b",)),))


def test_node_filters_use_kube_scheduler_phrases():
    harness = SchedulerHarness(
        make_node("cordoned", cordoned=True, cpu=4),
        make_node("tainted", taints=[Taint("team", "NoSchedule", "ml")], cpu=4),
        make_node("zone-a", {"zone": "a"}, cpu=4),
        make_node("small", {"zone": "b"}, cpu=1),
    )
    harness.apply_observations(make_pod("p", cpu=2, shape={"nodes": ZONE_B}))
    harness.wait_for_reasons()
    assert harness.get_pod_reason("p") == (
        "Unschedulable",
        "0/4 nodes are available: 1 node(s) were unschedulable (cordoned), "
        "1 node(s) had untolerated taint {team: ml}, 1 node(s) didn't match Pod's node affinity/selector, "
        "1 Insufficient cpu (it needs 2, and the largest node offers 1).",
    )


@pytest.mark.parametrize(
    ("queue", "reason", "prefix"),
    [
        ("root.small", "QueueLimitReached", "Not enough queue quota. The limit of queue root.small"),
        ("root.limited", "UserLimitReached", "Not enough user quota. The limit of user sue in root.limited"),
    ],
)
def test_quota_messages_use_yunikorn_phrases(queue, reason, prefix):
    harness = SchedulerHarness(make_node("n1", cpu=4), config=read_queue_file(QUEUES, "queues.yaml").config)
    harness.apply_observations(make_pod("p", queue=queue, user="sue", cpu=2))
    harness.wait_for_reasons()
    assert harness.get_pod_reason("p") == (
        reason,
        f"{prefix} is cpu 1, of which 0 is in use, and the pod needs 2.",
    )


def test_gang_message_names_unsatisfiable_node_selector():
    harness = SchedulerHarness(make_node("n1", {"zone": "a"}, cpu=4))
    gang = Gang((TaskGroup("workers", 2, Shape({"cpu": 1000}, nodes=ZONE_B)),))
    harness.apply_observations(make_pod("p", cpu=1, gang=gang, task_group="workers"))
    harness.wait_for_reasons()
    assert "1 node(s) didn't match Pod's node affinity/selector" in harness.get_pod_reason("p").message


def test_quota_message_shows_nominated_resources_apart_from_usage():
    config = make_config(make_queue("root.q", max={"cpu": 4}, preempt_by_priority=True))
    running = (make_pod(f"low{i}", queue="root.q", cpu=2) for i in range(2))
    harness = SchedulerHarness(make_node("n", cpu=16), *running, config=config)
    harness.apply_observations(make_pod("urgent", queue="root.q", cpu=2, shape={"priority": 5}))
    harness.advance_time(31)
    harness.apply_observations(make_pod("waiting", queue="root.q", cpu=1))
    harness.wait_for_reasons()
    assert harness.get_pod_reason("waiting").message.startswith(
        "Not enough queue quota. The limit of queue root.q is cpu 4, of which 4 is in use "
        "(2 is nominated for preemptors), and the pod needs 1."
    )
    cluster = copy_cluster(harness.cluster)
    (blocked,) = Diagnoser(cluster).diagnose_application(cluster.apps["waiting"])
    assert blocked.obstacles[0].shortfalls == [Shortfall("cpu", "4", "4", "1", "7", nominated="2")]
