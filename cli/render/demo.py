"""Formats the demo's result as one screen of text."""

from collections.abc import Iterator
from textwrap import wrap

from playhead.aggregates.application import Application
from playhead.aggregates.lifecycle import NEW, REJECTED, STARTING
from playhead.aggregates.pod_state import POD_FAILED
from playhead.events.base import SECOND
from playhead.projections import views
from playhead.replay.simulation.demo import DemoResult
from playhead.replay.simulation.simulator import START_TIME
from playhead.scheduling.applications.placement_rules import is_in_bound_only_queue

WIDTH = 100


def format_demo(result: DemoResult) -> Iterator[str]:
    for format_section in (_format_failures, _format_lifecycles, _format_restart, _format_recovery):
        yield ""
        yield from format_section(result)


def _format_failures(result: DemoResult) -> Iterator[str]:
    yield "A failed pod says why"
    failed = {pod.app: pod for pod in views.list_pods(result.cluster) if pod.state is POD_FAILED}
    for pod in failed.values():
        text = f"{pod.reason}: {pod.message}"
        yield from wrap(text, WIDTH, initial_indent=f"  {pod.name:<10}", subsequent_indent=" " * 12)


def _format_lifecycles(result: DemoResult) -> Iterator[str]:
    yield "Applications wait, start and run"
    examples: dict[tuple[str, ...], Application] = {}  # one for each sequence of transitions
    for app in result.cluster.apps.values():
        if not app.reason and not is_in_bound_only_queue(result.cluster, app):
            examples.setdefault(tuple(step.cause for step in app.history), app)
    for app in examples.values():
        suffix = "" if app.submitted_pod_count else ", for its first pod"
        yield f"  {app.id:<10}{_format_state_history(app)}{suffix}"


def _format_restart(result: DemoResult) -> Iterator[str]:
    restart, apps = result.restart, result.cluster.apps
    yield (
        f"A restart at {_format_elapsed_time(restart.time)} replays {restart.replayed_event_count} events, "
        f"and the new leader changes {restart.new_event_count or 'nothing'}"
    )
    before, after = restart.digest_in_memory, restart.digest_replayed
    comparison = "equal" if before == after else "DIFFERENT"
    yield f"  State digest {before[:12]} in memory before, {after[:12]} after replay: {comparison}."
    for state in (REJECTED, STARTING):
        for name in (name for name, app_state in restart.states.items() if app_state is state):
            last = apps[name].history[-1]
            later = (
                ""
                if last.state is state
                else f", then {last.state} at {_format_elapsed_time(last.timestamp)}"
            )
            yield f"  {name:<10}is still {state}{later}"


def _format_recovery(result: DemoResult) -> Iterator[str]:
    yield "A running pod that no rule places is counted, and later pods must still pass the rules"
    for app in result.cluster.apps.values():
        if is_in_bound_only_queue(result.cluster, app):
            pods = ", ".join(f"{pod.name} on {pod.node}" for pod in app.pods.values())
            requested_queue = app.submitted_event.submission.queue
            yield f"  {app.id:<10}asked for {requested_queue}, is in {app.queue_path}: {pods}"


def _format_state_history(app: Application) -> str:
    return " > ".join(
        [NEW, *(f"{step.state} {_format_elapsed_time(step.timestamp)}" for step in app.history)]
    )


def _format_elapsed_time(time: int) -> str:
    minutes, seconds = divmod((time - START_TIME) // SECOND, 60)
    return f"{minutes}:{seconds:02}"
