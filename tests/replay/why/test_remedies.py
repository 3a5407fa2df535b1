"""Applying the remedies that `why` suggests makes the scheduler allocate the pod."""

from hypothesis import given, settings
from hypothesis import strategies as st

from playhead.events.queues import UserLimit
from playhead.inputs.observations import ConfigObserved
from playhead.replay.why.diagnosis import Diagnoser
from playhead.replay.why.explain import copy_cluster
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod, parse_amounts

PARENT, LEAF, USER = "queue root.p", "queue root.p.c", "user sue in root.p.c"


def build_config(cpu, apps):
    limit = UserLimit(("sue",), (), parse_amounts(cpu=cpu[USER]), apps[USER])
    parent = make_queue("root.p", {"cpu": cpu[PARENT]}, apps=apps[PARENT], leaf=False)
    return make_config(parent, make_queue("root.p.c", {"cpu": cpu[LEAF]}, apps=apps[LEAF], limits=[limit]))


def diagnose_app(harness, app):
    cluster = copy_cluster(harness.cluster)
    return Diagnoser(cluster).diagnose_application(cluster.apps[app])[0]


def build_limits_strategy(low, high):
    return st.fixed_dictionaries(dict.fromkeys((PARENT, LEAF, USER), st.integers(low, high)))


RUNNING = st.lists(
    st.tuples(st.integers(1, 3), st.sampled_from(["sue", "bob"]), st.integers(0, 1)), max_size=5
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(build_limits_strategy(2, 9), build_limits_strategy(0, 3), RUNNING, st.integers(1, 5), st.data())
def test_pod_is_allocated_after_one_remedy_per_obstacle(cpu, apps, running, size, data):
    harness = SchedulerHarness(make_node("n0", cpu=4), make_node("n1", cpu=4), config=build_config(cpu, apps))
    for n, (cores, user, host) in enumerate(running):
        harness.apply_observations(make_pod(f"r{n}", queue="root.p.c", user=user, cpu=cores, node=f"n{host}"))
    harness.apply_observations(make_pod("stuck", queue="root.p.c", user="sue", cpu=size))
    harness.advance_time(1)
    pods_to_finish = set()
    for obstacle in [] if harness.get_pod_node("stuck") else diagnose_app(harness, "stuck").obstacles:
        remedy = data.draw(st.sampled_from(obstacle.remedies))
        if remedy.kind == "PodsEnd":
            pods_to_finish.update(remedy.names)
        elif remedy.kind == "ApplicationsEnd":
            pods_to_finish.update(pod for name in remedy.names for pod in harness.cluster.apps[name].pods)
        elif remedy.kind == "AddNode":
            harness.apply_observations(make_node("new", **remedy.amounts))
        elif remedy.kind == "RaiseLimit":
            ((name, value),) = remedy.amounts.items()
            (cpu if name == "cpu" else apps)[obstacle.subject] = int(value)
    harness.apply_observations(ConfigObserved(build_config(cpu, apps)))
    harness.finish_pods(*sorted(pods_to_finish))
    harness.advance_time(31)
    assert harness.get_pod_node("stuck")


def test_max_for_all_pods_names_other_exceeded_limits():
    harness = SchedulerHarness(
        config=build_config({PARENT: 4, LEAF: 3, USER: 9}, {PARENT: 0, LEAF: 0, USER: 0})
    )
    harness.apply_observations(make_node("n", cpu=16), make_pod("hog", queue="root.p.c", cpu=3))
    harness.apply_observations(*(make_pod(f"a{n}", "a", "root.p.c", cpu=1) for n in range(2)))
    (obstacle,) = diagnose_app(harness, "a").obstacles
    assert obstacle.remedies[0].text.endswith("cpu 4 (cpu 5 for all 2 pods, with queue root.p raised too)")


def test_gated_pod_is_not_counted_as_competing():
    harness = SchedulerHarness(make_node("n", cpu=1), config=make_config(make_queue("root.a")))
    harness.apply_observations(
        make_pod("gated", queue="root.a", shape={"gates": ("g",)}), make_pod("big", queue="root.a", cpu=2)
    )
    harness.apply_observations(make_pod("rival", queue="root.a", cpu=2))
    assert diagnose_app(harness, "big").rivals == 1


def test_uncordon_is_suggested_only_for_node_that_fits():
    small, large = make_node("small", cordoned=True, cpu=1), make_node("right", cordoned=True, cpu=4)
    harness = SchedulerHarness(small, large, make_node("open", cpu=1), make_pod("big", cpu=2))
    (obstacle,) = diagnose_app(harness, "big").obstacles
    assert [remedy.text for remedy in obstacle.remedies[1:]] == ["uncordon node right"]
    harness.apply_observations(make_node("right", cpu=4))
    assert harness.get_pod_node("big") == "right"
