"""Watches YuniKorn's ConfigMaps. While a watch is disconnected, the last configuration stays in use."""

import asyncio
import logging
from functools import partial

import msgspec

from playhead.common.errors import PlayheadError
from playhead.inputs.observations import InvalidConfigObserved
from playhead.inputs.queue_config.loader import CONFIG_MAPS, ConfigMapData
from playhead.kube.api.client import ApiClient
from playhead.kube.api.requests import EventSubject, build_event_request
from playhead.kube.informers.config_maps import ConfigMapInformer, load_config
from playhead.kube.informers.reflector import run_reflector
from playhead.kube.models.core import Metadata
from playhead.service.clock import Clock
from playhead.service.config.manager import ConfigManager
from playhead.service.tasks import run_until_first_completes

logger = logging.getLogger(__name__)


class ConfigMapWatch:
    def __init__(
        self,
        api: ApiClient,
        namespace: str,
        config_manager: ConfigManager,
        clock: Clock,
        read_only: bool = False,
    ) -> None:
        self._read_only = read_only
        self._api = api
        self._namespace = namespace
        self._config_manager = config_manager
        self._clock = clock
        self._informers = [ConfigMapInformer(namespace, name) for name in CONFIG_MAPS]
        self._changed = asyncio.Event()
        self._origin = f"the ConfigMaps {' and '.join(CONFIG_MAPS)} in namespace {namespace}"

    async def watch_config_maps(self) -> None:
        logger.info("queue configuration comes from %s", self._origin)
        await run_until_first_completes(*map(self._run_informer, self._informers), self._load_on_change())

    async def _run_informer(self, informer: ConfigMapInformer) -> None:
        try:
            await run_reflector(self._api, informer, self._changed.set)
        except PlayheadError as error:
            if "forbidden" not in str(error):
                raise
            raise PlayheadError(
                f"{error}\nAllow list and watch on {self._origin}, name another with --config-namespace, "
                "or give --queues FILE."
            ) from None

    async def _load_on_change(self) -> None:
        loaded_content = None
        while True:
            await self._changed.wait()
            self._changed.clear()
            if not all(informer.has_synced for informer in self._informers):
                continue
            config_maps = [informer.config_map for informer in self._informers if informer.config_map]
            data_by_name = {
                config_map.metadata.name: ConfigMapData(config_map.data, config_map.binary_data)
                for config_map in config_maps
            }
            content = msgspec.json.encode(data_by_name)
            if content != loaded_content:
                loaded_content = content
                load = partial(load_config, self._namespace, data_by_name)
                missing = frozenset(
                    f"{self._namespace}/{name}" for name in CONFIG_MAPS if name not in data_by_name
                )
                rejection = await self._config_manager.load_config(load, content, self._origin, missing)
                if rejection and data_by_name and not self._read_only:
                    await self._record_rejection_event(config_maps[-1].metadata, rejection)

    async def _record_rejection_event(self, metadata: Metadata, rejection: InvalidConfigObserved) -> None:
        subject = EventSubject("ConfigMap", self._namespace, metadata.name, metadata.uid)
        key, now = metadata.resource_version, self._clock()
        response = await self._api.send_write(
            build_event_request(
                subject, key, "Configuring", "ConfigRefused", rejection.cause, now, True, "playhead"
            )
        )
        if not (response.ok or response.is_conflict):
            logger.warning("cannot create the ConfigRefused Event: %s", response.message)
