"""The real scheduler on a virtual clock, checked after every cycle."""

from playhead.aggregates.checkpoint import capture_checkpoint, compute_state_digest
from playhead.aggregates.cluster import Cluster, restore_cluster
from playhead.aggregates.invariants import find_invariant_violations
from playhead.common.quantities import parse_amount
from playhead.events import codec
from playhead.events.applications import Submission
from playhead.events.base import SECOND
from playhead.events.nodes import NodeSpec
from playhead.events.pods import PodAllocated
from playhead.events.shapes import Shape
from playhead.inputs.observations import ConfigObserved, NodeObserved, PodEnded, PodObserved
from playhead.projections.wait_reasons import get_wait_reason
from tests.support.checked_scheduler import CheckedScheduler

START = 1_700_000_000 * SECOND


def parse_amounts(**quantities):
    return {name: parse_amount(name, quantity) for name, quantity in quantities.items()}


def make_node(name, labels=None, taints=(), cordoned=False, uid="", **capacity):
    return NodeObserved(name, NodeSpec(parse_amounts(**capacity), labels or {}, tuple(taints), cordoned, uid))


def make_pod(name, app="", queue="", namespace="default", user="nobody", groups=(), shape=None, **fields):
    """Keywords that are not fields of PodObserved are requests. `app=None` means another scheduler's pod."""
    requests = {key: fields.pop(key) for key in list(fields) if key not in PodObserved.__struct_fields__}
    spec = Shape(parse_amounts(**requests), **(shape or {}))
    submission = Submission(namespace, queue, user, tuple(groups), from_producer=bool(queue))
    return PodObserved(name, spec, name if app == "" else app, submission, **fields)


class SchedulerHarness:
    def __init__(self, *observations, source="producers", config=None):
        self.source = source
        self.now = START
        self.records = []
        self.replica = Cluster.create_empty()
        self.restart_scheduler()
        self.apply_observations(*([ConfigObserved(config)] if config else []), *observations)

    def restart_scheduler(self):
        """Replay the log into a new state, and start a new term with a new scheduler."""
        self.cluster = Cluster.create_empty()
        for record in self.records:
            codec.decode_record(record).mutate(self.cluster)
        self.scheduler = CheckedScheduler(self.cluster)
        self._store_commits(self.scheduler.start_term(self.now, "test", self.source))

    def apply_observations(self, *observations):
        self._store_commits(self.scheduler.run_cycle(self.now, observations))
        self.advance_time(0)

    def finish_pods(self, *names, outcome="Succeeded"):
        self.apply_observations(*(PodEnded(name, outcome) for name in names))

    def advance_time(self, seconds):
        end_time = self.now + int(seconds * SECOND)
        cycles = 0
        while (deadline := self.scheduler.get_next_deadline()) is not None and deadline <= end_time:
            cycles = cycles + 1 if deadline <= self.now else 0
            assert cycles < 100, f"the scheduler is not idle after 100 cycles: {self.list_events()[-6:]}"
            self.now = max(self.now, deadline)
            self._store_commits(self.scheduler.run_cycle(self.now))
        self.now = end_time

    def _store_commits(self, commits):
        for commit in commits:
            self.records.append(codec.encode_record(commit))
            codec.decode_record(self.records[-1]).mutate(self.replica)
        assert list(find_invariant_violations(self.cluster)) == []
        restored = restore_cluster(capture_checkpoint(self.cluster), self.cluster.version, self.cluster.epoch)
        assert list(find_invariant_violations(restored)) == []
        assert (
            compute_state_digest(self.replica)
            == compute_state_digest(self.cluster)
            == compute_state_digest(restored)
        )

    def list_events(self, kind=object):
        return [
            e for record in self.records for e in codec.decode_record(record).events if isinstance(e, kind)
        ]

    def list_allocated_pods(self):
        """Return pod names in allocation order."""
        return [event.pod for event in self.list_events(PodAllocated)]

    def get_pod(self, name):
        return self.cluster.pods.get(name) or next(
            p for p in reversed(self.cluster.ended_pods) if p.id == name
        )

    def get_pod_node(self, name):
        return self.get_pod(name).node

    def get_app_state(self, app):
        return self.cluster.apps[app].state

    def get_app_state_history(self, app):
        return [step.state for step in self.cluster.apps[app].history]

    def get_queue_usage(self, queue="root"):
        used = self.cluster.resource_registry.unpack_vector(self.cluster.queues[queue].used)
        return {name: amount for name, amount in used.items() if name != "pods"}

    def wait_for_reasons(self):
        """Advance the clock past the delay after which the explainer records a pending pod's reason."""
        self.advance_time(1)

    def get_pod_reason(self, name):
        return get_wait_reason(self.cluster, self.get_pod(name))
