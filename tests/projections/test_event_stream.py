"""`playhead events` filters on events whose pod has no PodSubmitted in the log."""

import pytest

from playhead.eventlog.factory import open_log
from playhead.events.base import SECOND
from playhead.events.cluster import LogOpened, ObservationRefused
from playhead.events.commit import FORMAT, STREAM, Commit
from playhead.events.pods import NominationEnded, PodBound, PodNominated, PodSubmitted, ShapeDefined
from playhead.events.shapes import Shape
from tests.support.producers import run_cli, run_cli_json


def append_events(location, *events):
    with open_log(location, create=True) as log:
        log.acquire_writer_epoch()
        version = log.read_last_version()
        first = log.read_record(version).last + 1 if version else 1
        log.append_commits([Commit(FORMAT, STREAM, version + 1, 1, SECOND, first, False, list(events))])


def list_event_types(location, *options):
    return [event["type"] for event in run_cli_json("events", "--log", location, *options)]


@pytest.fixture
def location(tmp_path):
    location = str(tmp_path / "log.db")
    append_events(location, LogOpened("kubernetes", "cluster-uid", FORMAT), ShapeDefined(1, Shape()))
    return location


@pytest.mark.parametrize("is_pruned", [False, True])
def test_pod_and_node_filters_match_nominations(location, is_pruned):
    append_events(location, PodNominated("uid", "n1", 1, "web", "team"), PodNominated("other", "n2", 1))
    if is_pruned:
        run_cli("prune", "--log", location, "--keep", 0)
    append_events(location, NominationEnded("uid", "n1"), NominationEnded("other", "n2"))
    expected = ["NominationEnded"] if is_pruned else ["PodNominated", "NominationEnded"]
    for option in ("--pod=uid", "--pod=web", "--pod=team/web", "--node=n1"):
        assert list_event_types(location, option) == expected, option


def test_filters_match_rejected_observation_by_object_name(location):
    append_events(location, PodSubmitted("uid", 1, name="web"), PodBound("uid", "n1"))
    append_events(location, *(ObservationRefused(name, "too large") for name in ("uid", "n2", "new-uid")))
    for option in ("--pod=web", "--node=n1", "--node=n2", "--pod=new-uid"):
        assert list_event_types(location, option).count("ObservationRefused") == 1, option
    assert list_event_types(location, "--pod=other") == []
