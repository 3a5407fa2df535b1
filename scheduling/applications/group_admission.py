"""Predicts whether a PodGroup will be admitted, before its pods identify their user and queue."""

from playhead.aggregates.application import Application
from playhead.aggregates.cluster import Cluster
from playhead.events.applications import ApplicationSubmitted, Submission
from playhead.events.queues import PlacementRule
from playhead.inputs.observations import ApplicationObserved
from playhead.scheduling.applications.admission import list_queue_specs
from playhead.scheduling.applications.gang_lifecycle import validate_gang
from playhead.scheduling.applications.placement_rules import PlacementError, place_application


def find_group_rejection(cluster: Cluster, group: ApplicationObserved) -> str | None:
    """Return the reason why `group` would be rejected whatever its pods say, or None."""
    submission = group.submission
    app = Application.create_from_event(ApplicationSubmitted(group.app, submission), 0, cluster.now)
    app.gang = group.gang
    try:
        queue = place_application(cluster, submission).queue
        rejection = validate_gang(app, list_queue_specs(cluster, queue, submission.namespace))
    except PlacementError as error:
        rejection = str(error)
    if rejection and _can_pod_change_placement(cluster, submission):
        return validate_gang(app, [])
    return rejection


def _can_pod_change_placement(cluster: Cluster, submission: Submission) -> bool:
    rules = cluster.config.rules if cluster.config else ()
    acls = (acl for queue in cluster.queues.values() for acl in (queue.spec.submit_acl, queue.spec.admin_acl))
    return any(_reads_pod(rule, submission) for rule in rules) or any(acl.users or acl.groups for acl in acls)


def _reads_pod(rule: PlacementRule | None, submission: Submission) -> bool:
    return rule is not None and (
        rule.name == "user"
        or rule.filter is not None
        or (rule.name == "provided" and not submission.queue)
        or _reads_pod(rule.parent, submission)
    )
