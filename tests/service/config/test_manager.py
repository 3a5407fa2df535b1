"""The observations that the scheduler receives for each load of the queue configuration."""

import asyncio
from functools import partial

import pytest

from playhead.events.queues import BUILT_IN_CONFIG
from playhead.inputs.queue_config.loader import CONFIG_MAPS, ConfigMapData
from playhead.kube.informers.config_maps import load_config
from playhead.service.config.manager import ConfigManager
from tests.support.jobs import build_queue_file
from tests.support.scheduler_harness import SchedulerHarness

SMALL, LARGE = ({"queues.yaml": build_queue_file(ml={"vcore": vcore})} for vcore in "19")
POLICY_GROUP = {"service.policyGroup": "custom"}
BOTH_KEYS = LARGE | {"custom.yaml": SMALL["queues.yaml"]}


def apply_config_maps(harness, config_manager, contents):
    """`contents` is the data of each of CONFIG_MAPS, or None for one that does not exist."""
    pairs = list(zip(CONFIG_MAPS, contents, strict=True))
    maps = {name: ConfigMapData(data) for name, data in pairs if data is not None}
    missing = frozenset(f"queues/{name}" for name, data in pairs if data is None)
    asyncio.run(config_manager.load_config(partial(load_config, "queues", maps), b"", "the test", missing))
    config_manager.begin_term(harness.cluster)
    harness.apply_observations(*config_manager.pop_observations(harness.cluster))
    return harness.cluster.config


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ((None, SMALL), (None, None), "queues/yunikorn-configs was deleted"),
        ((LARGE, SMALL), (LARGE, None), "queues/yunikorn-configs was deleted"),
        ((SMALL, {}), (None, {}), "queues/yunikorn-defaults was deleted"),
        ((POLICY_GROUP, BOTH_KEYS), (None, BOTH_KEYS), "queues/yunikorn-defaults was deleted"),
        ((SMALL, SMALL), (None, None), "no queues"),
        ((None, SMALL), (None, {}), "no queues"),
    ],
)
def test_deletion_keeps_the_last_configuration_until_it_is_undone(before, after, cause, restart):
    harness, config_manager = SchedulerHarness(), ConfigManager()
    expected = apply_config_maps(harness, config_manager, before)
    config_manager = ConfigManager() if restart else config_manager
    assert apply_config_maps(harness, config_manager, after) == expected
    assert cause in harness.cluster.rejected_config.cause
    assert apply_config_maps(harness, config_manager, before) == expected
    assert harness.cluster.rejected_config is None


@pytest.mark.parametrize(
    ("before", "after"),
    [((SMALL, SMALL), (None, LARGE)), ((SMALL, {}), (LARGE, None)), ((LARGE, SMALL), (LARGE, {}))],
)
def test_edit_applies_when_no_required_config_map_is_missing(before, after):
    harness, config_manager = SchedulerHarness(), ConfigManager()
    apply_config_maps(harness, config_manager, before)
    expected = apply_config_maps(SchedulerHarness(), ConfigManager(), (None, LARGE))
    assert apply_config_maps(harness, config_manager, after).checksum == expected.checksum
    assert harness.cluster.rejected_config is None


def test_built_in_configuration_applies_when_no_queues_were_ever_defined():
    harness = SchedulerHarness()
    assert apply_config_maps(harness, ConfigManager(), (None, None)) == BUILT_IN_CONFIG
    assert harness.cluster.rejected_config is None
