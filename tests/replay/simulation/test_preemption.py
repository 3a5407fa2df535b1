import pytest

from playhead.aggregates.cluster import Cluster
from playhead.events.base import SECOND
from playhead.events.pods import Owner
from playhead.inputs.observations import ConfigObserved
from playhead.inputs.producer.decoder import read_record
from playhead.replay.simulation.simulator import MAX_REPLACEMENTS, START_TIME, Simulation, TimedInput
from playhead.scheduling.preemption.policies import PriorityPolicy
from tests.support.producers import build_pod_submitted, build_record
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import make_node, make_pod

QUEUES = make_config(
    make_queue("root.a", guaranteed={"cpu": 1}), make_queue("root.b", preempt_by_priority=True)
)
JOB = Owner("Job", "j")


def run_simulation(*steps, cpu=1, **options):
    """Return the id, outcome and end time in seconds of each finished pod."""
    steps = [TimedInput(0, ConfigObserved(QUEUES)), TimedInput(0, make_node("n", cpu=cpu)), *steps]
    simulation = Simulation(Cluster.create_empty(), steps, **options)
    for _ in simulation.run_cycles():
        pass
    assert simulation.finished and not simulation.rejected_inputs
    return [
        (pod.id, pod.outcome, (pod.ended_at - START_TIME) // SECOND) for pod in simulation.cluster.ended_pods
    ]


def build_producer_input(at, data, runs_for=None):
    return TimedInput(at, read_record(data), runs_for)


@pytest.mark.parametrize(
    ("owner", "replace_victims", "is_replaced"),
    [(None, False, False), (JOB, False, True), (None, True, True)],
)
def test_victim_terminates_immediately_and_replacement_restarts(owner, replace_victims, is_replaced):
    victim, preemptor = (
        make_pod("victim", queue="root.b", cpu=1, owner=owner),
        make_pod("preemptor", queue="root.a", cpu=1),
    )
    assert run_simulation(
        TimedInput(0, victim, 100), TimedInput(10, preemptor, 5), replace_victims=replace_victims
    ) == [
        ("victim", "Preempted", 40),
        ("preemptor", "Succeeded", 45),
        *[("victim", "Succeeded", 145)] * is_replaced,
    ]


def test_producer_preemption_flags_apply_and_late_victim_finish_is_ignored():
    ended = run_simulation(
        build_producer_input(0, build_pod_submitted("older", queue="root.b")),
        build_producer_input(1, build_pod_submitted("precious", queue="root.b", allow_preemption=False)),
        build_producer_input(2, build_pod_submitted("meek", queue="root.a", may_preempt=False)),
        build_producer_input(100, build_record("PodFinished", pod="meek", outcome="Deleted")),
        build_producer_input(100, build_pod_submitted("bold", queue="root.a")),
        build_producer_input(200, build_record("PodFinished", pod="older")),
        cpu=2,
    )
    assert ended == [("meek", "Deleted", 100), ("older", "Preempted", 130)]


def test_mutual_preemption_stops_at_max_replacements(monkeypatch):
    monkeypatch.setattr(PriorityPolicy, "allows_victim", lambda policy, pod, app: True)
    competing_pods = [TimedInput(0, make_pod(name, queue="root.b", cpu=1, owner=JOB)) for name in "xy"]
    assert len(run_simulation(*competing_pods)) == 2 * MAX_REPLACEMENTS + 1
