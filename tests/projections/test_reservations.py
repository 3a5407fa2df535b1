"""Reservations, and the allocated, reserved and nominated amounts, through the CLI, REST and the client."""

import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest

from playhead.client import Client
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.pods import ReservationDropped
from playhead.events.shapes import NodeRules, Requirement, Shape
from playhead.projections import views
from tests.support.producers import run_cli, run_cli_json, store_log
from tests.support.queries import QueryServer
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod, parse_amounts

FORMAT_1_LOG = Path(__file__).parents[1] / "fixtures" / "format-1" / "gangs.sqlite"
FORMAT_1_EVENT = 249  # the first event with a reservation of every reason
GPU = "nvidia.com/gpu"


def select_pool(pool):
    return {"nodes": NodeRules((Requirement("pool", "In", (pool,)),))}


def build_preemption_harness(*preemptors):
    """The victims have been preempted, and still run."""
    config = make_config(
        make_queue("root.ml", leaf=False),
        make_queue("root.ml.train"),
        make_queue("root.batch"),
        make_queue("root.owner", guaranteed={"cpu": 4}),
    )
    harness = SchedulerHarness(make_node("full", {"pool": "full"}, cpu=4), config=config)
    harness.apply_observations(*(make_pod(f"victim-{index}", queue="root.batch", cpu=2) for index in (0, 1)))
    harness.apply_observations(*preemptors)
    harness.advance_time(60)
    return harness


def make_preemptor():
    return make_pod("urgent", "job", "root.owner", "prod", cpu=2, shape=select_pool("full") | {"priority": 7})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serves a format 2 log that ends with a reservation of every reason."""
    harness = build_preemption_harness(make_preemptor())
    worker = select_pool("gang") | {"priority": 3}
    gang = Gang((TaskGroup("worker", 5, Shape(parse_amounts(cpu=2), **worker)),), timeout=600)
    harness.apply_observations(
        *(make_node(f"gang-{index}", {"pool": "gang"}, cpu=2) for index in range(5)),
        make_node("busy", {"pool": "busy"}, cpu=4),
        make_pod("train-0", "train", "root.ml.train", cpu=2, shape=worker, gang=gang, task_group="worker"),
        make_pod("small", queue="root.ml.train", cpu=3, shape=select_pool("busy")),
    )
    harness.apply_observations(make_pod("large", queue="root.ml.train", cpu=4, shape=select_pool("busy")))
    harness.advance_time(40)
    harness.apply_observations(make_pod("late", queue="root.ml.train", cpu=1, shape=select_pool("busy")))
    with QueryServer(store_log(harness, tmp_path_factory.mktemp("reservations"))) as served:
        yield served


@pytest.fixture(scope="module")
def format_1_server(tmp_path_factory):
    with QueryServer(shutil.copy(FORMAT_1_LOG, tmp_path_factory.mktemp("format-1"))) as served:
        yield served


def query_rows(server, kind, **filters):
    """Return the rows of `kind`, after checking that the CLI, REST and the client return the same."""
    options = [value if name == "name" else f"--{name}={value}" for name, value in filters.items()]
    rows = run_cli_json("get", kind, *options, "--log", server.log)
    assert run_cli_json("get", kind, *options, "--server", server.url) == rows
    assert server.get_json(f"/api/v1/{kind}", **filters)["items"] == rows
    with Client(server.log) as client:
        assert json.loads(msgspec.json.encode(getattr(client, kind)(**filters))) == rows
    return rows


def select_fields(rows, *fields):
    return [tuple(row[field] for field in fields) for row in rows]


def query_usage(server, kind, **filters):
    rows = query_rows(server, kind, **filters)
    return {row["name"]: (row["used"], row["allocated"], row["reserved"], row["nominated"]) for row in rows}


def read_table(server, *arguments):
    lines = run_cli("get", *arguments, "--log", server.log).stdout.splitlines()
    return ["|".join(re.split(r" {2,}", line.strip())) for line in lines]


def test_rows_describe_each_reason(server):
    rows = query_rows(server, "reservations")
    assert rows[0] == {
        "app": "job",
        "pod": "urgent",
        "pod_name": "urgent",
        "namespace": "prod",
        "reason": "Preemption",
        "queue": "root.owner",
        "priority": 7,
        "nodes": ["full"],
        "resources": {"cpu": "2"},
        "since": "2023-11-14T22:13:50Z",
        "deadline": "2023-11-14T23:13:50Z",
    }
    assert select_fields(rows[1:], "app", "pod", "reason", "priority", "nodes", "resources") == [
        ("train", None, "Gang", 3, ["gang-1", "gang-2", "gang-3", "gang-4"], {"cpu": "8"}),
        ("large", "large", "Starvation", 0, ["busy"], {"cpu": "4"}),
    ]
    assert select_fields(rows[1:], "since", "deadline") == [
        ("2023-11-14T22:14:20Z", "2023-11-14T22:24:20Z"),
        ("2023-11-14T22:15:00Z", None),
    ]


def test_nodes_and_queues_split_usage(server):
    two, three, four = {"cpu": "2"}, {"cpu": "3"}, {"cpu": "4"}
    assert query_usage(server, "nodes") == {
        "busy": (three, three, {}, four),
        "full": (four, four, {}, two),
        "gang-0": (two, two, {}, {}),
        **{f"gang-{index}": (two, {}, two, {}) for index in range(1, 5)},
    }
    ml_usage = {"cpu": "13"}, {"cpu": "5"}, {"cpu": "8"}, four
    assert query_usage(server, "queues") == {
        "root": ({"cpu": "17"}, {"cpu": "9"}, {"cpu": "8"}, {"cpu": "6"}),
        "root.batch": (four, four, {}, {}),
        "root.ml": ml_usage,
        "root.ml.train": ml_usage,
        "root.owner": ({}, {}, {}, two),
    }


def test_tables_show_reservations_and_split_usage(server):
    assert read_table(server, "reservation", "--queue", "ml") == [
        "APP|POD|REASON|QUEUE|PRIORITY|NODES|RESOURCES|SINCE|DEADLINE",
        "train|-|Gang|root.ml.train|3|gang-1,gang-2,gang-3 +1 more|cpu=8|"
        "2023-11-14T22:14:20Z|2023-11-14T22:24:20Z",
        "large|large|Starvation|root.ml.train|0|busy|cpu=4|2023-11-14T22:15:00Z|-",
    ]
    assert read_table(server, "nodes", "busy") == [
        "NODE|STATE|PODS|USED/CAPACITY|ALLOCATED|RESERVED|NOMINATED|TAINTS",
        "busy|Schedulable|1|cpu=3/4|cpu=3|-|cpu=4|-",
    ]
    assert read_table(server, "queues", "ml.train") == [
        "QUEUE|STATE|APPS|PENDING|RUNNING|USED|ALLOCATED|RESERVED|NOMINATED|GUARANTEED|MAX",
        "root.ml.train|Active|4|2|2|cpu=13|cpu=5|cpu=8|cpu=4|-|-",
    ]


@pytest.mark.parametrize(
    ("filters", "expected_apps"),
    [
        ({"name": "train"}, ["train"]),
        ({"name": "prod/urgent"}, ["job"]),
        ({"app": "large"}, ["large"]),
        ({"namespace": "prod"}, ["job"]),
        ({"queue": "ml"}, ["train", "large"]),
        ({"node": "gang-2"}, ["train"]),
        ({"node": "gang-0"}, []),
        ({"node": "full", "queue": "ml"}, []),
    ],
)
def test_filters_select_reservations(server, filters, expected_apps):
    assert [row["app"] for row in query_rows(server, "reservations", **filters)] == expected_apps


def test_pages_concatenate_to_full_list(server):
    rows, cursor = [], ""
    for _ in range(3):
        page = server.get_json("/api/v1/reservations", limit=1, cursor=cursor)
        rows, cursor = rows + page["items"], page["next"]
    assert (rows, cursor) == (query_rows(server, "reservations"), None)


def test_invalid_queries_are_rejected(server):
    for query in ({"cursor": "1.x"}, {"state": "Pending"}):
        assert server.get_response("/api/v1/reservations", **query).status == 400
    command = "get", "reservations", "--log", server.log
    assert "--state does not apply" in run_cli(*command, "--state", "Pending", status=2).stderr
    assert "there is no reservation 'small'" in run_cli(*command, "small", status=1).stderr


def test_preemption_reservation_is_dropped_at_its_deadline():
    harness = build_preemption_harness(make_preemptor())
    (row,) = views.list_reservations(harness.cluster)
    harness.advance_time((row.deadline - views.convert_to_datetime(harness.now)).total_seconds() - 1)
    assert list(views.list_reservations(harness.cluster)) == [row]
    assert harness.list_events(ReservationDropped) == []
    harness.advance_time(1)
    assert harness.list_events(ReservationDropped) == [ReservationDropped("urgent")]


def test_preempting_gang_owns_one_reservation_until_it_is_allocated():
    gang = Gang(min_members=2)
    harness = build_preemption_harness(
        *(make_pod(f"member-{index}", "gang", "root.owner", cpu=2, gang=gang) for index in (0, 1))
    )
    (row,) = views.list_reservations(harness.cluster)
    assert (row.app, row.pod, row.reason) == ("gang", None, "Preemption")
    assert (row.nodes, row.resources) == (["full"], {"cpu": "4"})
    harness.finish_pods("victim-0", "victim-1", outcome="Deleted")
    assert list(views.list_reservations(harness.cluster)) == []


def test_format_1_log_lists_reservations(format_1_server):
    rows = query_rows(format_1_server, "reservations", at=FORMAT_1_EVENT)
    assert select_fields(rows, "app", "pod", "reason", "queue", "nodes", "resources") == [
        ("pod:large", "large", "Starvation", "root.batch", ["starving-1"], {"cpu": "4"}),
        ("whole", None, "Gang", "root.gangs", ["whole-0", "whole-1"], {"cpu": "4"}),
        ("gathering", None, "Gang", "root.gangs", ["gathering-1"], {"cpu": "4"}),
        ("adopted", None, "Gang", "root.gangs", ["adopted-0"], {"cpu": "2"}),
        ("pooled", None, "Gang", "root.gangs", [], {"cpu": "2"}),
        ("pod:preemptor", "preemptor", "Preemption", "root.owner", ["gpu-0"], {"cpu": "1", GPU: "2"}),
    ]
    assert select_fields(rows[:2], "since", "deadline") == [
        ("2023-11-14T22:15:26Z", None),
        ("2023-11-14T22:15:27Z", "2023-11-14T22:30:27Z"),
    ]
    assert query_rows(format_1_server, "reservations", at=139) == []
    assert select_fields(query_rows(format_1_server, "reservations", at=140), "nodes") == [(["starving-0"],)]


def test_format_1_log_splits_usage(format_1_server):
    nodes = query_usage(format_1_server, "nodes", at=FORMAT_1_EVENT)
    assert nodes["whole-1"] == ({"cpu": "3"}, {"cpu": "1"}, {"cpu": "2"}, {})
    assert nodes["pooled-0"] == ({"cpu": "1"}, {"cpu": "1"}, {}, {})
    assert nodes["gpu-0"][1:] == ({"cpu": "4", GPU: "4"}, {}, {"cpu": "1", GPU: "2"})
    queues = query_usage(format_1_server, "queues", at=FORMAT_1_EVENT)
    assert queues["root.gangs"] == ({"cpu": "18"}, {"cpu": "6"}, {"cpu": "12"}, {})
    assert queues["root"][1:] == ({"cpu": "21", GPU: "4"}, {"cpu": "12"}, {"cpu": "5", GPU: "2"})
