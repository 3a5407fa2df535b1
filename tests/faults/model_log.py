"""A store in memory that fences old writers, behind the real `Log`."""

from eventsourcing.persistence import IntegrityError, Notification, OperationalError

from playhead.eventlog.log import Log
from playhead.eventlog.subscription import select_in_pages

REJECTED, UNACKNOWLEDGED = "rejected", "unacknowledged"


class Storage:
    def __init__(self):
        self.records = []
        self.writer = None
        self.next_append_fault = None


class _Recorder:
    read_notifications = select_in_pages

    def __init__(self, storage):
        self._storage = storage

    def insert_events(self, stored, first_id, pruned=False):
        storage = self._storage
        if storage.writer is not self or first_id != len(storage.records) + 1:
            raise IntegrityError("fenced")
        fault, storage.next_append_fault = storage.next_append_fault, None
        if fault != REJECTED:
            storage.records += [
                Notification(e.originator_id, e.originator_version, e.topic, e.state, id=notification_id)
                for notification_id, e in enumerate(stored, first_id)
            ]
        if fault:
            raise OperationalError(fault)

    def max_notification_id(self):
        return len(self._storage.records)

    def select_notifications(self, start, limit, stop=None):
        return self._storage.records[(start or 1) - 1 : stop][:limit]


class ModelLog(Log):
    """One process's connection. It has no inbox and no snapshots, so every term replays the whole log."""

    def __init__(self, storage):
        super().__init__("the model log", _Recorder(storage), inbox=None)
        self._storage = storage

    def acquire_writer_epoch(self):
        self._storage.writer = self.recorder

    def delete_records_before(self, version):
        raise AssertionError("scheduling never drops history")

    def close(self):
        pass
