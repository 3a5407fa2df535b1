"""Validates an edit of one of YuniKorn's ConfigMaps, as the scheduler would read it."""

import asyncio
import logging
from typing import Any

import msgspec

from playhead.common.errors import BadInput
from playhead.inputs.queue_config.loader import CONFIG_MAPS, ConfigMapData, read_config_maps
from playhead.kube.admission import Request
from playhead.kube.api.client import NETWORK_ERRORS, ApiClient, ApiError

logger = logging.getLogger(__name__)

_READ_TIMEOUT_SECONDS = 3
_MAX_WARNINGS = 20


async def validate_config_map(api: ApiClient | None, request: Request) -> dict[str, Any]:
    """Return fields of the AdmissionResponse. If `api` is None, the other ConfigMap is ignored."""
    content = msgspec.convert(request.object, ConfigMapData)
    is_unchanged = request.old_object and content == msgspec.convert(request.old_object, ConfigMapData)
    if request.name not in CONFIG_MAPS or is_unchanged:  # a label or finalizer can always be edited
        return {}
    config_maps = {request.name: content}
    for name in CONFIG_MAPS:
        if api and name != request.name:
            config_maps[name] = await _fetch_config_map(api, request.namespace, name)
    try:
        loaded = await asyncio.to_thread(read_config_maps, config_maps)
    except BadInput as error:
        return {"allowed": False, "status": {"code": 400, "message": str(error)}}
    return {"warnings": loaded.warnings[:_MAX_WARNINGS] if loaded.config.checksum else []}


async def _fetch_config_map(api: ApiClient, namespace: str, name: str) -> ConfigMapData:
    """Return empty data if ConfigMap `name` does not exist or cannot be read."""
    try:
        async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
            body = await api.get_bytes(f"/api/v1/namespaces/{namespace}/configmaps/{name}", {})
    except (ApiError, *NETWORK_ERRORS) as error:
        if not (isinstance(error, ApiError) and error.status == 404):
            logger.warning("validating without ConfigMap %s/%s: %r", namespace, name, error)
        return ConfigMapData()
    return msgspec.json.decode(body, type=ConfigMapData)
