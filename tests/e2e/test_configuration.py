"""Queue configuration from a file and from ConfigMaps, while the scheduler runs."""

import subprocess

import pytest

from playhead.events.queues import ConfigRefused, QueuesConfigured
from tests.support.jobs import CONFIG_MAPS, build_queue_file, put_config_map
from tests.support.process import PLAYHEAD, wait_until

GPUS = {"nvidia.com/gpu": "4"}


@pytest.fixture(params=["file", "ConfigMap"])
def config_source(request, kube, tmp_path):
    """A function that sets the configuration, and the options that read it."""

    def swap_link(text):  # as the kubelet updates a ConfigMap volume
        target = tmp_path / f"{len(list(tmp_path.iterdir()))}.yaml"
        target.write_text(text)
        (tmp_path / "next").symlink_to(target)
        (tmp_path / "next").replace(tmp_path / "queues.yaml")

    if request.param == "file":
        yield swap_link, ("--queues", "queues.yaml")
    else:
        yield lambda text: put_config_map(kube, text), ("--config-namespace", "default")
        kube.call_api("DELETE", CONFIG_MAPS)


def test_invalid_config_is_rejected_and_removed_queue_drains(kube, run_playhead, config_source):
    configure, options = config_source
    kube.add_node("n1", gpu=16)
    kube.add_pod("first", gpu=4, app="a", labels={"queue": "root.ml"})
    configure(build_queue_file(ml=GPUS))
    playhead = run_playhead(kube, *options)
    wait_until(lambda: kube.get_pod_node("first"))
    kube.add_pod("second", gpu=4, app="a")
    assert wait_until(lambda: kube.get_pod_condition("second"))["reason"] == "QueueLimitReached"

    configure(build_queue_file("nonesuch", ml={"nvidia.com/gpu": "16"}))
    (rejection,) = wait_until(lambda: playhead.list_events(ConfigRefused))
    assert "nodesortpolicy" in rejection.cause and rejection.cause in playhead.output
    if "--config-namespace" in options:
        assert wait_until(lambda: kube.list_kube_events("yunikorn-configs"))[0]["note"] == rejection.cause
    assert playhead.stop_process() == 0
    playhead = run_playhead(kube, *options)
    assert rejection.cause in playhead.output
    result = subprocess.run(
        [*PLAYHEAD, "get", "queues", "--log", playhead.log], capture_output=True, text=True
    )
    assert "nodesortpolicy" in result.stderr and "root.ml" in result.stdout
    assert playhead.read_state().queues["root.ml"].spec.quota.max == {"nvidia.com/gpu": 4}
    assert kube.get_pod_node("second") is None

    configure(build_queue_file(other=GPUS))
    wait_until(lambda: "root.other" in playhead.read_state().queues)
    assert playhead.read_state().rejected_config is None
    kube.add_pod("late", app="b", labels={"queue": "root.ml"})
    wait_until(lambda: kube.get_pod("late")["status"].get("reason") == "ApplicationRejected")
    kube.delete_pod("first")
    assert wait_until(lambda: kube.get_pod_node("second")) == "n1"


@pytest.fixture
def config_maps(kube):
    """Both ConfigMaps in `default`, each with its own limit for `root.ml`."""
    put_config_map(kube, build_queue_file(ml={"nvidia.com/gpu": "16"}), "yunikorn-defaults")
    put_config_map(kube, build_queue_file(ml=GPUS))
    yield
    kube.call_api("DELETE", CONFIG_MAPS)


@pytest.mark.usefixtures("config_maps")
def test_config_maps_in_the_default_namespace_are_not_read_unless_named(kube, run_playhead, monkeypatch):
    monkeypatch.delenv("NAMESPACE", raising=False)
    playhead = run_playhead(kube)
    assert "root.ml" not in wait_until(lambda: playhead.read_state().queues)
    assert "--config-namespace" in playhead.output


@pytest.mark.usefixtures("config_maps")
def test_deleted_config_map_keeps_its_quota_across_a_restart(kube, run_playhead):
    kube.add_node("n1", gpu=16)
    playhead = run_playhead(kube, "--config-namespace", "default")
    kube.call_api("DELETE", f"{CONFIG_MAPS}/yunikorn-configs")
    wait_until(lambda: len(playhead.list_events((QueuesConfigured, ConfigRefused))) > 1)
    assert playhead.stop_process() == 0

    playhead = run_playhead(kube, "--config-namespace", "default")
    kube.add_pod("large", gpu=8, app="a", labels={"queue": "root.ml"})
    assert wait_until(lambda: kube.get_pod_condition("large")).get("reason") == "QueueLimitReached"
    assert "default/yunikorn-configs was deleted" in playhead.read_state().rejected_config.cause

    kube.call_api("POST", CONFIG_MAPS, {"metadata": {"name": "yunikorn-configs"}})
    assert wait_until(lambda: kube.get_pod_node("large")) == "n1"
    assert playhead.read_state().rejected_config is None


def test_startup_fails_on_invalid_file_without_earlier_config(run_playhead, tmp_path):
    assert run_playhead().stop_process() == 0
    (tmp_path / "queues.yaml").write_text(build_queue_file("nonesuch", ml=GPUS))
    playhead = run_playhead(None, "--queues", "queues.yaml", ready=False)
    assert playhead.wait_for_exit() == 1
    assert "nodesortpolicy" in playhead.output and "no earlier queue configuration" in playhead.output
    assert playhead.read_state().epoch == 1


def test_queues_are_kept_when_file_is_empty_deleted_or_omitted(run_playhead, tmp_path):
    file = tmp_path / "queues.yaml"
    file.write_text(build_queue_file(ml=GPUS))
    playhead = run_playhead(None, "--queues", file)
    configured = playhead.list_events(QueuesConfigured)
    file.write_text("")
    wait_until(lambda: playhead.list_events(ConfigRefused))
    file.unlink()
    wait_until(lambda: "cannot read" in playhead.list_events(ConfigRefused)[-1].cause)
    assert playhead.stop_process() == 0
    playhead = run_playhead()
    assert playhead.list_events(QueuesConfigured) == configured and "root.ml" in playhead.read_state().queues
