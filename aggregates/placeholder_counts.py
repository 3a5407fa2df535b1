"""Tracks which pods replaced their gang's placeholders. Only YuniKorn's REST API reads this."""

from playhead.aggregates.application import Application, Pod
from playhead.aggregates.pod_state import ALLOCATED
from playhead.events.gangs import GangPhase


def count_replacement(app: Application, pod: Pod) -> None:
    pod.placeholder_used = True
    if (counts := app.replaced_counts) is not None:
        counts[pod.submitted_event.task_group] = counts.get(pod.submitted_event.task_group, 0) + 1


def track_phase_change(app: Application, new_phase: GangPhase) -> None:
    """Call it before `app.gang_phase` changes."""
    if new_phase is GangPhase.GATHERING:
        app.replaced_counts = {}
    elif new_phase is GangPhase.ADOPTED:
        app.replaced_counts = None
    elif app.gang_phase is GangPhase.GATHERING:
        # The attempt that completes a gang allocates its existing members directly, with no placeholder.
        for pod in app.pods.values():
            if pod.state is ALLOCATED and pod.preemption is None:
                count_replacement(app, pod)
