"""Hundreds of seeds pass, each seed is deterministic, and mutations of the scheduler are detected."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from playhead.aggregates.cluster import Cluster
from playhead.inputs.observations import BindFenced
from playhead.kube.api.operations import Evict, FailPod
from playhead.kube.api.requests import build_write_request
from playhead.kube.controllers.leader_term import ClusterTerm
from playhead.kube.controllers.pod_status import PodStatusController
from playhead.kube.informers.base import Informer
from playhead.scheduling.preemption.policies import PriorityPolicy
from playhead.scheduling.scheduler import Scheduler
from tests.faults import runner
from tests.faults.checks import Violation

SEEDS_PER_TEST = 50


@pytest.mark.slow
@pytest.mark.parametrize("start", range(0, 300, SEEDS_PER_TEST))
def test_invariants_hold_under_random_faults(start):
    for seed in range(start, start + SEEDS_PER_TEST):
        assert runner.run_seed(seed).auditor.events


@pytest.mark.slow
def test_seed_writes_same_log_in_any_process():
    command, root = [sys.executable, "-m", "tests.faults", "--seeds", "8"], Path(__file__).parents[2]
    first, second = (
        subprocess.check_output(command, cwd=root, env=os.environ | {"PYTHONHASHSEED": salt}, timeout=600)
        for salt in "12"
    )
    assert first == second and first.startswith(b"8 of 8 seeds passed")


def bind_before_commit(patch):
    cycle = ClusterTerm.run_cycle

    def commit_before_append(term, now):
        commits = cycle(term, now)
        term.on_commits_stored(commits, now)
        return commits

    patch.setattr(ClusterTerm, "run_cycle", commit_before_append)


def release_without_fencing(patch):
    need = PodStatusController._classify_difference

    def release_unfenced(status, desired, observed, retry_state):
        if desired.state == "Recalled" and not observed.bound:
            return status.pending_observations.append(BindFenced(desired.uid, desired.allocation))
        return need(status, desired, observed, retry_state)

    patch.setattr(PodStatusController, "_classify_difference", release_unfenced)


def skip_reconciliation_after_lost_watch(patch):
    def invalidate_cache(kind):
        kind.has_synced = kind.needs_relist = False
        kind.latest.clear()

    patch.setattr(Informer, "clear_cache", invalidate_cache)


def skip_standby_cache_validation(patch):
    patch.setattr(Informer, "relist_if_stale", lambda kind, cluster: None)


def fail_pods_without_a_precondition(patch):
    def build_unconditional_call(write, *options):
        call = build_write_request(write, *options)
        if isinstance(write, FailPod):
            del call.body["metadata"]["resourceVersion"]
        return call

    patch.setattr(runner, "build_write_request", build_unconditional_call)


def disable_timers(patch):
    patch.setattr(Scheduler, "get_next_deadline", lambda scheduler: None)


def evict_equal_priority_pods(patch):
    patch.setattr(PriorityPolicy, "allows_victim", lambda policy, pod, app: app is not policy.preemptor)


def skip_disruption_target_condition(patch):
    patch.setattr("playhead.kube.controllers.pod_status.SetDisruptionTarget", Evict)


def inflate_node_capacity(patch):
    apply = Cluster.apply_event

    def apply_with_extra_capacity(cluster, event):
        apply(cluster, event)
        if type(event).__name__ == "NodeAdded":
            cluster.nodes[event.node].capacity += cluster.resource_registry.pack_resources({"cpu": 1000})
            cluster.capacity += cluster.resource_registry.pack_resources({"cpu": 1000})

    patch.setattr(Cluster, "apply_event", apply_with_extra_capacity)


# Few seeds detect these mutations, so the search starts at one that is known to, and wraps around.
FIRST_SEEDS = {
    release_without_fencing: 112,
    skip_reconciliation_after_lost_watch: 257,
    skip_standby_cache_validation: 29,
    fail_pods_without_a_precondition: 91,
    disable_timers: 25,
}


@pytest.mark.parametrize(
    ("apply_mutation", "expected_error"),
    [
        (bind_before_commit, "is not in the log"),
        (release_without_fencing, "has no allocation"),
        (skip_reconciliation_after_lost_watch, "the log and the cluster differ"),
        (skip_standby_cache_validation, "is still running"),
        (fail_pods_without_a_precondition, "was marked Failed"),
        (disable_timers, "is pending"),
        (evict_equal_priority_pods, "do not terminate"),
        (skip_disruption_target_condition, "without a DisruptionTarget message"),
        (inflate_node_capacity, "overcommits"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.slow
def test_mutation_is_detected(apply_mutation, expected_error, monkeypatch):
    apply_mutation(monkeypatch)
    first_seed = FIRST_SEEDS.get(apply_mutation, 0)
    for seed in (*range(first_seed, 300), *range(first_seed)):
        try:
            runner.run_seed(seed)
        except Violation as violation:
            if expected_error in str(violation):
                assert f"python -m tests.faults --start {seed} --seeds 1" in violation.__notes__[-1]
                return
    pytest.fail("no seed detected the mutation")
