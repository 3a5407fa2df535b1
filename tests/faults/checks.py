"""Safety checks for every step, and liveness checks for when fault injection has stopped."""

from collections import Counter

from playhead.aggregates.checkpoint import compute_state_digest
from playhead.aggregates.cluster import Cluster
from playhead.aggregates.invariants import find_invariant_violations
from playhead.aggregates.pod_state import ON_NODE
from playhead.events.nodes import NodeAdded, NodeChanged
from playhead.events.pods import PodAllocated, PodBound, PodFinished, PodPreempted
from playhead.kube.api.operations import Bind, Evict, SetDisruptionTarget
from playhead.kube.api.requests import APP_STATE_ANNOTATION, QUEUE_ANNOTATION
from tests.faults.model_cluster import (
    get_condition,
    get_cpu_request,
    get_name,
    get_node_name,
    get_uid,
    is_playhead_pod,
    is_terminated,
)
from tests.faults.model_log import ModelLog


class Violation(AssertionError):
    pass


def check_invariant(condition, message):
    if not condition:
        raise Violation(message)


class Auditor:
    """Replays the log independently, and checks each API write when it is sent and when it is applied."""

    def __init__(self, api, storage):
        self.replica = Cluster.create_empty()
        self.events = []
        self._api, self._log = api, ModelLog(storage)
        self._capacity = {}
        self._allocations = {}  # by event number: the pod, its node, and the node's cpu at the time
        self._bound_at = {}  # by pod: the number of its PodBound event
        self._bound_allocations = {}  # by pod that Playhead bound: its allocation's event number
        self._victims = {}  # by pod: the message
        api.on_bind, api.on_fail = self._check_binding, self._check_pod_failure

    def check_step(self, processes):
        if self._log.read_last_version() == self.replica.version:
            return
        for commit in self._log.read_commits(after=self.replica.version):
            commit.mutate(self.replica)
            for event_number, event in enumerate(commit.events, commit.first):
                self._record_event(event_number, event)
        for message in find_invariant_violations(self.replica):
            raise Violation(message)
        for live in (process.cluster for process in processes if process.cluster):
            if (live.epoch, live.version) == (self.replica.epoch, self.replica.version):
                check_invariant(
                    compute_state_digest(live) == compute_state_digest(self.replica),
                    "replay differs from the live state",
                )

    @property
    def eviction_count(self):
        return len(self._victims)

    def check_eviction(self, pod):
        uid, target = get_uid(pod), get_condition(pod, "DisruptionTarget")
        check_invariant(uid in self._victims, f"{uid} was deleted for a decision that is not in the log")
        check_invariant(
            target.get("message") == self._victims[uid],
            f"{uid} was deleted without a DisruptionTarget message",
        )

    def check_sent_write(self, write):
        if isinstance(write, SetDisruptionTarget | Evict):
            uid = write.pod.uid
            check_invariant(uid in self._victims, f"{uid} is evicted for a decision that is not in the log")
        if isinstance(write, Bind):
            pod = write.pod
            is_logged = self._allocations.get(pod.allocation, ())[:2] == (pod.uid, pod.node)
            check_invariant(is_logged, f"a bind of {pod.uid} was sent for a decision that is not in the log")

    def _record_event(self, event_number, event):
        self.events.append(event)
        if isinstance(event, NodeAdded | NodeChanged):
            self._capacity[event.node] = event.spec.capacity["cpu"] // 1000
        elif isinstance(event, PodAllocated):
            self._allocations[event_number] = (event.pod, event.node, self._capacity[event.node])
        elif isinstance(event, PodPreempted):
            check_invariant(event.pod not in self._victims, f"{event.pod} was preempted twice")
            self._victims[event.pod] = event.message
        elif isinstance(event, PodBound):
            self._bound_at[event.pod] = event_number
        elif isinstance(event, PodFinished) and event.pod in self._bound_allocations:
            is_running = any(get_uid(pod) == event.pod for pod in self._api.list_active_pods())
            check_invariant(not is_running, f"the log finished {event.pod}, which is still running")

    def _check_binding(self, pod):
        uid, node = get_uid(pod), get_node_name(pod)
        logged_pod = self.replica.pods.get(uid)
        is_allocated = logged_pod and logged_pod.state in ON_NODE and logged_pod.node == node
        check_invariant(is_allocated, f"{uid} was bound to {node}, where the log has no allocation for it")
        self._bound_allocations[uid] = logged_pod.allocation_event_number
        node_pods = [
            other_pod for other_pod in self._api.list_active_pods() if get_node_name(other_pod) == node
        ]
        playhead_pods = [
            other_pod for other_pod in node_pods if get_uid(other_pod) in self._bound_allocations
        ]
        # The latest allocation must account for every pod that was known before it, and for no later one.
        last = max(self._bound_allocations[get_uid(other_pod)] for other_pod in playhead_pods)
        counted = [
            other_pod
            for other_pod in node_pods
            if other_pod in playhead_pods or self._bound_at.get(get_uid(other_pod), last) < last
        ]
        check_invariant(
            sum(map(get_cpu_request, counted)) <= self._allocations[last][2], f"{uid} overcommits {node}"
        )
        conflicts = [
            get_name(other_pod)
            for other_pod in playhead_pods
            if other_pod is not pod and _has_conflict(pod, other_pod)
        ]
        check_invariant(not conflicts, f"{uid} may not share {node} with {conflicts}")

    def _check_pod_failure(self, pod):
        check_invariant(not get_node_name(pod), f"{get_uid(pod)} is bound, and was marked Failed")


def check_converged(api, cluster, capped_cpu):
    """Check that `cluster`, the pods in `api` and an independent feasibility model agree."""
    live = api.list_active_pods()
    pause_pods = [get_name(p) for p in live if not is_playhead_pod(p) and not get_node_name(p)]
    check_invariant(
        not pause_pods or cluster.waits, f"pause pods remain although no gang is pending: {pause_pods}"
    )
    actual = {get_uid(pod): get_node_name(pod) for pod in live if is_playhead_pod(pod) or get_node_name(pod)}
    logged = {pod.id: pod.node for pod in cluster.pods.values()}
    check_invariant(
        actual == logged,
        f"the log and the cluster differ: {sorted(map(str, actual.items() ^ logged.items()))}",
    )
    present = {name for name, node in cluster.nodes.items() if node.spec}
    check_invariant(present == set(api.nodes), "the log and the cluster differ in their nodes")
    budgets = {f"default/{name}" for name in api.objects["poddisruptionbudgets"]}
    check_invariant(budgets == set(cluster.budgets), "the log and the cluster differ in their budgets")
    victims = [pod.id for pod in cluster.pods.values() if pod.preemption]
    check_invariant(not victims, f"victims were never deleted: {victims}")
    preemptors = [uid for uid, reservation in cluster.reservations.items() if reservation.for_preemption]
    check_invariant(not preemptors, f"capacity is still reserved for {preemptors}, with no victim left")
    for pod in filter(is_playhead_pod, live):
        if "deletionTimestamp" in pod["metadata"]:
            continue
        uid = get_uid(pod)
        app, pod_annotations = cluster.pods[uid].app, pod["metadata"].get("annotations", {})
        annotations = (
            pod_annotations.get(APP_STATE_ANNOTATION, ""),
            pod_annotations.get(QUEUE_ANNOTATION, ""),
        )
        check_invariant(
            annotations == (app.state, app.queue_path),
            f"{uid} has the annotations {annotations}, but is {app.state}",
        )
        if not get_node_name(pod):
            reason = get_condition(pod).get("reason")
            check_invariant(
                reason not in (None, "BindFailed", "WaitingForPreemption"),
                f"{uid} is pending with the reason {reason}",
            )
            check_invariant(not app.has_ended, f"{uid} is pending in an application that has ended")
            is_reserving = app.gang_phase == "Gathering"
            pod_count = sum(group.members for group in app.gang.groups) if is_reserving else 1
            node = _is_within_limits(pod, pod_count, app.queue_path, cluster, capped_cpu) and (
                _find_feasible_node(pod, api, cluster)
            )
            # A cordon suspends a gang's timeout, so only then may a gang wait although one member fits.
            if (
                node
                and is_reserving
                and any(item["spec"].get("unschedulable") for item in api.nodes.values())
            ):
                node = _fits_all_members(pod, pod_count, api, cluster) and node
            check_invariant(
                not node or _is_blocked_by_gang_reservation(app, cluster),
                f"{uid} is pending ({reason}), but fits on {node}",
            )
    for pod in api.pods.values():
        if is_terminated(pod) and not get_node_name(pod):
            check_invariant(pod["status"].get("message"), f"{get_uid(pod)} was failed without a cause")


def _is_blocked_by_gang_reservation(app, cluster):
    """A starving gang's reservation has no timeout, and other gangs get no placeholders while it exists."""
    reserving = {cluster.pods[uid].app for uid in cluster.reservations} - {app}
    return app.gang_phase == "Gathering" and any(other.gang_phase == "Gathering" for other in reserving)


def _fits_all_members(pod, member_count, api, cluster):
    placed = []
    for _ in range(member_count):
        if (node := _find_feasible_node(pod, api, cluster, placed)) is None:
            return False
        placed.append(pod | {"spec": pod["spec"] | {"nodeName": node}})
    return True


def _is_within_limits(pod, pod_count, queue, cluster, capped_cpu):
    queue_pods = [
        other_pod
        for other_pod in cluster.pods.values()
        if other_pod.node and other_pod.app and other_pod.app.queue_path == queue
    ]
    cpu = (
        pod_count * get_cpu_request(pod)
        + sum(other_pod.shape.spec.requests["cpu"] for other_pod in queue_pods) // 1000
    )
    if queue == "root.fair":
        return cpu <= 7 and cluster.queues[queue].used == 0 and not _has_started_app(queue, cluster)
    return queue != "root.capped" or cpu <= capped_cpu


def _has_started_app(queue, cluster):
    return any(app.has_started for app in cluster.apps.values() if app.queue_path == queue)


def _find_feasible_node(pod, api, cluster, assumed_pods=()):
    """Return a node that fits `pod`, or None. Placeholders have expired, but reservations still apply."""
    reserved_nodes = {
        name
        for uid, other_pod in cluster.reservations.items()
        if uid != get_uid(pod)
        for name, _ in other_pod.rooms
    }
    running = [
        other_pod for other_pod in (*api.list_active_pods(), *assumed_pods) if get_node_name(other_pod)
    ]
    zones = {name: node["metadata"]["labels"]["zone"] for name, node in api.nodes.items()}
    siblings = Counter(
        zones.get(get_node_name(other_pod))
        for other_pod in running
        if _get_app_id(other_pod) == _get_app_id(pod) and "deletionTimestamp" not in other_pod["metadata"]
    )
    for name, node in api.nodes.items():
        node_pods = [other_pod for other_pod in running if get_node_name(other_pod) == name]
        full = sum(map(get_cpu_request, [pod, *node_pods])) > int(node["status"]["allocatable"]["cpu"])
        is_excluded = (
            node["spec"].get("unschedulable")
            or name in reserved_nodes
            or _get_pinned_node(pod) not in (None, name)
        )
        skew = siblings[zones[name]] - min(siblings[zone] for zone in zones.values())
        skewed = skew and "topologySpreadConstraints" in pod["spec"]
        if not (
            full or is_excluded or skewed or any(_has_conflict(pod, other_pod) for other_pod in node_pods)
        ):
            return name
    return None


def _get_pinned_node(pod):
    """Return the node that a DaemonSet pod is pinned to, or None."""
    for required in pod["spec"].get("affinity", {}).get("nodeAffinity", {}).values():
        return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
    return None


def _get_app_id(pod):
    return pod["metadata"]["labels"].get("applicationId")


def _has_conflict(first, second):
    ports = all(pod["spec"]["containers"][0].get("ports") for pod in (first, second))
    return ports or (
        "podAntiAffinity" in first["spec"].get("affinity", {}) and _get_app_id(first) == _get_app_id(second)
    )
