"""The handler of every event type."""

from playhead.aggregates.handlers import (
    applications,
    cluster,
    nodes,
    pods,
    queues,
    reservations,
    succeeded_members,
)
from playhead.aggregates.handlers.base import HandlerTable

HANDLERS: HandlerTable = {
    **cluster.HANDLERS,
    **queues.HANDLERS,
    **nodes.HANDLERS,
    **applications.HANDLERS,
    **pods.HANDLERS,
    **succeeded_members.HANDLERS,
    **reservations.HANDLERS,
}
