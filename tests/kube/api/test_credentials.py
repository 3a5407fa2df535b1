"""Exec plugins, impersonation and proxies, as kubectl treats them."""

import asyncio
import json
import os
from contextlib import suppress

import pytest
from aiohttp import web

from playhead.common.errors import PlayheadError
from playhead.kube.api.client import ApiError
from playhead.kube.api.credentials import Credentials
from tests.support.mock_api_server import connect_to_mock, write_kubeconfig

EXEC_VERSION = "client.authentication.k8s.io/v1"
PROXY = "http://proxy.invalid:3128"


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def build_exec_user(output_path):
    """The plugin fails while `output_path` does not exist."""
    return {"exec": {"apiVersion": EXEC_VERSION, "command": "cat", "args": [str(output_path)]}}


def write_plugin_output(path, token, **status):
    credential = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": token, **status}}
    path.write_text(json.dumps(credential))


class TokenServer:
    def __init__(self):
        self.valid_token, self.authorizations = "first", []

    async def handle_request(self, request):
        self.authorizations.append(authorization := request.headers.get("Authorization"))
        statuses = {f"Bearer {self.valid_token}": 200, None: 403}
        return web.Response(status=statuses.get(authorization, 401))


async def send_requests(api, count):
    for _ in range(count):
        with suppress(ApiError):
            await api.get_bytes("/api", {})


@pytest.mark.parametrize("status", [{}, {"expirationTimestamp": "2001-01-01T00:00:00Z"}])
def test_exec_plugin_is_run_again_after_it_fails(tmp_path, monkeypatch, status):
    monkeypatch.setattr("playhead.kube.api.client._MIN_RELOAD_SECONDS", 0)
    server, output_path = TokenServer(), tmp_path / "credential.json"
    write_plugin_output(output_path, "first", **status)

    async def run_scenario():
        async with connect_to_mock(tmp_path, server.handle_request, build_exec_user(output_path)) as api:
            await api.get_bytes("/api", {})
            output_path.unlink()
            server.valid_token = "second"
            await send_requests(api, 3)
            write_plugin_output(output_path, "second")
            await send_requests(api, 1)

    asyncio.run(run_scenario())
    assert server.authorizations == ["Bearer first"] * 4 + ["Bearer second"]


def test_emptied_token_file_does_not_replace_credentials(tmp_path, monkeypatch):
    monkeypatch.setattr("playhead.kube.api.client._MIN_RELOAD_SECONDS", 0)
    server, token_path = TokenServer(), tmp_path / "token"
    token_path.write_text("first")

    async def run_scenario():
        async with connect_to_mock(tmp_path, server.handle_request, {"tokenFile": str(token_path)}) as api:
            token_path.write_text("")
            server.valid_token = "second"
            await send_requests(api, 3)
            token_path.write_text("second")
            await send_requests(api, 1)

    asyncio.run(run_scenario())
    assert server.authorizations == ["Bearer first"] * 3 + ["Bearer second"]


def test_impersonation_fields_become_headers(tmp_path):
    headers = []
    user = {"token": "t", "as": "sue", "as-uid": "7", "as-groups": ["dev", "ops"]}
    user["as-user-extra"] = {"example.com/scope": ["read", "write"]}

    async def handle_request(request):
        headers.extend(item for item in request.headers.items() if item[0].startswith("Impersonate-"))
        return web.Response()

    async def run_scenario():
        async with connect_to_mock(tmp_path, handle_request, user) as api:
            await api.get_bytes("/api", {})

    asyncio.run(run_scenario())
    assert sorted(headers) == [
        ("Impersonate-Extra-example.com%2Fscope", "read"),
        ("Impersonate-Extra-example.com%2Fscope", "write"),
        ("Impersonate-Group", "dev"),
        ("Impersonate-Group", "ops"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-User", "sue"),
    ]


@pytest.mark.parametrize(
    ("user", "cluster", "expected_error"),
    [
        (build_exec_user("missing.json"), {}, "exec plugin returned no credentials"),
        ({"as-groups": ["dev"]}, {}, "require `as`"),
        ({"as": "sue", "as-groups": "dev"}, {}, "as-groups"),
        ({"as": "sue\r\nX: y"}, {}, "control character"),
        ({"token": "t"}, {"proxy-url": "socks5://sue:secret@127.0.0.1:1"}, "proxy-url has the scheme socks5"),
    ],
)
def test_unusable_kubeconfig_is_rejected_with_its_cause(tmp_path, user, cluster, expected_error):
    with pytest.raises(PlayheadError, match=expected_error) as raised:
        Credentials(write_kubeconfig(tmp_path, "https://127.0.0.1:1", user, **cluster))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("host", "environment", "expected_proxy"),
    [
        ("127.0.0.1", {"ALL_PROXY": PROXY}, None),
        ("api.k8s.invalid", {"ALL_PROXY": PROXY}, None),
        ("api.k8s.invalid", {"all_proxy": "socks5://proxy.invalid"}, None),
        ("api.k8s.invalid", {"HTTP_PROXY": PROXY}, None),
        ("api.k8s.invalid", {"https_proxy": "proxy.invalid:3128"}, PROXY),
        ("127.0.0.2", {"HTTPS_PROXY": PROXY}, None),
        ("[::1]", {"HTTPS_PROXY": PROXY}, None),
        *(
            (host, {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}, expected_proxy)
            for host, no_proxy, expected_proxy in [
                ("api.k8s.invalid", "*", None),
                ("api.k8s.invalid", "other, K8s.invalid", None),
                ("api.k8s.invalid", "*.k8s.invalid", None),
                ("api.k8s.invalid", "k8s.invalid:6443", None),
                ("api.k8s.invalid", "k8s.invalid:443,8s.invalid,.api.k8s.invalid,", PROXY),
                ("192.0.2.1", "192.0.2.0/24", None),
                ("192.0.2.1", "192.0.2.1:6443", None),
                ("192.0.2.1", "192.0.2.128/25", PROXY),
                ("[2001:db8::1]", "2001:db8::/32", None),
                ("[2001:db8::1]", "[2001:db8::1]:6443", None),
            ]
        ),
    ],
)
def test_proxy_is_selected_from_environment(tmp_path, monkeypatch, host, environment, expected_proxy):
    """No connection is made."""
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    kubeconfig = write_kubeconfig(tmp_path, f"https://{host}:6443", {"token": "t"})
    assert Credentials(kubeconfig).proxy == expected_proxy


def test_proxy_url_overrides_no_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", "*")
    kubeconfig = write_kubeconfig(tmp_path, "https://127.0.0.1:1", {"token": "t"}, **{"proxy-url": PROXY})
    assert Credentials(kubeconfig).proxy == PROXY
