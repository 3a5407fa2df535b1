"""Metrics and log lines of `playhead run`."""

import asyncio
import json
import logging
import os
import re
import signal
import time
from types import SimpleNamespace

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from playhead.eventlog.factory import open_log
from playhead.events import codec
from playhead.projections.metrics.collector import collect_counters, collect_gauges, format_metrics
from playhead.projections.metrics.counters import EventCounters
from playhead.service.api.metrics import LagMonitor
from playhead.service.log_config import JsonFormatter, TextFormatter
from tests.support.fault_proxy import FaultProxy
from tests.support.process import wait_until
from tests.support.producers import build_node_added, build_pod_submitted, build_record, send_records
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

ALLOCATED = ("yunikorn_scheduler_container_allocation_attempt_total", "allocated")
RUNNING = ("yunikorn_scheduler_application_total", "running")


def parse_samples(text):
    samples = [
        sample for family in text_string_to_metric_families(text.decode()) for sample in family.samples
    ]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert len(values) == len(samples), "Prometheus rejects duplicate series"
    return values


def send_get_request(process, path):
    return urllib3.request("GET", f"http://127.0.0.1:{process.port}{path}", timeout=60)


def wait_for_sample(process, key, value):
    return wait_until(
        lambda: (
            (scraped := parse_samples(send_get_request(process, "/metrics").data)).get(key) == value
            and scraped
        )
    )


def test_restart_keeps_gauges_and_does_not_recount_events(run_playhead):
    first = run_playhead(None, "--log-format", "json")
    send_records(
        first.log,
        build_node_added(),
        *(build_pod_submitted(name, app="etl", queue="root.a") for name in "pq"),
    )
    wait_for_sample(first, RUNNING, 1)
    scraped = wait_for_sample(first, ALLOCATED, 2)
    assert scraped["playhead_leader",] == 1 and scraped["playhead_commit_seconds_count",] >= 1
    first.kill_process()
    lines = [json.loads(line) for line in first.output.splitlines()]
    assert any(line["level"] == "info" and "leading term 1" in line["message"] for line in lines)

    second = run_playhead()
    assert wait_for_sample(second, RUNNING, 1)[ALLOCATED] == 0
    assert (
        send_get_request(second, "/ws/v1/partition/default/application/etl").json()["applicationState"]
        == "Running"
    )
    send_records(
        second.log, build_pod_submitted("r", app="etl", queue="root.a"), build_record("PodFinished", pod="p")
    )
    scraped = wait_for_sample(second, ("yunikorn_root_a_queue_container", "released"), 1)
    assert scraped[ALLOCATED] == 1
    os.kill(int(re.findall(r"answered by process (\d+)", second.output)[-1]), signal.SIGKILL)
    assert parse_samples(send_get_request(second, "/metrics").data)[ALLOCATED] == 1
    assert wait_for_sample(second, RUNNING, 1)[ALLOCATED] == 1


def test_startup_failure_is_logged_as_json(run_playhead, tmp_path):
    options = ("--log-format", "json", "--log-level", "error")
    process = run_playhead(None, *options, log=tmp_path / "none" / "log.db", ready=False)
    assert process.wait_for_exit() == 1
    (line,) = map(json.loads, process.output.splitlines())
    assert line["level"] == "critical" and "log.db" in line["message"]


def test_series_are_removed_with_their_queue():
    harness, counts = SchedulerHarness(make_node("n1", **{"cpu": 4, 'x"\n': 1})), EventCounters()
    counts.set_cluster(harness.cluster)
    store = harness._store_commits
    harness._store_commits = lambda commits: (store(commits), counts.count_commits(commits))

    def scrape_metrics():
        return parse_samples(format_metrics([*collect_gauges(harness.cluster), *collect_counters(counts)]))

    harness.apply_observations(make_pod("p", queue="root.a-b", cpu=1), make_pod("q", queue="root.a_b", cpu=1))
    assert scrape_metrics()["yunikorn_root_a_b_queue_container", "allocated"] == 2
    assert scrape_metrics()["yunikorn_queue_resource", "root", 'x"\n', "max"] == 1
    harness.finish_pods("p", "q")
    harness.advance_time(31)
    scraped = scrape_metrics()
    assert not [key for key in scraped if "a_b" in str(key) or "a-b" in str(key)]
    assert scraped[ALLOCATED] == scraped[ALLOCATED[0], "released"] == 2
    assert scraped["yunikorn_scheduler_application_submission_total", "accepted"] == 2


def test_control_characters_are_escaped_in_log_lines():
    name = "a\n2027 ERROR b\x1b[2J\u202e\udc80"
    entry = logging.LogRecord("playhead", logging.INFO, "", 0, "pod %s", (name,), None)
    text, as_json = TextFormatter().format(entry), JsonFormatter().format(entry)
    assert text.isprintable() and r"pod a\n2027 ERROR b\x1b[2J" in text
    assert as_json.isprintable() and json.loads(as_json)["message"] == f"pod {name}"


def test_lag_equals_age_of_oldest_unread_commit(tmp_path):
    harness = SchedulerHarness(make_node("n1", cpu=1))
    lagging_state = SimpleNamespace(version=harness.cluster.version)
    harness.now = int((time.time() - 1000) * 10**6)
    harness.apply_observations(make_pod("p", cpu=1))
    with open_log(str(tmp_path / "log.db"), create=True) as log:
        log.acquire_writer_epoch()
        log.append_commits([codec.decode_record(record) for record in harness.records])
        assert (
            1000
            <= asyncio.run(LagMonitor(SimpleNamespace(log=log, cluster=lagging_state)).measure_lag())
            < 2000
        )
        assert asyncio.run(LagMonitor(SimpleNamespace(log=log, cluster=harness.cluster)).measure_lag()) == 0


def test_delayed_binding_counts_as_pending_write(kube, run_playhead):
    pending = ("playhead_pending_pod_writes",)
    kube.add_node("n1")
    with FaultProxy(kube) as proxy:
        process = run_playhead(proxy)
        proxy.faults["/binding"] = "block"
        kube.add_pod("p")
        wait_until(lambda: proxy.faulted_paths)
        assert parse_samples(send_get_request(process, "/metrics").data)[pending] >= 1
        proxy.faults.clear()
        wait_until(lambda: kube.get_pod_node("p"))
        wait_for_sample(process, pending, 0)
        process.kill_process()
