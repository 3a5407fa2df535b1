"""Builders for harnesses that are configured from a queue file."""

from playhead.inputs.queue_config.loader import read_queue_file
from tests.support.scheduler_harness import SchedulerHarness, make_node

YUNIKORN_PREFIX = "yunikorn.apache.org/"
CREATE_PROVIDED_RULE = "placementrules: [{name: provided, create: true}]"


def parse_config(queues="", partition_fields="", root_fields="submitacl: '*'"):
    text = (
        f"partitions: [{{queues: [{{name: root, queues: [{queues}], {root_fields}}}], {partition_fields}}}]"
    )
    return read_queue_file(text.encode(), "queues.yaml").config


def build_harness(*parts, cpu=100, **options):
    return SchedulerHarness(make_node("n", cpu=cpu, memory="1Ti"), config=parse_config(*parts, **options))


def get_queue_path(harness, app):
    ancestors = harness.cluster.apps[app].ancestors
    return "Rejected" if harness.get_app_state(app) == "Rejected" else ancestors[0].path
