"""A Kafka log that the release wrote returns the same query results, and can be continued."""

import gzip
import json
from base64 import b64decode
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer

from playhead.eventlog.kafka.clients import KafkaClientFactory
from playhead.eventlog.kafka.topics import create_topic_if_missing, ensure_topics, read_topic_ids
from playhead.eventlog.location import parse_kafka_location
from playhead.events.commit import FORMAT
from tests.eventlog.test_stored_format import DERIVED_TEXT_KEYS, FIXTURES, select_keys
from tests.support.process import wait_until
from tests.support.producers import build_node_added, run_cli_json, send_records

FIXTURE = json.loads(gzip.decompress((FIXTURES / "kafka.json.gz").read_bytes()))


def load_records(servers, topic, records, log_topic_id):
    """Each record of the log's topic had its own transaction, whose marker took the next offset."""
    is_log = topic.count(".") == 0
    settings = {"transactional_id": f"playhead.{topic}"} if is_log else {}
    with closing(KafkaProducer(bootstrap_servers=servers, retry_backoff_ms=5, **settings)) as producer:
        if is_log:
            producer.init_transactions()
        for offset, *fields in records:
            key, value = (field and b64decode(field) for field in fields)
            if key == b"index":  # the snapshot index names the log's topic, which has a new id here
                value = value.replace(FIXTURE["log_topic_id"].encode(), log_topic_id.encode())
            if is_log:
                producer.begin_transaction()
            assert producer.send(topic, value, key).get(60).offset == offset
            if is_log:
                producer.commit_transaction()


@pytest.fixture
def log(kafka_log, open_test_log):
    servers, name = parse_kafka_location(kafka_log)
    log, brokers = open_test_log(kafka_log, writer=True), KafkaClientFactory(servers)
    ensure_topics(brokers, [f"{name}.snapshots"], create=True)
    create_topic_if_missing(brokers, f"{name}.lease", {})
    create_topic_if_missing(brokers, f"{name}.apps", {"cleanup.policy": "compact"})
    for suffix, records in FIXTURE["topics"].items():
        load_records(servers, name + suffix, records, read_topic_ids(brokers, [name])[0])
    return log


@pytest.mark.slow
def test_format_1_kafka_log_gives_same_answers_takes_new_events_and_prunes(log, run_playhead):
    location = log.location
    result = run_cli_json("verify", "--log", location)
    assert (result["faults"], result["snapshots"]) == ([], 1)
    expected_results = {query: json.loads(result_json) for query, result_json in FIXTURE["answers"].items()}
    for query, expected in expected_results.items():
        actual = select_keys(run_cli_json(*query.split(), "--log", location), expected, DERIVED_TEXT_KEYS)
        assert actual == select_keys(expected, expected, DERIVED_TEXT_KEYS), query

    leader = run_playhead(log=location)
    send_records(location, build_node_added("n3", 8))
    wait_until(lambda: len(leader.read_state().nodes) == 3 and leader.read_state().pods["unread"].node)
    assert leader.stop_process() == 0
    assert {record.format for record in log.read_commits()} == {1, FORMAT}
    assert (
        run_cli_json("events", "--log", location)[: len(expected_results["events"])]
        == expected_results["events"]
    )
    assert run_cli_json("verify", "--log", location)["faults"] == []

    pods, record_count = run_cli_json("get", "pods", "--log", location), log.read_last_version()
    assert run_cli_json("prune", "--log", location, "--keep", "0")["dropped_records"] == record_count
    assert run_cli_json("verify", "--log", location)["faults"] == []
    assert run_cli_json("get", "pods", "--log", location) == pods


def test_verify_detects_recreated_log_topic_from_state_topic(log, open_test_log):
    servers, name = parse_kafka_location(log.location)
    with closing(KafkaAdminClient(bootstrap_servers=servers)) as admin:
        admin.delete_topics([name])
        wait_until(lambda: name not in admin.list_topics())
    open_test_log(log.location, writer=True)
    (error,) = run_cli_json("verify", "--log", log.location, status=1)["faults"]
    assert "the state topic shows" in error
