"""The retry delay after a failed write to a pause pod."""

import tracemalloc

from playhead.aggregates.cluster import Cluster
from playhead.events.base import SECOND
from playhead.kube.api.operations import NamespacedName, ObservedPausePod, WriteResponse
from playhead.kube.controllers.placeholder_pods import PausePodController

HOUR = 3600 * SECOND


def observe_surplus_pod(controller, name):
    controller.on_pod_observed(NamespacedName("default", name), ObservedPausePod(f"uid-{name}", "1"))


def reject_write(controller, now):
    """Reject the one write that is due at `now`, and return the seconds until its retry."""
    (write,) = controller.take_writes(now)
    controller.handle_response(write, WriteResponse(500), now)
    assert controller.take_writes(now) == []
    retry_at = controller.get_next_retry_time()
    assert controller.take_writes(retry_at - 1) == []
    return (retry_at - now) / SECOND


def reject_retries(controller, count):
    return [reject_write(controller, controller.get_next_retry_time() or 0) for _ in range(count)]


def delete_pod(controller, name):
    """Report the deletion, and let the current backoff end."""
    controller.on_pod_deleted(f"uid-{name}")
    assert controller.take_writes(controller.get_next_retry_time()) == []
    assert controller.get_next_retry_time() is None


def test_backoff_doubles_up_to_one_minute():
    observe_surplus_pod(controller := PausePodController(Cluster.create_empty()), "g-0")
    assert reject_retries(controller, 9) == [1, 2, 4, 8, 16, 32, 60, 60, 60]


def test_backoff_is_shared_by_group_and_resets_after_one_minute_without_failure():
    for idle_seconds, expected_delay in [(59, 32), (60, 1)]:
        observe_surplus_pod(controller := PausePodController(Cluster.create_empty()), "g-0")
        now = int(sum(reject_retries(controller, 5)) + idle_seconds) * SECOND
        delete_pod(controller, "g-0")
        observe_surplus_pod(controller, "g-1")
        assert reject_write(controller, now) == expected_delay


def test_memory_does_not_grow_with_number_of_failed_groups():
    controller = PausePodController(Cluster.create_empty())
    group_count = 1000
    tracemalloc.start()
    try:
        for index in range(group_count):
            observe_surplus_pod(controller, f"g{index}-0")
            reject_write(controller, index * HOUR)
            delete_pod(controller, f"g{index}-0")
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 20 * group_count  # one retained entry takes over 100 bytes
