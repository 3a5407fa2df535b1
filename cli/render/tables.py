"""The columns of each view."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from playhead.cli.render.output import write_table
from playhead.projections.views import AppRow, NodeRow, PodRow, Quantities, QueueRow, ReservationRow, Row

_MAX_LISTED_NODES = 3


def _format_amounts(quantities: Quantities) -> str:
    return " ".join(f"{name}={amount}" for name, amount in quantities.items())


def _format_time(time: datetime | None) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}" if time else ""


def _format_reason(row: AppRow | PodRow) -> str:
    return f"{row.reason}: {row.message}" if row.reason else ""


def _format_app_row(row: AppRow) -> tuple[str, ...]:
    counts = map(str, (row.pending, row.running, row.ended))
    return row.id, row.queue or "", row.state, *counts, _format_reason(row)


def _format_pod_row(row: PodRow) -> tuple[str, ...]:
    state = row.outcome or row.state
    return (
        row.name,
        row.namespace,
        row.app or "",
        state,
        row.node or "",
        _format_amounts(row.requests),
        _format_reason(row),
    )


def _format_usage_parts(row: NodeRow | QueueRow) -> Iterable[str]:
    return map(_format_amounts, (row.allocated, row.reserved, row.nominated))


def _format_node_row(row: NodeRow) -> tuple[str, ...]:
    names = [name for name in row.capacity | row.used if name != "pods"]
    usage = " ".join(f"{name}={row.used.get(name, 0)}/{row.capacity.get(name, 0)}" for name in names)
    taints = " ".join(f"{t.key}{'=' * bool(t.value)}{t.value}:{t.effect}" for t in row.taints)
    return row.name, row.state, str(row.pods), usage, *_format_usage_parts(row), taints


def _format_queue_row(row: QueueRow) -> tuple[str, ...]:
    counts = map(str, (row.apps, row.pending, row.running))
    used, guaranteed, maximum = map(_format_amounts, (row.used, row.guaranteed, row.max))
    return row.name, row.state, *counts, used, *_format_usage_parts(row), guaranteed, maximum


def _format_reservation_row(row: ReservationRow) -> tuple[str, ...]:
    nodes = ",".join(row.nodes[:_MAX_LISTED_NODES])
    if len(row.nodes) > _MAX_LISTED_NODES:
        nodes += f" +{len(row.nodes) - _MAX_LISTED_NODES} more"
    return (
        row.app,
        row.pod_name or "",
        row.reason,
        row.queue or "",
        str(row.priority),
        nodes,
        _format_amounts(row.resources),
        _format_time(row.since),
        _format_time(row.deadline),
    )


_TABLES: dict[str, tuple[str, Callable[[Any], tuple[str, ...]]]] = {
    "apps": ("APP QUEUE STATE PENDING RUNNING ENDED REASON", _format_app_row),
    "pods": ("POD NAMESPACE APP STATE NODE REQUESTS REASON", _format_pod_row),
    "nodes": ("NODE STATE PODS USED/CAPACITY ALLOCATED RESERVED NOMINATED TAINTS", _format_node_row),
    "queues": (
        "QUEUE STATE APPS PENDING RUNNING USED ALLOCATED RESERVED NOMINATED GUARANTEED MAX",
        _format_queue_row,
    ),
    "reservations": ("APP POD REASON QUEUE PRIORITY NODES RESOURCES SINCE DEADLINE", _format_reservation_row),
}


def write_view(kind: str, rows: Iterable[Row]) -> None:
    header, format_row = _TABLES[kind]
    write_table(header.split(), map(format_row, rows))
