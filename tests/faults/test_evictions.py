"""Evictions, step by step, against the model API server."""

from playhead.events.base import SECOND
from playhead.kube.api.operations import Bind, Evict, WriteResponse
from tests.faults.model_cluster import get_condition, get_node_name
from tests.faults.runner import create_simulation
from tests.faults.workload import build_queue_config
from tests.support.kube import build_pod_object


def run_withholding_writes(simulation, kind, seconds):
    """Run the leader for `seconds` without delivering writes of type `kind`. Return those requests."""
    for _ in range(seconds * 10):
        for item in simulation.leader.observations.informers:
            simulation.leader.poll_watch(item)
        while simulation.leader.run_leader_step(simulation.workload.config):
            simulation.auditor.check_step([])
        simulation.send_writes()
        for request in [r for r in simulation.requests if not isinstance(r.write, kind)]:
            request.response = simulation.api.handle_call(request.call)
            simulation.deliver_response(request)
        simulation.time.now += SECOND // 10
    return simulation.requests[:]


def set_up_preemption(simulation):
    simulation.workload.config = build_queue_config(guarantees=(6, 0))
    for name in ("n1", "n2"):
        simulation.api.remove_object("nodes", name)
    simulation.workload.add_pod(build_pod_object("victim", 4, app="v", labels={"queue": "root.capped"}))
    return build_pod_object("preemptor", 4, app="a", labels={"queue": "root.open"})


def test_unconfirmed_victim_is_never_bound():
    with create_simulation() as simulation:
        preemptor = set_up_preemption(simulation)
        (delayed_request,) = run_withholding_writes(simulation, Bind, 1)
        victim = simulation.api.pods["victim"]
        simulation.workload.add_pod(preemptor)
        run_withholding_writes(simulation, Bind, 4)
        assert simulation.auditor.eviction_count == 1
        delayed_request.response = WriteResponse(0)
        simulation.deliver_response(delayed_request)
        (delete,) = run_withholding_writes(simulation, Bind | Evict, 1)
        assert (
            isinstance(delete.write, Evict) and simulation.api.handle_call(delayed_request.call).status == 409
        )
        simulation.run_until_idle()
        assert (get_node_name(victim), get_node_name(simulation.api.pods["preemptor"])) == (None, "n0")


def test_new_leader_deletes_victim_and_delayed_delete_skips_recreated_pod():
    with create_simulation() as simulation:
        preemptor = set_up_preemption(simulation)
        simulation.run_until_idle(1)
        simulation.workload.add_pod(preemptor)
        (delayed_request,) = run_withholding_writes(simulation, Evict, 4)
        assert get_condition(simulation.api.pods["victim"], "DisruptionTarget")["status"] == "True"
        simulation.crash_leader()
        simulation.run_until_idle()
        assert "victim" not in simulation.api.pods and get_node_name(simulation.api.pods["preemptor"]) == "n0"
        simulation.workload.add_pod(build_pod_object("victim"))
        assert simulation.api.handle_call(delayed_request.call).status == 409
