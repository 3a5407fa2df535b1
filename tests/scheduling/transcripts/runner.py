"""Runs scenario files. A step is command lines, `----`, and the recorded output up to a blank line."""

import json

import msgspec

from playhead.events.base import SECOND
from playhead.events.codec import decode_record
from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import Shape
from playhead.inputs.observations import ConfigObserved, NodeDeleted, PodEnded
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import START, SchedulerHarness, make_node, make_pod, parse_amounts

SEPARATOR = "----"
DEFAULT_QUEUE = "root.a"

# These repeat the commands, or carry no decision.
_OMITTED_EVENTS = {
    "ApplicationPlaced",
    "ApplicationSubmitted",
    "GangDeclared",
    "NodeAdded",
    "NodeRemoved",
    "PodBound",
    "PodSubmitted",
    "QueuesConfigured",
    "ShapeDefined",
    "TermStarted",
    "WaitEnded",
}
_OMITTED_FIELDS = {"message", "time", "version", "group_index"}
_TIME_FIELDS = {"deadline", "since", "trim_at", "retry_at"}


def run_transcript(text):
    """Return `text` with the output of every step replaced by what the scheduler records now."""
    scenario, steps = Scenario(), []
    for step in text.strip().split("\n\n"):
        commands, separator, _ = step.partition(f"\n{SEPARATOR}")
        if not separator:
            raise ValueError(f"step has no {SEPARATOR} line:\n{step}")
        steps.append("\n".join([commands, SEPARATOR, *scenario.run_step(commands.splitlines())]))
    return "\n\n".join(steps) + "\n"


class Scenario:
    """The commands. Consecutive observations in one step reach the scheduler in one cycle."""

    def __init__(self):
        self._queues = {DEFAULT_QUEUE: make_queue(DEFAULT_QUEUE)}
        self._gangs = {}
        self._observations = []
        self._harness = SchedulerHarness(config=self._build_config())
        self._formatter = EventFormatter()
        self._record_count = 0
        self._format_new_events()

    def run_step(self, lines):
        commands = {
            "queue": self._configure_queue,
            "add-node": self._add_nodes,
            "delete-node": self._delete_nodes,
            "task-group": self._declare_task_group,
            "pod-group": self._declare_pod_group,
            "submit": self._submit_pods,
            "finish": self._finish_pods,
            "advance": self._advance_time,
            "restart": self._restart_scheduler,
        }
        for line in lines:
            if not line.startswith("#"):
                name, *words = line.split()
                options = dict(word.split("=") for word in words if "=" in word)
                commands[name](*(word for word in words if "=" not in word), **options)
        self._flush_observations()
        return [*self._format_new_events(), *self._format_pods()]

    def _configure_queue(self, path, max=None, guaranteed=None, **policy):
        policy = {name: json.loads(value, parse_int=float) for name, value in policy.items()}
        self._queues[path] = make_queue(
            path, max and {"cpu": max}, guaranteed and {"cpu": guaranteed}, **policy
        )
        self._observations.append(ConfigObserved(self._build_config()))

    def _add_nodes(self, *names, cpu):
        self._observations += [make_node(name, cpu=cpu) for name in names]

    def _delete_nodes(self, *names):
        self._observations += map(NodeDeleted, names)

    def _declare_task_group(self, app, *, members, cpu, **options):
        self._declare_gang(
            app, {"groups": (TaskGroup("w", int(members), Shape(parse_amounts(cpu=cpu))),)}, **options
        )

    def _declare_pod_group(self, app, *, min_members, min_cpu=None, **options):
        min_resources = parse_amounts(cpu=min_cpu) if min_cpu else {}
        self._declare_gang(app, {"min_members": int(min_members), "min_resources": min_resources}, **options)

    def _declare_gang(self, app, fields, style="Soft", timeout=0):
        self._gangs[app] = Gang(**fields, hard={"Hard": True, "Soft": False}[style], timeout=float(timeout))

    def _submit_pods(self, *names, app, cpu, queue=DEFAULT_QUEUE, priority=0, node=None):
        gang = self._gangs.get(app)
        fields = {"cpu": cpu, "node": node, "gang": gang, "task_group": "w" if gang and gang.groups else ""}
        shape = {"priority": int(priority)}
        self._observations += [make_pod(name, app, queue, shape=shape, **fields) for name in names]

    def _finish_pods(self, *names, outcome="Succeeded"):
        if unknown := set(names) - self._harness.cluster.pods.keys():
            raise ValueError(f"finish: no such pods: {sorted(unknown)}")
        self._observations += [PodEnded(name, outcome) for name in names]

    def _advance_time(self, seconds):
        self._flush_observations()
        self._harness.advance_time(float(seconds))

    def _restart_scheduler(self):
        self._flush_observations()
        self._harness.restart_scheduler()
        self._harness.advance_time(0)

    def _build_config(self):
        return make_config(*self._queues.values(), quota_preemption=True)

    def _flush_observations(self):
        """The harness checks the invariants, replay and checkpoints after every cycle."""
        if self._observations:
            self._harness.apply_observations(*self._observations)
            self._observations = []

    def _format_new_events(self):
        records, self._record_count = self._harness.records[self._record_count :], len(self._harness.records)
        return [line for record in records for line in self._formatter.format_commit(decode_record(record))]

    def _format_pods(self):
        """One line of pods with their nodes, and one of pending pods with their reason codes."""
        allocated, pending = [], []
        for name, pod in self._harness.cluster.pods.items():
            reason = self._harness.get_pod_reason(name)
            suffix = f"({reason.reason})" if reason else ""
            if pod.node:
                allocated.append(f"{name}@{pod.node}{suffix}")
            else:
                pending.append(f"{name}{suffix}")
        return [
            f"{label}: {' '.join(pods)}"
            for label, pods in (("allocated", allocated), ("pending", pending))
            if pods
        ]


class EventFormatter:
    """Prints stored field names. Ids and event numbers become what they refer to, to keep diffs local."""

    def __init__(self):
        self._shapes = {}
        self._placeholders = {}

    def format_commit(self, commit):
        for event_number, event in enumerate(commit.events, commit.first):
            fields = msgspec.to_builtins(event)
            tag = fields.pop("type")
            if tag == "ShapeDefined":
                self._shapes[event.shape] = event.spec.requests
            elif tag == "RoomHeld":
                self._placeholders[event_number] = f"{event.member}@{event.node}"
            if tag not in _OMITTED_EVENTS:
                words = [
                    f"{name}={self._format_field(name, value)}"
                    for name, value in fields.items()
                    if name not in _OMITTED_FIELDS and value != ""
                ]
                yield " ".join([_format_time(commit.timestamp), tag, *words])

    def _format_field(self, name, value):
        if name in _TIME_FIELDS and value > 0:
            return _format_time(value)
        if name == "shape":
            return _format_resources(self._shapes[value]) if value else "none"
        if name == "hold":
            return self._placeholders[value]
        if name == "rooms":
            return ",".join(f"{node}:{_format_resources(resources)}" for node, resources in value)
        if name == "resources":
            return _format_resources(value)
        return value


def _format_time(timestamp):
    return f"{(timestamp - START) / SECOND:g}s"


def _format_resources(resources):
    return f"{resources.get('cpu', 0) / 1000:g}cpu"
