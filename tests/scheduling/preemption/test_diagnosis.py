"""When preemption finds no victims, the wait message says which rule protects how many pods."""

import pytest

from playhead.events.pods import Owner
from playhead.events.queues import WaitExplained
from playhead.inputs.observations import ConfigObserved
from tests.scheduling.gangs.builders import build_gang, build_members
from tests.scheduling.preemption.builders import (
    BORROWING_QUEUE,
    GUARANTEED_QUEUE,
    build_full_cluster,
    submit_preemptor,
)
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

HIGH_PRIORITY = {"priority": 9}
CONFIG = make_config(GUARANTEED_QUEUE, BORROWING_QUEUE)


def get_diagnosis(harness, name="preemptor"):
    return harness.get_pod_reason(name).message.partition(" Preemption is not helpful: ")[2]


@pytest.mark.parametrize(
    ("victim_queue", "expected"),
    [
        ({"priority_offset": 1}, "4 pods have a higher priority."),
        ({"preemption": "disabled"}, "4 pods are in queue root.b, which has preemption disabled."),
        ({"guaranteed": {"cpu": 4}}, "4 pods are in queue root.b, which must keep its guarantee."),
        (
            {"guaranteed": {"cpu": 3}},
            "3 pods are in queue root.b, which must keep its guarantee; "
            "1 can be evicted, which is not enough.",
        ),
    ],
)
def test_diagnosis_names_setting_of_victim_queue(victim_queue, expected):
    harness = build_full_cluster(make_config(GUARANTEED_QUEUE, make_queue("root.b", **victim_queue)))
    assert submit_preemptor(harness, cpu=2) == []
    assert get_diagnosis(harness) == expected


def test_diagnosis_counts_each_pod_under_one_rule():
    harness = SchedulerHarness(
        make_node("n", cpu=7),
        make_pod("foreign", None, cpu=1, node="n"),
        make_pod("agent", queue="root.b", cpu=1, owner=Owner("DaemonSet", "d")),
        make_pod("own", queue="root.a", cpu=1),
        *(make_pod(f"high{i}", queue="root.b", cpu=1, shape=HIGH_PRIORITY) for i in range(2)),
        *build_members("g", build_gang(2), 1, "root.b"),
        *build_members("g", build_gang(2), 1, "root.b", start=1, cpu=1, shape=HIGH_PRIORITY),
        config=CONFIG,
    )
    assert submit_preemptor(harness) == []
    assert get_diagnosis(harness) == (
        "3 pods have a higher priority; 1 belongs to another scheduler; 1 belongs to a DaemonSet; "
        "1 shares the guarantee of queue root.a; 1 belongs to a gang with a member that cannot be evicted."
    )


@pytest.mark.parametrize(
    ("parent", "expected"),
    [
        ({"preemption": "fence"}, "2 pods are outside queue root.p, which is a preemption fence"),
        ({"max": {"cpu": 1}}, "2 pods are outside queue root.p, whose max would be exceeded"),
    ],
)
def test_diagnosis_names_queue_that_confines_preemptor(parent, expected):
    queues = make_queue("root.p.a", guaranteed={"cpu": 1}), make_queue("root.p.b"), BORROWING_QUEUE
    harness = SchedulerHarness(
        make_node("n", cpu=3),
        make_pod("sibling", queue="root.p.b", cpu=1, shape=HIGH_PRIORITY),
        *(make_pod(f"b{i}", queue="root.b", cpu=1) for i in range(2)),
        config=make_config(make_queue("root.p", leaf=False, **parent), *queues),
    )
    assert submit_preemptor(harness, queue="root.p.a") == []
    assert get_diagnosis(harness) == f"{expected}; 1 has a higher priority."


def test_diagnosis_reports_rules_of_priority_preemption():
    harness = build_full_cluster(
        make_config(make_queue("root.a", preempt_by_priority=True), BORROWING_QUEUE), 3
    )
    equal = [make_pod(f"equal{i}", queue="root.a", cpu=1) for i in range(2)]
    harness.apply_observations(make_node("m", cpu=3), *equal, make_pod("own", "preemptor", "root.a", cpu=1))
    assert submit_preemptor(harness) == []
    assert get_diagnosis(harness) == (
        "3 pods are outside queue root.a; 2 have an equal or higher priority; "
        "1 belongs to the same application."
    )


def test_diagnosis_reports_pod_that_fits_no_empty_node():
    harness = build_full_cluster(CONFIG, 1)
    assert submit_preemptor(harness, cpu=2) == []
    assert get_diagnosis(harness) == "the pod would fit no node, even an empty one."


def test_diagnosis_samples_nodes_of_large_cluster():
    nodes = [make_node(name, cpu=1, pods=999) for name in "abc"]
    pods = [make_pod(f"b{i}", "b", "root.b", cpu="2m", shape=HIGH_PRIORITY) for i in range(1500)]
    harness = SchedulerHarness(*nodes, *pods, config=CONFIG)
    assert submit_preemptor(harness) == []
    assert get_diagnosis(harness) == "1,000 pods have a higher priority (on 2 of 3 candidate nodes)."


def test_changed_pod_count_alone_records_no_event():
    harness = build_full_cluster(CONFIG, shape=HIGH_PRIORITY)
    submit_preemptor(harness, cpu=2)
    event_count = len(harness.list_events(WaitExplained))
    harness.finish_pods("b0")
    harness.advance_time(600)
    assert len(harness.list_events(WaitExplained)) == event_count


def test_diagnosis_is_refreshed_after_config_change():
    disabled = make_config(GUARANTEED_QUEUE, make_queue("root.b", preemption="disabled"))
    harness = build_full_cluster(disabled, shape=HIGH_PRIORITY)
    submit_preemptor(harness)
    assert "preemption disabled" in get_diagnosis(harness)
    harness.apply_observations(ConfigObserved(CONFIG))
    harness.wait_for_reasons()
    assert get_diagnosis(harness) == "4 pods have a higher priority."
