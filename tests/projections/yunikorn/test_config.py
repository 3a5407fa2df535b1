"""/ws/v1/config gives the queue file as written, with YuniKorn's checksum."""

import asyncio
import gzip
from hashlib import sha256

import pytest
import yaml

from playhead.aggregates.checkpoint import capture_checkpoint
from playhead.aggregates.cluster import restore_cluster
from playhead.eventlog.log import MAX_STORED_BYTES
from playhead.inputs.queue_config.loader import ConfigMapData, read_config_maps, read_queue_file
from playhead.service.config.manager import ConfigManager
from tests.support.handlers import get_yunikorn_json, get_yunikorn_response
from tests.support.scheduler_harness import SchedulerHarness

QUEUES = """\
# owned by the platform team
partitions:
- name: default
  preemption: {enabled: false}
  limits: [{limit: all, users: [sue], maxapplications: 9}]
  queues:
  - name: root
    submitacl: '*'
    properties: {application.sort.policy: fair}
    queues:
    - name: Batch
      resources: {max: {vcore: 2000m, memory: 1024Mi}}
"""
LIMITS = [{"Limit": "all", "Users": ["sue"], "MaxApplications": 9}]
ROOT = {
    "Name": "root",
    "Parent": True,
    "SubmitACL": "*",
    "Properties": {"application.sort.policy": "fair"},
    "Limits": LIMITS,
    "Queues": [{"Name": "Batch", "Resources": {"Max": {"vcore": "2000m", "memory": "1024Mi"}}}],
}
PARTITIONS = [{"Name": "default", "Preemption": {"Enabled": False}, "Limits": LIMITS, "Queues": [ROOT]}]


def compute_sha256(text):
    return sha256(text.encode()).hexdigest().upper()


def record_config(harness, loaded):
    configuration = ConfigManager()
    asyncio.run(configuration.load_config(lambda: loaded, b"", "the test"))
    harness.apply_observations(*configuration.pop_observations(harness.cluster))
    return restore_cluster(
        capture_checkpoint(harness.replica), harness.replica.version, harness.replica.epoch
    )


def read_text(text):
    return read_queue_file(text.encode(), "queues.yaml")


def test_config_is_file_as_written_with_checksum_of_its_text():
    packed = ConfigMapData({}, {"queues.yaml.gz": gzip.compress(QUEUES.encode())})
    config_map = "kind: ConfigMap\ndata:\n  queues.yaml: |\n    " + QUEUES.replace("\n", "\n    ")
    for loaded in (read_text(QUEUES), read_text(config_map), read_config_maps({"yunikorn-configs": packed})):
        cluster = record_config(SchedulerHarness(), loaded)
        expected = {"Partitions": PARTITIONS, "Checksum": compute_sha256(QUEUES)}
        assert get_yunikorn_json(cluster, "/config") == expected
    as_yaml = get_yunikorn_response(cluster, "/config").text
    assert yaml.safe_load(as_yaml)["checksum"] == compute_sha256(QUEUES)
    assert read_text(as_yaml).config == loaded.config


def test_comment_edit_changes_checksum():
    harness, edited = SchedulerHarness(), QUEUES + "# edited\n"
    record_config(harness, read_text(QUEUES))
    cluster = record_config(harness, read_text(edited))
    assert get_yunikorn_json(cluster, "/config")["Checksum"] == compute_sha256(edited)


@pytest.mark.parametrize("value", ["A" * 64, "short"])
def test_checksum_entry_is_excluded_from_checksum(value):
    cluster = record_config(SchedulerHarness(), read_text(f"{QUEUES}checksum: {value}\n"))
    assert get_yunikorn_json(cluster, "/config")["Checksum"] == compute_sha256(QUEUES + "\n")


def test_missing_root_and_partition_name_are_filled_in():
    cluster = record_config(
        SchedulerHarness(), read_text("partitions: [{queues: [{name: a, submitacl: sue}]}]")
    )
    root = {"Name": "root", "Parent": True, "Queues": [{"Name": "a", "SubmitACL": "sue"}]}
    assert get_yunikorn_json(cluster, "/config")["Partitions"] == [{"Name": "default", "Queues": [root]}]


def test_log_without_text_gives_resolved_configuration():
    config = read_text(QUEUES).config
    as_yaml = get_yunikorn_response(SchedulerHarness(config=config).cluster, "/config").text
    assert read_text(as_yaml).config == config and yaml.safe_load(as_yaml)["checksum"] == config.checksum


def test_text_too_large_to_record_keeps_checksum_and_warns():
    text = QUEUES + "# " + '"' * 4_100_000 + "\n"  # JSON doubles each quote
    harness, loaded = SchedulerHarness(), read_text(text)
    response = get_yunikorn_json(record_config(harness, loaded), "/config")
    assert response["Checksum"] == compute_sha256(text)
    assert response["Partitions"][0]["Queues"][0]["Queues"][0]["Name"] == "batch"
    assert max(map(len, harness.records)) < MAX_STORED_BYTES
    assert any("is not recorded" in warning for warning in loaded.warnings)
