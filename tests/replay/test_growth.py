"""The call count of each log reader is linear in the log's length, also for one large gang."""

import cProfile

import pytest

from playhead.aggregates.cluster import Cluster
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state
from playhead.inputs.producer.decoder import read_record
from playhead.projections.pod_status import PodStatusProjection
from playhead.projections.timeline import Timeline
from playhead.projections.usage import compute_usage
from playhead.replay.diff import compute_diff
from playhead.replay.log_position import NOW, LogPosition, resolve_timestamp
from playhead.replay.simulation.recorder import record_simulation
from playhead.replay.simulation.simulator import TimedInput
from playhead.replay.whatif.trace_reader import read_trace
from playhead.replay.why.explain import explain_object
from tests.support.producers import build_node_added, build_pod_submitted


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """A gang gets all its placeholders, and then one member is submitted each second."""

    def record_gang_log(member_count):
        gang = {"task_groups": [{"name": "w", "members": member_count, "requests": {"cpu": 1}}]}
        steps = [TimedInput(0, read_record(build_node_added(cpu=member_count)))]
        for n in range(member_count):
            steps.append(
                TimedInput(
                    n, read_record(build_pod_submitted(f"p{n}", app="a", gang=gang, task_group="w")), 999
                )
            )
        record_simulation(location := str(tmp_path_factory.mktemp("growth") / "log.db"), steps)
        return location

    return record_gang_log(60), record_gang_log(240)


def replay_pod_statuses(log):
    projection = PodStatusProjection(cluster := Cluster.create_empty())
    for commit in log.read_commits():
        commit.mutate(cluster)
        for uid in projection.find_affected_pods([commit], cluster.now):
            projection.refresh_pod(uid, cluster.now)


READERS = {
    "usage": lambda log: compute_usage(log, "app", None, resolve_timestamp(log, NOW)),
    "diff": lambda log: compute_diff(log, LogPosition(event=0), NOW),
    "why": lambda log: explain_object(rebuild_state(log), log, "a"),
    "timeline": lambda log: Timeline(log).read_commits(),
    "whatif trace": read_trace,
    "pod status": replay_pod_statuses,
}


def count_calls(read, location):
    with open_log(location) as log:
        read(log)  # so that late imports and the history index do not count
        with cProfile.Profile() as profile:
            read(log)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("reader", READERS)
def test_reader_call_count_is_linear_in_log_length(logs, reader):
    small, large = (count_calls(READERS[reader], location) for location in logs)
    assert large < 4.6 * small
