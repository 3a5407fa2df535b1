"""Computes the records that make the state topic's last values match the applications in memory."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from itertools import islice

import msgspec

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.events.applications import (
    ApplicationPlaced,
    ApplicationStateChanged,
    ApplicationSubmitted,
    AppState,
)
from playhead.events.cluster import EndedForgotten
from playhead.events.commit import Commit
from playhead.projections.views import convert_to_datetime

Record = tuple[bytes, bytes | None]  # None is a tombstone


class AppStatus(msgspec.Struct, frozen=True):
    id: str
    state: AppState
    queue: str | None
    reason: str | None
    message: str | None
    namespace: str
    user: str
    submitted_at: datetime
    changed_at: datetime
    submission: int  # the number of the event that submitted it; an id can be used again
    version: int  # counts its state changes


def build_app_status(app: Application) -> AppStatus:
    return AppStatus(
        id=app.id,
        state=app.state,
        queue=app.queue_path or None,
        reason=app.reason or None,
        message=app.message or None,
        namespace=app.submitted_event.submission.namespace,
        user=app.submitted_event.submission.user,
        submitted_at=convert_to_datetime(app.submitted_at),
        changed_at=convert_to_datetime(app.history[-1].timestamp if app.history else app.submitted_at),
        submission=app.event_number,
        version=app.version,
    )


class AppStateProjection:
    """Starts from the topic's contents, `published`, so an earlier writer's progress is irrelevant."""

    def __init__(self, cluster: Cluster, published: Mapping[str, int]) -> None:
        self.cluster = cluster
        self._published = dict(published)
        self._changed_ids = dict.fromkeys([*published, *cluster.apps])
        self._has_purged_apps = False

    @property
    def has_pending_changes(self) -> bool:
        return self._has_purged_apps or bool(self._changed_ids)

    def apply_commit(self, commit: Commit) -> None:
        for event in commit.events:
            if type(event) is ApplicationStateChanged:
                self._changed_ids[event.originator_id] = None
            elif type(event) is ApplicationSubmitted or type(event) is ApplicationPlaced:
                self._changed_ids[event.app] = None
            elif type(event) is EndedForgotten and event.apps:
                self._has_purged_apps = True

    def pop_records(self, limit: int) -> list[Record]:
        """Return up to `limit` records and mark them published. If writing fails, create a new projection."""
        apps, published = self.cluster.apps, self._published
        if self._has_purged_apps:
            self._changed_ids |= dict.fromkeys(key for key in published if key not in apps)
            self._has_purged_apps = False
        records: list[Record] = []
        for key in list(islice(self._changed_ids, limit)):
            del self._changed_ids[key]
            if app := apps.get(key):
                value = msgspec.json.encode(build_app_status(app))
                if published.get(key) != hash(value):
                    published[key] = hash(value)
                    records.append((key.encode(), value))
            elif published.pop(key, None) is not None:
                records.append((key.encode(), None))
        return records


def compute_fingerprints(last_values: Mapping[bytes, bytes]) -> dict[str, int]:
    """Hash `last_values` by application id. Foreign records are skipped, so they are never deleted."""
    hashes, decode = {}, msgspec.json.Decoder(AppStatus).decode
    for value in last_values.values():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            hashes[decode(value).id] = hash(value)
    return hashes
