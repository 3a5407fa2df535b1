"""The informer for the PodGroups of one dialect."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from playhead.aggregates.cluster import Cluster
from playhead.events.base import SECOND
from playhead.inputs.observations import (
    ApplicationDeleted,
    ApplicationObserved,
    Observation,
    SucceededMembersObserved,
)
from playhead.kube.api.operations import NamespacedName
from playhead.kube.convert.pod_group_status import PodGroupStatus, parse_group_status
from playhead.kube.convert.pod_groups import (
    VOLCANO,
    Dialect,
    PodGroup,
    convert_pod_group,
    get_priority_class_name,
)
from playhead.kube.informers.base import Informer
from playhead.kube.informers.group_members import GroupMemberIndex
from playhead.kube.models.decoding import Json, build_decoder

_decode_group = build_decoder(PodGroup)


class CachedPodGroup(NamedTuple):
    observation: ApplicationObserved
    name: NamespacedName
    version: str
    created_at: str | None
    priority_class: str
    status: PodGroupStatus


class PodGroupInformer(Informer):
    optional = True

    def __init__(self, dialect: Dialect) -> None:
        super().__init__()
        self.name = f"podgroups.{dialect.api_group}"
        self.path = f"/apis/{dialect.api_group}/{dialect.version}/podgroups"
        self._dialect = dialect
        self.groups: dict[str, CachedPodGroup] = {}  # by application id
        self.changed_groups: dict[str, None] = {}  # cleared by the caller

    def clear_cache(self) -> None:
        super().clear_cache()
        self.groups.clear()
        self.changed_groups.clear()

    def on_update(self, item: Json, deleted: bool = False) -> None:
        group = _decode_group(item)
        observation = convert_pod_group(self._dialect, group)
        previous = self.groups.get(observation.app)
        if self._dialect is VOLCANO:  # the only dialect whose status is written
            self.changed_groups[observation.app] = None
        if deleted:
            self.groups.pop(observation.app, None)
            self._remove_observation(observation.app, ApplicationDeleted(observation.app))
            return
        metadata, priority_class = group.metadata, get_priority_class_name(group)
        self.groups[observation.app] = CachedPodGroup(
            observation,
            NamespacedName(metadata.namespace, metadata.name),
            metadata.resource_version,
            metadata.creation_timestamp,
            priority_class,
            parse_group_status(group.status),
        )
        if previous and previous.priority_class != priority_class:
            del self.latest[observation.app]  # observe it again, which updates the priority of its pods
        self._store_observation(observation.app, observation)

    def find_unrecorded_successes(
        self, cluster: Cluster, index: GroupMemberIndex
    ) -> Iterator[SucceededMembersObserved]:
        """Yield the members that succeeded before `cluster` had a record of their group's successes."""
        for app, group in self.groups.items():
            if app in cluster.succeeded_members or app not in index.by_group:
                continue
            # In an existing log, an older pod belongs to a deleted group of the same name.
            min_created_at = (group.created_at or "") if cluster.namespaces else ""
            if members := {
                member.name: member.task_name
                for uid, member in index.by_group[app].succeeded.items()
                if uid not in cluster.pods and member.created_at >= min_created_at
            }:
                yield SucceededMembersObserved(app, members)

    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        if not self.forbidden:  # otherwise an unlisted PodGroup may still exist
            for app in cluster.apps.values():
                was_observed = app.id.startswith(self._dialect.prefix) and app.gang and not app.gang.awaited
                if was_observed and app.id not in self.latest:
                    yield ApplicationDeleted(app.id)
            for app_id in cluster.succeeded_members:  # its application may have been purged
                if app_id.startswith(self._dialect.prefix) and app_id not in self.latest:
                    yield ApplicationDeleted(app_id)
        yield from self.latest.values()

    def may_be_stale(self, cluster: Cluster) -> bool:
        return any(
            app.withdrawn == isinstance(observation, ApplicationObserved)
            for observation in self.diff_with_state(cluster)
            if isinstance(observation, ApplicationObserved | ApplicationDeleted)
            and (app := cluster.apps.get(observation.app))
        )

    def take_observations(self, cluster: Cluster) -> list[Observation]:
        observations = [
            observation
            for observation in super().take_observations(cluster)
            if not self._has_outlived_application(observation, cluster)
        ]
        # Drop the creation of a PodGroup that was also deleted since the last cycle.
        return [
            observation
            for observation in observations
            if isinstance(observation, ApplicationDeleted) or self._is_current(observation)
        ]

    def _is_current(self, observation: Observation) -> bool:
        return (
            isinstance(observation, ApplicationObserved) and self.latest.get(observation.app) == observation
        )

    def _has_outlived_application(self, observation: Observation, cluster: Cluster) -> bool:
        """Return True if the PodGroup is older than the retention and its application was purged."""
        if not isinstance(observation, ApplicationObserved) or observation.app in cluster.apps:
            return False
        group, retention = self.groups.get(observation.app), cluster.settings.retention
        created_at = group.created_at if group else None
        is_new_log = not cluster.namespaces
        if created_at is None or retention is None or is_new_log:
            return False
        return datetime.fromisoformat(created_at).timestamp() + 1 + retention < cluster.now / SECOND
