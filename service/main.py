"""Wires up the components of `playhead run`, and stops them on a signal."""

import asyncio
import logging
from dataclasses import dataclass
from pathlib import Path

import uvloop

from playhead.events.cluster import Settings
from playhead.inputs.observations import SettingsObserved
from playhead.kube.api.client import ApiClient
from playhead.kube.api.credentials import Credentials
from playhead.kube.api.placeholder_manifest import PausePodOptions
from playhead.service.api.auth import AccessPolicy
from playhead.service.clock import Clock
from playhead.service.config.config_map_watch import ConfigMapWatch
from playhead.service.config.file_watch import watch_queue_file
from playhead.service.config.manager import ConfigManager
from playhead.service.http import serve_app, wait_for_stop_signal
from playhead.service.scheduler.http_app import build_app
from playhead.service.scheduler.leader import Leader
from playhead.service.scheduler.query_proxy import QueryProxy
from playhead.service.sources.base import WorkSource
from playhead.service.sources.kubernetes import KubernetesSource
from playhead.service.sources.producers import ProducerSource
from playhead.service.sources.shadow import ShadowSource
from playhead.service.tasks import report_loop_error, run_until_first_completes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServiceOptions:
    location: str
    credentials: Credentials | None  # None selects producers as the source
    scheduler_names: tuple[str, ...]
    listen_address: tuple[str, int]
    settings: Settings
    queue_file: Path | None
    config_namespace: str | None  # of the ConfigMaps, which a cluster uses when there is no file
    pause_image: str
    shadow: bool
    access: AccessPolicy
    bind_placeholders: bool = True


def run_service(options: ServiceOptions) -> None:
    uvloop.run(_run_tasks(options))


async def _run_tasks(options: ServiceOptions) -> None:
    asyncio.get_running_loop().set_exception_handler(report_loop_error)
    api = ApiClient(options.credentials) if options.credentials else None
    clock, config_manager = Clock(), ConfigManager()
    source: WorkSource = ProducerSource(config_manager, clock)
    if api:
        source_class = ShadowSource if options.shadow else KubernetesSource
        pause_pod_options = PausePodOptions(
            options.scheduler_names[0], options.pause_image, options.bind_placeholders
        )
        source = source_class(api, options.scheduler_names, pause_pod_options, config_manager, clock)
    leader = Leader(options.location, source, clock, config_manager, [SettingsObserved(options.settings)])

    async def watch_config() -> None:
        if options.queue_file:
            await watch_queue_file(options.queue_file, config_manager)
        elif api and options.config_namespace:
            await ConfigMapWatch(
                api, options.config_namespace, config_manager, clock, options.shadow
            ).watch_config_maps()
        else:
            logger.info("queue configuration comes from the log, or else is the built-in one")
            if api:
                logger.info("no ConfigMap is read without --config-namespace")
            config_manager.use_recorded_config()
            await asyncio.Future()

    def render_leader_metrics(root_only: bool) -> bytes:
        pending_write_count = source.pending_writes if isinstance(source, KubernetesSource) else 0
        return leader.metrics.render_metrics(
            is_leader=leader.role == "leader",
            is_ready=leader.is_ready,
            pending_writes=pending_write_count,
            root_only=root_only,
        )

    async def run_scheduler() -> None:
        query_proxy = QueryProxy(options.location, leader.name, lambda: leader.is_ready)
        async with serve_app(
            build_app(leader, query_proxy, options.access, render_leader_metrics), *options.listen_address
        ):
            await run_until_first_completes(leader.run_forever(), query_proxy.run_query_process())

    try:
        await run_until_first_completes(
            wait_for_stop_signal(), source.run_watches(), watch_config(), run_scheduler()
        )
    finally:
        if api:
            await api.close()
