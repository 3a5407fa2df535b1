"""The webhook's certificate, generated in the cluster so that every render of the chart is the same.

The replicas share it through a Secret, and publish it as the `caBundle` of the webhook configurations.
"""

import asyncio
import logging
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from playhead.kube.api.client import NETWORK_ERRORS, ApiClient, ApiError
from playhead.kube.api.requests import ApiRequest

logger = logging.getLogger(__name__)

POLL_SECONDS = 5
_VALIDITY = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)
_CONFIGURATION_RESOURCES = ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")


@dataclass(frozen=True)
class ManagedCertificate:
    namespace: str
    name: str  # of the Service, whose Secret is NAME-tls
    webhook_configuration: str  # the name of both the mutating and the validating one


class _Secret(msgspec.Struct):
    metadata: dict[str, Any]
    data: dict[str, bytes] = {}


class _ClientConfig(msgspec.Struct, rename="camel"):
    ca_bundle: bytes = b""


class _Webhook(msgspec.Struct, rename="camel"):
    name: str
    client_config: _ClientConfig


class _WebhookConfiguration(msgspec.Struct):
    metadata: dict[str, Any]
    webhooks: list[_Webhook] = []


def generate_certificate(host: str) -> dict[str, bytes]:
    """Return a self-signed certificate for `host` and its key, as the data of a Secret."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "playhead-admission")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _VALIDITY)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return {
        "tls.crt": certificate.public_bytes(pem),
        "tls.key": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }


class CertificateReconciler:
    def __init__(self, api: ApiClient, managed: ManagedCertificate, tls_context: ssl.SSLContext) -> None:
        self.loaded = asyncio.Event()  # set once `tls_context` has a certificate
        self._api = api
        self._managed_certificate = managed
        self._tls_context = tls_context
        self._certificate = b""

    async def run_forever(self) -> None:
        """Reconcile every POLL_SECONDS, because replacing a webhook configuration removes its `caBundle`."""
        while True:
            for step in (self._load_secret, self._publish_certificate):
                try:
                    await step()
                except (ApiError, *NETWORK_ERRORS) as error:
                    logger.warning(
                        "cannot reconcile the certificate of %s: %s", self._managed_certificate.name, error
                    )
            if self._certificate:
                self.loaded.set()
            await asyncio.sleep(POLL_SECONDS)

    async def _load_secret(self) -> None:
        namespace, name = self._managed_certificate.namespace, self._managed_certificate.name
        path = f"/api/v1/namespaces/{namespace}/secrets/{name}-tls"
        secret = msgspec.json.decode(await self._api.get_bytes(path, {}), type=_Secret)
        if not secret.data.keys() >= {"tls.crt", "tls.key"}:
            await self._patch_object(
                path, secret.metadata, data=generate_certificate(f"{name}.{namespace}.svc")
            )
            # Another replica may have written first.
            secret = msgspec.json.decode(await self._api.get_bytes(path, {}), type=_Secret)
        certificate = secret.data.get("tls.crt", b"")
        if certificate and certificate != self._certificate:
            with NamedTemporaryFile(buffering=0) as file:  # SSLContext loads from files only
                file.write(certificate + b"\n" + secret.data.get("tls.key", b""))
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file.name)  # a failure corrupts it
                self._tls_context.load_cert_chain(file.name)
            self._certificate = certificate
            logger.info("loaded the certificate from Secret %s/%s-tls", namespace, name)

    async def _publish_certificate(self) -> None:
        if not self._certificate:
            return
        name = self._managed_certificate.webhook_configuration
        for resource in _CONFIGURATION_RESOURCES:
            path = f"/apis/admissionregistration.k8s.io/v1/{resource}/{name}"
            try:
                current = msgspec.json.decode(await self._api.get_bytes(path, {}), type=_WebhookConfiguration)
            except ApiError as error:
                if error.status == 404:  # not yet installed, or not rendered with the chart's values
                    continue
                raise
            expected = [
                _Webhook(webhook.name, _ClientConfig(self._certificate)) for webhook in current.webhooks
            ]
            if current.webhooks != expected:
                await self._patch_object(path, current.metadata, webhooks=expected)

    async def _patch_object(self, path: str, metadata: dict[str, Any], **fields: object) -> None:
        """Has no effect if the object has changed since `metadata` was read."""
        precondition = {"metadata": {"resourceVersion": metadata["resourceVersion"]}}
        response = await self._api.send_write(ApiRequest("PATCH", path, precondition | fields))
        if not response.ok and response.status != 409:
            logger.warning("cannot patch %s: %s", path, response.message)
