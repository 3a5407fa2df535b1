"""The follower's part of /metrics: the state, and how far behind the log it is."""

import asyncio
import time

from aiohttp import web
from prometheus_client.core import GaugeMetricFamily

from playhead.common.errors import PlayheadError
from playhead.events.base import SECOND
from playhead.projections.metrics.collector import collect_gauges, format_metrics
from playhead.service.api.auth import is_root_only
from playhead.service.http import build_metrics_response
from playhead.service.query.follower import Follower
from playhead.service.query.state_topic import STATE_TOPIC

_POLL_TIMEOUT_SECONDS = 2
_ROOT_ONLY_COMMENT = b"# The series of queues below root need the header `Authorization: Bearer TOKEN`.\n"


class LagMonitor:
    """Measures the age of the oldest unapplied commit, or the time since the log was last reachable."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._synced_at = time.time()
        self._poll_task: asyncio.Task[None] | None = None

    async def measure_lag(self) -> float:
        if self._poll_task is None or self._poll_task.done():
            self._poll_task = asyncio.create_task(
                asyncio.to_thread(self._poll_log, self._follower.cluster.version)
            )
        request_time = time.time()
        await asyncio.wait([self._poll_task], timeout=_POLL_TIMEOUT_SECONDS)
        return max(request_time - self._synced_at, 0)

    def _poll_log(self, version: int) -> None:
        try:
            log = self._follower.log
            if log.read_last_version() <= version:
                self._synced_at = time.time()
            elif next_commit := log.read_record(version + 1):
                self._synced_at = next_commit.timestamp / SECOND
        except PlayheadError:
            self._synced_at = max(self._synced_at, self._follower.cluster.now / SECOND)


def add_routes(app: web.Application, follower: Follower) -> None:
    lag_monitor = LagMonitor(follower)

    async def handle_metrics_request(request: web.Request) -> web.Response:
        lag_seconds, position = await lag_monitor.measure_lag(), follower.cluster.position
        follower_metrics = [
            GaugeMetricFamily(
                "playhead_follower_lag_seconds", "How far queries are behind the log.", lag_seconds
            ),
            GaugeMetricFamily("playhead_follower_event", "The last event that queries reflect.", position),
            GaugeMetricFamily(
                "playhead_queue_config_refused",
                "1 while the latest queue configuration is refused.",
                follower.cluster.rejected_config is not None,
            ),
        ]
        if (topic := app.get(STATE_TOPIC)) and topic.is_writer:
            text = "The last event that the state topic is known to reflect."
            follower_metrics.append(
                GaugeMetricFamily("playhead_state_topic_event", text, topic.position or 0)
            )
        root_only = is_root_only(request)
        state = follower.get_cached(
            ("metrics", root_only),
            lambda cluster: format_metrics(collect_gauges(cluster, root_only=root_only)),
        )
        return build_metrics_response(
            (_ROOT_ONLY_COMMENT if root_only else b"") + state + format_metrics(follower_metrics)
        )

    app.add_routes(
        [web.get("/metrics", handle_metrics_request), web.get("/ws/v1/metrics", handle_metrics_request)]
    )
