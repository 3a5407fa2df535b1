"""A leader that loses the API server and keeps the log."""

import time

import pytest

from playhead.events.cluster import TermStarted
from playhead.events.pods import PodAllocated
from tests.e2e.test_standbys import is_leader, is_standby
from tests.support.process import wait_until
from tests.support.tcp_relay import TcpRelay

OUTAGE_SECONDS = 6  # longer than a connected standby waits before it takes over


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["refuse", "discard"])
def test_standby_takes_over_from_disconnected_leader(kube, run_playhead, mode):
    kube.add_node("n1")
    with TcpRelay(kube) as relay:
        leader, standby = run_playhead(relay), run_playhead(kube)
        relay.set_mode(mode)
        kube.add_pod("during")
        wait_until(lambda: kube.get_pod_node("during"), timeout=60)
        wait_until(lambda: is_leader(standby))
        assert leader.get_http_status() == 503
        relay.set_mode("forward")
        wait_until(lambda: is_standby(leader), timeout=60)
    assert len(standby.list_events(TermStarted)) == len(standby.list_events(PodAllocated)) + 1 == 2


@pytest.mark.slow
def test_leader_keeps_its_term_when_standby_is_disconnected_too(kube, run_playhead):
    kube.add_node("n1")
    with TcpRelay(kube) as relay:
        leader, standby = run_playhead(relay), run_playhead(relay)
        relay.set_mode("refuse")
        kube.add_pod("during")
        time.sleep(OUTAGE_SECONDS)
        assert (leader.get_http_status(), standby.get_http_status()) == (503, 503)
        relay.set_mode("forward")
        wait_until(lambda: kube.get_pod_node("during") and is_leader(leader) and is_standby(standby))
    assert len(leader.list_events(TermStarted)) == 1
    assert leader.output.count("cannot watch pods") == 1
