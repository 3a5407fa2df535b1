"""Orders the pods of an initial list, so that each application is created from its originating pod."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from playhead.events.applications import generate_application_id
from playhead.inputs.application_ids import get_submitter_key
from playhead.inputs.observations import Observation, PodObserved


def compute_adoption_order(observations: Sequence[Observation]) -> list[int]:
    """Return indexes into `observations`, which is oldest first. Only originating pods move forward."""
    members: defaultdict[Hashable, dict[int, PodObserved]] = defaultdict(dict)
    for index, observation in enumerate(observations):
        if type(observation) is PodObserved and observation.app is not None:
            members[_get_application_key(observation)][index] = observation
    moved_forward = {
        next(iter(pods)): _find_originator_indexes(pods) for pods in members.values() if len(pods) > 1
    }
    return list(
        dict.fromkeys(i for index in range(len(observations)) for i in (*moved_forward.get(index, ()), index))
    )


def _get_application_key(pod: PodObserved) -> Hashable:
    """Pods with different keys can be in different applications, so neither originates the other's."""
    namespace = pod.submission.namespace
    return (
        get_submitter_key(pod.submission)
        if pod.app == generate_application_id(namespace)
        else (pod.app, namespace)
    )


def _find_originator_indexes(pods: dict[int, PodObserved]) -> list[int]:
    """Return the originating pod and a running pod, so that the application is admitted as running."""
    owners = {pod.owner.uid for pod in pods.values() if pod.owner}
    ranks = {index: (pod.gang is None, pod.pod not in owners) for index, pod in pods.items()}
    originator = min(ranks, key=ranks.__getitem__)
    running = next((index for index, pod in pods.items() if pod.node), originator)
    first, second = ((ranks[i], pods[i].submission, pods[i].gang) for i in (originator, running))
    # If both rank equally, the running pod goes first, and keeps the id in the recovery queue.
    return [running, originator] if first == second else [originator, running]
