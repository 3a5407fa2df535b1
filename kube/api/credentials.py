"""The API server's address and credentials. No other module imports the `kubernetes` package."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import msgspec

from playhead.common.errors import PlayheadError
from playhead.kube.api.proxy import select_proxy


class _Impersonation(msgspec.Struct):
    user: str | None = msgspec.field(name="as", default=None)
    uid: str | None = msgspec.field(name="as-uid", default=None)
    groups: list[str] | None = msgspec.field(name="as-groups", default=None)
    extra: dict[str, list[str]] | None = msgspec.field(name="as-user-extra", default=None)


class Credentials:
    """Loaded from the file `kubeconfig`, or from the pod's service account if it is None. Calls may block."""

    def __init__(self, kubeconfig: str | None) -> None:
        from kubernetes import client, config

        self.kubeconfig = kubeconfig
        settings: Any = client.Configuration()
        self._settings = settings
        with self._translate_errors():  # the loader raises YAML, type and file errors
            if kubeconfig is None:
                config.load_incluster_config(client_configuration=settings)
            user, cluster = ({}, {}) if kubeconfig is None else _load_kubeconfig(kubeconfig, settings)
            self.tls = _build_tls_context(settings)
            self.server: str = settings.host.rstrip("/")
            self.proxy = select_proxy(self.server, cluster.get("proxy-url"))
            self._impersonation_headers = _build_impersonation_headers(user)
        self.server_name: str | None = settings.tls_server_name
        self.is_anonymous = not (settings.api_key or settings.cert_file)

    def load_headers(self) -> list[tuple[str, str]]:
        """Return the authentication headers. Reread a mounted token; rerun an exec plugin near expiry."""
        with self._translate_errors():
            tokens = [str(entry["value"]) for entry in self._settings.auth_settings().values()]
        return [*(("Authorization", token) for token in tokens[:1]), *self._impersonation_headers]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            source = f"the kubeconfig {self.kubeconfig}" if self.kubeconfig else "the pod's service account"
            raise PlayheadError(f"cannot use {source}: {_describe_load_error(error)}") from None


def _load_kubeconfig(path: str, settings: Any) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Fill in `settings`, and return the `user` and `cluster` sections of the current context."""
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    class Loader(KubeConfigLoader):  # type: ignore[misc]
        def _load_from_exec_plugin(self) -> bool:
            """The base class logs a plugin's failure and continues as an anonymous user."""
            is_loaded = bool(super()._load_from_exec_plugin())
            if "exec" in self._user and not is_loaded:
                raise ValueError("its exec plugin returned no credentials")
            return is_loaded

    if (merged := KubeConfigMerger(path).config) is None:
        raise ValueError("the file does not exist")
    loader = Loader(merged, config_base_path=None)
    loader.load_and_set(settings)
    return loader._user.value if loader._user else {}, loader._cluster.value


def _build_impersonation_headers(user: Mapping[str, Any]) -> list[tuple[str, str]]:
    fields = msgspec.convert(user, _Impersonation)
    headers = [("Impersonate-Uid", fields.uid)] if fields.uid else []
    headers += [("Impersonate-Group", group) for group in fields.groups or ()]
    for key, values in (fields.extra or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if fields.user:
        headers.append(("Impersonate-User", fields.user))
    elif headers:
        raise ValueError("`as-uid`, `as-groups` and `as-user-extra` require `as`")
    for name, value in headers:
        if not value.isprintable():
            raise ValueError(f"the value for the header {name} has a control character: {value!r}")
    return headers


def _build_tls_context(settings: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' CA certificates fail strict checks
    if not settings.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    return context


def _describe_load_error(error: Exception) -> str:
    # A YAML error quotes the line, which may contain a token.
    if problem_mark := getattr(error, "problem_mark", None):
        return f"line {problem_mark.line + 1} is not valid YAML"
    return str(error)
