"""The status of Volcano's PodGroups."""

import json

import pytest

from playhead.events.base import SECOND
from playhead.inputs.observations import ConfigObserved
from playhead.kube.api.operations import UpdatePodGroupStatus, WriteResponse
from playhead.kube.api.requests import build_write_request
from playhead.kube.controllers.pod_group_status import MAX_IN_FLIGHT
from tests.scheduling.queue_files import parse_config
from tests.support.gang_jobs import PLUGINS, VOLCANO, build_pod_group, join_pod_group
from tests.support.kube import build_pod_object
from tests.support.term_harness import LeaderTermHarness

SMALL_QUEUE = "{name: q, resources: {max: {vcore: 1}}}"


class GroupHarness(LeaderTermHarness):
    def observe_group(self, name="g", dialect=VOLCANO, status=None, deleted=False, **spec):
        self.group = build_pod_group(dialect, name, **{"minMember": 2} | spec) | {"status": status}
        self.send_group_frame(deleted)

    def send_group_frame(self, deleted=False):
        self.version += 1
        self.group["metadata"]["resourceVersion"] = str(self.version)
        informer = next(each for each in self.observations.informers if self.group["apiVersion"] in each.path)
        informer.on_update(json.dumps(self.group).encode(), deleted)

    def observe_members(self, phase, names="ab", scheduler="playhead", **metadata):
        for name in names:
            pod = join_pod_group(build_pod_object(name, nodeName="n1", scheduler=scheduler), VOLCANO, "g")
            self.observe_object(pod | {"status": {"phase": phase}}, **metadata)

    def configure_queues(self, *parts, **options):
        self.term.enqueue_observations([ConfigObserved(parse_config(*parts, **options))])

    def take_group_writes(self, seconds=0):
        return [write for write in self.run_cycles(seconds) if isinstance(write, UpdatePodGroupStatus)]

    def sync_status(self):
        """Apply the due write as the API server would, and return the group's status."""
        for write in self.take_group_writes(1):
            status = (self.group["status"] or {}) | build_write_request(write, "", None).body["status"]
            self.group["status"] = {key: value for key, value in status.items() if value is not None}
            self.respond_to_write(write, 200)
            self.send_group_frame()
        return self.group["status"]


def test_status_follows_members_and_is_not_rewritten():
    harness = GroupHarness()
    harness.observe_group()
    assert harness.sync_status() == {"phase": "Inqueue", "running": 0, "succeeded": 0, "failed": 0}
    harness.observe_members("Running", "a")
    assert harness.sync_status() == {"phase": "Inqueue", "running": 1, "succeeded": 0, "failed": 0}
    harness.observe_members("Failed", "b")
    assert harness.sync_status() == {"phase": "Running", "running": 1, "succeeded": 0, "failed": 1}
    harness.observe_members("Succeeded", "a")
    assert harness.sync_status() == {"phase": "Completed", "running": 0, "succeeded": 1, "failed": 1}
    assert harness.take_group_writes(100) == []


@pytest.mark.parametrize(("phase", "expected_phase"), [("Running", "Inqueue"), ("Succeeded", "Completed")])
def test_deleting_members_neither_completes_nor_reopens_a_group(phase, expected_phase):
    harness = GroupHarness()
    harness.observe_group()
    harness.observe_members(phase)
    harness.sync_status()
    harness.observe_members("Succeeded", deletionTimestamp="2023-11-14T22:14:00Z")
    assert harness.sync_status()["phase"] == expected_phase


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"queue": "q", "minResources": {"cpu": "2"}}, "the max of queue root.q is 1"),
        ({"queue": "r"}, "root.r"),
    ],
)
def test_rejected_group_is_pending_until_the_queues_admit_it(spec, cause):
    harness = GroupHarness()
    harness.configure_queues(SMALL_QUEUE)
    harness.observe_group(**spec)
    status = harness.sync_status()
    assert status["phase"] == "Pending" and cause in status["conditions"][0]["message"]
    assert harness.take_group_writes(10_000) == []
    harness.configure_queues("{name: q}, {name: r}")
    assert harness.sync_status() == {"phase": "Inqueue", "running": 0, "succeeded": 0, "failed": 0}
    harness.configure_queues(SMALL_QUEUE)
    harness.send_group_frame()
    assert harness.sync_status()["phase"] == "Inqueue"


@pytest.mark.parametrize(("min_member", "expected_phase"), [(2, "Inqueue"), (-1, "Pending")])
@pytest.mark.parametrize(
    ("queue", "options"),
    [
        ("q", {"root_fields": "submitacl: sue"}),
        ("q", {"partition_fields": "placementrules: [{name: user}]"}),
        ("default", {}),
    ],
)
def test_valid_group_is_inqueue_if_its_pods_decide_its_placement(queue, options, min_member, expected_phase):
    harness = GroupHarness()
    harness.configure_queues("{name: q}, {name: sue}", **options)
    harness.observe_group(queue=queue, minMember=min_member)
    assert harness.sync_status()["phase"] == expected_phase


def test_groups_of_other_schedulers_and_of_scheduler_plugins_are_not_written():
    harness = GroupHarness()
    harness.observe_group(dialect=PLUGINS)
    harness.observe_group()
    harness.observe_members("Running", scheduler="volcano")
    assert harness.take_group_writes() == []


def test_failed_write_backs_off_until_group_is_deleted():
    harness = GroupHarness()
    harness.observe_group()
    delays = []
    for _ in range(8):
        (write,) = harness.take_group_writes(delays[-1] if delays else 0)
        harness.respond_to_write(write, 403)
        harness.send_group_frame()
        assert harness.take_group_writes() == []
        delays.append((harness.term.get_next_retry_time(harness.now) - harness.now) / SECOND)
    assert delays == [1, 2, 4, 8, 16, 32, 60, 60]
    harness.send_group_frame(deleted=True)
    assert (harness.take_group_writes(60), harness.term.get_next_retry_time(harness.now)) == ([], None)


def test_ignored_patch_is_repeated_on_the_status_subresource():
    harness = GroupHarness()
    harness.observe_group()
    (first,) = harness.take_group_writes()
    harness.term.handle_response(first, WriteResponse(200, changed=False), harness.now)
    (second,) = harness.take_group_writes(1)
    paths = [build_write_request(write, "", None).path.partition("default/")[2] for write in (first, second)]
    assert paths == ["podgroups/g", "podgroups/g/status"]


def test_writes_wait_for_the_commit_and_are_limited():
    harness = GroupHarness()
    for index in range(MAX_IN_FLIGHT + 1):
        harness.observe_group(f"g{index}")
    commits = harness.term.run_cycle(harness.now)
    assert harness.term.take_writes(harness.now) == []
    harness.term.on_commits_stored(commits, harness.now)
    writes = harness.take_group_writes()
    harness.respond_to_write(writes[0], 200)
    assert (len(writes), len(harness.take_group_writes())) == (MAX_IN_FLIGHT, 1)
