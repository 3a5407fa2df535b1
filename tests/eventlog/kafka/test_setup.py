"""Topic creation, and the writer's requirements on kafka-python and the broker."""

from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer, errors
from kafka.net.compat import KafkaNetClient
from kafka.producer.transaction_manager import TransactionManager

from playhead.common.errors import PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.kafka import clients
from playhead.eventlog.kafka.topics import ensure_topics

UNCLEAN_ELECTION = "unclean.leader.election.enable"


class Kafka3Admin:
    """Lists only the brokers that are up, as Kafka 3 does, but assigns replicas to all registered ones."""

    def __init__(self, registered_count, live_count, default_replica_count=1, defaults=None):
        self.registered_count, self.live_count = registered_count, live_count
        self.default_replica_count = default_replica_count
        self.defaults = {"min.insync.replicas": "1", UNCLEAN_ELECTION: "false"} | (defaults or {})
        self.topics = {}

    def describe_cluster(self):
        return {"brokers": [{}] * self.live_count}

    def describe_topics(self, names):
        if not (options := self.topics.get(names[0])):
            return [{"error_code": errors.UnknownTopicOrPartitionError.errno}]
        return [{"error_code": 0, "partitions": [{"replica_nodes": range(options["replication_factor"])}]}]

    def describe_configs(self, resources, config_filter):
        name = resources[0].name
        return {"topic": {name: {key: {"value": v} for key, v in self.topics[name]["configs"].items()}}}

    def create_topics(self, topics, validate_only=False, raise_errors=True):
        ((name, options),) = topics.items()
        count = (
            self.default_replica_count if options["replication_factor"] < 0 else options["replication_factor"]
        )
        if count > self.registered_count:
            assert validate_only
            return {
                "topics": [{"error_code": errors.InvalidReplicationFactorError.errno, "error_message": ""}]
            }
        if not validate_only:
            self.topics[name] = options
        configs = {key: {"value": value} for key, value in (self.defaults | options["configs"]).items()}
        return {"topics": [{"error_code": 0, "replication_factor": count, "configs": configs}]}

    def wait_for_topics(self, names):
        pass

    def close(self):
        pass


def ensure_log_topic(admin):
    brokers = clients.KafkaClientFactory(["127.0.0.1:1"])
    brokers.create_admin = lambda: admin
    ensure_topics(brokers, ["log"], create=True)
    return admin.topics["log"]


@pytest.mark.parametrize(
    ("admin", "expected"),
    [
        (Kafka3Admin(3, 2, 3, {"min.insync.replicas": "2"}), (3, "2")),
        (Kafka3Admin(3, 2), (3, "2")),
        (Kafka3Admin(3, 1), (3, "2")),
        (Kafka3Admin(5, 5, 5, {"min.insync.replicas": "3"}), (5, "3")),
        (Kafka3Admin(5, 5), (3, "2")),
        (Kafka3Admin(2, 2, 2, {"min.insync.replicas": "2"}), (2, "2")),
        (Kafka3Admin(1, 1, 1, {"min.insync.replicas": "2"}), (1, "1")),
    ],
)
def test_replication_follows_registered_brokers_and_broker_defaults(admin, expected):
    options = ensure_log_topic(admin)
    assert (options["replication_factor"], options["configs"]["min.insync.replicas"]) == expected


def test_topic_is_not_created_below_default_replication_factor():
    with pytest.raises(PlayheadError, match=r"too few brokers for default\.replication\.factor"):
        ensure_log_topic(Kafka3Admin(2, 2, 3))


def test_under_replicated_topic_gets_warning(caplog):
    admin = Kafka3Admin(2, 2)
    for _ in range(2):
        ensure_log_topic(admin)
    assert not caplog.text
    admin.registered_count = admin.live_count = 3
    ensure_log_topic(admin)
    assert "the topic log has replication factor 2" in caplog.text


@pytest.mark.parametrize(("default", "expected"), [("false", None), ("true", "false")])
def test_unclean_election_is_sent_only_if_default_differs(default, expected):
    options = ensure_log_topic(Kafka3Admin(1, 1, defaults={UNCLEAN_ELECTION: default}))
    assert options["configs"].get(UNCLEAN_ELECTION) == expected


def test_real_broker_reports_defaults_in_dry_run(kafka):
    options = {"num_partitions": 1, "replication_factor": -1}
    with closing(KafkaAdminClient(bootstrap_servers=kafka.address)) as admin:
        (result,) = admin.create_topics({"dry-run": options}, validate_only=True)["topics"]
    assert result["replication_factor"] >= 1
    assert result["configs"][UNCLEAN_ELECTION]["value"] == "false"


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (TransactionManager, "_supports_epoch_bump"),
        (KafkaNetClient, "await_ready"),
        (KafkaNetClient, "connection_delay"),
    ],
)
def test_missing_library_internal_fails_at_open(kafka_log, monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(PlayheadError, match=f"kafka-python .* has no .*{name}"):
        open_log(kafka_log, create=True)


def test_unauthorized_transactional_id_is_named(kafka_log, open_test_log, monkeypatch):
    def deny_request(_):
        raise errors.TransactionalIdAuthorizationFailedError

    monkeypatch.setattr(KafkaProducer, "init_transactions", deny_request)
    with pytest.raises(PlayheadError, match=f"transactional id playhead.{kafka_log.rpartition('/')[2]}"):
        open_test_log(kafka_log, writer=True)
