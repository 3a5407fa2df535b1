"""A scheduler that fails on a missed requeue, which the explainer's timer would otherwise repair."""

from playhead.scheduling.scheduler import Scheduler


class CheckedScheduler(Scheduler):
    def _get_wait_reason(self, equivalence_class):
        # Preemption runs just before the explainer, and its changes are requeued in the next cycle.
        is_up_to_date = not self._indexes.has_pending_changes
        # A condition that was notified in the cycle that blocked the class requeues it after the explainer.
        was_notified = equivalence_class.unschedulable_set in equivalence_class.leaf.requeue_candidates
        reason = super()._get_wait_reason(equivalence_class)
        if is_up_to_date and not was_notified and equivalence_class.wait_condition is None:
            raise AssertionError(f"only the explainer requeued {equivalence_class.key}")
        return reason
