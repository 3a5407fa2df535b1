"""The base class of the informers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from playhead.aggregates.cluster import Cluster
from playhead.inputs.observations import Observation
from playhead.kube.models.decoding import Json


class Informer(ABC):
    """Caches the objects of one resource type, and queues their changes as observations.

    The reflector calls `clear_cache`, passes each listed object to `on_update`, sets `has_synced`, and
    watches.
    """

    name: str
    path: str
    optional = False  # if True, a 403 or 404 response counts as an empty list
    forbidden = False  # True while the list is empty because of a 403 response

    def __init__(self) -> None:
        self.has_synced = False
        self.reconciled = False  # True if the state lacks only `pending_changes`
        self.predates_term = False  # True if listed while a previous leader could still write
        self.needs_relist = False  # set to make the reflector list again
        self.interrupt_watch: Callable[[], object] = lambda: None  # set by the reflector
        self.latest: dict[str, Observation] = {}
        self.pending_changes: list[Observation] = []

    def __len__(self) -> int:
        return len(self.latest)

    def clear_cache(self) -> None:
        self.has_synced = self.reconciled = self.predates_term = self.needs_relist = self.forbidden = False
        self.latest.clear()
        self.pending_changes.clear()

    @abstractmethod
    def on_update(self, item: Json, deleted: bool = False) -> None: ...

    @abstractmethod
    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        """Yield the observations that make `cluster` match the cache."""

    def may_be_stale(self, cluster: Cluster) -> bool:
        """Return True if `cluster` may contain a change that the watch has not delivered yet."""
        return False

    def relist_if_stale(self, cluster: Cluster) -> None:
        """Request a new list if a previous leader's watch may have been ahead of this one."""
        if self.predates_term:
            self.predates_term, self.needs_relist = False, self.may_be_stale(cluster)
            if self.needs_relist:
                self.interrupt_watch()

    def take_observations(self, cluster: Cluster) -> list[Observation]:
        """Return the observations that `cluster` has not received yet."""
        observations = self.pending_changes if self.reconciled else list(self.diff_with_state(cluster))
        self.reconciled, self.pending_changes = True, []
        return observations

    def _store_observation(self, key: str, observation: Observation) -> None:
        if self.reconciled and observation != self.latest.get(key):
            self.pending_changes.append(observation)
        self.latest[key] = observation

    def _remove_observation(self, key: str, observation: Observation) -> None:
        self.latest.pop(key, None)
        if self.reconciled:
            self.pending_changes.append(observation)
