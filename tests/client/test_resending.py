"""A producer's name is used again: for the same events, for different ones, and to continue."""

import json

import msgspec
import pytest

from playhead.aggregates.checkpoint import capture_checkpoint
from playhead.client import BadInput, Client, NodeAdded, PodFinished, PodSubmitted
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state
from playhead.events import pods
from playhead.events.cluster import RecordRefused
from playhead.events.codec import encode_record
from playhead.inputs.producer.decoder import read_record
from playhead.scheduling.inbox import apply_inbox_records
from tests.support.process import read_events
from tests.support.producers import (
    build_node_added,
    build_pod_submitted,
    build_record,
    drain_inbox,
    run_cli,
    write_lines,
)
from tests.support.scheduler_harness import SchedulerHarness

NODE = NodeAdded("n1", {"cpu": 8})


@pytest.fixture
def location(tmp_path):
    return tmp_path / "log.db"


def send_records(harness, *records):
    harness.scheduler.begin_cycle(harness.now)
    apply_inbox_records(harness.scheduler, list(enumerate(records, harness.cluster.inbox_position)))
    harness._store_commits(harness.scheduler.finish_cycle())
    return harness


def send_as_new_process(location, *events, **options):
    with Client(location, producer="nightly", **options) as client:
        return client.send(*events)


def list_allocated_pods(location):
    drain_inbox(location)
    return [event.pod for event in read_events(location, pods.PodAllocated)]


def list_rejections(harness):
    return [(event.producer, event.seq, event.field) for event in harness.list_events(RecordRefused)]


@pytest.mark.parametrize("between", ["nothing", "leader", "prune"])
def test_different_event_under_used_seq_is_rejected_and_resend_is_ignored(location, between):
    send_as_new_process(location, NODE, PodSubmitted("a"), PodFinished("a"))
    if between != "nothing":
        drain_inbox(location)
    if between == "prune":
        run_cli("prune", "--log", location, "--keep", "0")
    send_as_new_process(location, NODE, PodSubmitted("b"), PodFinished("a"))
    drain_inbox(location)
    with Client(location) as client:
        (rejection,) = (entry.event for entry in client.refusals(producer="nightly", wait=0))
    assert (rejection.seq, rejection.field) == (2, "seq") and "resume=True" in rejection.cause
    run_cli("verify", "--log", location)


@pytest.mark.parametrize("between", ["nothing", "leader", "prune"])
def test_resumed_producer_continues_after_its_last_seq(location, between):
    assert send_as_new_process(location, NODE, PodSubmitted("a"), resume=True) == range(1, 3)
    if between != "nothing":
        drain_inbox(location)
    if between == "prune":
        run_cli("prune", "--log", location, "--keep", "0")
    with Client(location, first_seq=50) as other:
        other.send(NODE)
    assert send_as_new_process(location, PodSubmitted("b"), resume=True) == range(3, 4)
    assert send_as_new_process(location, PodSubmitted("c"), resume=True) == range(4, 5)
    assert list_allocated_pods(location)[-2:] == ["b", "c"]
    assert read_events(location, RecordRefused) == []


def test_resume_requires_producer_name(location):
    with pytest.raises(BadInput, match="requires a producer"):
        Client(location, resume=True)
    assert "--producer" in run_cli("emit", "-", "--log", location, "--resume", stdin="", status=2).stderr


@pytest.mark.parametrize("mode", [[], ["--stream"]])
def test_emit_resume_sends_repeated_lines_as_new_events(location, mode):
    lines = b"\n".join([build_node_added(), build_pod_submitted("a"), build_record("PodFinished", pod="a")])
    command = ["emit", "-", "--log", location, "--producer", "nightly", *mode]
    for options, expected_count in [([], 1), ([], 1), (["--resume"], 2), (["--resume"], 3)]:
        run_cli(*command, *options, stdin=lines)
        drain_inbox(location)
        assert len(read_events(location, pods.PodSubmitted)) == expected_count
    assert read_events(location, RecordRefused) == []


def test_resend_with_different_json_formatting_is_ignored():
    first = {"type": "PodSubmitted", "pod": "a", "labels": {"x": "1", "y": "2"}, "producer": "p", "seq": 1}
    second = dict(reversed(first.items())) | {"labels": {"y": "2", "x": "1"}, "namespace": "default"}
    harness = send_records(SchedulerHarness(), json.dumps(first).encode())
    assert list_rejections(send_records(harness, json.dumps(second, indent=1).encode())) == []


@pytest.mark.parametrize("timeout", [0, 0.0])
def test_resend_that_spells_out_every_default_is_ignored(timeout):
    first = {
        "type": "PodSubmitted",
        "pod": "a",
        "producer": "p",
        "seq": 1,
        "tolerations": [{"key": "gpu"}],
        "affinity": [[{"key": "zone", "values": ["a"]}]],
        "task_group": "workers",
        "gang": {"task_groups": [{"name": "workers", "members": 1, "requests": {"cpu": 1}}]},
    }

    def expand_defaults(value):
        if isinstance(value, msgspec.Struct):
            return {name: expand_defaults(item) for name, item in msgspec.structs.asdict(value).items()}
        return [expand_defaults(item) for item in value] if isinstance(value, tuple) else value

    second = first | expand_defaults(read_record(json.dumps(first).encode()).event)
    second["gang"]["timeout"] = timeout
    harness = send_records(SchedulerHarness(), json.dumps(first).encode())
    assert list_rejections(send_records(harness, json.dumps(second).encode())) == []
    second["gang"]["timeout"] = 1
    assert [field for _, _, field in list_rejections(send_records(harness, json.dumps(second).encode()))] == [
        "seq"
    ]


def test_corrected_event_under_rejected_seq_is_reported():
    invalid = build_pod_submitted("a", cpu="two", producer="p", seq=1)
    harness = send_records(
        SchedulerHarness(), invalid, invalid, build_pod_submitted("a", producer="p", seq=1)
    )
    assert [field for _, _, field in list_rejections(harness)][1:] == ["seq"]


def test_simulation_rejects_different_event_under_used_seq(tmp_path):
    lines = [build_pod_submitted(name, producer="p", seq=1) for name in "aab"]
    assert "line 3: seq" in run_cli("simulate", write_lines(tmp_path / "in.jsonl", *lines), status=1).stderr


def test_digests_of_long_sequence_cover_both_ends(monkeypatch):
    monkeypatch.setattr("playhead.aggregates.record_digests.MAX_DIGESTS_PER_END", 4)
    harness, seqs = SchedulerHarness(), [*range(1, 4), *range(10, 31), 33]
    for start in range(0, len(seqs), 5):
        send_records(harness, *(build_node_added(producer="p", seq=seq) for seq in seqs[start : start + 5]))
    harness.restart_scheduler()
    assert (
        list_rejections(send_records(harness, *(build_node_added(producer="p", seq=seq) for seq in seqs)))
        == []
    )
    send_records(harness, *(build_node_added("other", producer="p", seq=seq) for seq in seqs))
    assert [seq for _, seq, _ in list_rejections(harness)] == [1, 2, 3, 10, 28, 29, 30, 33]


def test_digests_of_many_producers_are_bounded(location, monkeypatch):
    monkeypatch.setattr("playhead.aggregates.record_digests.MAX_TOTAL_BYTES", 2000)
    with open_log(str(location), create=True) as log:
        log.inbox.send_records(
            [build_node_added(producer=f"p{n}", seq=seq) for n in range(100) for seq in range(20)]
        )
        drain_inbox(location)
        digests = capture_checkpoint(rebuild_state(log)).record_digests
    assert digests[-1].producer == "p99" and len(encode_record(digests)) < 2000
