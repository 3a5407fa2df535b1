"""An application's lifecycle under `playhead run`, driven by producer events."""

from playhead.events.applications import ApplicationStateChanged
from tests.support.process import wait_until
from tests.support.producers import build_node_added, build_pod_submitted, build_record, send_records


def test_application_is_waiting_before_first_pod_and_after_last(run_playhead):
    playhead = run_playhead(None, "--waiting-timeout", "0.2")

    def read_state_history():
        return [event.state for event in playhead.list_events(ApplicationStateChanged)]

    send_records(
        playhead.log, build_node_added(), build_record("ApplicationSubmitted", app="etl", queue="root.batch")
    )
    assert wait_until(read_state_history) == ["Waiting"]
    send_records(playhead.log, *(build_pod_submitted(name, app="etl", queue="root.batch") for name in "ab"))
    wait_until(lambda: "Running" in read_state_history())
    send_records(playhead.log, *(build_record("PodFinished", pod=name) for name in "ab"))
    wait_until(lambda: "Completed" in read_state_history())
    assert read_state_history() == ["Waiting", "Accepted", "Starting", "Running", "Waiting", "Completed"]
