"""Random actions of users, kubelets and other schedulers. Each action is a method with a weight."""

import copy
import json

from playhead.events.queues import UserLimit
from tests.faults.model_cluster import (
    get_condition,
    get_name,
    get_node_name,
    get_uid,
    is_playhead_pod,
    is_terminated,
)
from tests.support.gang_jobs import YUNIKORN_PREFIX, build_task_group
from tests.support.kube import build_node_object, build_pod_object
from tests.support.queues import make_config, make_queue

NODES = ("n0", "n1", "n2")
HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def build_queue_config(
    capped_cpu=6, with_fair=True, guarantees=(0, 0), by_priority=False, quota_preemption=False
):
    per_user = UserLimit(users=("*",), max={"cpu": 7000}, max_applications=2)
    fair = [make_queue("root.fair", order="fair", apps=3, limits=[per_user])] if with_fair else []
    first, second = ({"cpu": cpu} if cpu else None for cpu in guarantees)
    return make_config(
        make_queue("root.open", guaranteed=first, preempt_by_priority=by_priority, preemption_delay=2.0),
        make_queue(
            "root.capped", {"cpu": capped_cpu}, second, preemption_delay=5.0, quota_preemption_delay=10.0
        ),
        *fair,
        quota_preemption=quota_preemption,
    )


class Workload:
    WEIGHTS = {
        "submit_app": 10,
        "create_late_pod": 4,
        "finish_pod": 7,
        "delete_pod": 2,
        "replace_pod": 2,
        "relabel_pod": 1,
        "run_foreign_pod": 1,
        "bind_pod_externally": 0.5,
        "toggle_node": 2,
        "change_node": 2,
        "reconfigure_queues": 1,
        "change_budget": 1,
        "run_daemon": 0.5,
    }

    def __init__(self, rng, api):
        self.capped_cpu = 6
        self.config = build_queue_config()
        self.late_pods = []
        self._rng, self._api = rng, api
        self._manifests = {}
        self._evicted = set()
        self._to_replace = []
        self._count = 0
        for name in NODES:
            self.add_node(name)

    def run_random_action(self):
        (action,) = self._rng.choices(list(self.WEIGHTS), list(self.WEIGHTS.values()))
        getattr(self, action)()

    def randomize_queues(self):
        rng = self._rng
        self.config = build_queue_config(
            self.capped_cpu,
            with_fair=rng.random() < 0.7,
            guarantees=(rng.choice([0, 2, 6]), rng.choice([0, 3, 4])),
            by_priority=rng.random() < 0.5,
            quota_preemption=rng.random() < 0.5,
        )

    def record_eviction(self, pod):
        if get_uid(pod) not in self._evicted and get_condition(pod, "DisruptionTarget"):
            self._evicted.add(get_uid(pod))
            self._to_replace.append(self._manifests[get_name(pod)])

    def replace_victims(self):
        """Recreate evicted pods immediately, as a ReplicaSet does, while they may still be terminating."""
        manifests, self._to_replace = self._to_replace, []
        for manifest in map(copy.deepcopy, manifests):
            manifest["metadata"]["name"] = self._generate_name("again")
            self.add_pod(manifest)
        return bool(manifests)

    def change_budget(self):
        kind, app = "poddisruptionbudgets", f"app{self._rng.randint(1, self._count + 1)}"
        if "budget" in self._api.objects[kind]:
            self._api.remove_object(kind, "budget")
        if self._rng.random() < 0.8:
            selector = self._rng.choice([{}, {"matchLabels": {"applicationId": app}}])
            budget = {"metadata": {"name": "budget", "namespace": "default"}, "spec": {"selector": selector}}
            self._api.create_object(
                kind, budget | {"status": {"disruptionsAllowed": self._rng.randint(0, 1)}}
            )

    def run_daemon(self):
        name = self._generate_name("daemon")
        node_requirement = {"key": "metadata.name", "operator": "In", "values": [self._rng.choice(NODES)]}
        affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [node_requirement]}]}}}
        pod = build_pod_object(name, 1, app=name, labels={"queue": "root.open"}, affinity=affinity)
        pod["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": name, "controller": True}]
        self.add_pod(pod)

    def add_node(self, name):
        self._api.create_object(
            "nodes", build_node_object(name, {"zone": str(int(name[1:]) % 2)}, cpu=4) | {"spec": {}}
        )

    def add_pod(self, manifest):
        self._manifests[get_name(manifest)] = manifest
        self._api.create_object("pods", manifest)

    def submit_app(self):
        rng, app = self._rng, self._generate_name("app")
        count, cpu = rng.randint(1, 3), rng.choice([1, 1, 2, 2, 3, 3, 4, 9])
        labels = {"queue": rng.choice(["root.open"] * 4 + ["root.capped", "root.fair"] * 2 + ["root.none"])}
        rules, ports, annotations = self._choose_inter_pod_rules(app), rng.random() < 0.12, {}
        if rng.random() < 0.3:
            style, timeout = rng.choice(["Hard", "Soft"]), rng.choice([20, 200])
            annotations = {
                YUNIKORN_PREFIX + "task-group-name": "w",
                YUNIKORN_PREFIX + "task-groups": json.dumps(
                    [build_task_group("w", count, str(cpu), **rules)]
                ),
                YUNIKORN_PREFIX + "schedulingPolicyParameters": f"placeholderTimeoutInSeconds={timeout} "
                f"gangSchedulingStyle={style}",
            }
        priority = rng.choice([0, 0, 0, 2, 5])
        if rng.random() < 0.15:
            annotations[YUNIKORN_PREFIX + "allow-preemption"] = "false"
        if rng.random() < 0.1:
            rules = rules | {"preemptionPolicy": "Never"}
        for index in range(count):
            pod = build_pod_object(f"{app}-{index}", cpu, app=app, labels=labels, priority=priority, **rules)
            pod["metadata"]["annotations"] = annotations
            if ports:
                pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
            (self.late_pods.append if index and rng.random() < 0.3 else self.add_pod)(pod)

    def create_late_pod(self):
        if self.late_pods:
            self.add_pod(self.late_pods.pop(0))

    def finish_pod(self):
        if pod := self._choose_pod(lambda pod: get_node_name(pod) and not is_terminated(pod)):
            self._api.finish_pod(pod, self._rng.choice(["Succeeded", "Succeeded", "Failed"]))

    def delete_pod(self):
        if pod := self._choose_pod(lambda pod: True):
            self._api.delete_pod(pod, self._rng.choice([0, 5, 30]))

    def replace_pod(self):
        if pod := self._choose_pod(is_playhead_pod):
            self._api.delete_pod(pod, 0)
            self.add_pod(self._manifests[get_name(pod)])

    def relabel_pod(self):
        if pod := self._choose_pod(is_playhead_pod):
            pod["metadata"]["labels"]["revision"] = self._generate_name("r")
            self._api.publish_change("pods", pod)

    def run_foreign_pod(self):
        cpu, node = self._rng.randint(1, 2), self._rng.choice(NODES)
        self.add_pod(
            build_pod_object(self._generate_name("other"), cpu, scheduler="default-scheduler", nodeName=node)
        )

    def bind_pod_externally(self):
        if pod := self._choose_pod(
            lambda pod: is_playhead_pod(pod) and not get_node_name(pod) and not is_terminated(pod)
        ):
            pod["spec"]["nodeName"] = self._rng.choice(NODES)
            self._api.publish_change("pods", pod)

    def toggle_node(self):
        """Delete or add a node, or both. Its pods remain, as they do until garbage collection."""
        name = self._rng.choice(NODES)
        if existed := name in self._api.nodes:
            self._api.remove_object("nodes", name)
        if not existed or self._rng.random() < 0.5:
            self.add_node(name)

    def change_node(self):
        if node := self._api.nodes.get(self._rng.choice(NODES)):
            node["spec"]["unschedulable"] = self._rng.random() < 0.25
            node["status"]["allocatable"]["cpu"] = self._rng.choice("2446")
            self._api.publish_change("nodes", node)

    def reconfigure_queues(self):
        self.capped_cpu = self._rng.choice([4, 6, 10])
        self.randomize_queues()

    def _choose_inter_pod_rules(self, app):
        selector = {"labelSelector": {"matchLabels": {"applicationId": app}}}
        anti_affinity = {"affinity": {"podAntiAffinity": {REQUIRED: [selector | {"topologyKey": HOST}]}}}
        spread = selector | {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        return self._rng.choice([{}] * 5 + [anti_affinity, {"topologySpreadConstraints": [spread]}])

    def _choose_pod(self, predicate):
        pods = [pod for pod in self._api.pods.values() if predicate(pod)]
        return self._rng.choice(pods) if pods else None

    def _generate_name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"
