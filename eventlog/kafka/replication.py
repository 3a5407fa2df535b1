"""Chooses the replication settings of a new topic."""

import logging
from typing import Any

from kafka import errors

logger = logging.getLogger(__name__)

PREFERRED_REPLICA_COUNT = 3
_BROKER_DEFAULT = -1
_UNCLEAN_ELECTION = "unclean.leader.election.enable"


def build_topic_options(admin: Any, topic: str, settings: dict[str, str]) -> dict[str, Any]:
    """Return options for one partition with three replicas if possible, and at least the broker default.

    Kafka 3 lists only the brokers that are up, so dry runs find how many replicas it can assign.
    """

    def validate_options(replica_count: int) -> Any:
        options = {"num_partitions": 1, "replication_factor": replica_count, "configs": configs}
        return admin.create_topics({topic: options}, validate_only=True, raise_errors=False)["topics"][0]

    configs = {name: value for name, value in settings.items() if name != _UNCLEAN_ELECTION}
    result = validate_options(_BROKER_DEFAULT)
    if errors.for_code(result["error_code"]) is errors.InvalidReplicationFactorError:
        raise errors.InvalidReplicationFactorError(
            f"too few brokers for default.replication.factor: {result['error_message']}"
        )
    # A create policy may refuse the dry run, which leaves the defaults unknown.
    defaults = {name: config["value"] for name, config in (result.get("configs") or {}).items()}
    min_replica_count = max(_count_brokers(admin), result.get("replication_factor", 1))
    larger_counts = range(PREFERRED_REPLICA_COUNT, min_replica_count, -1)
    replica_count = next(
        (n for n in larger_counts if not validate_options(n)["error_code"]), min_replica_count
    )
    min_in_sync = max(2 if replica_count >= 3 else 1, int(defaults.get("min.insync.replicas", 1)))
    configs["min.insync.replicas"] = str(min(min_in_sync, replica_count))
    # A strict create policy refuses this setting even with its default value.
    if _UNCLEAN_ELECTION in settings and defaults.get(_UNCLEAN_ELECTION) == "true":
        configs[_UNCLEAN_ELECTION] = settings[_UNCLEAN_ELECTION]
    return {"num_partitions": 1, "replication_factor": replica_count, "configs": configs}


def warn_if_under_replicated(admin: Any, topic: str, replica_count: int) -> None:
    if replica_count < PREFERRED_REPLICA_COUNT and replica_count < (expected := _count_brokers(admin)):
        logger.warning(
            "the topic %s has replication factor %d, so one broker's failure can lose acknowledged records; "
            "raise it to %d with kafka-reassign-partitions.sh",
            topic,
            replica_count,
            expected,
        )


def _count_brokers(admin: Any) -> int:
    return min(len(admin.describe_cluster()["brokers"]), PREFERRED_REPLICA_COUNT)
