"""The informer for YuniKorn's two ConfigMaps."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput
from playhead.inputs.observations import Observation
from playhead.inputs.queue_config.loader import ConfigMapData, LoadedQueueConfig, read_config_maps
from playhead.kube.informers.base import Informer
from playhead.kube.models.core import Metadata
from playhead.kube.models.decoding import Json, build_decoder

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ConfigMapObject(ConfigMapData, frozen=True):
    metadata: Metadata = Metadata()


_decode_config_map = build_decoder(ConfigMapObject)


def get_default_namespace(in_cluster: bool) -> str | None:
    """Never fall back to `default`: any user who can edit ConfigMaps there could set every quota and ACL."""
    own_namespace = _OWN_NAMESPACE.read_text().strip() if in_cluster and _OWN_NAMESPACE.exists() else ""
    return own_namespace or os.environ.get("NAMESPACE") or None


def load_config(namespace: str, config_maps: dict[str, ConfigMapData]) -> LoadedQueueConfig:
    """Parse `config_maps`. The result's `config.config_maps` lists those that affect its checksum."""
    config, warnings, source = read_config_maps(config_maps)

    def is_required(name: str) -> bool:
        others = {other: content for other, content in config_maps.items() if other != name}
        try:
            return read_config_maps(others).config.checksum != config.checksum
        except BadInput:
            return True

    required = tuple(f"{namespace}/{name}" for name in config_maps if config.checksum and is_required(name))
    return LoadedQueueConfig(replace(config, config_maps=required), warnings, source)


class ConfigMapInformer(Informer):
    """Watches one ConfigMap by name, so that a Role can restrict access with `resourceNames`."""

    def __init__(self, namespace: str, name: str) -> None:
        super().__init__()
        self.name = f"ConfigMap {namespace}/{name}"
        self.path = f"/api/v1/namespaces/{namespace}/configmaps?fieldSelector=metadata.name%3D{name}"
        self.config_map: ConfigMapObject | None = None

    def __len__(self) -> int:
        return int(self.config_map is not None)

    def clear_cache(self) -> None:
        super().clear_cache()
        self.config_map = None

    def on_update(self, item: Json, deleted: bool = False) -> None:
        self.config_map = None if deleted else _decode_config_map(item)

    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        """Yield nothing: the caller combines both ConfigMaps into one observation."""
        return iter(())
