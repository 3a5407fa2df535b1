import pytest

from playhead.scheduling.cache.pod_counts import PodCountIndex
from playhead.scheduling.plugins.node_filter import NodeFilter
from tests.differential.runner import Statistics, start_runner


@pytest.fixture(scope="module")
def kube_runner(control_plane):
    control_plane.delete_test_objects()
    with start_runner(control_plane) as runner:
        yield runner


def test_feasible_nodes_match_kube_scheduler(kube_runner):
    statistics = Statistics()
    for seed in range(4):
        kube_runner.run_seed(seed, statistics)
    print(statistics)
    assert statistics.mismatches == []
    shares = {
        name: count / statistics.feasibility_counts.total()
        for name, count in statistics.feasibility_counts.items()
    }
    assert shares["some"] > 0.4 and shares["none"] > 0.1 and shares["all"] > 0.02, shares
    assert [rule for rule, cases in statistics.rule_counts.items() if not cases] == []
    assert 0 < statistics.requeued_count < statistics.pending_count


@pytest.mark.parametrize(
    ("owner", "method", "mutation"),
    [
        (PodCountIndex, "find_existing_anti_affinity", lambda self, member: []),
        (NodeFilter, "select_node", lambda self, member, node_set: node_set.select_node(member.shape)),
    ],
    ids=["anti-affinity is not symmetric", "the allocator ignores the filters"],
)
def test_mutation_is_detected(kube_runner, monkeypatch, owner, method, mutation):
    monkeypatch.setattr(owner, method, mutation)
    statistics = Statistics()
    kube_runner.run_seed(0, statistics, rounds=1, retry_delays=(1,))
    assert statistics.mismatches
