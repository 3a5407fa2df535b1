"""Lists, watches and writes against a server that throttles or fails."""

import asyncio
import json

import pytest
from aiohttp import web

from playhead.kube.api.requests import ApiRequest
from playhead.kube.informers.core import NamespaceInformer
from playhead.kube.informers.reflector import run_reflector
from tests.support.mock_api_server import connect_to_mock, wait_until

RETRY_AFTER = 7


@pytest.fixture
def retry_delays(monkeypatch):
    """Records each sleep of RETRY_AFTER seconds, and skips it."""
    delays, sleep = [], asyncio.sleep

    async def record_sleep(seconds):
        if seconds == RETRY_AFTER:
            delays.append(seconds)
        await sleep(0 if seconds == RETRY_AFTER else seconds)

    monkeypatch.setattr(asyncio, "sleep", record_sleep)
    return delays


def build_namespace(name, version=1):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": str(version)}}


def build_page(name, version=10, next_token=""):
    metadata = {"resourceVersion": str(version), "continue": next_token}
    return web.json_response({"metadata": metadata, "items": [build_namespace(name)]})


def build_throttled_response():
    return web.Response(status=429, text="Too many requests", headers={"Retry-After": str(RETRY_AFTER)})


def build_watch_response(*frames):
    lines = (json.dumps({"type": kind, "object": item}) + "\n" for kind, item in frames)
    return web.Response(text="".join(lines))


def run_reflector_with_responses(directory, *responses):
    """Serves `responses` in order and then an idle watch. Returns the requests and the observed names."""
    remaining, requests, informer = list(responses), [], NamespaceInformer()

    async def handle_request(request):
        query = request.query
        if "watch" in query:
            requests.append(f"watch {query['resourceVersion']}")
        else:
            requests.append("version" if query["limit"] == "1" else f"list {query.get('continue', 'start')}")
        if remaining:
            return remaining.pop(0)
        await web.StreamResponse().prepare(request)
        return await asyncio.Future()

    async def run_scenario():
        async with connect_to_mock(directory, handle_request) as api:
            reflector_task = asyncio.create_task(run_reflector(api, informer, lambda: None))
            try:
                await wait_until(lambda: len(requests) > len(responses) and informer.has_synced, timeout=10)
            except TimeoutError:
                pytest.fail(f"the watch is not open after the requests {requests}")
            reflector_task.cancel()

    asyncio.run(run_scenario())
    return requests, sorted(informer.latest)


def test_throttled_page_is_repeated_after_retry_after(tmp_path, retry_delays):
    responses = (
        build_page("a", next_token="2"),
        build_throttled_response(),
        web.Response(status=503),
        build_page("b"),
    )
    requests, names = run_reflector_with_responses(tmp_path, *responses)
    assert requests == ["list start", "list 2", "list 2", "list 2", "watch 10"]
    assert (names, retry_delays) == (["a", "b"], [RETRY_AFTER])


def test_expired_continue_token_restarts_list(tmp_path):
    responses = build_page("a", next_token="2"), web.Response(status=410), build_page("b")
    assert run_reflector_with_responses(tmp_path, *responses) == (
        ["list start", "list 2", "list start", "watch 10"],
        ["b"],
    )


def test_throttled_watch_resumes_without_list(tmp_path, retry_delays):
    failure = {
        "code": 429,
        "message": "storage is initializing",
        "details": {"retryAfterSeconds": RETRY_AFTER},
    }
    interrupted = build_watch_response(("ADDED", build_namespace("b", 11)), ("ERROR", failure))
    requests, names = run_reflector_with_responses(
        tmp_path, build_page("a"), build_throttled_response(), interrupted
    )
    assert requests == ["list start", "watch 10", "watch 10", "watch 11"]
    assert (names, retry_delays) == (["a", "b"], [RETRY_AFTER] * 2)


@pytest.mark.parametrize("status", [500, 503])
def test_failed_watch_resumes_without_list(tmp_path, status):
    responses = build_page("a"), web.Response(status=status), build_page("b", version=12)
    assert run_reflector_with_responses(tmp_path, *responses) == (
        ["list start", "watch 10", "version", "watch 10"],
        ["a"],
    )


def test_expired_watch_lists_again(tmp_path):
    responses = build_page("a"), build_watch_response(("ERROR", {"code": 410})), build_page("b", version=20)
    assert run_reflector_with_responses(tmp_path, *responses) == (
        ["list start", "watch 10", "list start", "watch 20"],
        ["b"],
    )


def test_server_restored_to_older_version_is_listed_again(tmp_path):
    responses = build_page("a"), web.Response(status=503), build_page("b", 5), build_page("b", 5)
    requests, names = run_reflector_with_responses(tmp_path, *responses)
    assert (requests[2:], names) == (["version", "list start", "watch 5"], ["b"])


def test_throttled_write_waits_for_retry_after(tmp_path, retry_delays):
    async def handle_request(_):
        return build_throttled_response()

    async def run_scenario():
        async with connect_to_mock(tmp_path, handle_request) as api:
            return await api.send_write(ApiRequest("POST", "/api/v1/namespaces/default/pods/p/binding", {}))

    assert (asyncio.run(run_scenario()).status, retry_delays) == (429, [RETRY_AFTER])
