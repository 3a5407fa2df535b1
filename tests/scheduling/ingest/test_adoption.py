"""Running pods are adopted, and go to the recovery queue if no placement rule matches."""

import json
from itertools import permutations

import pytest

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput
from playhead.events.applications import ApplicationStateChanged
from playhead.events.base import SECOND
from playhead.events.cluster import NamespaceSpec
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.queues import RECOVERY_QUEUE
from playhead.events.shapes import Shape
from playhead.inputs.observations import ApplicationAborted, ConfigObserved, NamespaceObserved
from playhead.kube.informers.core import PodInformer
from playhead.replay.simulation.simulator import Simulation, TimedInput
from tests.scheduling.queue_files import (
    CREATE_PROVIDED_RULE,
    YUNIKORN_PREFIX,
    build_harness,
    get_queue_path,
    parse_config,
)
from tests.support.gang_jobs import build_spark_pod
from tests.support.kube import build_pod_object
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod, parse_amounts

QUEUES = "{name: default}, {name: q, submitacl: bob, resources: {max: {vcore: 2}}}, {name: up, parent: true}"


def build_gang(members, **fields):
    return Gang((TaskGroup("w", members, Shape(parse_amounts(cpu=1))),), **fields)


def list_pod_observations(harness, *objects):
    """Return the observations from a list of `objects`, all created in the same second."""
    pods = PodInformer(["playhead"])
    for item in objects:
        item["metadata"] |= {"uid": item["metadata"]["name"], "creationTimestamp": "2025-01-01T00:00:00Z"}
        pods.on_update(json.dumps(item).encode())
    return pods.take_observations(harness.cluster)


@pytest.mark.parametrize("running_first", [True, False])
@pytest.mark.parametrize(
    ("rules", "fields"),
    [
        ("", {"queue": "root.nope"}),
        ("", {"queue": "root.q", "user": "eve"}),
        ("", {"queue": "no good"}),
        ("", {"queue": "root.up"}),
        (CREATE_PROVIDED_RULE, {"queue": "root.q.below"}),
        ("placementrules: [{name: provided, parent: {name: user}}]", {"queue": "x", "user": "q"}),
        ("", {"gang": Gang(awaited="PodGroup default/lost")}),
    ],
)
def test_unplaceable_running_pod_goes_to_recovery_queue(rules, fields, running_first):
    queues = QUEUES.replace("name: default", "name: default, submitacl: '*'")
    harness = build_harness(queues, rules, root_fields="")
    fields = {"app": "a", "cpu": 1, "user": "bob"} | fields
    observations = [make_pod("running", node="n", **fields), make_pod("pending", **fields)]
    harness.restart_scheduler()
    harness.apply_observations(*(observations if running_first else reversed(observations)))
    harness.apply_observations(make_pod("later", **fields), make_pod("last", **fields))
    app = harness.get_pod("running").app
    assert (app.queue_path, app.state, list(app.pods)) == (RECOVERY_QUEUE, "Starting", ["running"])
    assert harness.get_queue_usage(RECOVERY_QUEUE) == parse_amounts(cpu=1)
    harness.finish_pods("running", "pending", "later", "last")
    harness.advance_time(31)
    assert RECOVERY_QUEUE not in harness.cluster.queues


def test_draining_queue_keeps_its_applications_and_adopts_none():
    harness = build_harness(QUEUES)
    harness.apply_observations(make_pod("old", queue="q", cpu=1))
    harness.restart_scheduler()
    harness.apply_observations(
        ConfigObserved(parse_config("{name: default}")), make_pod("found", queue="q", cpu=1, node="n")
    )
    assert (get_queue_path(harness, "old"), get_queue_path(harness, "found")) == ("root.q", RECOVERY_QUEUE)


@pytest.mark.parametrize("bound", ["p", "other"])
@pytest.mark.parametrize(("queue", "expected_queue"), [("nope", RECOVERY_QUEUE), ("q", "root.q")])
def test_bound_pod_of_ended_application_starts_new_application(bound, queue, expected_queue):
    harness = SchedulerHarness(make_node("n", cpu=1), config=parse_config("{name: q}"), source="kubernetes")
    harness.apply_observations(make_pod("p", "a", queue, cpu=2), ApplicationAborted("a"))
    assert harness.get_app_state("a") == ("Rejected" if queue == "nope" else "Failed")
    harness.restart_scheduler()
    harness.apply_observations(make_pod(bound, "a", queue, cpu=2, node="n"))
    assert (
        get_queue_path(harness, "a"),
        harness.get_app_state("a"),
        harness.get_queue_usage(expected_queue),
    ) == (expected_queue, "Starting", parse_amounts(cpu=2))


def test_recovery_queue_has_no_limit_and_survives_reload():
    root = (
        "submitacl: '*', maxapplications: 1, childtemplate: {resources: {max: {vcore: 1}}},"
        "limits: [{users: ['*'], maxresources: {vcore: 1}}]"
    )
    harness = build_harness(root_fields=root)
    harness.restart_scheduler()
    harness.apply_observations(*(make_pod(app, app, "nope", cpu=10, node="n") for app in "ab"))
    harness.apply_observations(
        ConfigObserved(parse_config("{name: q, maxapplications: 1}", root_fields=root))
    )
    assert harness.get_queue_usage(RECOVERY_QUEUE) == parse_amounts(cpu=20)
    assert not harness.cluster.queues[RECOVERY_QUEUE].draining


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("name", ["@recovery@", "@RECOVERY@", "root.@Recovery@", "ROOT.@recovery@.x"])
@pytest.mark.parametrize(
    "rule",
    [
        None,
        "name: provided",
        "name: user",
        "name: tag, value: namespace",
        "name: fixed, value: x, parent: {name: provided, create: true}",
        "name: fixed, value: x, parent: {name: tag, value: namespace.parentqueue, create: true}",
    ],
)
def test_pending_pod_cannot_request_recovery_queue(rule, name, exists):
    harness = SchedulerHarness(
        make_node("n", cpu=9), NamespaceObserved(name, NamespaceSpec(parent_queue=name))
    )
    if exists:
        harness.restart_scheduler()
        harness.apply_observations(make_pod("found", queue="no good", cpu=1, node="n"))
    if rule:
        harness.apply_observations(
            ConfigObserved(parse_config("", f"placementrules: [{{{rule}, create: true}}]"))
        )
    harness.apply_observations(make_pod("p", queue=name, user=name, namespace=name, cpu=1))
    assert not get_queue_path(harness, "p").startswith(RECOVERY_QUEUE)
    assert [path for path in harness.cluster.queues if path.startswith(RECOVERY_QUEUE)] == [
        RECOVERY_QUEUE
    ] * exists


@pytest.mark.parametrize(
    ("queues", "rule"),
    [
        ("{name: '@Recovery@'}", "name: provided"),
        ("{name: '@recovery@', queues: [{name: x}]}", "name: provided"),
        ("", "name: fixed, value: '@RECOVERY@', create: true"),
        ("", "name: fixed, value: root.@recovery@.x, create: true"),
        ("", "name: user, create: true, parent: {name: fixed, value: root.@recovery@, create: true}"),
    ],
)
def test_config_naming_recovery_queue_is_rejected(queues, rule):
    with pytest.raises(BadInput, match="reserved"):
        parse_config(queues, f"placementrules: [{{{rule}}}]")


def test_same_id_in_another_namespace_does_not_join_recovery_queue():
    harness = build_harness(QUEUES)
    harness.restart_scheduler()
    harness.apply_observations(make_pod("found", "a", "nope", cpu=1, node="n"))
    harness.apply_observations(make_pod("guest", "a", namespace="other", cpu=1))
    assert harness.get_pod("guest").app.queue_path == "root.default"


def test_running_pod_is_recovered_when_pod_of_another_namespace_is_listed_first():
    harness = build_harness()
    guest = build_pod_object("guest", app="a", namespace="other")
    observations = list_pod_observations(
        harness,
        build_pod_object("pending", app="a"),
        build_pod_object("running", app="a", nodeName="n"),
        guest,
    )
    steps = [
        TimedInput(0, observation)
        for observation in (
            ConfigObserved(harness.cluster.config),
            observations[1],
            observations[2],
            observations[0],
        )
    ]
    simulation = Simulation(Cluster.create_empty(), steps)
    list(simulation.run_cycles())
    app = simulation.cluster.apps["a"]
    assert (app.queue_path, list(app.pods)) == (RECOVERY_QUEUE, ["running"])


@pytest.mark.parametrize("log_is_intact", [True, False])
def test_finished_pods_use_no_quota_after_relist(log_is_intact):

    def build_job_pod(name, cpu, phase="Pending", **spec):
        return build_pod_object(name, cpu, app=name, labels={"queue": "q"}, **spec) | {
            "status": {"phase": phase}
        }

    queues = parse_config("{name: q, resources: {max: {vcore: 4}}}")
    harness = SchedulerHarness(make_node("n", cpu=100), config=queues, source="kubernetes")
    ended = [
        build_job_pod("good", 2, "Succeeded", nodeName="n"),
        build_job_pod("bad", 2, "Failed", nodeName="n"),
    ]
    if log_is_intact:
        harness.apply_observations(
            *list_pod_observations(
                harness, build_job_pod("good", 2, nodeName="n"), build_job_pod("bad", 2, nodeName="n")
            )
        )
        harness.apply_observations(*list_pod_observations(harness, *ended))
        harness.advance_time(31)
        harness.restart_scheduler()
    harness.apply_observations(*list_pod_observations(harness, *ended, build_job_pod("new", 4)))
    assert (harness.get_pod_node("new"), harness.get_queue_usage("root.q")) == ("n", parse_amounts(cpu=4))
    old = [app.state for app in harness.cluster.all_apps.values() if app.id != "new"]
    assert old == ["Completed"] * 2 * log_is_intact


@pytest.mark.parametrize("originator_marker", ["gang", "owner"])
def test_adopted_application_is_independent_of_list_order(originator_marker):
    """The driver's name sorts last."""
    driver, executors = (
        build_spark_pod("job", "driver"),
        [build_spark_pod("job", "executor", n) for n in range(3)],
    )
    driver["metadata"]["name"] = "z-driver"
    driver["metadata"]["annotations"][YUNIKORN_PREFIX + "user.info"] = '{"user": "sue"}'
    driver["spec"]["nodeName"] = "n"
    for executor in executors:
        executor["spec"]["nodeName"] = "n"
        del executor["metadata"]["labels"]["queue"]
        if originator_marker == "owner":
            owner = {"kind": "Pod", "name": "z-driver", "uid": "z-driver", "controller": True}
            executor["metadata"]["ownerReferences"] = [owner]
    if originator_marker == "owner":
        del driver["metadata"]["annotations"][YUNIKORN_PREFIX + "task-groups"]
    logs = set()
    for order in permutations([driver, *executors]):
        harness = build_harness("{name: default}, {name: q}")
        harness.apply_observations(*list_pod_observations(harness, *order))
        (app,) = harness.cluster.apps.values()
        assert (app.queue_path, app.submitted_event.submission.user, next(iter(app.pods))) == (
            "root.q",
            "sue",
            "z-driver",
        )
        assert (app.gang is not None, app.placeholders, harness.get_queue_usage()) == (
            originator_marker == "gang",
            {},
            parse_amounts(cpu=7),
        )
        logs.add(tuple(harness.records))
    assert len(logs) == 1


@pytest.mark.parametrize(("outage", "fails_at"), [(10, 120), (100, 180)])
def test_gang_deadline_survives_restart(outage, fails_at):
    harness = SchedulerHarness(make_node("n", cpu=3), make_pod("other", cpu=2))
    start = harness.now
    harness.apply_observations(
        make_pod("p", "a", cpu=1, task_group="w", gang=build_gang(3, hard=True, timeout=120))
    )
    harness.advance_time(80)
    harness.now += outage * SECOND
    harness.restart_scheduler()
    harness.advance_time(2000)
    failures = [step for step in harness.list_events(ApplicationStateChanged) if step.state == "Failed"]
    assert [(step.timestamp - start, step.reason) for step in failures] == [
        (fails_at * SECOND, "ResourceReservationTimeout")
    ]


@pytest.mark.parametrize("gang_spec", [Gang(malformed="no members"), build_gang(3)])
def test_running_pod_with_invalid_gang_stays_in_its_queue(gang_spec):
    harness = build_harness(QUEUES, "", root_fields="")
    harness.apply_observations(
        make_pod("running", "a", "root.q", cpu=1, node="n", user="bob", gang=gang_spec, task_group="w")
    )
    assert (get_queue_path(harness, "a"), harness.get_app_state("a")) == ("root.q", "Starting")
