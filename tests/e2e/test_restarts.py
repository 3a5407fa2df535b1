"""A real process is killed and started again, with its log and without, on a real API server."""

import os
import re

from playhead.events.applications import ApplicationPlaced, ApplicationStateChanged, Cause
from playhead.events.base import SECOND
from playhead.events.queues import RECOVERY_QUEUE
from playhead.kube.informers.reflector import PAGE_SIZE
from playhead.service.async_log import PROGRESS_SECONDS
from tests.support.jobs import build_queue_file
from tests.support.kube import build_node_object, build_pod_object
from tests.support.process import wait_until

POD_COUNT = int(os.environ.get("PLAYHEAD_TEST_RESTART_PODS", "1000"))
LARGE_QUOTA = {"vcore": "1000000"}
STATES_TO_RUNNING = ["Accepted", "Starting", "Running"]


def get_state_history(app):
    return [step.state for step in app.history]


def wait_until_ready(playhead, timeout):
    wait_until(lambda: playhead.process.poll() is not None or playhead.get_http_status() == 200, timeout)
    assert playhead.process.poll() is None, playhead.output


def test_application_states_survive_restart(kube, run_playhead, any_log, tmp_path):
    kube.add_node("n1")
    names = ["a-0", "a-1", "b-0", "b-1", "solo-0"]
    # The deadline is state, so a later process's shorter timeout must not change it.
    playhead = run_playhead(kube, "--starting-timeout", "12", log=any_log)
    for name in names:
        kube.add_pod(name, app=name[:-2])
    wait_until(lambda: all(kube.get_pod_node(name) for name in names))
    playhead.kill_process()
    before = playhead.read_state().apps
    deadline = before["solo"].deadline
    assert [app.state for app in before.values()] == ["Running", "Running", "Starting"]

    playhead = run_playhead(kube, "--starting-timeout", "1", log=any_log)
    after = playhead.read_state().apps
    assert (after["a"].history, after["b"].history) == (before["a"].history, before["b"].history)
    assert after["solo"].history[:2] == before["solo"].history
    wait_until(lambda: playhead.read_state().apps["solo"].state == "Running", interval=0.3)
    steps = [step for step in playhead.list_events(ApplicationStateChanged) if step.originator_id == "solo"]
    assert [step.state for step in steps] == STATES_TO_RUNNING
    assert steps[-1].cause is Cause.TIMEOUT and steps[-1].timestamp >= deadline
    playhead.kill_process()

    playhead = run_playhead(kube, log=tmp_path / "empty.db")
    adopted = playhead.read_state().apps
    assert [get_state_history(adopted[app]) for app in ("a", "b", "solo")] == [
        STATES_TO_RUNNING,
        STATES_TO_RUNNING,
        STATES_TO_RUNNING[:2],
    ]
    assert [step.cause for step in adopted["a"].history[1:]] == ["FirstAllocation", "SecondAllocation"]
    starting = adopted["solo"].history[-1]
    assert starting.timestamp > deadline and starting.deadline == starting.timestamp + 300 * SECOND


def test_process_becomes_ready_after_slow_listing_with_rejected_applications(
    kube, proxy, run_playhead, tmp_path
):
    (tmp_path / "queues.yaml").write_text(build_queue_file(q=LARGE_QUOTA))
    kube.create_objects(build_node_object(f"n{n}", cpu=100) for n in range(POD_COUNT // 100 + 1))
    kube.create_objects(
        build_pod_object(f"p{n}", app=f"app{n // 25}", labels={"queue": "root.q"}, nodeName=f"n{n // 100}")
        for n in range(POD_COUNT)
    )
    kube.add_pod("early", app="early", labels={"queue": "root.nope"})
    timeout = 90 + POD_COUNT / 100
    playhead = run_playhead(kube, "--queues", "queues.yaml", ready=False)
    wait_until_ready(playhead, timeout)
    playhead.kill_process()
    before = playhead.read_state().apps
    kube.add_pod("late", app="late", labels={"queue": "root.nope"})
    kube.add_pod("welcome", app="welcome", labels={"queue": "root.q"})

    proxy.faults["/api/v1/pods"] = "block"  # after this is removed, each page and the watch are delayed
    proxy.faults["v1/pods"] = max(0.5, 1.2 * PROGRESS_SECONDS / (POD_COUNT // PAGE_SIZE + 1))
    playhead = run_playhead(proxy, "--queues", "queues.yaml", ready=False)
    wait_until(lambda: "listing the cluster" in playhead.output)
    assert playhead.get_http_status() == 503
    del proxy.faults["/api/v1/pods"]
    wait_until_ready(playhead, timeout)
    apps = playhead.read_state().apps
    assert "New" not in {app.state for app in apps.values()}
    assert (apps["early"].state, apps["late"].state) == ("Rejected", "Rejected")
    assert apps["welcome"].queue_path == "root.q"
    assert all(apps[name].history == app.history for name, app in before.items())
    assert sum(len(app.pods) for name, app in apps.items() if name.startswith("app")) == POD_COUNT
    counts = [int(n) for n in re.findall(r"listing the cluster:.*?(\d+) pods", playhead.output)]
    assert counts == sorted(counts) and counts[0] < counts[-1]
    wait_until(lambda: kube.get_pod_node("welcome") and kube.get_pod("late")["status"].get("reason"), timeout)


def test_running_application_survives_removal_of_queue_and_placement_rule(
    kube, run_playhead, any_log, tmp_path
):
    file = tmp_path / "queues.yaml"
    file.write_text(build_queue_file(old=LARGE_QUOTA, kept=LARGE_QUOTA))
    kube.add_node("n1")

    def schedule_pod_and_get_queue(name, app):
        kube.add_pod(name, app=app, labels={"queue": f"root.{app}"})
        wait_until(lambda: kube.get_pod_node(name))
        return kube.get_pod(name)["metadata"]["annotations"]["playhead/queue"]

    playhead = run_playhead(kube, "--queues", file, log=any_log)
    assert (schedule_pod_and_get_queue("a", "old"), schedule_pod_and_get_queue("b", "kept")) == (
        "root.old",
        "root.kept",
    )
    playhead.kill_process()

    rules = "  placementrules: [{name: user}]\n"
    file.write_text(build_queue_file(default=LARGE_QUOTA, kept=LARGE_QUOTA) + rules)
    playhead = run_playhead(kube, "--queues", file, log=any_log)
    assert (schedule_pod_and_get_queue("c", "old"), schedule_pod_and_get_queue("d", "kept")) == (
        "root.old",
        "root.kept",
    )
    assert [rule.name for rule in playhead.read_state().config.rules] == ["user"]
    assert len(playhead.list_events(ApplicationPlaced)) == 2
    assert [get_state_history(app) for app in playhead.read_state().apps.values()] == [STATES_TO_RUNNING] * 2
    playhead.kill_process()

    playhead = run_playhead(kube, "--queues", file, "--waiting-timeout", "0.2", log=tmp_path / "empty.db")
    assert (schedule_pod_and_get_queue("e", "old"), schedule_pod_and_get_queue("f", "kept")) == (
        "root.default",
        "root.default",
    )
    assert [playhead.read_state().apps[app].queue_path for app in ("old", "kept")] == [RECOVERY_QUEUE] * 2
    for name in "abcdef":
        kube.set_phase(name, "Succeeded")
    wait_until(lambda: RECOVERY_QUEUE not in playhead.read_state().queues)
