"""Selects the HTTP proxy for the API server by kubectl's rules, which never read ALL_PROXY."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def select_proxy(server: str, proxy_url: str | None) -> str | None:
    """The kubeconfig's `proxy_url` overrides the environment. Raise ValueError for an unsupported scheme."""
    url = urlsplit(server)
    origin = "proxy-url"
    if not proxy_url:
        origin = f"{url.scheme.upper()}_PROXY"
        proxy_url = _get_environment_variable(origin)
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        exclusions = ["127.0.0.0/8", "::1", *_get_environment_variable("NO_PROXY").lower().split(",")]
        if (
            not proxy_url
            or host == "localhost"
            or any(_matches_no_proxy_entry(entry.strip(), host, port) for entry in exclusions)
        ):
            return None
    scheme, separator, _ = proxy_url.partition("://")
    if not separator:
        return f"http://{proxy_url}"
    if scheme.lower() not in ("http", "https"):  # the rest of the URL may contain a password
        raise ValueError(f"{origin} has the scheme {scheme}; only http and https proxies are supported")
    return proxy_url


def _get_environment_variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _matches_no_proxy_entry(entry: str, host: str, port: int) -> bool:
    """`entry` is `*`, a CIDR range, or an address or domain with an optional port."""
    if entry == "*":
        return True
    for pattern in (entry, entry.removesuffix(f":{port}").strip("[]")):
        with suppress(ValueError):
            return ip_address(host) in ip_network(pattern, strict=False)
    domain = entry.removesuffix(f":{port}").removeprefix("*")
    if domain.startswith("."):
        return host.endswith(domain)
    return bool(domain) and f".{host}".endswith(f".{domain}")
