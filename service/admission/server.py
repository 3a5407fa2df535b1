"""The admission webhook's server. Mutating a pod or a workload makes no call to the API server."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from playhead.common.errors import BadInput
from playhead.kube.admission import AdmissionRules, Request, build_patch
from playhead.kube.api.client import ApiClient
from playhead.kube.api.credentials import Credentials
from playhead.service.admission.certificate import CertificateReconciler, ManagedCertificate
from playhead.service.admission.config_maps import validate_config_map
from playhead.service.http import handle_health_check, serve_app, wait_for_stop_signal
from playhead.service.tasks import run_until_first_completes

logger = logging.getLogger(__name__)

_MAX_REVIEW_BYTES = 8 * 2**20  # an object and its old version, at the API server's 3 MiB each


class _AdmissionReview(msgspec.Struct):
    request: Request


async def _handle_review(
    review_request: Callable[[Request], Awaitable[dict[str, Any]]], http_request: web.Request
) -> web.Response:
    try:
        request = msgspec.json.decode(await http_request.read(), type=_AdmissionReview).request
        response = {"uid": request.uid, "allowed": True} | await review_request(request)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return web.Response(status=400, text=f"not an AdmissionReview: {error}\n")
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=msgspec.json.encode(review), content_type="application/json")


def build_app(rules: AdmissionRules, api: ApiClient | None = None) -> web.Application:
    async def mutate_object(request: Request) -> dict[str, Any]:
        changes = build_patch(request, rules)
        # Bytes are encoded as base64.
        return {"patchType": "JSONPatch", "patch": msgspec.json.encode(changes)} if changes else {}

    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_get("/healthz", handle_health_check)
    app.router.add_post("/mutate", partial(_handle_review, mutate_object))
    app.router.add_post("/validate", partial(_handle_review, partial(validate_config_map, api)))
    return app


async def serve_webhook(
    rules: AdmissionRules, host: str, port: int, certificate: tuple[str, str] | ManagedCertificate
) -> None:
    """`certificate` is either a certificate file and its key file, or is managed through the API server."""
    tls_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)

    async def serve_requests(api: ApiClient | None = None, loaded: asyncio.Event | None = None) -> None:
        if loaded:
            await loaded.wait()
        async with serve_app(build_app(rules, api), host, port, tls_context):
            logger.info("admitting on https://%s:%d/mutate", host, port)
            await asyncio.Future()

    if isinstance(certificate, ManagedCertificate):
        api = ApiClient(Credentials(None))
        reconciler = CertificateReconciler(api, certificate, tls_context)
        try:
            await run_until_first_completes(
                wait_for_stop_signal(), reconciler.run_forever(), serve_requests(api, reconciler.loaded)
            )
        finally:
            await api.close()
        return
    cert_file, key_file = certificate
    try:
        tls_context.load_cert_chain(cert_file, key_file)
    except OSError as error:
        raise BadInput(f"cannot load {cert_file} with the key {key_file}: {error.strerror}") from None
    await run_until_first_completes(wait_for_stop_signal(), serve_requests())
