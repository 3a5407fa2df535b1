"""`why` names the reservation that blocks a pod, and the pods before it in its queue."""

from playhead.cli.render.why import _format_blocked
from playhead.replay.why.schema import NodeReservation
from tests.replay.why.test_remedies import diagnose_app
from tests.scheduling.gangs.builders import build_gang, build_members
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


def format_diagnosis(harness, app):
    return [line.strip() for line in _format_blocked(diagnose_app(harness, app), "waits", "wait")]


def test_reserved_node_is_named_with_pod_that_its_reservation_waits_for():
    running = make_pod("week", gpu=8, node="n1"), make_pod("notebook", gpu=1, node="n2")
    harness = SchedulerHarness(
        make_node("n1", gpu=8), make_node("n2", gpu=8), *running, make_pod("big", gpu=8)
    )
    harness.advance_time(100)
    harness.apply_observations(make_pod("tiny", gpu=1))
    (obstacle,) = diagnose_app(harness, "tiny").obstacles
    assert obstacle.reservations == [NodeReservation("n2", "big", "big", {"gpu": "8"}, ["notebook"])]
    lines = format_diagnosis(harness, "tiny")
    assert "It would fit node n2, but gpu 8 is reserved for big, which waits for notebook to finish." in lines
    assert diagnose_app(harness, "big").obstacles[0].reservations == []
    for name in ("notebook", "big"):
        assert harness.get_pod_node("tiny") is None
        harness.finish_pods(name)
    assert harness.get_pod_node("tiny") == "n2"


def test_position_matches_allocation_order():
    config = make_config(make_queue("root.q"), make_queue("root.other"))
    harness = SchedulerHarness(make_node("n", cpu=2), make_pod("busy", queue="root.q", cpu=2), config=config)
    harness.apply_observations(
        make_pod("gated", queue="root.q", cpu=2, shape={"gates": ("g",)}),
        make_pod("elsewhere", queue="root.other", cpu=3),
        make_pod("first", queue="root.q", cpu=2),
        *build_members("gang", build_gang(2, timeout=900.0), queue_path="root.q"),
        make_pod("last", queue="root.q", cpu=2),
        make_pod("hotfix", queue="root.q", cpu=2, shape={"priority": 1000}),
    )
    order = ["hotfix", "first", "gang", "last"]
    for index, app in enumerate(order):
        blocked = diagnose_app(harness, app)
        assert (blocked.position, blocked.ahead) == (index + 1, order[:index])
    assert format_diagnosis(harness, "hotfix")[-1] == "Position in its queue: 1."
    assert format_diagnosis(harness, "last")[-1] == "Position in its queue: 4, after hotfix, first, gang."
    for names in (["busy"], ["hotfix"], ["first"], ["gang0", "gang1"]):
        harness.finish_pods(*names)
    assert harness.list_allocated_pods() == ["busy", "hotfix", "first", "gang0", "gang1", "last"]


def test_only_first_five_pods_ahead_are_named():
    harness = SchedulerHarness(make_node("n", cpu=1), *(make_pod(f"p{i}", cpu=2) for i in range(8)))
    assert (
        format_diagnosis(harness, "p7")[-1]
        == "Position in its queue: 8, after p0, p1, p2, p3, p4 and 2 more."
    )
