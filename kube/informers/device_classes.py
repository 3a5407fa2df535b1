"""The extended resources that DeviceClasses back, which a pod can request without a resource claim."""

from collections.abc import Iterator

from playhead.aggregates.cluster import Cluster
from playhead.inputs.observations import DeviceResourcesObserved, Observation
from playhead.kube.informers.base import Informer
from playhead.kube.models.core import ApiStruct, Metadata
from playhead.kube.models.decoding import Json, build_decoder


class _DeviceClassSpec(ApiStruct, frozen=True):
    extended_resource_name: str | None = None


class _DeviceClass(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: _DeviceClassSpec = _DeviceClassSpec()


_decode_class = build_decoder(_DeviceClass)


class DeviceClassInformer(Informer):
    name, path = "deviceclasses", "/apis/resource.k8s.io/v1/deviceclasses"
    optional = True

    def __init__(self) -> None:
        super().__init__()
        self._resource_by_class: dict[str, str | None] = {}

    def __len__(self) -> int:
        return len(self._resource_by_class)

    def clear_cache(self) -> None:
        super().clear_cache()
        self._resource_by_class.clear()

    def on_update(self, item: Json, deleted: bool = False) -> None:
        device_class = _decode_class(item)
        if deleted:
            self._resource_by_class.pop(device_class.metadata.name, None)
        else:
            self._resource_by_class[device_class.metadata.name] = device_class.spec.extended_resource_name
        if self.reconciled:
            self.pending_changes = [self._build_observation()]

    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        if (observation := self._build_observation()).resources != cluster.device_resources:
            yield observation

    def _build_observation(self) -> DeviceResourcesObserved:
        return DeviceResourcesObserved(tuple(sorted(set(filter(None, self._resource_by_class.values())))))
