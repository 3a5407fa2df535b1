import json
import os
import random
import signal
import threading
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import InvalidProducerEpochError

from playhead.common.errors import CorruptHistory, PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.kafka import clients, writer
from playhead.eventlog.kafka import reader as kafka_reader
from playhead.eventlog.kafka.topics import RETENTION_SETTINGS
from playhead.eventlog.log import AppendFailed, LogUnavailable
from playhead.events.codec import encode_record
from tests.eventlog.commits import build_commit, build_commits
from tests.support.process import wait_until
from tests.support.services import find_free_port

SAFE_SETTINGS = RETENTION_SETTINGS | {"max.message.bytes": "9000000"}


@pytest.fixture
def topic(kafka_log):
    return kafka_log.rpartition("/")[2]


@pytest.fixture
def log(kafka_log, open_test_log):
    return open_test_log(kafka_log, writer=True)


@pytest.fixture
def admin(kafka):
    with closing(KafkaAdminClient(bootstrap_servers=kafka.address)) as client:
        yield client


def read_settings(admin, topic):
    response = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)], config_filter="all")
    return {name: setting["value"] for name, setting in response["topic"][topic].items()}


def create_topic(admin, topic, configs, partitions=1):
    admin.create_topics({topic: {"num_partitions": partitions, "configs": configs}}, wait_for_metadata=True)


def open_producer(kafka, **settings):
    return closing(KafkaProducer(bootstrap_servers=kafka.address, retry_backoff_ms=5, **settings))


def test_new_topics_have_unlimited_retention(log, admin, topic):
    for name in (topic, f"{topic}.inbox"):
        settings = read_settings(admin, name)
        assert (settings["retention.ms"], settings["retention.bytes"]) == ("-1", "-1")
        assert (settings["cleanup.policy"], settings["unclean.leader.election.enable"]) == ("delete", "false")


@pytest.mark.parametrize(
    ("suffix", "name", "value"),
    [
        ("", "retention.ms", "604800000"),
        ("", "retention.bytes", "1000000"),
        ("", "cleanup.policy", "compact"),
        ("", "unclean.leader.election.enable", "true"),
        ("", "max.message.bytes", "1048588"),
        (".inbox", "retention.ms", "604800000"),
    ],
)
def test_topic_with_unsafe_setting_is_rejected(kafka_log, admin, topic, suffix, name, value):
    create_topic(admin, topic + suffix, SAFE_SETTINGS | {name: value})
    with pytest.raises(PlayheadError, match=f"{topic}{suffix} could lose records, with {name}={value}"):
        open_log(kafka_log, create=True)


def test_topic_with_two_partitions_is_rejected(kafka_log, admin, topic):
    create_topic(admin, topic, SAFE_SETTINGS, partitions=2)
    with pytest.raises(PlayheadError, match="has 2 partitions"):
        open_log(kafka_log)


def test_unsafe_topic_is_readable_but_not_writable(kafka_log, admin, topic, open_test_log):
    create_topic(admin, topic, {})
    log = open_test_log(kafka_log)
    assert list(log.read_commits()) == []
    with pytest.raises(PlayheadError, match=r"--add-config retention\.ms=-1"):
        log.acquire_writer_epoch()


def test_log_records_are_json_for_plain_consumer(kafka, log, topic):
    log.append_commits([build_commit(1, "n1")])
    settings = {"auto_offset_reset": "earliest", "consumer_timeout_ms": 30_000}
    with closing(KafkaConsumer(topic, bootstrap_servers=kafka.address, **settings)) as consumer:
        record = next(consumer)
    assert json.loads(record.key)["id"] == 1
    assert json.loads(record.value)["events"][0]["node"] == "n1"


def test_open_transaction_of_crashed_writer_is_invisible(kafka, log, topic, open_test_log, monkeypatch):
    log.append_commits([build_commit(1)])
    with open_producer(kafka, transactional_id=f"playhead.{topic}") as crashed_producer:
        crashed_producer.init_transactions()
        crashed_producer.begin_transaction()
        key = b'{"id":2,"stream":"cluster","version":2,"topic":"Commit"}'
        crashed_producer.send(topic, encode_record(build_commit(2, "torn")), key).get(30)
        reader = open_test_log(log.location)
        with monkeypatch.context() as patch:
            patch.setattr(kafka_reader, "_OPEN_TRANSACTION_TIMEOUT_SECONDS", 0.1)
            assert (reader.read_last_version(), list(reader.read_commits())) == (1, [build_commit(1)])
        log.acquire_writer_epoch()
    log.append_commits(build_commits(2, 3))
    assert list(reader.read_commits()) == build_commits(1, 3)
    for after in range(4):
        assert list(open_test_log(log.location).read_commits(after)) == build_commits(after + 1, 3)


def test_foreign_record_is_skipped(kafka, log, topic, open_test_log, caplog):
    log.append_commits([build_commit(1)])
    with open_producer(kafka) as foreign_producer:
        foreign_producer.send(topic, b'{"type": "PodFinished"}').get(30)
    log.acquire_writer_epoch()
    log.append_commits([build_commit(2)])
    assert list(open_test_log(log.location).read_commits()) == build_commits(1, 2)
    assert "Playhead did not write" in caplog.text


def test_foreign_topic_is_rejected(kafka, kafka_log, admin, topic, open_test_log):
    create_topic(admin, topic, SAFE_SETTINGS)
    with open_producer(kafka) as foreign_producer:
        foreign_producer.send(topic, b"an order").get(30)
    with pytest.raises(PlayheadError, match="is not a Playhead log"):
        list(open_test_log(kafka_log).read_commits())
    with pytest.raises(PlayheadError, match="is not a Playhead log"):
        open_test_log(kafka_log, writer=True)


def test_pruned_topic_accepts_appends(log, admin, topic, open_test_log):
    log.append_commits(build_commits(1, 5))
    log.append_commits(build_commits(6, 9))
    assert open_test_log(log.location).read_last_version() == 9
    admin.delete_records({TopicPartition(topic, 0): 6})
    successor = open_test_log(log.location, writer=True)
    successor.append_commits([build_commit(10)])
    assert list(successor.read_commits(7)) == build_commits(8, 10)
    assert list(successor.read_commits()) == build_commits(6, 10)


def test_read_record_finds_versions_at_uneven_offsets(kafka, log, topic, open_test_log):
    log.append_commits(build_commits(1, 40))
    with open_producer(kafka) as foreign_producer:
        for _ in range(200):
            foreign_producer.send(topic, b"foreign")
        foreign_producer.flush(30)
    log.acquire_writer_epoch()
    for version in range(41, 61):
        log.append_commits([build_commit(version)])
    versions, reader = random.Random(0).sample(range(1, 61), 60), open_test_log(log.location)
    assert [reader.read_record(version) for version in versions] == list(map(build_commit, versions))
    log.delete_records_before(30)
    for connection in (reader, open_test_log(log.location)):
        assert [connection.read_record(v) for v in versions] == [
            build_commit(v) if v >= 30 else None for v in versions
        ]
        assert connection.read_record(61) is None


def test_read_record_needs_few_probes_in_long_log(log, open_test_log, monkeypatch):
    for first in range(1, 2000, 100):
        log.append_commits(build_commits(first, first + 99))
    reader, scan, scans = open_test_log(log.location), kafka_reader.PartitionReader.scan_records, []
    assert reader.read_last_version() == 2000
    monkeypatch.setattr(kafka_reader.PartitionReader, "scan_records", lambda *a: scans.append(a) or scan(*a))
    assert reader.read_record(777) == build_commit(777)
    assert len(scans) <= 4


def test_inbox_read_fails_at_deleted_position(log, admin, topic):
    log.inbox.send_records([b"a", b"b"])
    admin.delete_records({TopicPartition(f"{topic}.inbox", 0): 1})
    with pytest.raises(CorruptHistory, match="deleted"):
        log.inbox.read_records(0, 10, 5)
    assert log.inbox.read_records(1, 10, 0) == [(1, b"b")]


def test_inbox_reads_compressed_and_transactional_records(kafka, log, topic):
    inbox, expected = f"{topic}.inbox", []
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        with open_producer(kafka, compression_type=codec) as client:
            expected.append(codec.encode() * 200)
            client.send(inbox, expected[-1]).get(30)
    with open_producer(kafka, transactional_id=f"{topic}-client") as client:
        client.init_transactions()
        for value, end_transaction in (
            (b"aborted", client.abort_transaction),
            (None, client.commit_transaction),
        ):
            client.begin_transaction()
            client.send(inbox, value, b"key").get(30)
            end_transaction()
    log.inbox.send_records([b"last"])
    received = log.inbox.read_records(0, 99, 30)
    while received[-1][1] != b"last":
        received += log.inbox.read_records(received[-1][0] + 1, 99, 30)
    assert [record for _, record in received] == [*expected, b"", b"last"]


def test_unreachable_broker_raises_unavailable_and_leaks_no_thread(monkeypatch):
    monkeypatch.setattr(clients, "CONNECT_TIMEOUT_SECONDS", 0.3)
    initial_threads = set(threading.enumerate())
    with pytest.raises(LogUnavailable, match=r"cannot connect to Kafka at 127\.0\.0\.1"):
        open_log(f"kafka://127.0.0.1:{find_free_port()}/log")
    wait_until(lambda: set(threading.enumerate()) <= initial_threads)


def test_append_times_out_on_hung_broker_and_new_epoch_recovers(kafka_processes, open_test_log, monkeypatch):
    brokers = kafka_processes()
    log = open_test_log(brokers.generate_log_location(), writer=True)
    log.append_commits([build_commit(1)])
    real_commit, real_send_records = writer._start_commit, writer.send_records

    def stop_broker_and_commit(client):
        brokers.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, brokers.pids[0], os.WSTOPPED)  # its threads stop one by one
        return real_commit(client)

    with monkeypatch.context() as patch:
        patch.setattr(log._clients, "timeout", 1)  # only for the commit: the send may be slow
        patch.setattr(writer, "send_records", lambda *args: real_send_records(*args[:-1], timeout=60))
        patch.setattr(writer, "_start_commit", stop_broker_and_commit)
        with pytest.raises(AppendFailed, match="did not confirm"):
            log.append_commits([build_commit(2)])
    brokers.restart_broker()
    log.acquire_writer_epoch()
    log.append_commits(build_commits(log.read_last_version() + 1, 3))
    assert list(log.read_commits()) == build_commits(1, 3)


def test_writer_reads_own_commit_despite_stale_end_offset(log, monkeypatch):
    log.append_commits([build_commit(1)])
    cursor = log.recorder._partition._scan_cursor
    stale_offsets, real_end = [log.recorder._partition.read_end_offset()] * 5, cursor.read_end_offset
    log.append_commits([build_commit(2)])
    monkeypatch.setattr(kafka_reader, "_OPEN_TRANSACTION_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(
        cursor, "read_end_offset", lambda: stale_offsets.pop() if stale_offsets else real_end()
    )
    assert list(log.read_commits()) == build_commits(1, 2)


def test_writer_fenced_in_transaction_does_not_fence_successor(log, kafka, topic):
    brokers = clients.KafkaClientFactory(kafka.address.split(","))
    old_writer, new_writer = (writer.FencedWriter(brokers, topic) for _ in range(2))

    def generate_records_during_stale_write():
        yield b"new", b""
        new_writer._producer.flush()
        with pytest.raises(InvalidProducerEpochError):
            writer.send_records(old_writer._producer, topic, [(b"old", b"")], 30)
        wait_until(lambda: old_writer._producer._transaction_manager.has_fatal_error(), timeout=30)
        yield b"new", b""

    with closing(old_writer), closing(new_writer):
        old_writer.acquire_writer_epoch()
        old_writer._producer.begin_transaction()
        writer.send_records(old_writer._producer, topic, [(b"old", b"")], 30)
        new_writer.acquire_writer_epoch()
        new_writer.write_records(generate_records_during_stale_write())
    with closing(kafka_reader.PartitionReader(brokers, topic)) as partition:
        assert [
            record.key for record in partition.scan_records(0, partition.read_end_offset(strict=True))
        ] == [b"new"] * 2
