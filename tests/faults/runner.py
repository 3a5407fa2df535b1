"""Runs one seed: random work and faults, then a phase with no faults, then the cluster is drained."""

import random
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from playhead.events.base import SECOND
from playhead.kube.api.operations import Write, WriteResponse
from playhead.kube.api.placeholder_manifest import PausePodOptions
from playhead.kube.api.requests import ApiRequest, build_write_request
from playhead.kube.controllers.leader_term import ClusterTerm
from tests.faults.checks import Auditor, Violation, check_converged, check_invariant
from tests.faults.model_cluster import ModelCluster, get_node_name
from tests.faults.model_log import REJECTED, UNACKNOWLEDGED, Storage
from tests.faults.process import Process
from tests.faults.workload import Workload
from tests.support.scheduler_harness import START

STEPS = 700
LONGEST_TIMER_SECONDS = 700  # above every timeout and backoff, and below the retention time
EVICTIONS_PER_POD = 2  # the limit while no pod is submitted or finished
_PAUSE_OPTIONS = PausePodOptions("playhead", "pause")
_ACTION_WEIGHTS = {
    "run_workload_action": 6,
    "poll_watches": 22,
    "step_leader": 30,
    "send_writes": 12,
    "deliver_requests": 14,
    "deliver_responses": 12,
    "advance_clock": 4,
    "replace_victims": 3,
}
_STALLABLE_KINDS = ["nodes", "nodes", "pods", "pods", "pods", "pods", "poddisruptionbudgets"]
_FAULT_WEIGHTS = {
    "crash_leader": 0.4,
    "promote_standby": 0.4,
    "resume_stale_leaders": 0.6,
    "fail_next_append": 0.4,
    "expire_watch": 0.6,
    "stall_watch": 0.6,
    "repeat_frame": 1,
    "fail_requests": 4,
    "deny_binds": 0.4,
    "deliver_delayed_call": 1,
    "jump_clock": 0.3,
}


class VirtualTime:
    """Replaces the module `time` for the real `Clock`."""

    now = START
    skew = 0

    def monotonic_ns(self):
        return (self.now - START) * 1000

    def time_ns(self):
        return (self.now + self.skew) * 1000


@dataclass(eq=False)
class Request:
    process: Process
    term: ClusterTerm
    write: Write
    call: ApiRequest
    response: WriteResponse | None = None


class Simulation:
    def __init__(self, seed, time):
        self.rng, self.time = random.Random(seed), time
        self.api, self.storage = ModelCluster(time), Storage()
        self.auditor = Auditor(self.api, self.storage)
        self.workload = Workload(self.rng, self.api)
        self.api.on_evict = self._on_eviction
        self.requests = []  # whose sender waits for a response
        self.delayed_calls = []  # abandoned by their sender, but may still reach the API server
        self.stale_leaders = []  # processes that have not detected that they lost leadership
        self.steps = self._process_count = self._denied_until = 0
        self._stalled_until = {}
        self.leader, self.standby = self._start_process(), self._start_process()

    def run_random_steps(self, steps=STEPS):
        """Each seed has its own fault weights, so that some seeds concentrate on a few kinds of fault."""
        if self.rng.random() < 0.75:
            self.workload.randomize_queues()
        weights = _ACTION_WEIGHTS | {
            name: weight * self.rng.choice([0, 1, 1, 3]) for name, weight in _FAULT_WEIGHTS.items()
        }
        for name in self.rng.choices(list(weights), list(weights.values()), k=steps):
            getattr(self, name)()
            self._check_step()

    def stop_faults(self):
        self.storage.next_append_fault, self._denied_until = None, 0
        for process in self.stale_leaders[:]:
            self._kill_process(process)
        self.run_until_idle(0)
        while self.delayed_calls:
            self.deliver_delayed_call()
        while self.workload.late_pods:
            self.workload.create_late_pod()
        self.run_until_idle()
        self.check_converged()
        before = len(self.storage.records), self.api.version
        self.run_until_idle(60)
        check_invariant(
            before == (len(self.storage.records), self.api.version), "the system does not become idle"
        )

    def drain_cluster(self):
        """Finish all running pods repeatedly, until only unschedulable pods are left."""
        while running := [pod for pod in self.api.list_active_pods() if get_node_name(pod)]:
            for pod in running:
                self.api.finish_pod(pod)
            self.run_until_idle()
            self.check_converged()
        check_invariant(
            not self.auditor.replica.queues.root.used, "the root queue has usage in an empty cluster"
        )

    def check_converged(self):
        check_converged(self.api, self.auditor.replica, self.workload.capped_cpu)

    def run_until_idle(self, seconds=LONGEST_TIMER_SECONDS):
        """Run the leader without faults until it has been idle for `seconds`."""
        leader, end_time = self.leader, self.time.now + seconds * SECOND
        max_evictions = self.auditor.eviction_count + EVICTIONS_PER_POD * len(self.api.pods)
        for _ in range(3000):
            check_invariant(self.auditor.eviction_count <= max_evictions, "evictions do not terminate")
            busy = [leader.poll_watch(kind) for kind in leader.observations.informers]
            busy.append(self.workload.replace_victims())
            busy.append(leader.run_leader_step(self.workload.config))
            self._check_step()
            self.send_writes(leader)
            busy.append(self.requests[:])
            for request in self.requests[:]:
                request.response = request.response or self.api.handle_call(request.call)
                self.deliver_response(request)
            if any(busy):
                end_time = self.time.now + seconds * SECOND
                continue
            remaining, timer_delay = end_time - self.time.now, leader.get_next_timer_delay()
            if remaining <= 0 and (timer_delay is None or timer_delay > 0):
                return
            self.time.now += max(0, remaining if timer_delay is None else min(remaining, timer_delay))
            self.api.end_grace_periods()
        raise Violation("the system does not become idle")

    def run_workload_action(self):
        self.workload.run_random_action()

    def replace_victims(self):
        self.workload.replace_victims()

    def poll_watches(self):
        for process in (self.leader, self.standby, *self.stale_leaders):
            if process.paused:
                continue
            for kind in process.observations.informers:
                stalled = self._stalled_until.get((process.name, kind.name), 0) > self.steps
                if not stalled and self.rng.random() < 0.6:
                    process.poll_watch(kind, self.rng.choice([1, 2, None]))

    def step_leader(self):
        process = self._choose_leader()
        process.run_leader_step(self.workload.config)
        if process is not self.leader and process.term is None:
            self._kill_process(process)

    def send_writes(self, process=None):
        process = process or self._choose_leader()
        if not process.term:
            return
        for write in process.term.take_writes(process.clock()):
            self.auditor.check_sent_write(write)
            self.requests.append(
                Request(
                    process, process.term, write, build_write_request(write, process.name, _PAUSE_OPTIONS)
                )
            )

    def deliver_requests(self):
        for request in self._choose_requests(has_response=False):
            denied = self.steps < self._denied_until and request.call.path.endswith("/binding")
            request.response = (
                WriteResponse(403, "denied by a webhook") if denied else self.api.handle_call(request.call)
            )

    def deliver_responses(self):
        for request in self._choose_requests(has_response=True):
            self.deliver_response(request)

    def advance_clock(self):
        self.time.now += int(self.rng.choice([0.01, 0.2, 0.5, 1, 1, 3, 10, 40]) * SECOND)
        self.api.end_grace_periods()

    def crash_leader(self):
        self._kill_process(self.leader)
        self.leader = self._start_process()

    def promote_standby(self):
        """Make the standby the leader, with its current watch caches. Suspend or kill the old leader."""
        if self.leader.term and self.rng.random() < 0.7:
            self.leader.paused = True
            self.stale_leaders.append(self.leader)
        else:
            self._kill_process(self.leader)
        self.leader, self.standby = self.standby, self._start_process()

    def resume_stale_leaders(self):
        for process in self.stale_leaders:
            process.paused = False

    def fail_next_append(self):
        self.storage.next_append_fault = self.rng.choice([REJECTED, UNACKNOWLEDGED])

    def expire_watch(self):
        self.leader.lose_watch(self.rng.choice(self.leader.observations.informers[:3]))

    def stall_watch(self):
        watch = self.rng.choice([self.leader, self.standby]).name, self.rng.choice(_STALLABLE_KINDS)
        self._stalled_until[watch] = self.steps + self.rng.randint(20, 120)

    def repeat_frame(self):
        self.leader.repeat_frame(self.rng.choice(self.leader.observations.informers[1:3]))

    def fail_requests(self):
        for request in self._choose_requests(has_response=False):
            outcome = self.rng.choice(["rejected", "lost", "applied", "late", "late"])
            if outcome == "applied":
                self.api.handle_call(request.call)
            elif outcome == "late":
                self.delayed_calls.append(request.call)
            statuses = [403, 429, 500, 503] if outcome == "rejected" else [0, 0, 500, 504]
            request.response = WriteResponse(self.rng.choice(statuses), outcome)

    def deny_binds(self):
        self._denied_until = self.steps + self.rng.randint(50, 200)

    def deliver_delayed_call(self):
        if self.delayed_calls:
            self.api.handle_call(self.delayed_calls.pop(self.rng.randrange(len(self.delayed_calls))))

    def jump_clock(self):
        self.time.skew += self.rng.choice([-4000, -60, -1, 1, 60, 4000]) * SECOND

    def _on_eviction(self, pod):
        self.auditor.check_eviction(pod)
        self.workload.record_eviction(pod)

    def _start_process(self):
        self._process_count += 1
        return Process(f"process-{self._process_count}", self.api, self.storage)

    def _kill_process(self, process):
        self.delayed_calls += [r.call for r in self.requests if r.process is process and r.response is None]
        self.requests = [r for r in self.requests if r.process is not process]
        self.stale_leaders = [item for item in self.stale_leaders if item is not process]

    def _choose_leader(self):
        return self.rng.choice([self.leader, *(item for item in self.stale_leaders if not item.paused)])

    def _choose_requests(self, has_response):
        ready = [
            r for r in self.requests if (r.response is not None) == has_response and not r.process.paused
        ]
        return self.rng.sample(ready, min(len(ready), self.rng.randint(1, 4)))

    def deliver_response(self, request):
        self.requests.remove(request)
        if request.term is request.process.term:
            request.term.handle_response(request.write, request.response, request.process.clock())

    def _check_step(self):
        self.steps += 1
        self.auditor.check_step([self.leader, *self.stale_leaders])


@contextmanager
def create_simulation(seed=0):
    time = VirtualTime()
    with mock.patch("playhead.service.clock.time", time):
        simulation = Simulation(seed, time)
        try:
            yield simulation
        except Exception as error:
            error.add_note(f"at step {simulation.steps}")
            raise


def run_seed(seed):
    try:
        with create_simulation(seed) as simulation:
            simulation.run_random_steps()
            simulation.stop_faults()
            simulation.drain_cluster()
    except Exception as error:
        error.add_note(f"seed {seed} failed; run it again: python -m tests.faults --start {seed} --seeds 1")
        raise
    return simulation
