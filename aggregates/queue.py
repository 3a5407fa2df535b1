"""The tree of queues."""

from __future__ import annotations

from playhead.aggregates.resources import Vector
from playhead.events.applications import Submission
from playhead.events.queues import ROOT, QueueConfig, QueueSpec


class Queue:
    def __init__(self, spec: QueueSpec, parent: Queue | None, configured: bool) -> None:
        self.path = spec.path
        self.parent = parent
        self.ancestors: tuple[Queue, ...] = (self, *parent.ancestors) if parent else (self,)
        self.children: dict[str, Queue] = {}
        self.configured = configured  # False if a placement rule created it
        self.draining = False
        self.used: Vector = 0  # by the applications in this queue and its descendants
        self.quota_preemption_at = 0  # see QueueOverMax
        self.application_count = 0  # excludes descendants and terminated applications
        self.set_spec(spec)

    def set_spec(self, spec: QueueSpec) -> None:
        self.spec = spec
        specs = [queue.spec for queue in self.ancestors]
        self.has_user_limits = any(spec.limits for spec in specs)
        # Whether an application in this queue can be blocked only because it has not started.
        self.counts_applications = spec.policy.order == "stateaware" or any(
            spec.quota.max_applications or any(limit.max_applications for limit in spec.limits)
            for spec in specs
        )

    def find_charged_group(self, submission: Submission) -> str | None:
        """Return the first group of `submission` that a limit lists, from this queue up to the root."""
        for queue in self.ancestors:
            limited_groups = [group for rule in queue.spec.limits for group in rule.groups]
            for group in (*(group for group in limited_groups if group in submission.member_of), "*"):
                if group in limited_groups:
                    return group
        return None


class QueueTree(dict[str, Queue]):
    """Queues by path, parents before their children."""

    def __init__(self) -> None:
        super().__init__()
        self.root = self[ROOT] = Queue(QueueSpec(ROOT, leaf=False), None, configured=True)

    def add_queue(self, spec: QueueSpec, configured: bool) -> Queue:
        parent = self[spec.path.rpartition(".")[0]]
        queue = self[spec.path] = parent.children[spec.path] = Queue(spec, parent, configured)
        return queue

    def remove_queue(self, path: str) -> None:
        del self.pop(path).ancestors[1].children[path]

    def apply_config(self, config: QueueConfig) -> None:
        for queue in self.values():
            queue.draining = queue.configured
        for spec in config.queues:
            queue = self.get(spec.path) or self.add_queue(spec, configured=True)
            queue.spec, queue.configured, queue.draining = spec, True, False
        for queue in self.values():
            queue.set_spec(queue.spec)
