"""YuniKorn's REST API, under /ws/v1."""

import asyncio
import time
from collections.abc import Callable, Iterable
from importlib.metadata import version
from itertools import islice
from urllib.parse import unquote, unquote_plus

import yaml
from aiohttp import web
from aiohttp.typedefs import Handler

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.invariants import find_invariant_violations
from playhead.aggregates.lifecycle import COMPLETED, FAILED, REJECTED
from playhead.aggregates.queue import Queue
from playhead.common.errors import BadInput
from playhead.events.queues import BUILT_IN_CONFIG, QUEUE_NAME
from playhead.inputs.queue_config.loader import read_queue_file
from playhead.projections.yunikorn import applications as apps
from playhead.projections.yunikorn import config as configs
from playhead.projections.yunikorn import queues, usage
from playhead.projections.yunikorn.values import (
    CLUSTER_ID,
    PARTITION,
    Json,
    get_yunikorn_state,
    omit_empty_fields,
)
from playhead.service.api.yunikorn.history import HistoryHandlers
from playhead.service.api.yunikorn.responses import (
    JSON_CONTENT_TYPE,
    RequestError,
    build_json_response,
    build_not_found_error,
    stream_json_list,
)
from playhead.service.query.follower import Follower

_ACTIVE_STATES = ("new", "accepted", "running", "completing", "failing", "resuming")
_TERMINAL_STATES = {"rejected": (REJECTED,), "completed": (COMPLETED, FAILED)}
_HEALTH_CHECK_CACHE_SECONDS = 30


class _Handlers:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._start_time = time.time_ns()
        self._validation_lock = asyncio.Lock()
        self._cached_violations: tuple[float, list[str]] = (float("-inf"), [])

    @property
    def _cluster(self) -> Cluster:
        return self._follower.cluster

    async def list_clusters(self, _: web.Request) -> web.Response:
        build = {"buildVersion": f"playhead {version('playhead')}", "rmId": CLUSTER_ID}
        cluster_info = {"startTime": self._start_time, "rmBuildInformation": [build]}
        return build_json_response([{**cluster_info, "partition": PARTITION, "clusterName": "kubernetes"}])

    async def list_partitions(self, _: web.Request) -> web.Response:
        return build_json_response(
            [
                self._follower.get_cached(
                    "ws-partition", lambda cluster: queues.render_partition(cluster, self._start_time)
                )
            ]
        )

    async def get_queue_tree(self, _: web.Request) -> web.Response:
        return build_json_response(
            self._build_queue_info(self._cluster.queues.root, True) | {"partition": PARTITION}
        )

    async def get_queue(self, request: web.Request) -> web.Response:
        return build_json_response(
            self._build_queue_info(self._find_queue(request), "subtree" in request.query)
        )

    async def list_applications(self, request: web.Request) -> web.StreamResponse:
        cluster, state_filter = self._cluster, request.match_info.get("state", "active").lower()
        selected_apps: Iterable[Application] = cluster.all_apps.values()
        if in_queue := "queue" in request.match_info:
            path = self._find_queue(request).path
            selected_apps = (app for app in selected_apps if app.queue_path == path)
        if state_filter == "active":
            status = request.query.get("status", "").lower()
            if status and status not in _ACTIVE_STATES:
                raise RequestError(
                    400, f"Only following active statuses are allowed: {','.join(_ACTIVE_STATES)}"
                )
            selected_apps = [
                app
                for app in selected_apps
                if not app.has_ended and status in ("", get_yunikorn_state(app).lower())
            ]
        elif state_filter in _TERMINAL_STATES and not in_queue:
            selected_apps = [app for app in selected_apps if app.state in _TERMINAL_STATES[state_filter]]
        else:
            allowed = "active" if in_queue else "active, rejected, completed"
            raise RequestError(400, f"Only following application states are allowed: {allowed}")
        return await stream_json_list(
            request, (apps.render_application(cluster, app) for app in selected_apps)
        )

    async def get_application(self, request: web.Request) -> web.Response:
        app = self._cluster.apps.get(request.match_info["id"])
        path = self._find_queue(request).path if "queue" in request.match_info else None
        if app is None or app.has_ended or path not in (None, app.queue_path):
            raise build_not_found_error("Application")
        return build_json_response(apps.render_application(self._cluster, app))

    async def list_nodes(self, request: web.Request) -> web.StreamResponse:
        cluster = self._cluster
        reserved, nodes = apps.group_reservations_by_node(cluster), list(cluster.nodes.values())
        node_infos = (
            apps.render_node(cluster, node, reserved.get(node.name, [])) for node in nodes if node.spec
        )
        return await stream_json_list(request, node_infos)

    async def get_node(self, request: web.Request) -> web.Response:
        cluster = self._cluster
        node = cluster.nodes.get(request.match_info["id"])
        if node is None or node.spec is None:
            raise build_not_found_error("Node")
        return build_json_response(
            apps.render_node(cluster, node, apps.group_reservations_by_node(cluster).get(node.name, []))
        )

    async def get_node_utilizations(self, _: web.Request) -> web.Response:
        return build_json_response(
            [self._follower.get_cached("ws-utilizations", queues.render_node_utilizations)]
        )

    async def list_placement_rules(self, _: web.Request) -> web.Response:
        return build_json_response(configs.render_placement_rules(self._cluster.config or BUILT_IN_CONFIG))

    async def get_user_usage(self, request: web.Request) -> web.Response:
        return self._build_usage_response(
            request, "User", usage.build_user_trackers(self._cluster), usage.render_user_usage
        )

    async def get_group_usage(self, request: web.Request) -> web.Response:
        return self._build_usage_response(
            request, "Group", usage.build_group_trackers(self._cluster), usage.render_group_usage
        )

    async def check_health(self, _: web.Request) -> web.Response:
        if time.monotonic() - self._cached_violations[0] > _HEALTH_CHECK_CACHE_SECONDS:  # it visits every pod
            self._cached_violations = (
                time.monotonic(),
                list(islice(find_invariant_violations(self._cluster), 10)),
            )
        checks = [
            _build_health_check(
                "Consistency of data",
                "Usage is the sum of pods and placeholders",
                "; ".join(self._cached_violations[1]),
            ),
            _build_health_check("Event log", "The log can be read", self._follower.error),
        ]
        return build_json_response(
            {"Healthy": all(check["Succeeded"] for check in checks), "HealthChecks": checks}
        )

    async def get_config(self, request: web.Request) -> web.Response:
        resolved, source = self._cluster.config or BUILT_IN_CONFIG, self._cluster.config_source
        config = await asyncio.to_thread(configs.render_config, resolved, source)
        if request.headers.get("Accept") == JSON_CONTENT_TYPE:
            return build_json_response(config)
        text = await asyncio.to_thread(
            lambda: yaml.safe_dump(configs.convert_to_file_keys(config), sort_keys=False)
        )
        return web.Response(text=text, content_type="application/x-yaml")

    async def validate_config(self, request: web.Request) -> web.Response:
        body = await request.read()  # aiohttp rejects more than 1 MiB, which is a ConfigMap's limit too
        try:
            async with self._validation_lock:
                await asyncio.to_thread(read_queue_file, body, "the request")
        except BadInput as error:
            return build_json_response({"allowed": False, "reason": RequestError(400, str(error)).message})
        return build_json_response({"allowed": True})

    def _find_queue(self, request: web.Request) -> Queue:
        path = unquote(request.match_info["queue"])  # YuniKorn unescapes it a second time
        if not all(QUEUE_NAME.fullmatch(name) for name in path.split(".")):
            raise RequestError(400, "invalid queue name: each part is 1 to 64 letters, digits or _:#/@-")
        if (queue := self._cluster.queues.get(path.lower())) is None:
            raise build_not_found_error("Queue")
        return queue

    def _build_queue_info(self, queue: Queue, subtree: bool) -> Json:
        loads = self._follower.get_cached("ws-loads", queues.compute_queue_loads)
        return queues.render_queue(self._cluster, queue, loads, subtree=subtree)

    def _build_usage_response(
        self,
        request: web.Request,
        kind: str,
        trackers: dict[str, usage.Tracker],
        render_tracker: Callable[[Cluster, str, usage.Tracker], Json],
    ) -> web.Response:
        if (name := request.match_info.get("id")) is None:
            return build_json_response([render_tracker(self._cluster, *item) for item in trackers.items()])
        if name not in trackers:
            name = unquote_plus(name)  # YuniKorn unescapes it a second time
        if name not in trackers:
            raise build_not_found_error(kind)
        return build_json_response(render_tracker(self._cluster, name, trackers[name]))


def _build_health_check(name: str, description: str, error: str | None) -> Json:
    return {
        "Succeeded": not error,
        **omit_empty_fields(Name=name, Description=description, DiagnosisMessage=error),
    }


async def _handle_unsupported_dump(_: web.Request) -> web.Response:
    raise RequestError(501, "Playhead has no such dump; use /api/v1 or `playhead events`")


async def _handle_unknown_path(_: web.Request) -> web.Response:
    raise build_not_found_error("Path")


def _wrap_handler(handler: Handler) -> Handler:
    async def handle_request(request: web.Request) -> web.StreamResponse:
        try:
            if request.match_info.get("partition", PARTITION).lower() != PARTITION:
                raise build_not_found_error("Partition")
            return await handler(request)
        except RequestError as error:
            return error.build_response()

    return handle_request


def add_routes(app: web.Application, follower: Follower) -> None:
    api, history = _Handlers(follower), HistoryHandlers(follower)
    partition, name = "/partition/{partition}", "{id:[^/]+}"
    queue = partition + "/queue/{queue:[^/]+}"
    handlers: dict[str, Handler] = {
        "/clusters": api.list_clusters,
        "/partitions": api.list_partitions,
        f"{partition}/queues": api.get_queue_tree,
        queue: api.get_queue,
        f"{queue}/applications": api.list_applications,
        f"{queue}/applications/{{state}}": api.list_applications,
        f"{queue}/application/{name}": api.get_application,
        f"{partition}/applications/{{state}}": api.list_applications,
        f"{partition}/application/{name}": api.get_application,
        f"{partition}/nodes": api.list_nodes,
        f"{partition}/node/{name}": api.get_node,
        f"{partition}/placementrules": api.list_placement_rules,
        f"{partition}/usage/users": api.get_user_usage,
        f"{partition}/usage/user/{name}": api.get_user_usage,
        f"{partition}/usage/groups": api.get_group_usage,
        f"{partition}/usage/group/{name}": api.get_group_usage,
        "/history/apps": history.get_app_history,
        "/history/containers": history.get_container_history,
        "/scheduler/healthcheck": api.check_health,
        "/scheduler/node-utilizations": api.get_node_utilizations,
        "/config": api.get_config,
        "/events/batch": history.get_event_batch,
        "/events/stream": history.stream_events,
        "/fullstatedump": _handle_unsupported_dump,
        "/stack": _handle_unsupported_dump,
        "/{rest:.*}": _handle_unknown_path,
    }
    app.router.add_post("/ws/v1/validate-conf", api.validate_config)
    for path, handler in handlers.items():
        app.router.add_get(f"/ws/v1{path}", _wrap_handler(handler), allow_head=False)
    app.cleanup_ctx.append(history.run_sampler)
