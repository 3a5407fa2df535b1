import json

import pytest

from playhead.common.errors import BadInput
from playhead.events.pods import PodPreempted
from playhead.inputs.observations import BudgetObserved, PodObserved
from playhead.kube.manifests.loader import read_manifest_files
from tests.support.kube import build_pod_object
from tests.support.watch_frames import WatchHarness

ALLOW = "yunikorn.apache.org/allow-preemption"


def build_priority_class(allow, **fields):
    metadata = {"name": "c", "annotations": {ALLOW: allow}}
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata,
        "value": 1,
    } | fields


def build_pod_with_class(name, allow=None, **spec):
    pod = build_pod_object(name, priorityClassName="c", **spec)
    pod["metadata"]["annotations"] = {ALLOW: allow} if allow else {}
    return pod


def build_budget(name="b", **spec):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": spec,
    }


def load_observations(kind, *items):
    timed = read_manifest_files([(json.dumps(items).encode(), "in.json")])
    return [entry.observation for entry in timed if isinstance(entry.observation, kind)]


def test_pod_annotation_overrides_changing_priority_class():
    harness = WatchHarness(
        build_pod_with_class("silent"),
        build_pod_with_class("yes", "true"),
        build_pod_with_class("no", "false"),
        build_pod_with_class("odd", "False"),
    )

    def get_opted_out_pods(allow, deleted=False):
        classes = next(kind for kind in harness.observed.informers if kind.path.endswith("/priorityclasses"))
        classes.on_update(json.dumps(build_priority_class(allow)).encode(), deleted)
        harness.observe_objects()
        return {name for name, pod in harness.cluster.pods.items() if pod.shape.spec.spare}

    assert get_opted_out_pods("true") == {"no"}
    assert get_opted_out_pods("false") == {"no", "silent", "odd"}
    assert get_opted_out_pods("false", deleted=True) == {"no"}


def test_preemption_policy_never_disables_preemption():
    harness = WatchHarness(build_pod_object("meek", preemptionPolicy="Never"), build_pod_object("bold"))
    assert [harness.get_pod(name).shape.spec.may_preempt for name in ("meek", "bold")] == [False, True]


def test_budgets_track_cluster_and_null_selector_matches_no_pod():
    harness = WatchHarness(
        build_budget("all", selector={}) | {"status": {"disruptionsAllowed": 2}}, build_budget("none")
    )
    assert {name: (budget.selector, budget.allowed) for name, budget in harness.cluster.budgets.items()} == {
        "default/all": ((), 2)
    }
    harness.relist_objects()
    assert not harness.cluster.budgets


def test_manifest_pod_inherits_preemption_flags_from_default_class():
    default = build_priority_class("false", globalDefault=True, preemptionPolicy="Never")
    pods = load_observations(
        PodObserved, default, build_pod_object("plain"), build_pod_with_class("own", "true")
    )
    assert [(pod.shape.may_preempt, pod.shape.spare) for pod in pods] == [(False, True), (False, False)]


@pytest.mark.parametrize(
    ("bounds", "allowed"),
    [({"minAvailable": 2}, 1), ({"minAvailable": "70%"}, 0), ({"maxUnavailable": "50%"}, 2), ({}, 0)],
)
def test_budget_without_status_computes_allowed_disruptions(bounds, allowed):
    pods = [*(build_pod_object(name, app="db") for name in "abc"), build_pod_object("other")]
    (observation,) = load_observations(
        BudgetObserved, build_budget(selector={"matchLabels": {"applicationId": "db"}}, **bounds), *pods
    )
    assert observation.spec.allowed == allowed


@pytest.mark.parametrize("bounds", [{"maxUnavailable": "half"}, {"minAvailable": 1, "maxUnavailable": 1}])
def test_invalid_budget_error_names_field(bounds):
    with pytest.raises(BadInput, match=r"spec\.maxUnavailable"):
        load_observations(BudgetObserved, build_budget(selector={}, **bounds))


def test_daemonset_owner_without_the_controller_flag_preempts():
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    daemon = build_pod_object("daemon", app="daemon", affinity={"nodeAffinity": required})
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "d", "uid": "d"}]
    harness = WatchHarness(build_pod_object("victim", cpu=6))
    harness.observe_objects(daemon)
    assert [(event.pod, event.by) for event in harness.list_events(PodPreempted)] == [("victim", "daemon")]
