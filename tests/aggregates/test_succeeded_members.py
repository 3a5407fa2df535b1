"""Which members of a PodGroup count as succeeded, and for how long."""

import json

import pytest

from playhead.events.gangs import Gang
from playhead.kube.manifests.loader import read_manifest_files
from tests.support.gang_jobs import VOLCANO, build_pod_group, join_pod_group
from tests.support.kube import build_node_object, build_pod_object
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod
from tests.support.watch_frames import WatchHarness

APP = "volcano:default:g"
MEMBERS = ("a", "b", "c", "d")
AFTER_RETENTION = 10_000


def build_group():
    return build_pod_group(VOLCANO, "g", minMember=4)


def build_member(name, phase="Pending", **fields):
    return join_pod_group(build_pod_object(name, **fields), VOLCANO, "g") | {"status": {"phase": phase}}


def build_succeeded_members(names=MEMBERS):
    return [build_member(name, "Succeeded", nodeName="n") for name in names]


def run_gang(succeeded=MEMBERS):
    """Start four members on a node of 6 cpu, and let those in `succeeded` succeed."""
    harness = WatchHarness(build_group(), *map(build_member, MEMBERS))
    harness.observe_objects(*(build_member(name, "Running", nodeName="n") for name in MEMBERS))
    harness.observe_objects(*build_succeeded_members(succeeded))
    return harness


@pytest.mark.parametrize("seconds", [10, 40, AFTER_RETENTION])
@pytest.mark.parametrize("restarts", [False, True])
def test_retry_starts_alone_while_group_exists(seconds, restarts):
    harness = run_gang()
    harness.observe_objects(*build_succeeded_members(), deleted=True)
    harness.advance_time(seconds)
    if restarts:
        harness.restart_scheduler()
        harness.relist_objects(build_group())
    harness.observe_objects(build_member("retry"))
    assert harness.get_pod_node("retry") == "n"


@pytest.mark.parametrize("seconds", [10, 40, AFTER_RETENTION])
@pytest.mark.parametrize("is_deletion_watched", [False, True])
def test_recreated_group_has_no_succeeded_members(seconds, is_deletion_watched):
    harness = run_gang()
    harness.advance_time(seconds)
    if is_deletion_watched:
        harness.observe_objects(build_group(), deleted=True)
    else:
        harness.relist_objects()
    assert harness.cluster.succeeded_members == {}
    harness.observe_objects(build_group(), build_member("first"))
    assert harness.get_pod_node("first") is None


def test_deleted_members_that_exit_zero_do_not_lower_the_minimum():
    harness = run_gang(succeeded=())
    for phase in ("Running", "Succeeded"):
        pods = [build_member(name, phase, nodeName="n") for name in MEMBERS]
        for pod in pods:
            pod["metadata"]["deletionTimestamp"] = "2023-11-14T22:14:00Z"
        harness.observe_objects(*pods, deleted=phase == "Succeeded")
    harness.observe_objects(*(build_member(f"new-{index}", cpu=3) for index in range(3)))
    assert harness.list_allocated_pods() == list(MEMBERS)


@pytest.mark.parametrize(("replacement_count", "expected_count"), [(2, 2), (4, 0)])
def test_whole_gang_pending_again_is_a_new_attempt(replacement_count, expected_count):
    harness = run_gang(succeeded="ab")
    harness.observe_objects(*(build_member(name, "Failed", nodeName="n") for name in "cd"))
    harness.observe_objects(*(build_member(f"new-{index}", cpu=3) for index in range(replacement_count)))
    assert len(harness.list_allocated_pods()) - 4 == expected_count
    harness.restart_scheduler()
    harness.relist_objects(build_group(), *build_succeeded_members("ab"))
    assert harness.cluster.apps[APP].succeeded_pod_count == expected_count


def test_member_that_runs_again_no_longer_counts():
    harness = SchedulerHarness(make_node("n", cpu=4))
    members = [make_pod(name, "job", cpu=1, gang=Gang(min_members=2)) for name in "ab"]
    harness.apply_observations(*members)
    harness.finish_pods("a")
    harness.finish_pods("b", outcome="Failed")
    harness.apply_observations(members[0])
    assert harness.get_pod_node("a") is None
    harness.apply_observations(members[1])
    assert sorted(harness.list_allocated_pods()) == ["a", "a", "b", "b"]


def test_producers_members_are_discarded_with_their_application():
    pod = make_pod("a", "job", "root.q", cpu=1, gang=Gang(min_members=1))
    harness = SchedulerHarness(make_node("n", cpu=1), pod)
    harness.finish_pods("a")
    assert harness.cluster.succeeded_members == {"job": {"a": ""}}
    harness.advance_time(31)
    assert harness.cluster.succeeded_members == {}


def test_new_log_counts_members_that_succeeded_before_it():
    harness = WatchHarness(build_group(), *build_succeeded_members("abc"), build_member("retry"))
    assert harness.get_pod_node("retry") == "n"
    assert harness.cluster.succeeded_members == {APP: dict.fromkeys("abc", "worker")}


def test_simulation_counts_succeeded_members_in_a_dump():
    items = [build_node_object("n"), build_group(), *build_succeeded_members("abc"), build_member("retry")]
    inputs = read_manifest_files([(json.dumps(items).encode(), "dump.json")])
    assert len(SchedulerHarness(*(timed.observation for timed in inputs)).list_allocated_pods()) == 1
