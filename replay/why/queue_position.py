"""The position of a pending pod or gang in the scheduling order of its leaf queue."""

from collections.abc import Iterator
from heapq import nsmallest

from playhead.aggregates.application import Application, Pod
from playhead.scheduling.queue.heap import HeapEntry
from playhead.scheduling.queue.scheduling_queue import SchedulingQueue
from playhead.scheduling.reasons import get_pre_enqueue_rejection

_MAX_NAMES = 5


def find_queue_position(
    scheduling_queue: SchedulingQueue, app: Application, subject: Pod | Application
) -> tuple[int | None, list[str]]:
    """Return the position of `subject`, from 1, and the names of the first pods and gangs before it.

    `subject` is a pod of `app`, or `app` itself for a gang. The position is None if it is not enqueued.
    """
    sort_keys = dict(_iterate_sort_keys(scheduling_queue, app.queue_path))
    if (own_key := sort_keys.get(subject)) is None:
        return None, []
    preceding = [other for other, sort_key in sort_keys.items() if sort_key < own_key]
    first = nsmallest(_MAX_NAMES, preceding, key=sort_keys.__getitem__)
    return len(preceding) + 1, [other.name if isinstance(other, Pod) else other.id for other in first]


def _iterate_sort_keys(
    scheduling_queue: SchedulingQueue, queue_path: str
) -> Iterator[tuple[Pod | Application, HeapEntry]]:
    for app, ask_groups in scheduling_queue.ask_groups.items():
        if app.queue_path != queue_path:
            continue
        for ask_group in ask_groups.values():
            # An entry ends with the event number of the group's oldest pod, and the group.
            prefix = (ask_group.entry or ())[:-2]
            if ask_group.equivalence_class.node_set is None:
                yield app, (*prefix, 0)
            for pod in ask_group.pods:
                if not get_pre_enqueue_rejection(pod.shape):
                    yield pod, (*prefix, pod.event_number)
