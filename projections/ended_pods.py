"""Finds the pods that an applied commit references but that are no longer in `Cluster.pods`."""

from playhead.aggregates.application import Pod
from playhead.aggregates.cluster import Cluster


class EndedPodCursor:
    """Returns the pods that have ended since the previous `read_new_pods`."""

    def __init__(self, cluster: Cluster) -> None:
        self._ended = cluster.ended_pods
        self._last_read = self._ended[-1] if self._ended else None

    def read_new_pods(self) -> list[Pod]:
        new_pods = []
        for pod in reversed(self._ended):
            if pod is self._last_read:
                break
            new_pods.append(pod)
        if new_pods:
            self._last_read = new_pods[0]
        return new_pods[::-1]
