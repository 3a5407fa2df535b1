"""The API writes of a kubelet, one step at a time, so that a test controls when a pod starts and ends."""

from tests.support.kube import get_pod_path
from tests.support.process import wait_until


class Kubelet:
    def __init__(self, kube):
        self._kube = kube

    def start_pods(self, *names):
        """Wait until each pod is bound, and report it Running."""
        for name in names:
            wait_until(lambda name=name: self._kube.get_pod_node(name))
            self._kube.set_phase(name, "Running")

    def finish_terminating_pods(self, *names, exit_code=0):
        """Wait until each pod is deleted, report the final phase for `exit_code`, and then remove the pod."""
        for name in names:
            wait_until(lambda name=name: "deletionTimestamp" in self._kube.get_pod(name)["metadata"])
            self._kube.set_phase(name, "Failed" if exit_code else "Succeeded")
            self._kube.delete_pod(name)

    def delete_pods(self, *names, exit_code=0):
        """Delete bound pods with their grace period, as kubectl does, and end them."""
        for name in names:
            self._kube.call_api("DELETE", get_pod_path(name))
        self.finish_terminating_pods(*names, exit_code=exit_code)
