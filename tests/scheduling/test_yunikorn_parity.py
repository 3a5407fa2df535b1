"""YuniKorn's behaviour, tested from queue files and pod manifests."""

from itertools import permutations

import msgspec
import pytest

from playhead.common.errors import BadInput
from playhead.events.queues import Quota
from playhead.inputs.observations import ConfigObserved, PodEnded
from playhead.kube.convert.core import convert_namespace, convert_pod
from playhead.kube.models.core import Namespace, Pod
from tests.scheduling.queue_files import (
    CREATE_PROVIDED_RULE,
    YUNIKORN_PREFIX,
    build_harness,
    get_queue_path,
    parse_config,
)
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

NAMESPACE_RULE = "placementrules: [{name: tag, value: namespace, create: true}]"


def build_kube_pod(name, namespace, labels, annotations=None):
    meta = {
        "name": name,
        "uid": name,
        "namespace": namespace,
        "labels": labels,
        "annotations": annotations or {},
    }
    return convert_pod(
        msgspec.convert({"metadata": meta, "spec": {"containers": [{"name": "c"}]}}, Pod), None
    )


def build_namespace(name, annotations):
    return convert_namespace(
        msgspec.convert({"metadata": {"name": name, "annotations": annotations}}, Namespace)
    )


def submit_and_get_queue(harness, name, queue="", **fields):
    harness.apply_observations(make_pod(name, queue=queue, cpu=1, **fields))
    return get_queue_path(harness, name)


def test_builtin_config_places_pods_by_namespace():
    harness = SchedulerHarness(make_node("n", cpu=1), build_kube_pod("p", "dev", {"queue": "root.a"}))
    assert get_queue_path(harness, "yunikorn-dev-autogen") == "root.dev"
    assert harness.cluster.apps["yunikorn-dev-autogen"].submitted_event.submission.user == "nobody"


def test_same_id_in_another_namespace_and_queue_is_another_application():
    harness = build_harness("{name: a}, {name: b}")
    harness.apply_observations(
        build_kube_pod(
            "p",
            "one",
            {"applicationId": "x", "spark-app-selector": "z", "queue": "a"},
            {YUNIKORN_PREFIX + "app-id": "y"},
        )
    )
    harness.apply_observations(build_kube_pod("q", "two", {"applicationId": "y", "queue": "b"}))
    assert {app: get_queue_path(harness, app) for app in harness.cluster.apps} == {
        "y": "root.a",
        "y@two": "root.b",
    }
    assert harness.list_allocated_pods() == ["p", "q"]


def test_dots_separate_levels_only_in_full_path():
    harness = build_harness("", CREATE_PROVIDED_RULE)
    assert (
        submit_and_get_queue(harness, "p", "Team.A"),
        submit_and_get_queue(harness, "q", "root.Team.A"),
    ) == ("root.team_dot_a", "root.team.a")


def test_missing_queue_falls_back_to_default_queue():
    assert submit_and_get_queue(build_harness("{name: default}"), "p", "root.nope") == "root.default"
    assert submit_and_get_queue(build_harness(), "p", "root.nope") == "Rejected"
    for harness in (build_harness("{name: default}"), build_harness()):
        harness.restart_scheduler()
        assert submit_and_get_queue(harness, "p", "root.nope", node="n") == "root.@recovery@"


def test_queue_below_leaf_is_rejected():
    rules = "placementrules: [{name: provided, create: true}, {name: fixed, value: root.b}]"
    harness = build_harness("{name: a}, {name: b}, {name: c, parent: true}", rules)
    assert (submit_and_get_queue(harness, "p", "root.a.x"), submit_and_get_queue(harness, "q", "root.c")) == (
        "Rejected",
        "root.b",
    )


def test_ancestor_acl_grants_access():
    assert submit_and_get_queue(build_harness("{name: a, submitacl: sue}"), "p", "a", user="bob") == "root.a"
    harness = build_harness("{name: a, submitacl: sue}", root_fields="")
    assert (
        submit_and_get_queue(harness, "p", "a", user="bob"),
        submit_and_get_queue(harness, "q", "a", user="sue"),
    ) == ("Rejected", "root.a")


@pytest.mark.parametrize(
    "maximum", ["vcore: 0", "memory: 1Gi, vcore: 0", "cpu: 1", "vcore: 0.5, memory: 1.5Gi"]
)
def test_zero_and_fractional_max_are_enforced(maximum):
    """YuniKorn ignores the first and third, and rejects the last."""
    harness = build_harness(f"{{name: a, resources: {{max: {{{maximum}}}}}}}, {{name: free}}")
    harness.apply_observations(make_pod("p", queue="a", cpu=2), make_pod("q", queue="free", cpu=2))
    assert harness.list_allocated_pods() == ["q"]


def test_child_guarantees_above_parent_max_are_rejected():

    def parse_parent_with_children(guaranteed_cpu, extra=""):
        child = f"resources: {{max: {{vcore: 10}}, guaranteed: {{vcore: {guaranteed_cpu}}}}}"
        return parse_config(
            f"{{name: p, {extra} resources: {{max: {{vcore: 10}}}}, "
            f"queues: [{{name: a, {child}}}, {{name: b, {child}}}]}}"
        )

    assert len(parse_parent_with_children(5).queues) == 4
    with pytest.raises(BadInput, match="vcore 12 is more than 10"):
        parse_parent_with_children(6)
    with pytest.raises(BadInput, match="maxapplications: must be set"):
        parse_parent_with_children(5, "maxapplications: 2,")


def test_only_configured_queues_inherit_properties():
    harness = build_harness(
        "{name: a}",
        CREATE_PROVIDED_RULE,
        root_fields="submitacl: '*', properties: {application.sort.policy: fair}",
    )
    assert [
        harness.cluster.queues[submit_and_get_queue(harness, name, name)].spec.policy.order for name in "ab"
    ] == ["fair", "fifo"]


def test_namespace_quota_overrides_template_in_dynamic_queue():
    harness = build_harness(
        "{name: fixed}",
        NAMESPACE_RULE,
        root_fields="submitacl: '*', childtemplate: {resources: {guaranteed: {vcore: 1}}}",
    )
    harness.apply_observations(
        *(
            build_namespace(name, {YUNIKORN_PREFIX + "namespace.quota": '{"cpu": "2"}'})
            for name in ("dev", "fixed")
        )
    )
    quotas = [
        harness.cluster.queues[submit_and_get_queue(harness, name, namespace=name)].spec.quota
        for name in ("dev", "fixed", "other")
    ]
    assert quotas == [Quota(max={"cpu": 2000}), Quota(), Quota(guaranteed={"cpu": 1000})]


def test_removed_queue_drains():
    harness = build_harness("{name: a}, {name: default}")
    submit_and_get_queue(harness, "x", "a")
    harness.apply_observations(
        ConfigObserved(parse_config("{name: default}")), make_pod("x2", "x", "a", cpu=1)
    )
    assert (harness.get_pod_node("x2"), submit_and_get_queue(harness, "y", "a")) == ("n", "root.default")
    harness.finish_pods("x", "x2")
    harness.advance_time(31)
    assert "root.a" not in harness.cluster.queues


def test_later_application_bypasses_application_over_quota():
    harness = build_harness("{name: a, resources: {max: {vcore: 4}}}")
    harness.apply_observations(make_pod("used", queue="a", cpu=3), make_pod("old", queue="a", cpu=2))
    harness.advance_time(5)
    harness.apply_observations(make_pod("young", queue="a", cpu=1))
    assert harness.list_allocated_pods() == ["used", "young"]
    harness.wait_for_reasons()
    assert harness.get_pod_reason("old")[0] != "Unschedulable"


@pytest.mark.parametrize(("priority", "order"), [(0, "cab"), (1, "bca")])
def test_sibling_queues_are_sorted_by_priority_then_share(priority, order):
    harness = build_harness(
        "{name: a, resources: {guaranteed: {vcore: 10}}}, "
        "{name: b, resources: {guaranteed: {vcore: 2}}}, {name: c}"
    )
    harness.apply_observations(
        *(make_pod(name * 2, queue=name, cpu=cpu) for name, cpu in zip("abc", (5, 2, 20), strict=True))
    )
    harness.apply_observations(
        *(make_pod(name, queue=name, cpu=1, shape={"priority": priority * (name == "b")}) for name in "abc")
    )
    assert harness.list_allocated_pods()[3:] == list(order)


@pytest.mark.parametrize(
    ("setting", "order"), [("", "ab"), ("priority.policy: fence", "ba"), ("priority.offset: -1000", "ba")]
)
def test_priority_fence_and_offset_change_queue_order(setting, order):
    harness = build_harness(f"{{name: a, properties: {{{setting}}}}}, {{name: b}}")
    harness.apply_observations(
        make_pod("a", queue="a", cpu=1, shape={"priority": 1000}),
        make_pod("b", queue="b", cpu=1, shape={"priority": 1}),
    )
    assert harness.list_allocated_pods() == list(order)


@pytest.mark.parametrize(
    ("policy", "expected_node"),
    [
        ("", "n1"),
        ("resourceweights: {vcore: 4, memory: 1}", "n2"),
        ("type: binpacking", "n2"),
        ("resourceweights: {vcore: 0}", "n1"),
    ],
)
def test_node_sort_policy_selects_node(policy, expected_node):
    harness = SchedulerHarness(
        *(make_node(n, cpu=100, memory=100) for n in ("n1", "n2")),
        config=parse_config("{name: a}", f"nodesortpolicy: {{{policy}}}"),
    )
    harness.apply_observations(
        make_pod("x", None, node="n1", cpu=90, memory=10), make_pod("y", None, node="n2", cpu=40, memory=70)
    )
    submit_and_get_queue(harness, "p", "a")
    assert harness.get_pod_node("p") == expected_node


@pytest.mark.parametrize(("delay", "expected_node"), [(10, "n"), (31, None)])
def test_waiting_application_does_not_count_against_maxapplications(delay, expected_node):
    harness = build_harness("{name: q, maxapplications: 1}")
    harness.apply_observations(make_pod("a", queue="q", cpu=1), make_pod("b", queue="q", cpu=1))
    assert harness.list_allocated_pods() == ["a"]
    harness.finish_pods("a")
    assert harness.get_pod_node("b") == "n"
    harness.advance_time(delay)
    harness.apply_observations(make_pod("a2", "a", "q", cpu=1))
    assert harness.get_pod_node("a2") == expected_node


def test_wildcard_group_limit_is_shared():
    subject_limits = (("groups: [dev]", 10), ("groups: ['*']", 4), ("users: ['*']", 3))
    limits = ", ".join(
        f"{{{subject}, maxresources: {{vcore: {maximum}}}}}" for subject, maximum in subject_limits
    )
    harness = build_harness(f"{{name: a, limits: [{limits}]}}")
    harness.apply_observations(
        *(make_pod(f"{user}{n}", user, "a", user=user, cpu=1) for user in "uv" for n in range(3))
    )
    assert harness.list_allocated_pods() == ["u0", "u1", "u2", "v0"]


@pytest.mark.parametrize("second_pod", [False, True])
def test_stateaware_starts_one_application_at_a_time(second_pod):
    """As in YuniKorn 1.5."""
    harness = build_harness("{name: q, properties: {application.sort.policy: stateaware}}")
    harness.apply_observations(
        make_pod("huge", queue="q", cpu=999), make_pod("a", queue="q", cpu=1), make_pod("b", queue="q", cpu=1)
    )
    harness.advance_time(299)
    assert harness.list_allocated_pods() == ["a"]
    harness.apply_observations(make_pod("a2", "a", "q", cpu=1)) if second_pod else harness.advance_time(2)
    assert harness.get_pod_node("b") == "n"


@pytest.mark.parametrize("order", list(permutations(["Succeeded", "Deleted", "completion"])))
def test_quota_is_released_once_in_any_order_of_release_and_completion(order):
    harness = build_harness("{name: a, resources: {max: {vcore: 3}}}")
    harness.apply_observations(make_pod("last", queue="a", cpu=3))
    for step in order * 2:
        harness.advance_time(30) if step == "completion" else harness.apply_observations(
            PodEnded("last", step)
        )
    assert (harness.get_app_state("last"), harness.get_queue_usage("root.a"), harness.get_queue_usage()) == (
        "Completed",
        {},
        {},
    )
    harness.apply_observations(make_pod("next", queue="a", cpu=3))
    assert harness.get_pod_node("next") == "n"


def test_placement_rules_apply_parents_and_filters():
    rules = """placementrules: [
      {name: user, create: true, filter: {groups: ['^(a+)+$']},
       parent: {name: fixed, value: people, create: true}},
      {name: tag, value: namespace, create: true, filter: {type: Deny, users: [eve, mal]},
       parent: {name: tag, value: namespace.parentqueue}}]"""
    harness = build_harness("{name: teams, parent: true}", rules)
    harness.apply_observations(build_namespace("dev", {YUNIKORN_PREFIX + "parentqueue": "root.teams"}))
    assert submit_and_get_queue(harness, "p", user="s.ue", groups=["aa"]) == "root.people.s_dot_ue"
    assert submit_and_get_queue(harness, "q", namespace="dev", groups=["a" * 80 + "b"]) == "root.teams.dev"
    assert (
        submit_and_get_queue(harness, "r", namespace="dev", user="eve")
        == submit_and_get_queue(harness, "s")
        == "Rejected"
    )


@pytest.mark.parametrize(
    ("setting", "priority", "first"),
    [
        ("", 0, "old"),
        ("", 1, "new"),
        ("application.sort.priority: disabled", 1, "old"),
        ("application.sort.policy: fair", 0, "new"),
    ],
)
def test_application_sort_policy_orders_applications(setting, priority, first):
    harness = build_harness(f"{{name: a, properties: {{{setting}}}}}")
    harness.apply_observations(make_pod("running", "old", "a", cpu=5))
    harness.advance_time(1)
    harness.apply_observations(
        make_pod("old", queue="a", cpu=1), make_pod("new", queue="a", cpu=1, shape={"priority": priority})
    )
    assert harness.list_allocated_pods()[1] == first
