import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playhead.eventlog.factory import open_log
from playhead.events import codec
from playhead.events.cluster import InboxRead, RecordRefused
from playhead.events.pods import PodSubmitted
from playhead.inputs.limits import MAX_OFFERED_NAMES
from playhead.scheduling.inbox import apply_inbox_records
from playhead.scheduling.ingest.producer_sequences import MAX_SEQ_RANGES
from tests.support.process import read_events
from tests.support.producers import build_node_added, build_pod_submitted, build_record, drain_inbox
from tests.support.scheduler_harness import SchedulerHarness


def send_records(harness, *records, start=None):
    first = harness.cluster.inbox_position if start is None else start
    harness.scheduler.begin_cycle(harness.now)
    apply_inbox_records(harness.scheduler, list(enumerate(records, first)))
    harness._store_commits(harness.scheduler.finish_cycle())
    harness.advance_time(0)
    return harness


def test_invalid_record_is_rejected_and_later_records_are_applied():
    harness = send_records(
        SchedulerHarness(),
        build_node_added(),
        b"\xff",
        build_record("PodFinished", pod="a"),
        build_pod_submitted("a"),
        build_pod_submitted("a"),
        build_pod_submitted("a", cpu=2),
        build_record("NodeRemoved", node="other"),
        build_record("ApplicationFailed", app="other"),
        build_pod_submitted("b"),
    )
    rejected = [(event.position, event.field) for event in harness.list_events(RecordRefused)]
    assert rejected == [(1, ""), (2, "pod"), (5, "pod"), (6, "node"), (7, "app")]
    assert harness.list_allocated_pods() == ["a", "b"]
    assert harness.list_events(InboxRead) == [InboxRead(9)]


def test_reread_records_append_nothing():
    harness = send_records(SchedulerHarness(), build_node_added(), b"bad")
    stored = len(harness.records)
    assert len(send_records(harness, build_node_added(), b"bad", start=0).records) == stored


def test_pods_with_same_name_in_two_namespaces_are_distinct():
    harness = send_records(
        SchedulerHarness(),
        build_node_added(),
        build_pod_submitted("a"),
        build_pod_submitted("a", namespace="x"),
    )
    assert sorted(harness.cluster.pods) == ["a", "x/a"]
    assert list(send_records(harness, build_record("PodFinished", pod="a", namespace="x")).cluster.pods) == [
        "a"
    ]


def test_producer_node_rules_and_node_changes_are_applied():
    tolerant = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
    harness = send_records(
        SchedulerHarness(),
        build_node_added("plain", labels={"zone": "a"}, cordoned=True),
        build_node_added("gpu", labels={"zone": "b"}, taints=[{"key": "gpu"}]),
        build_pod_submitted("intolerant"),
        build_pod_submitted("in-a", node_selector={"zone": "a"}, **tolerant),
        build_pod_submitted("in-b", affinity=[[{"key": "zone", "values": ["b"]}]], **tolerant),
        build_pod_submitted("there", node="plain"),
    )
    nodes = {name: harness.get_pod_node(name) for name in harness.cluster.pods}
    assert nodes == {"intolerant": None, "in-a": None, "in-b": "gpu", "there": "plain"}
    send_records(harness, build_record("NodeChanged", node="plain", cordoned=False))
    assert harness.get_pod_node("in-a") == harness.get_pod_node("intolerant") == "plain"


@given(st.lists(st.integers(0, 12), max_size=30), st.integers(0, 30))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_seq_is_applied_once_in_any_order(seqs, split_index):
    records = [build_pod_submitted(f"p{index}", producer="p", seq=seq) for index, seq in enumerate(seqs)]
    harness = send_records(SchedulerHarness(), *records[:split_index])
    harness.restart_scheduler()
    send_records(harness, *records[split_index:])
    assert list(harness.cluster.pods) == [f"p{seqs.index(seq)}" for seq in dict.fromkeys(seqs)]


def test_late_event_is_applied_after_seq_ranges_overflow():
    seqs = [*range(0, MAX_SEQ_RANGES * 4, 2), 1, 3]
    harness = send_records(
        SchedulerHarness(), *(build_pod_submitted(f"p{seq}", app="a", producer="p", seq=seq) for seq in seqs)
    )
    assert len(harness.cluster.pods) == len(seqs)
    assert len(harness.cluster.producers["p"]) == MAX_SEQ_RANGES


def test_many_producers_make_no_oversized_record():
    harness = send_records(
        SchedulerHarness(), *(build_node_added(producer=f"{n:0250}", seq=1) for n in range(5000))
    )
    assert len(harness.cluster.producers) == 5000
    assert max(map(len, harness.records)) < codec.MAX_RECORD_BYTES + 1000


def test_node_is_refused_when_nodes_offer_too_many_kinds_of_resource():
    harness = send_records(
        SchedulerHarness(),
        *(build_record("NodeAdded", node=f"n{n}", capacity={f"r{n}": 1}) for n in range(520)),
    )
    assert len(harness.cluster.resource_registry.node_counts) == MAX_OFFERED_NAMES
    assert {event.field for event in harness.list_events(RecordRefused)} == {"capacity"}


@pytest.mark.parametrize("batch", [1, 3])
def test_crash_between_commits_repeats_and_loses_nothing(tmp_path, batch):
    # Without a seq, only the inbox position keeps a finished pod from coming back.
    work = [
        build_node_added(),
        build_pod_submitted("a"),
        build_record("PodFinished", pod="a"),
        b"bad",
        build_pod_submitted("b"),
    ]
    work += [build_pod_submitted("c", producer="p", seq=1), build_record("PodFinished", pod="c")]
    work += [build_pod_submitted("c", producer="p", seq=1)]
    for commits in range(len(work) + 1):
        location = tmp_path / f"{commits}.db"
        with open_log(str(location), create=True) as log:
            log.inbox.send_records(work)
        drain_inbox(location, batch, commits)
        drain_inbox(location, batch)
        assert [event.pod for event in read_events(location, PodSubmitted)] == ["a", "b", "c"]
        assert len(read_events(location, RecordRefused)) == 1


NAMES = st.sampled_from(["a", "b", "a@x", "\x00é"])
AMOUNTS = st.dictionaries(
    st.sampled_from(["cpu", "memory", "pods", "gpu"]),
    st.sampled_from([0, 1, 3, "1n", "4E", 1e300]),
    max_size=2,
)
SUBMISSION_FIELDS = {
    "queue": st.sampled_from(["", "root", "root.a", "root.a.b", "A", "..", "root.@recovery@", "é"]),
    "namespace": st.sampled_from(["default", "x", "a", "a.b", " "]),
}


def build_record_strategy(kind, required, **optional):
    return st.fixed_dictionaries(required, optional=optional).map(lambda fields: build_record(kind, **fields))


RECORDS = st.one_of(
    st.binary(max_size=8),
    build_record_strategy("NodeAdded", {"node": NAMES, "capacity": AMOUNTS}),
    build_record_strategy("NodeChanged", {"node": NAMES}, capacity=AMOUNTS, cordoned=st.booleans()),
    build_record_strategy("NodeRemoved", {"node": NAMES}),
    build_record_strategy(
        "PodSubmitted", {"pod": NAMES, "app": NAMES}, requests=AMOUNTS, **SUBMISSION_FIELDS
    ),
    build_record_strategy(
        "PodSubmitted", {"pod": NAMES}, app=NAMES, requests=AMOUNTS, node=NAMES, **SUBMISSION_FIELDS
    ),
    build_record_strategy("PodFinished", {"pod": NAMES}),
    build_record_strategy("ApplicationSubmitted", {"app": NAMES}, **SUBMISSION_FIELDS),
    build_record_strategy("ApplicationWithdrawn", {"app": NAMES}),
    build_record_strategy("ApplicationFailed", {"app": NAMES}),
)


@pytest.mark.slow
@given(st.lists(st.lists(RECORDS, min_size=1, max_size=10), min_size=2, max_size=6))
@settings(derandomize=True, deadline=None, max_examples=200)
def test_random_records_neither_crash_leader_nor_corrupt_log(batches):
    harness = SchedulerHarness()
    for batch in batches:
        send_records(harness, *batch).advance_time(20)
    assert harness.cluster.inbox_position == sum(map(len, batches))


def test_rejection_records_producer_and_seq_once():
    bad = (
        build_record("PodFinished", pod="unknown", producer="p", seq=1),
        build_pod_submitted("a", cpu="two", producer="p", seq=2),
        build_record("Nonsense", producer="p", seq=3),
    )
    harness = send_records(
        SchedulerHarness(), *bad, *bad, build_pod_submitted("a", producer="p", seq="4"), b"{"
    )
    producer_sequences = [(event.producer, event.seq) for event in harness.list_events(RecordRefused)]
    assert producer_sequences == [("p", 1), ("p", 2), ("p", 3), (None, None), (None, None)]
    assert tuple(harness.cluster.producers["p"]) == ((1, 3),)
