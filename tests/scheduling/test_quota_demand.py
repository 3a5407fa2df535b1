"""Only the pending pods that quotas admit are Unschedulable, the reason on which autoscalers act."""

from tests.scheduling.queue_files import build_harness
from tests.support.scheduler_harness import make_node, make_pod

BATCH = "{name: batch, resources: {max: {vcore: 8}}}"
UNSCHEDULABLE, QUEUE_LIMIT = "Unschedulable", "QueueLimitReached"


def submit_pods(harness, names, queue="root.batch", cpu=4, **fields):
    harness.apply_observations(*(make_pod(name, queue=queue, cpu=cpu, **fields) for name in names))
    harness.wait_for_reasons()


def list_reasons(harness, names):
    return [harness.get_pod_reason(name).reason for name in names]


def test_pods_beyond_queue_max_are_not_unschedulable():
    harness = build_harness(BATCH, cpu=1)
    submit_pods(harness, "abcdef", app="etl")
    expected = [UNSCHEDULABLE] * 2 + [QUEUE_LIMIT] * 4
    assert list_reasons(harness, "abcdef") == expected
    assert "The limit of queue root.batch is cpu 8" in harness.get_pod_reason("f").message
    harness.restart_scheduler()
    assert list_reasons(harness, "abcdef") == expected


def test_split_follows_submitted_deleted_and_allocated_pods():
    harness = build_harness(BATCH, cpu=1)
    submit_pods(harness, "a")
    harness.advance_time(600)
    submit_pods(harness, "bcd")
    assert list_reasons(harness, "abcd") == [UNSCHEDULABLE] * 2 + [QUEUE_LIMIT] * 2
    harness.finish_pods("a", outcome="Deleted")
    harness.advance_time(5)
    assert list_reasons(harness, "bcd") == [UNSCHEDULABLE] * 2 + [QUEUE_LIMIT]
    harness.apply_observations(make_node("added", cpu=4))
    harness.advance_time(5)
    assert list_reasons(harness, "cd") == [UNSCHEDULABLE, QUEUE_LIMIT]


def test_sibling_queues_share_parent_headroom():
    harness = build_harness("{name: p, resources: {max: {vcore: 16}}, queues: [{name: x}, {name: y}]}", cpu=1)
    submit_pods(harness, "ab", "root.p.x")
    submit_pods(harness, "cde", "root.p.y", cpu=3)
    assert list_reasons(harness, "abcde") == [UNSCHEDULABLE] * 4 + [QUEUE_LIMIT]


def test_each_shape_keeps_one_unschedulable_pod():
    harness = build_harness(BATCH, cpu=1)
    submit_pods(harness, "ab")
    submit_pods(harness, "cd", cpu=2)
    assert list_reasons(harness, "abcd") == [UNSCHEDULABLE] * 3 + [QUEUE_LIMIT]


def test_pods_beyond_user_limit_have_user_reason():
    harness = build_harness("{name: batch, limits: [{users: [sue], maxresources: {vcore: 8}}]}", cpu=1)
    submit_pods(harness, "abc", user="sue")
    submit_pods(harness, "def", user="bob")
    assert list_reasons(harness, "abcdef") == [UNSCHEDULABLE] * 2 + ["UserLimitReached"] + [UNSCHEDULABLE] * 3


def test_limit_on_unrequested_resource_admits_all_pods():
    harness = build_harness("{name: batch, resources: {max: {memory: 1Gi}}}", cpu=1)
    submit_pods(harness, "abc")
    assert list_reasons(harness, "abc") == [UNSCHEDULABLE] * 3
