"""The informers for storage objects."""

from collections.abc import Iterator
from typing import NamedTuple

from playhead.aggregates.cluster import Cluster
from playhead.events.storage import AnyStorage, Claim, Hidden, Volume
from playhead.inputs.observations import Observation, StorageObserved
from playhead.kube.convert.storage import DECODERS, KINDS
from playhead.kube.informers.base import Informer
from playhead.kube.models.decoding import Json


class ObservedStorage(NamedTuple):
    """The latest observation of a claim or a volume."""

    version: str
    spec: AnyStorage


class StorageInformers:
    def __init__(self) -> None:
        self.observed: dict[str, ObservedStorage] = {}  # claims and volumes
        self.changed_keys: dict[str, None] = {}  # changes in `observed`; cleared by the caller
        self.informers = tuple(StorageInformer(kind, self) for kind in KINDS)


class StorageInformer(Informer):
    optional = True

    def __init__(self, kind: str, storage: StorageInformers) -> None:
        super().__init__()
        self._kind, self._decode, self._storage = KINDS[kind], DECODERS[kind], storage
        self.name, self.path = self._kind.plural, f"{self._kind.api_prefix}/{self._kind.plural}"

    def clear_cache(self) -> None:
        for key in self.latest:
            self._storage.observed.pop(key, None)
        super().clear_cache()

    def on_update(self, item: Json, deleted: bool = False) -> None:
        decoded = self._decode(item)
        observation, storage = self._kind.convert_object(decoded), self._storage
        key = observation.key
        if not deleted and observation.spec is not None:
            self._store_observation(key, observation)
        elif key in self.latest:
            self._remove_observation(key, StorageObserved(key, None))
        if isinstance(observation.spec, Claim | Volume):
            if deleted:
                storage.observed.pop(key, None)
            else:
                storage.observed[key] = ObservedStorage(decoded.metadata.resource_version, observation.spec)
            if self.reconciled:
                storage.changed_keys[key] = None

    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        yield StorageObserved(Hidden.build_key(self.name), Hidden() if self.forbidden else None)
        yield from [
            StorageObserved(key, None) for key in self._get_recorded_specs(cluster) if key not in self.latest
        ]
        yield from self.latest.values()

    def may_be_stale(self, cluster: Cluster) -> bool:
        recorded = {
            key: StorageObserved(key, spec) for key, spec in self._get_recorded_specs(cluster).items()
        }
        return bool(recorded) and recorded != self.latest

    def _get_recorded_specs(self, cluster: Cluster) -> dict[str, AnyStorage]:
        return {key: spec for key, spec in cluster.storage.items() if type(spec) is self._kind.spec_type}
