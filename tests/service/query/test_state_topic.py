"""NAME.apps, on a real broker."""

import json
from contextlib import closing, suppress

import pytest

from playhead.common.errors import BadInput
from playhead.eventlog.factory import open_log
from playhead.eventlog.kafka.clients import KafkaClientFactory
from playhead.eventlog.kafka.reader import PartitionReader
from playhead.eventlog.kafka.state_topic import KafkaStateTopic
from playhead.eventlog.kafka.topics import ensure_topics, has_topic
from playhead.eventlog.log import LogUnavailable
from tests.support.process import wait_until
from tests.support.producers import build_node_added, build_pod_submitted, build_record, send_records


def parse_topic_location(location):
    address, _, name = location.removeprefix("kafka://").partition("/")
    return KafkaClientFactory(address.split(",")), f"{name}.apps"


def read_published_records(location):
    brokers, topic = parse_topic_location(location)
    if not has_topic(brokers, topic):
        return []
    with closing(PartitionReader(brokers, topic)) as partition:
        return [
            (r.key.decode(), r.value and json.loads(r.value))
            for r in partition.scan_records(0, partition.read_end_offset())
        ]


def wait_for_states(location, **expected):
    def read_states():
        with suppress(LogUnavailable):  # a topic that was just made may have no leader yet
            return {key: value and value.get("state") for key, value in read_published_records(location)}

    wait_until(lambda: read_states() == expected, interval=0.2)


def test_topic_is_correct_after_failover_and_foreign_write(kafka_log, run_playhead):
    first = run_playhead(log=kafka_log)
    pods = [build_pod_submitted(name, app=name, queue="root.a") for name in ("stays", "ends", "fails")]
    send_records(
        kafka_log,
        build_node_added(),
        *pods,
        build_record("ApplicationFailed", app="fails", message="out of budget"),
    )
    wait_for_states(kafka_log, stays="Starting", ends="Starting", fails="Failed")
    failed = dict(read_published_records(kafka_log))["fails"]
    assert (failed["queue"], failed["reason"]) == ("root.a", "ApplicationFailed")
    assert "out of budget" in failed["message"]

    run_playhead(None, "--waiting-timeout", "0.1", "--retention", "0.1", log=kafka_log)
    first.kill_process()
    send_records(kafka_log, build_record("PodFinished", pod="ends"), build_record("PodFinished", pod="fails"))
    wait_for_states(kafka_log, stays="Starting", ends=None, fails=None)
    assert [key for key, _ in read_published_records(kafka_log)].count("stays") == 1

    with closing(KafkaStateTopic(kafka_log)) as foreign_writer:
        foreign_writer.acquire_writer_epoch()
        foreign_writer.write_records(
            [(b"fails", json.dumps(failed).encode()), (b"theirs", b'{"state": "kept"}')]
        )
        send_records(kafka_log, build_pod_submitted("more", app="stays", queue="root.a"))
        wait_for_states(kafka_log, stays="Running", ends=None, fails=None, theirs="kept")
        with pytest.raises(LogUnavailable):
            foreign_writer.write_records([(b"stays", None)])
    assert dict(read_published_records(kafka_log))["stays"]["state"] == "Running"


def test_misconfigured_topic_does_not_stop_scheduling_or_queries(kafka_log, run_playhead):
    brokers, topic = parse_topic_location(kafka_log)
    ensure_topics(brokers, [topic], create=True)
    process = run_playhead(log=kafka_log)
    wait_until(lambda: "has cleanup.policy=delete, and needs compact" in process.output)
    send_records(kafka_log, build_node_added(), build_pod_submitted("p", queue="root.a"))
    wait_until(lambda: (pod := process.read_state().pods.get("p")) and pod.node)
    assert process.get_http_status("/ws/v1/partitions") == 200
    assert read_published_records(kafka_log) == []


def test_apps_suffix_is_rejected_in_log_name():
    with pytest.raises(BadInput, match=r"does not end in .* or \.apps"):
        open_log("kafka://127.0.0.1:1/log.apps")
