"""Formats a what-if report as a heading and tables, for both terminal and HTML output."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from playhead.common.formatting import format_count, format_seconds
from playhead.replay.whatif.compare import ApplicationDelta, WhatIfReport
from playhead.replay.whatif.metrics import PERCENTILES, ApplicationResult, RunMetrics


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


class _Metric(NamedTuple):
    name: str
    get_value: Callable[[RunMetrics], float | None]
    format_value: Callable[[float], str]


def format_percent(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction >= 0.01 or not fraction else f"{fraction * 100:.2g}%"


def _format_integer(number: float) -> str:
    return f"{number:,.0f}"


def _build_wait_metric(name: str) -> _Metric:
    return _Metric(f"Wait {name}", lambda metrics: metrics.wait.get(name), format_seconds)


def _build_utilisation_metric(resource: str) -> _Metric:
    return _Metric(
        f"Utilisation of {resource}", lambda metrics: metrics.utilisation.get(resource, 0), format_percent
    )


_NEVER_PLACED = _Metric("Never placed", lambda metrics: metrics.never_placed, _format_integer)
_PREEMPTED = _Metric("Preemptions", lambda metrics: metrics.preemptions, _format_integer)
_REJECTED = _Metric("Rejected apps", lambda metrics: metrics.rejections, _format_integer)
_FAILED = _Metric("Failed apps", lambda metrics: metrics.failures, _format_integer)
_PODS = _Metric("Pods", lambda metrics: metrics.pods, _format_integer)


def build_heading(report: WhatIfReport) -> dict[str, str]:
    period_length = format_seconds((report.end - report.start).total_seconds())
    repeated, recorded = report.repeated_placements, report.recorded_placements
    repeated_text = "all" if repeated == recorded > 1 else f"{repeated:,} of"
    recorded_text = format_count(recorded, "recorded placement")
    fields = {
        "What if": "; ".join(report.change) or "no change (try --queues, --add-nodes or --remove-nodes)",
        "Period": f"{report.start:%F %T} to {report.end:%F %T} UTC ({period_length})",
        "Baseline": f"the unchanged run repeats {repeated_text} {recorded_text} exactly",
    }
    if report.change:
        fields["Result"] = (
            f"{format_count(report.apps_gaining, 'application')} improved, {report.apps_losing:,} regressed"
        )
    return fields


def get_run_names(report: WhatIfReport) -> list[str]:
    return [run_name for run_name in report.overall if report.change or run_name != "changed"]


def build_tables(report: WhatIfReport) -> list[Table]:
    run_names = get_run_names(report)
    resources = dict.fromkeys(name for metrics in report.overall.values() for name in metrics.utilisation)
    wait_metrics = [_build_wait_metric(name) for name in PERCENTILES]
    utilisation_metrics = [_build_utilisation_metric(name) for name in resources]
    overall = [
        [metric.name, *(_format_cell(metric, report.overall[run_name]) for run_name in run_names)]
        + [_format_difference(metric, report.overall)] * bool(report.change)
        for metric in (
            _PODS,
            _NEVER_PLACED,
            *wait_metrics,
            _PREEMPTED,
            _REJECTED,
            _FAILED,
            *utilisation_metrics,
        )
    ]
    header = ["METRIC", *map(str.upper, run_names)] + ["DIFFERENCE"] * bool(report.change)
    title_suffix = " (unchanged -> changed)" * bool(report.change)
    queue_metrics = [_PODS, _NEVER_PLACED, wait_metrics[0], wait_metrics[2], _PREEMPTED, _REJECTED]
    tables = [
        Table("Overall", header, overall),
        _build_queue_table(
            f"By queue{title_suffix}",
            report,
            queue_metrics,
            [metric.name.upper() for metric in queue_metrics],
        ),
        _build_queue_table(
            f"Cluster utilisation by queue{title_suffix}", report, utilisation_metrics, list(resources)
        ),
        _build_delta_table("Most improved", report.gainers),
        _build_delta_table("Most regressed", report.losers),
    ]
    return [table for table in tables if table.rows and len(table.header) > 1]


def _format_cell(metric: _Metric, metrics: RunMetrics) -> str:
    return "-" if (value := metric.get_value(metrics)) is None else metric.format_value(value)


def _format_difference(metric: _Metric, runs: dict[str, RunMetrics]) -> str:
    before, after = metric.get_value(runs["unchanged"]), metric.get_value(runs["changed"])
    if before is None or after is None or before == after:
        return "-"
    return "+-"[after < before] + metric.format_value(abs(after - before)).replace("%", " points")


def _format_transition(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"


def _build_queue_table(title: str, report: WhatIfReport, metrics: list[_Metric], names: list[str]) -> Table:
    rows = [
        [
            queue,
            *(
                _format_transition(
                    _format_cell(metric, runs["unchanged"]), _format_cell(metric, runs["changed"])
                )
                for metric in metrics
            ),
        ]
        for queue, runs in report.queues.items()
        if runs["unchanged"].pods or runs["changed"].pods
    ]
    return Table(title, ["QUEUE", *names], rows)


def _format_application_result(result: ApplicationResult) -> tuple[str, ...]:
    wait = (
        (result.refused or "pending") if result.never_placed == result.pods else format_seconds(result.wait)
    )
    return result.queue, wait, _format_integer(result.never_placed), _format_integer(result.preemptions)


def _build_delta_table(title: str, deltas: Iterable[ApplicationDelta]) -> Table:
    rows = [
        [
            delta.app,
            *map(
                _format_transition,
                _format_application_result(delta.unchanged),
                _format_application_result(delta.changed),
            ),
        ]
        for delta in deltas
    ]
    return Table(title, ["APP", "QUEUE", "LONGEST WAIT", "NEVER PLACED", "PREEMPTIONS"], rows)
