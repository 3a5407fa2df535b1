"""With a token, anonymous scrapes show no queue below root."""

from types import SimpleNamespace

import pytest
from aiohttp import web

from playhead.service.api import metrics
from playhead.service.api.auth import AccessPolicy, build_auth_middleware
from playhead.service.scheduler import http_app
from playhead.service.scheduler.metrics import LeaderMetrics
from playhead.service.scheduler.query_proxy import QueryProxy
from tests.support.handlers import call_handler, make_follower
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

TOKEN = "s3cret"
parametrize_path = pytest.mark.parametrize("path", ["/metrics", "/ws/v1/metrics", "/metrics?queues=all"])


@pytest.fixture(scope="module")
def scheduler():
    harness, leader_metrics = SchedulerHarness(make_node("n1", cpu=4)), LeaderMetrics()
    leader_metrics.counts.set_cluster(harness.cluster)
    store = harness._store_commits
    harness._store_commits = lambda commits: (store(commits), leader_metrics.counts.count_commits(commits))
    harness.apply_observations(make_pod("p", namespace="alice", cpu=1))
    return SimpleNamespace(cluster=harness.cluster, metrics=leader_metrics)


def make_query_app(scheduler, access=None):
    app = web.Application(middlewares=[build_auth_middleware(access)] if access else [])
    metrics.add_routes(app, make_follower(scheduler.cluster))
    return app


@parametrize_path
def test_queue_series_need_token(scheduler, path):
    app = make_query_app(scheduler, AccessPolicy(TOKEN))
    authorized = call_handler(app, path, Authorization=f"Bearer {TOKEN}")
    assert b'queue="root.alice"' in authorized.body
    anonymous = call_handler(app, path)
    assert anonymous.status == 200 and b"alice" not in anonymous.body
    assert b'yunikorn_queue_resource{queue="root",resource="vcore",state="allocated"} 1000' in anonymous.body
    assert b"playhead_follower_lag_seconds 0" in anonymous.body
    assert call_handler(app, path, Authorization="Bearer stale").status == 401


@pytest.mark.parametrize("options", [{}, {"token": TOKEN, "public_queue_metrics": True}])
def test_queue_series_are_public_without_token_or_by_option(scheduler, options):
    assert b"root.alice" in call_handler(make_query_app(scheduler, AccessPolicy(**options)), "/metrics").body


@parametrize_path
def test_scheduler_process_restricts_own_and_query_process_series(scheduler, path):
    forwarded_urls = []

    def record_request(url):
        forwarded_urls.append(url)
        raise TimeoutError

    def render_leader_metrics(root_only):
        return scheduler.metrics.render_metrics(
            is_leader=True, is_ready=True, pending_writes=0, root_only=root_only
        )

    query_proxy = QueryProxy("unused", "leader", lambda: True)
    query_proxy._session = SimpleNamespace(get=record_request, closed=False)
    scheduler_app = http_app.build_app(None, query_proxy, AccessPolicy(TOKEN), render_leader_metrics)
    anonymous = call_handler(scheduler_app, path).body
    assert b"playhead_leader 1" in anonymous and b"alice" not in anonymous
    assert (
        b"yunikorn_root_alice_queue_container"
        in call_handler(scheduler_app, path, Authorization=f"Bearer {TOKEN}").body
    )
    query_app = make_query_app(scheduler)
    responses = [call_handler(query_app, url.removeprefix("http://localhost")) for url in forwarded_urls]
    assert [b"alice" in response.body for response in responses] == [False, True]
