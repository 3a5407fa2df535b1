import pytest

from playhead.aggregates.cluster import Cluster
from playhead.client import (
    ApplicationFailed,
    BadInput,
    Client,
    NodeAdded,
    PodFinished,
    PodSubmitted,
    Selection,
)
from playhead.client import client as module
from playhead.eventlog.factory import open_log
from playhead.eventlog.log import LogUnavailable
from playhead.events import pods
from playhead.inputs.observations import ConfigObserved
from playhead.scheduling.scheduler import Scheduler
from tests.support.process import read_events
from tests.support.producers import drain_inbox
from tests.support.queues import make_config, make_queue
from tests.support.scheduler_harness import START

NODE = NodeAdded("n1", {"cpu": 2})


def test_client_reports_allocations_failures_and_rejections(any_log):
    with Client(any_log) as client:
        client.send(NODE, *(PodSubmitted(name, app=name, requests={"cpu": "1"}) for name in "abc"))
        drain_inbox(any_log)
        client.send(ApplicationFailed("c", "no luck"), PodFinished("unknown"))
        drain_inbox(any_log)
        first, second = client.allocations(wait=0)
        assert (first.event, second.event) == (pods.PodAllocated("a", "n1"), pods.PodAllocated("b", "n1"))
        assert list(client.allocations(first.number, wait=0)) == [second]
        assert list(client.allocations(app="a", wait=0)) == [first]
        assert [entry.event.reason for entry in client.failures(wait=0)] == ["ApplicationFailed"]
        assert [entry.event.field for entry in client.refusals(wait=0)] == ["pod"]
        assert [pod.name for pod in client.pods(node="n1")] == ["a", "b"]
        assert client.nodes()[0].used == {"cpu": "2"}
        all_entries = list(client.follow(wait=0))
        for after in (1, 3, 4, len(all_entries) - 1, len(all_entries), len(all_entries) + 5):
            assert list(client.follow(Selection(after=after), wait=0)) == all_entries[after:]


def test_follow_waits_for_new_commits(tmp_path, monkeypatch):
    with Client(tmp_path / "log.db") as client:
        client.send(NODE, PodSubmitted("a"))
        real_wait = client._log.recorder.wait_for_notification

        def run_leader_then_wait(version, timeout):
            if timeout:
                drain_inbox(tmp_path / "log.db")
            return real_wait(version, timeout)

        monkeypatch.setattr(client._log.recorder, "wait_for_notification", run_leader_then_wait)
        assert next(client.allocations(wait=30)).event.pod == "a"


@pytest.mark.parametrize("bad", [PodSubmitted("a", requests={"cpu": "two"}), PodSubmitted("\ud800"), {}])
def test_send_stores_nothing_if_one_event_is_invalid(tmp_path, bad):
    with Client(tmp_path / "log.db") as client:
        with pytest.raises(BadInput, match="event 2: "):
            client.send(NODE, bad)
        drain_inbox(tmp_path / "log.db")
        assert client.nodes() == []


def test_resend_after_lost_response_takes_effect_once(tmp_path, monkeypatch):
    events = (NODE, PodSubmitted("a"), PodFinished("a"))
    with Client(tmp_path / "log.db") as client:
        real_send = client._log.inbox.send_records

        def send_then_time_out(records):
            real_send(records)
            raise LogUnavailable("timed out")

        with monkeypatch.context() as patch, pytest.raises(LogUnavailable):
            patch.setattr(module, "_RETRY_DELAYS", (0,))
            patch.setattr(client._log.inbox, "send_records", send_then_time_out)
            client.send(*events)
        client.send(*events)
        drain_inbox(tmp_path / "log.db")
        assert len(read_events(tmp_path / "log.db", pods.PodSubmitted)) == 1
        client.send(*events)
        drain_inbox(tmp_path / "log.db")
        assert len(read_events(tmp_path / "log.db", pods.PodSubmitted)) == 2


def test_rejection_has_seq_returned_by_send(tmp_path):
    with Client(tmp_path / "log.db") as client, Client(tmp_path / "log.db") as other:
        other.send(PodFinished("theirs"))
        client.send(NODE)
        sent_seqs = client.send(PodSubmitted("a"), PodFinished("b"))
        drain_inbox(tmp_path / "log.db")
        rejections = client.refusals(producer=client.producer, wait=0)
        assert [sent_seqs.index(entry.event.seq) for entry in rejections] == [1]


def test_preemptor_is_allocated_after_producer_deletes_victim(tmp_path):
    queues = make_config(
        make_queue("root.a", guaranteed={"cpu": 2}, preemption_delay=0.0), make_queue("root.b")
    )
    with open_log(str(tmp_path / "log.db"), create=True) as log:
        scheduler = Scheduler(Cluster.create_empty())
        log.append_commits(scheduler.start_term(START, "test", "producers"))
        log.append_commits(scheduler.run_cycle(START, [ConfigObserved(queues)]))
    with Client(tmp_path / "log.db") as client:
        for name in "ba":
            client.send(NODE, PodSubmitted(name, app=name, queue=f"root.{name}", requests={"cpu": "2"}))
            drain_inbox(tmp_path / "log.db")
        (entry,) = client.preemptions(app="b", wait=0)
        assert (entry.event.pod, entry.event.by) == ("b", "a")
        client.send(PodFinished(entry.event.pod, outcome="Deleted"))
        drain_inbox(tmp_path / "log.db")
        assert [entry.event.pod for entry in client.allocations(wait=0)] == ["b", "a"]
