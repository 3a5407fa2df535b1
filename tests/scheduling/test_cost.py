"""CPU cost, measured in calls, is proportional to the change. Memory is proportional to live state."""

import cProfile
import gc
from types import FunctionType, ModuleType

from playhead.aggregates.cluster import Cluster
from playhead.events.base import SECOND
from playhead.events.cluster import Budget, Settings
from playhead.events.shapes import HostPort, NodeRules, NodeTerm, PeerRules, PodTerm, Requirement
from playhead.events.storage import Attachment, Claim, StorageClass, Volume
from playhead.inputs.observations import BudgetObserved, ConfigObserved, SettingsObserved
from playhead.scheduling.cache.pod_counts import PodCountIndex, PodQuery
from playhead.scheduling.scheduler import Scheduler
from tests.scheduling.gangs.builders import build_gang, build_members
from tests.scheduling.plugins.volume_builders import build_pod_with_claims, observe_storage
from tests.scheduling.queue_files import parse_config
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import START, SchedulerHarness, make_node, make_pod

FAST_STORAGE_CLASS = observe_storage("fast", StorageClass("csi", waits_for_pod=True))
GUARANTEED_CONFIG = ConfigObserved(
    make_config(make_queue("root.a", guaranteed={"cpu": 9999}), make_queue("root.b"))
)


def count_calls(*batches, seconds_later=0):
    """Return the call count of the cycle that applies the last of `batches`, and the cluster state."""
    scheduler = Scheduler(Cluster.create_empty())
    scheduler.start_term(START, "test", "producers")
    for batch in batches[:-1]:
        scheduler.run_cycle(START, batch)
        while scheduler.get_next_deadline() == START:
            scheduler.run_cycle(START)
    with cProfile.Profile() as profile:
        scheduler.run_cycle(START + seconds_later * SECOND, batches[-1])
    return sum(entry.callcount for entry in profile.getstats()), scheduler.cluster


def build_bound_claim(name):
    return [
        observe_storage(name, Volume("fast", claim=f"d/{name}", driver="csi", handle=name)),
        observe_storage(f"d/{name}", Claim(storage_class="fast", volume=name, bound=True)),
    ]


def test_new_claim_cost_is_independent_of_volume_count():
    def measure_cost(volume_count):
        setup = [make_node("n", cpu=999), FAST_STORAGE_CLASS]
        for name in map("v{}".format, range(volume_count)):
            setup += [
                *build_bound_claim(name),
                observe_storage(name, Attachment("n", name)),
                build_pod_with_claims(name, f"d/{name}"),
            ]
        count, cluster = count_calls(
            setup,
            [observe_storage("d/new", Claim(storage_class="fast")), build_pod_with_claims("new", "d/new")],
        )
        assert cluster.pods["new"].node == "n"
        return count

    assert measure_cost(400) < 1.5 * measure_cost(40)


def test_bound_claim_requeues_only_its_own_pod():
    def measure_cost(pending_count):
        setup = [
            make_node("n", cpu=999),
            *(build_pod_with_claims(f"p{i}", f"d/v{i}") for i in range(pending_count)),
        ]
        count, cluster = count_calls(setup, build_bound_claim("v7"))
        assert [p.id for p in cluster.pods.values() if p.node] == ["p7"]
        return count

    # Checking a wait condition takes under 10 calls, and a scheduling attempt about 100.
    assert measure_cost(400) - measure_cost(40) < 360 * 10


def test_pod_with_missing_claim_triggers_no_victim_search():
    def measure_cost(node_count):
        setup = [GUARANTEED_CONFIG, *(make_node(f"n{i}", cpu=1) for i in range(node_count))]
        setup += [make_pod(f"b{i}", queue="root.b", cpu=1) for i in range(node_count)]
        return count_calls(
            setup, [build_pod_with_claims("preemptor", "d/missing", queue="root.a")], [], seconds_later=31
        )[0]

    assert measure_cost(400) < 1.5 * measure_cost(40)


def test_victim_search_cost_is_independent_of_other_namespaces_budgets():
    def measure_cost(budget_count):
        setup = [
            GUARANTEED_CONFIG,
            make_node("n", cpu=40),
            *(make_pod(f"b{i}", queue="root.b", cpu=1) for i in range(40)),
        ]
        setup += [BudgetObserved(f"n{i}/b", Budget(f"n{i}", (), 0)) for i in range(budget_count)]
        preemptors = [make_pod(f"a{i}", queue="root.a", cpu=1) for i in range(20)]
        count, cluster = count_calls(setup, preemptors, [], seconds_later=31)
        assert len(cluster.terminating_pods) == 20
        return count

    assert measure_cost(400) < 1.5 * measure_cost(4)


def test_preemption_cost_under_parent_max_is_linear_in_preemptors():
    def measure_cost(preemptor_count):
        parent = make_queue("root.p", max={"cpu": 4 * preemptor_count}, leaf=False)
        queues = make_config(
            parent, make_queue("root.p.a", guaranteed={"cpu": 2 * preemptor_count}), make_queue("root.p.b")
        )
        setup = [ConfigObserved(queues), make_node("n", cpu=9999, pods=9999)]
        setup += [make_pod(f"b{i}", queue="root.p.b", cpu=1) for i in range(4 * preemptor_count)]
        preemptors = [make_pod(f"a{i}", queue="root.p.a", cpu=2) for i in range(preemptor_count)]
        count, cluster = count_calls(setup, preemptors, [], seconds_later=31)
        assert [p.id for p in cluster.terminating_pods] == [
            f"b{i}" for i in reversed(range(2 * preemptor_count, 4 * preemptor_count))
        ]
        return count

    assert measure_cost(100) < 5 * measure_cost(25)


def test_gang_eviction_cost_is_linear_in_gang_size():
    def measure_cost(size):
        parent = make_queue("root.p", max={"cpu": size}, leaf=False)
        queues = make_config(parent, make_queue("root.p.a", guaranteed={"cpu": 1}), make_queue("root.p.b"))
        setup = [ConfigObserved(queues), *(make_node(f"n{i}", cpu=16) for i in range(size // 8))]
        setup += build_members("g", build_gang(size), queue_path="root.p.b")
        count, cluster = count_calls(
            setup, [make_pod("preemptor", queue="root.p.a", cpu=1)], [], seconds_later=31
        )
        assert len(cluster.terminating_pods) == size
        return count

    assert measure_cost(640) < 2.5 * measure_cost(320)


def count_references(root):
    """Return the number of references among the objects that are reachable from `root`."""
    visited, stack, count = {id(root)}, [root], 0
    while stack:
        for referent in gc.get_referents(stack.pop()):
            count += 1
            if id(referent) not in visited and not isinstance(referent, type | ModuleType | FunctionType):
                visited.add(id(referent))
                stack.append(referent)
    return count


def measure_growth(harness, run_iteration, iteration_count=40):
    """Return the references that the scheduler retains per iteration, after as many for warm-up."""
    harness.apply_observations(SettingsObserved(Settings(retention=1)))
    counts = []
    for start in (0, iteration_count):
        for iteration in range(start, start + iteration_count):
            run_iteration(iteration)
        harness.advance_time(60)
        counts.append(count_references(harness.scheduler))
    return (counts[1] - counts[0]) / iteration_count


def test_memory_is_bounded_under_churn_of_pods_with_inter_pod_rules():
    harness = SchedulerHarness(make_node("n", cpu=1))

    def run_pod(iteration):
        harness.apply_observations(
            make_pod(f"p{iteration}", cpu=1, shape={"peers": PeerRules(ports=(HostPort(80),))})
        )
        harness.finish_pods(f"p{iteration}")
        harness.advance_time(60)

    assert measure_growth(harness, run_pod) < 0.5
    assert len(harness.list_allocated_pods()) == 80


def test_memory_is_bounded_while_pods_wait_for_affinity():
    term = PodTerm("host", (Requirement("db", "Exists"),), ("default",))
    affinity_shape = {"peers": PeerRules(affinity=(term,))}
    member = {"app": "g", "gang": build_gang(2, timeout=900.0), "task_group": "w", "cpu": 1}
    harness = SchedulerHarness(
        make_node("n", cpu=9),
        make_pod("p", shape=affinity_shape),
        make_pod("g0", **member),
        make_pod("g1", shape=affinity_shape, **member),
    )

    def relabel_node(iteration):
        harness.apply_observations(make_node("n", {"revision": str(iteration)}, cpu=9))

    assert measure_growth(harness, relabel_node) < 0.5
    assert (harness.list_allocated_pods(), len(harness.cluster.apps["g"].placeholders)) == ([], 1)


def test_bound_pod_cost_is_independent_of_application_count():
    def measure_cost(pod_count):
        setup = [ConfigObserved(parse_config("{name: q, maxapplications: 9999}")), make_node("n", cpu=999)]
        pods = [make_pod(f"p{n}", queue="q", cpu=1, node="n") for n in range(pod_count)]
        call_count, cluster = count_calls(setup, pods)
        assert [app.queue_path for app in cluster.apps.values()] == ["root.q"] * pod_count
        return call_count / pod_count

    assert measure_cost(200) < 1.2 * measure_cost(20)


def test_gt_and_lt_cost_is_not_the_product_of_requirements_and_nodes():
    def measure_cost(node_count):
        nodes = [make_node(f"n{n}", {"rank": str(n)}, cpu=1) for n in range(node_count)]
        nodes += [make_node("text", {"rank": "x"}, cpu=1), make_node("unlabelled", cpu=1)]
        bounds = [Requirement("rank", "Gt", (str(6 - n),)) for n in range(100)]
        bounds += [Requirement("rank", "Lt", (str(8 + n),)) for n in range(100)]
        shape = {"nodes": NodeRules(affinity=(NodeTerm(tuple(bounds)),))}
        call_count, cluster = count_calls(nodes, [make_pod(name, cpu=1, shape=shape) for name in "ab"])
        assert [pod.node for pod in cluster.pods.values()] == ["n7", None]
        return call_count

    assert measure_cost(200) < 2 * measure_cost(10)


def test_inter_pod_selector_cost_is_not_the_product_of_requirements_and_pods():
    def measure_cost(requirement_count):
        setup = [make_node(name, {"host": name}, cpu=999) for name in ("used", "free")]
        setup += [make_pod(f"p{n}", "a", cpu=1, node="used", labels={"k": str(n)}) for n in range(200)]
        selector = tuple(Requirement("k", "NotIn", (f"x{n}",)) for n in range(requirement_count))
        shape = {"peers": PeerRules(anti_affinity=(PodTerm("host", selector, ("default",)),))}
        call_count, cluster = count_calls(setup, [make_pod("new", cpu=1, shape=shape)])
        assert cluster.pods["new"].node == "free"
        return call_count

    assert measure_cost(100) < 2 * measure_cost(1)


def test_pod_term_values_are_not_hashed_once_per_value():
    class CountingString(str):
        hash_count = 0

        def __hash__(self):
            CountingString.hash_count += 1
            return super().__hash__()

    values = tuple(CountingString(n) for n in range(300))
    index = PodCountIndex(Cluster.create_empty(), None)
    index.count_matching_pods(PodQuery((PodTerm("host", (Requirement("k", "In", values),)),)))
    assert 0 < CountingString.hash_count < 10 * len(values)
