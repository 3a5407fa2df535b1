"""Single faults at chosen steps of the simulation."""

import pytest

from playhead.aggregates.checkpoint import compute_state_digest
from playhead.eventlog.recovery import rebuild_state
from playhead.events.pods import PodFinished, PodSubmitted
from playhead.kube.api.requests import APP_STATE_ANNOTATION
from playhead.kube.controllers import pod_status
from playhead.projections import views
from playhead.projections.pod_status import PodStatusProjection
from tests.faults.model_cluster import get_node_name, get_uid
from tests.faults.model_log import REJECTED, UNACKNOWLEDGED
from tests.faults.runner import create_simulation
from tests.support.kube import build_node_object, build_pod_object


@pytest.fixture
def simulation():
    """A simulation with one node of 4 cpu."""
    with create_simulation() as simulation:
        for name in ("n1", "n2"):
            simulation.api.remove_object("nodes", name)
        simulation.run_until_idle(0)
        yield simulation


def submit_pod(simulation, name, cpu=4, app=None, queue="root.open"):
    simulation.workload.add_pod(build_pod_object(name, cpu, app=app or name, labels={"queue": queue}))
    return simulation.api.pods[name]


def list_event_pods(simulation, kind):
    return [event.pod for event in simulation.auditor.events if isinstance(event, kind)]


def poll_watches(process):
    for kind in process.observations.informers:
        process.poll_watch(kind)


@pytest.mark.parametrize("fault", [REJECTED, UNACKNOWLEDGED])
def test_completion_is_applied_once_when_append_fails(simulation, fault):
    first, second = submit_pod(simulation, "first"), submit_pod(simulation, "second")
    simulation.run_until_idle(5)
    assert (get_node_name(first), get_node_name(second)) == ("n0", None)
    epoch = simulation.auditor.replica.epoch
    simulation.api.finish_pod(first)
    simulation.storage.next_append_fault = fault
    simulation.run_until_idle()  # the auditor fails on any binding that is not in the log
    state = rebuild_state(simulation.leader.log, snapshots=False)
    assert state.epoch == epoch + 1
    assert list_event_pods(simulation, PodFinished) == [get_uid(first)]
    assert get_node_name(second) == "n0"
    for cluster in (state, simulation.leader.cluster):
        assert {app.id: app.state for app in views.list_apps(cluster)} == {
            "first": "Completed",
            "second": "Running",
        }
    simulation.check_converged()


@pytest.mark.parametrize("stop", ["step_down", "crash"])
def test_pod_statuses_converge_after_leader_stops_mid_batch(simulation, stop):
    simulation.api.create_object(
        "nodes", build_node_object("big", {"zone": "0"}, cpu=500, pods=500) | {"spec": {}}
    )
    accepted = [submit_pod(simulation, f"p{i}", 1, app=f"app{i // 2}") for i in range(120)]
    rejected = [submit_pod(simulation, f"r{i}", 1, queue="root.none") for i in range(40)]
    leader = simulation.leader
    poll_watches(leader)
    for _ in range(3):  # decide, append, follow
        leader.run_leader_step(simulation.workload.config)
    simulation.auditor.check_step([leader])
    assert len(simulation.auditor.events) > 500
    simulation.send_writes(leader)
    for request in simulation.requests[::2]:
        request.response = simulation.api.handle_call(request.call)
    assert 0 < sum(bool(get_node_name(pod)) for pod in accepted) < len(accepted)
    assert 0 < sum("phase" in pod["status"] for pod in rejected) < len(rejected)
    if stop == "step_down":
        leader.step_down()
    else:
        simulation.crash_leader()
    simulation.stop_faults()
    rebuilt = rebuild_state(simulation.leader.log, snapshots=False)
    assert compute_state_digest(rebuilt) == compute_state_digest(simulation.leader.cluster)
    recomputed = PodStatusProjection(rebuilt)
    assert simulation.leader.term.status._desired.by_uid == {
        u: recomputed.refresh_pod(u, rebuilt.now) for u in rebuilt.pods
    }
    assert {
        pod["metadata"]["annotations"][APP_STATE_ANNOTATION] for pod in accepted if get_node_name(pod)
    } == {"Running"}
    assert all(map(get_node_name, accepted))
    assert {pod["status"]["reason"] for pod in rejected} == {"ApplicationRejected"}
    assert sorted(list_event_pods(simulation, PodSubmitted)) == sorted(map(get_uid, accepted + rejected))
    assert sorted(list_event_pods(simulation, PodFinished)) == sorted(map(get_uid, rejected))


def test_new_leader_reconciles_every_running_pod(simulation, monkeypatch):
    monkeypatch.setattr(pod_status, "RUNNING_PODS_PER_CYCLE", 1)
    running = [submit_pod(simulation, f"p{i}", 1, app="app") for i in range(4)]
    simulation.run_until_idle(5)
    simulation.crash_leader()
    for pod in running:
        pod["metadata"]["annotations"][APP_STATE_ANNOTATION] = "Starting"
    simulation.stop_faults()
    assert [pod["metadata"]["annotations"][APP_STATE_ANNOTATION] for pod in running] == ["Running"] * 4


def promote_stale_standby(simulation):
    """Promote the standby, and run its cycles before its watches deliver any update."""
    simulation.promote_standby()
    for _ in range(8):
        simulation.leader.run_leader_step(simulation.workload.config)
        simulation.auditor.check_step([simulation.leader])


def test_lagging_standby_keeps_allocation_of_running_pod(simulation):
    poll_watches(simulation.standby)
    running = submit_pod(simulation, "running")
    simulation.run_until_idle(5)
    promote_stale_standby(simulation)
    waiting = submit_pod(simulation, "waiting")
    simulation.stop_faults()
    assert (get_node_name(running), get_node_name(waiting), list_event_pods(simulation, PodFinished)) == (
        "n0",
        None,
        [],
    )


def test_lagging_standby_does_not_resubmit_finished_pod(simulation):
    pod = submit_pod(simulation, "done")
    simulation.run_until_idle(5)
    poll_watches(simulation.standby)
    simulation.api.finish_pod(pod)
    simulation.run_until_idle(5)
    promote_stale_standby(simulation)
    simulation.stop_faults()
    assert list_event_pods(simulation, PodSubmitted) == [get_uid(pod)]


def test_standby_ahead_of_log_leads_without_relisting(simulation):
    pod = submit_pod(simulation, "gone")
    simulation.run_until_idle(5)
    poll_watches(simulation.standby)
    simulation.api.delete_pod(pod, 0)
    submit_pod(simulation, "new")
    poll_watches(simulation.standby)
    promote_stale_standby(simulation)
    assert simulation.leader.term.is_reconciled and list_event_pods(simulation, PodFinished) == [get_uid(pod)]
