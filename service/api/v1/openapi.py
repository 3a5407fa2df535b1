"""The OpenAPI document, generated from the handlers' parameter and response types."""

from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

import msgspec
from aiohttp import web

from playhead.service.api.errors import Problem
from playhead.service.api.v1.params import PositionParams

_ERROR_DESCRIPTIONS = {
    "400": "A parameter is invalid, or names a position that is not in the log.",
    "401": "The token is missing or invalid.",
    "404": "No object has that name.",
    "503": "The log cannot be read, or the server is overloaded. Retry later.",
}


class SentEvent(msgspec.Struct):
    """One Server-Sent Event. `data` is JSON: an event of the log with its `number`, `time` and `type`."""

    data: str
    id: str = ""
    event: Literal["message", "end", "error"] = "message"


class Operation(NamedTuple):
    id: str
    path: str
    summary: str
    params_type: type[PositionParams]
    response_type: Any  # None for an event stream
    handler: Callable[[web.Request, Any], Awaitable[object]]


def build_openapi_document(operations: Sequence[Operation]) -> dict[str, Any]:
    types = [Problem, *(operation.response_type or SentEvent for operation in operations)]
    (error_schema, *response_schemas), schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    error_responses = {
        status: _build_response_object(description, "application/json", error_schema)
        for status, description in _ERROR_DESCRIPTIONS.items()
    }
    paths = {}
    for operation, response_schema in zip(operations, response_schemas, strict=True):
        media_type = "application/json" if operation.response_type else "text/event-stream"
        paths[operation.path] = {
            "get": {
                "operationId": operation.id,
                "summary": operation.summary,
                "parameters": _build_parameter_objects(operation),
                "responses": {
                    "200": _build_response_object(operation.summary, media_type, response_schema),
                    **error_responses,
                },
            }
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Playhead", "version": version("playhead")},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_response_object(description: str, media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _build_parameter_objects(operation: Operation) -> list[dict[str, Any]]:
    fields = msgspec.json.schema(operation.params_type)["$defs"][operation.params_type.__name__]["properties"]
    parameters = [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    if "{name}" in operation.path:
        parameters.append({"name": "name", "in": "path", "required": True, "schema": {"type": "string"}})
    return parameters
