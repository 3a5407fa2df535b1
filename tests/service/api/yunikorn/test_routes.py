"""/ws/v1 and the follower's metrics, over HTTP."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest
import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from playhead.eventlog.factory import open_log
from playhead.events import codec
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import Shape
from playhead.inputs.observations import ApplicationAborted, ApplicationObserved
from playhead.inputs.queue_config.loader import read_queue_file
from playhead.projections.yunikorn.values import format_go_duration
from tests.support.process import wait_until
from tests.support.queries import QueryServer
from tests.support.scheduler_harness import START, SchedulerHarness, make_node, make_pod

PARTITION_PATH = "/ws/v1/partition/default"
SPECIAL_APP_ID = 'a/b {c} "d"\n'
QUEUES = b"""
partitions:
- name: default
  placementrules:
  - {name: provided, filter: {type: deny, users: [eve]}}
  - {name: tag, value: namespace, create: true, parent: {name: fixed, value: root.teams}}
  queues:
  - name: root
    submitacl: '*'
    queues:
    - name: batch
      resources: {max: {vcore: 10}, guaranteed: {vcore: 500m, memory: 1Gi}}
      properties: {preemption.delay: 15m, priority.offset: '5'}
      limits:
      - {users: [sue], maxresources: {vcore: 10}, maxapplications: 3}
      - {groups: [dev], maxapplications: 7}
    - {name: 'gangs/x', adminacl: 'ann,bob ops'}
    - {name: teams, parent: true, childtemplate: {maxapplications: 2}}
"""


def build_server(harness, path):
    log = open_log(str(path), create=True)
    log.acquire_writer_epoch()
    stored_count = 0

    def append_new_records():
        nonlocal stored_count
        log.append_commits([codec.decode_record(record) for record in harness.records[stored_count:]])
        stored_count = len(harness.records)

    append_new_records()
    return SimpleNamespace(server=QueryServer(path), append_new_records=append_new_records, log=log)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    harness = SchedulerHarness(
        make_node("n1", cpu=16, memory="64Gi"),
        make_node("n2", cordoned=True, cpu=4, pods=110),
        config=read_queue_file(QUEUES, "q").config,
    )
    gang = Gang((TaskGroup("workers", 2, Shape({"cpu": 1000})),))
    harness.apply_observations(
        *(
            make_pod(f"etl-{n}", "etl", "root.batch", user="sue", groups=["dev"], cpu="2500m")
            for n in range(5)
        ),
        make_pod(
            "driver",
            SPECIAL_APP_ID,
            "root.gangs/x",
            cpu=1,
            gang=gang,
            task_group="workers",
            labels={"a": "b"},
        ),
        make_pod("daemon", None, node="n1", cpu=2),
        make_pod("late", "late", "root.gangs/x", cpu=1),
        make_pod("lost", "lost", "root.gangs/x", cpu=99),
        make_pod("huge", "huge", "root.batch", gang=Gang((TaskGroup("w", 99, Shape({"cpu": 1000})),))),
    )
    harness.apply_observations(
        ApplicationObserved("empty", harness.cluster.apps["late"].submitted_event.submission)
    )
    harness.apply_observations(ApplicationAborted("lost", "enough"))
    harness.finish_pods("late")
    harness.advance_time(2)
    fixture = build_server(harness, tmp_path_factory.mktemp("ws") / "log.db")
    with closing(fixture.log), fixture.server as server:
        yield server


def test_application_states_have_yunikorn_names(server):
    def read_app_states(path, **query):
        return {
            app["applicationID"]: app["applicationState"]
            for app in server.get_json(PARTITION_PATH + path, **query)
        }

    active = {"etl": "Running", SPECIAL_APP_ID: "Running", "late": "Completing", "empty": "New"}
    assert read_app_states("/applications/active") == active
    assert read_app_states("/applications/Active", status="Completing") == {"late": "Completing"}
    assert read_app_states("/applications/completed") == {"lost": "Failed"}
    assert read_app_states("/applications/rejected") == {"huge": "Rejected"}
    assert read_app_states("/queue/root.batch/applications") == {"etl": "Running"}
    assert read_app_states("/queue/root.gangs%2Fx/applications/active", status="new") == {"empty": "New"}
    assert read_app_states("/queue/root/applications") == {}
    (partition,) = server.get_json("/ws/v1/partitions")
    assert partition["applications"] == {
        "Running": 2,
        "Completing": 1,
        "New": 1,
        "Failed": 1,
        "Rejected": 1,
        "total": 6,
    }
    assert (partition["totalNodes"], partition["totalContainers"]) == (2, 6)


def test_application_has_yunikorn_fields_and_units(server):
    app = server.get_json(f"{PARTITION_PATH}/queue/root.batch/application/etl")
    assert app["usedResource"] == {"vcore": 10_000, "pods": 4}
    assert app["pendingResource"] == {"vcore": 2500, "pods": 1}
    assert (app["submissionTime"], app["startTime"]) == (1_700_000_000 * 10**9, 1_700_000_000_000)
    assert [step["applicationState"] for step in app["stateLog"]] == ["Accepted", "Running"]
    allocation = app["allocations"][0]
    assert (allocation["nodeId"], allocation["priority"]) == ("n1", "0")
    assert allocation["allocationTags"]["kubernetes.io/meta/podName"] == "etl-0"
    message = app["requests"][0]["allocationLog"][0]["message"]
    assert message.startswith("Not enough queue quota") and "root.batch" in message
    assert server.get_json(f"{PARTITION_PATH}/application/empty") == {
        "applicationID": "empty",
        "partition": "default",
        "queueName": "root.gangs/x",
        "resourceHistory": {},
        "submissionTime": START * 1000,
        "applicationState": "New",
        "user": "nobody",
        "maxRequestPriority": -(2**31),
        "startTime": -62135596800000,
    }


def test_placeholders_and_foreign_allocations_are_listed(server):
    app = server.get_json(f"{PARTITION_PATH}/application/a%2Fb%20%7Bc%7D%20%22d%22%0A")
    assert [allocation.get("placeholder") for allocation in app["allocations"]] == [None, True]
    assert app["usedResource"] == {"vcore": 1000, "pods": 1}
    assert (app["placeholderData"][0]["count"], app["placeholderData"][0]["replaced"]) == (2, 1)
    n1, n2 = server.get_json(f"{PARTITION_PATH}/nodes")
    assert n1 == server.get_json(f"{PARTITION_PATH}/node/n1")
    assert n1["capacity"] == {"vcore": 16_000, "memory": 2**36}
    assert [n1[key]["vcore"] for key in ("allocated", "occupied", "available")] == [12_000, 2000, 2000]
    assert [allocation["allocationKey"] for allocation in n1["foreignAllocations"]] == ["daemon"]
    assert (n2["schedulable"], n2["available"]["pods"], "allocated" in n2) == (False, 110, False)
    vcore = server.get_json("/ws/v1/scheduler/node-utilizations")[0]["utilizations"][-1]
    assert {b["bucketName"]: b["nodeNames"] for b in vcore["utilization"] if "numOfNodes" in b} == {
        "0-10%": ["n2"],
        "70-80%": ["n1"],
    }


def test_queue_tree_usage_and_metrics_agree(server):
    root = server.get_json(f"{PARTITION_PATH}/queues")
    batch = root["children"][0]
    assert (root["partition"], batch["partition"], root["maxResource"]["vcore"]) == ("default", "", 20_000)
    assert batch["allocatedResource"] == {"vcore": 10_000, "pods": 4}
    assert root["pendingResource"] == batch["pendingResource"] == {"vcore": 2500, "pods": 1}
    assert (batch["absUsedCapacity"], batch["headroom"]["vcore"]) == ({"vcore": 100}, 0)
    assert (batch["preemptionDelay"], batch["currentPriority"], root["runningApps"]) == ("15m0s", 5, 2)
    assert "children" not in server.get_json(f"{PARTITION_PATH}/queue/root")
    assert server.get_json(f"{PARTITION_PATH}/queue/root?subtree")["children"] == root["children"]
    sue = server.get_json(f"{PARTITION_PATH}/usage/user/sue")
    assert sue["groups"] == {"etl": "dev"}
    assert sue["queues"]["children"] == [
        {
            "queuePath": "root.batch",
            "resourceUsage": {"vcore": 10_000, "pods": 4},
            "runningApplications": ["etl"],
            "maxResources": {"vcore": 10_000},
            "maxApplications": 3,
        }
    ]
    assert [group["applications"] for group in server.get_json(f"{PARTITION_PATH}/usage/groups")] == [["etl"]]
    assert server.get_json("/ws/v1/history/containers")[0]["totalContainers"] == "6"
    assert server.get_json("/ws/v1/history/apps")[0]["totalApplications"] == "2"
    assert server.get_json("/ws/v1/scheduler/healthcheck")["Healthy"] is True
    families = text_string_to_metric_families(server.get_response("/ws/v1/metrics").data.decode())
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert samples["yunikorn_queue_resource", "root.batch", "vcore", "allocated"] == 10_000
    assert samples["yunikorn_queue_app", "root.gangs/x", "completing"] == 1
    assert samples["yunikorn_scheduler_vcore_node_usage_total", "(70%,80%]"] == 1
    assert samples["yunikorn_scheduler_node", "draining"] == 1
    assert samples["playhead_follower_lag_seconds",] == 0


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/ws/v1/partition/other/queues", 404, "Partition not found"),
        (f"{PARTITION_PATH}/queue/root.none", 404, "Queue not found"),
        (f"{PARTITION_PATH}/application/lost", 404, "Application not found"),
        (f"{PARTITION_PATH}/queue/root.teams/application/etl", 404, "Application not found"),
        (f"{PARTITION_PATH}/node/n9", 404, "Node not found"),
        (f"{PARTITION_PATH}/usage/user/eve", 404, "User not found"),
        (f"{PARTITION_PATH}/usage/group/ops", 404, "Group not found"),
        (f"{PARTITION_PATH}/queue/root.a%20b", 400, "invalid queue name"),
        (f"{PARTITION_PATH}/applications/asleep", 400, "active, rejected, completed"),
        (f"{PARTITION_PATH}/applications/active?status=failed", 400, "new,accepted"),
        ("/ws/v1/events/batch?count=-1", 400, "count must be"),
        ("/ws/v1/stack", 501, "no such dump"),
    ],
)
def test_errors_have_yunikorn_format(server, path, status, message):
    response = server.get_response(path)
    body = response.json()
    assert response.status == body["status_code"] == status
    assert message in body["message"] == body["description"]


def test_config_response_parses_to_same_config(server):
    text = server.get_response("/ws/v1/config").data
    assert read_queue_file(text, "answer").config == read_queue_file(QUEUES, "q").config
    assert yaml.safe_load(text)["checksum"]
    as_json = server.get_response("/ws/v1/config", headers={"Accept": "application/json"}).json()
    assert as_json["Partitions"][0]["Queues"][0]["SubmitACL"] == "*"
    provided, tag, recovery = server.get_json(f"{PARTITION_PATH}/placementrules")
    assert provided["filter"] == {"type": "deny", "userList": ["eve"]}
    assert tag["parentRule"]["parameters"] == {"create": "false", "queue": "root.teams", "qualified": "true"}
    assert recovery["name"] == "recovery"


def test_validation_reports_cause_and_rejects_oversized_body(server):
    def post_config(body):
        return urllib3.request("POST", f"{server.url}/ws/v1/validate-conf", body=body)

    assert post_config(QUEUES).json() == {"allowed": True}
    rejection = post_config(QUEUES.replace(b"submitacl", b"submitac")).json()
    assert rejection["allowed"] is False and "line 9" in rejection["reason"]
    assert post_config(b"\xff\x00").json()["allowed"] is False
    assert post_config(b"#" * (2**20 + 1)).status == 413


def test_event_batch_and_stream_return_same_records(tmp_path):
    harness = SchedulerHarness(make_node("n1", cpu=4))
    fixture = build_server(harness, tmp_path / "log.db")
    with closing(fixture.log), fixture.server as server:
        assert server.get_json("/ws/v1/events/batch")["EventRecords"] == []
        stream = urllib3.request(
            "GET", f"{server.url}/ws/v1/events/stream", preload_content=False, timeout=30
        )
        lines = (json.loads(line) for chunk in stream.read_chunked() for line in chunk.splitlines())
        instance = next(lines)["InstanceUUID"]
        harness.apply_observations(
            make_pod("p0", "job", "root.q", cpu=1), make_pod("p1", "job", "root.q", cpu=1)
        )
        harness.finish_pods("p0")
        fixture.append_new_records()
        wait_until(lambda: server.follower.cluster.position == harness.cluster.position)
        batch = server.get_json("/ws/v1/events/batch")
        records = batch["EventRecords"]
        assert (batch["InstanceUUID"], batch["HighestID"]) == (instance, len(records) - 1)
        assert [next(lines) for _ in records] == records
        stream.close()
        app_records = [r for r in records if r["type"] == 2]
        assert sorted(r["eventChangeDetail"] for r in app_records) == [200, 200, 201, 201, 203, 204, 206, 500]
        assert app_records[-1]["resource"] == {"resources": {"vcore": {"value": 1000}}}
        assert server.get_json("/ws/v1/events/batch", start=2, count=3)["EventRecords"] == records[2:5]


def test_durations_use_go_format():
    assert [format_go_duration(sample) for sample in (0, 0.25, 30, 90.5, 3600)] == [
        "0s",
        "250ms",
        "30s",
        "1m30.5s",
        "1h0m0s",
    ]
