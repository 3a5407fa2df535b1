"""YuniKorn unescapes a queue, user or group name twice, and its clients escape it twice."""

from urllib.parse import quote, quote_plus

import pytest

from playhead.inputs.queue_config.loader import read_queue_file
from tests.support.producers import store_log
from tests.support.queries import QueryServer
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod

QUEUE, USER, GROUP = "root.a:b#c/d@e", "sue+ci@example.com", "system:dev"
QUEUES = f"""
partitions:
- name: default
  queues:
  - name: root
    submitacl: '*'
    queues:
    - name: 'a:b#c/d@e'
      limits: [{{groups: ['{GROUP}'], maxapplications: 7}}]
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    harness = SchedulerHarness(
        make_node("n1", cpu=4), config=read_queue_file(QUEUES.encode(), "queues.yaml").config
    )
    harness.apply_observations(make_pod("p", "etl", QUEUE, user=USER, groups=[GROUP], cpu=1))
    with QueryServer(store_log(harness, tmp_path_factory.mktemp("escaping"))) as served:
        yield served


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("queue/{}", QUEUE),
        ("queue/{}/applications", QUEUE),
        ("queue/{}/application/etl", QUEUE),
        ("usage/user/{}", USER),
        ("usage/group/{}", GROUP),
    ],
)
def test_name_escaped_twice_is_found(served, template, name):
    path = f"/ws/v1/partition/default/{template}"
    expected = served.get_json(path.format(quote(name, safe="")))
    assert expected and served.get_json(path.format(quote(quote_plus(name)))) == expected
