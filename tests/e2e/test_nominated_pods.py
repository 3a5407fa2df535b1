"""kube-scheduler preempts on a node for which Playhead has pending pods."""

import pytest

from tests.support.kube import build_pod_object
from tests.support.kubelet import Kubelet
from tests.support.process import wait_until

CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


@pytest.mark.slow
def test_preemptor_of_kube_scheduler_is_bound_after_only_its_victims(kube, run_playhead):
    priority_class = {"metadata": {"name": "nominated-critical"}, "value": 10**9}
    assert kube.send_api_request("POST", CLASSES, priority_class).status in (201, 409)
    kube.start_kube_scheduler()
    kube.add_node("n1", cpu=4)
    kube.create_objects([build_pod_object(f"batch-{index:02}", app="batch") for index in range(40)])
    run_playhead(kube)

    def list_bound_pods():
        return [pod["metadata"] for pod in kube.list_pods() if pod["spec"].get("nodeName")]

    def list_victims():
        return [metadata["name"] for metadata in list_bound_pods() if "deletionTimestamp" in metadata]

    def wait_for_scheduling_cycle(marker_name):
        """Once Playhead sets a condition on a new pod, it has observed every earlier pod change."""
        kube.add_pod(marker_name, cpu=100)
        wait_until(lambda: kube.get_pod_condition(marker_name))

    wait_until(lambda: len(list_bound_pods()) == 4)
    kube.add_pod("critical", cpu=2, scheduler="default-scheduler", priorityClassName="nominated-critical")
    wait_until(
        lambda: len(list_victims()) == 2 and kube.get_pod("critical")["status"].get("nominatedNodeName")
    )
    first_victim, second_victim = list_victims()

    Kubelet(kube).finish_terminating_pods(first_victim)
    wait_for_scheduling_cycle("marker")
    assert len(list_bound_pods()) == 3
    Kubelet(kube).finish_terminating_pods(second_victim)
    assert wait_until(lambda: kube.get_pod_node("critical")) == "n1"
    assert (len(list_bound_pods()), list_victims()) == (3, [])
    assert sum(pod["metadata"]["name"].startswith("batch-") for pod in kube.list_pods()) == 38
