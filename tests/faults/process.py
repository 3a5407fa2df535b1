"""The service's I/O loop, split into steps between which faults can be injected."""

import msgspec

from playhead.aggregates.cluster import Cluster
from playhead.eventlog.log import AppendFailed
from playhead.eventlog.recovery import apply_new_commits
from playhead.inputs.observations import ConfigObserved
from playhead.kube.controllers.leader_term import ClusterTerm
from playhead.kube.informers.core import InformerSet
from playhead.service.clock import Clock
from tests.faults.model_log import ModelLog
from tests.support.checked_scheduler import CheckedScheduler


class _Frame(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_frame = msgspec.json.Decoder(_Frame).decode


class Process:
    def __init__(self, name, api, storage):
        self.name = name
        self.clock = Clock()
        self.observations = InformerSet(["playhead"])
        self.log = ModelLog(storage)
        self.watches = {}  # by kind, the position of the next frame
        self.paused = False
        self.term = self.cluster = self._config = None
        self.commits = None  # of a cycle that has not ended
        self._stored, self._cycle_time = False, 0
        self._api = api

    def poll_watch(self, kind, limit=None):
        """List `kind` if necessary, else apply up to `limit` frames. Return True if there was work."""
        frames = self._api.frames.get(kind.name, [])
        if kind.name not in self.watches or kind.needs_relist:
            kind.clear_cache()
            for item in self._api.list_objects(kind.name):
                kind.on_update(item)
            self.watches[kind.name], kind.has_synced = len(frames), True
            return True
        batch = frames[self.watches[kind.name] :][:limit]
        self.watches[kind.name] += len(batch)
        for frame in map(_decode_frame, batch):
            kind.on_update(frame.object, deleted=frame.type == "DELETED")
        return bool(batch)

    def repeat_frame(self, kind):
        if position := self.watches.get(kind.name):
            frame = _decode_frame(self._api.frames[kind.name][position - 1])
            kind.on_update(frame.object, deleted=frame.type == "DELETED")

    def lose_watch(self, kind):
        self.watches.pop(kind.name, None)
        kind.clear_cache()

    def run_leader_step(self, config):
        """Run one step of the leader's loop. Return True if there was work."""
        try:
            return self._advance_cycle(config) if self.term else self._start_term()
        except AppendFailed:
            self.step_down()
            return True

    def step_down(self):
        self.term = self.cluster = self.commits = self._config = None
        self.observations.reset_reconciliation()

    def get_next_timer_delay(self):
        """Return the microseconds until the next timer is due, or None."""
        now = self.clock()
        times = (self.term.get_next_cycle_time(), self.term.get_next_retry_time(now)) if self.term else (now,)
        return min((time - now for time in times if time is not None), default=None)

    def _start_term(self):
        if not self.observations.has_synced:
            return False
        self.log.acquire_writer_epoch()
        cluster = Cluster.create_empty()
        apply_new_commits(cluster, self.log)
        self.clock.start_term(cluster.now)
        scheduler, identity = CheckedScheduler(cluster), self.observations.namespaces.cluster_uid
        self.log.append_commits(scheduler.start_term(self.clock(), self.name, "kubernetes", identity))
        self.cluster, self.term = cluster, ClusterTerm(scheduler, self.observations, [])
        return True

    def _advance_cycle(self, config):
        if self.commits is None:
            return self._start_cycle(config)
        if self._stored:
            self.term.on_commits_stored(self.commits, self._cycle_time)
            self.commits = None
        else:
            self.log.append_commits(self.commits)
            self._stored = True
        return True

    def _start_cycle(self, config):
        if config is not self._config:
            self._config = config
            self.term.enqueue_observations([ConfigObserved(config)])
        now, due = self.clock(), self.term.get_next_cycle_time()
        if due is None or due > now:
            return any(kind.needs_relist for kind in self.observations.informers)
        self.commits, self._stored, self._cycle_time = self.term.run_cycle(now), False, now
        return True
