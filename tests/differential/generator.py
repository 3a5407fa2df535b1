"""Generates a seeded cluster, random changes to it, and probe pods."""

from copy import deepcopy
from itertools import count

from tests.differential import pods, storage
from tests.differential.random_generator import RandomGenerator


def get_object_key(item):
    return item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"]


def _list_containers(pod):
    return pod["spec"]["containers"] + pod["spec"].get("initContainers", [])


def _require_namespace_label(probe):
    """Add a label that every namespace has to the namespace selectors of `probe`.

    Without it kube-scheduler 1.34 takes a new pod's `NotIn` or `DoesNotExist` to select all namespaces.
    """
    for side in ("podAffinity", "podAntiAffinity"):
        for term in probe["spec"]["affinity"][side].get(pods.REQUIRED, ()):
            if expressions := term.get("namespaceSelector", {}).get("matchExpressions"):
                expressions.append({"key": "kubernetes.io/metadata.name", "operator": "Exists"})


class Generator:
    """`objects` is the desired cluster state. A deletionTimestamp requests a terminating object."""

    def __init__(self, seed):
        rng = self._rng = RandomGenerator(seed)
        self._name_counter = count()
        self._strictness = rng.choose_one(0, 0.5, 1, 1)  # at 0, some pods fit on every node
        self.objects = {}
        overhead = {"podFixed": {"cpu": "250m", "memory": "512Mi"}}
        runtime = {"kind": "RuntimeClass", "metadata": {"name": pods.RUNTIME_CLASS}, "handler": "sandbox"}
        self._put_objects(runtime | {"overhead": overhead}, *storage.generate_storage_classes(rng))
        for name in pods.NAMESPACES:
            self._label_namespace(name)
        for name in rng.sample(pods.NODES, rng.randint(3, 8)):
            self._put_node(name)
        for name in storage.CLAIMS:
            self._put_objects(*storage.generate_claim(rng, name, self._generate_name("volume")))
        for add in [self._add_volume] * 6 + [self._add_capacity, self._add_attachment] * 3:
            add()
        for _ in range(rng.randint(1, 3) * len(self._list_objects("Node"))):
            self._add_pod()

    def mutate_cluster(self):
        rng, self.objects = self._rng, deepcopy(self.objects)
        changes = {
            self._add_pod: 6,
            self._change_pod: 6,
            lambda: self._remove_random_object("Pod"): 4,
            lambda: self._put_node(rng.choice(pods.NODES)): 4,
            self._remove_node: 1,
            lambda: self._label_namespace(rng.choice(pods.NAMESPACES)): 0.5,
            lambda: self._put_objects(
                *storage.generate_claim(rng, rng.choice(storage.CLAIMS), self._generate_name("volume"))
            ): 2,
            lambda: self._mark_terminating(
                rng.choice(self._list_objects("PersistentVolumeClaim", "PersistentVolume"))
            ): 1,
            lambda: self._remove_random_object(
                "PersistentVolume", "VolumeAttachment", "CSIStorageCapacity", "CSINode"
            ): 2,
            self._add_volume: 1,
            self._add_capacity: 1,
            self._add_attachment: 1,
        }
        for change in rng.choices(list(changes), list(changes.values()), k=10):
            change()

    def generate_probe(self):
        rng = self._rng
        probe = pods.generate_pod(rng, self._generate_name("probe"))
        _require_namespace_label(probe)
        if rng.draw_boolean(0.3):
            storage.mount_claims(rng, probe)
        if rng.draw_boolean(0.04):
            storage.mount_ephemeral_volume(rng, probe)
        if "volumes" in probe["spec"] and rng.draw_boolean(
            0.6
        ):  # otherwise other rules mostly mask its claims
            probe["spec"] |= {"affinity": {}, "topologySpreadConstraints": []}
        return probe

    def _generate_name(self, prefix):
        return f"{prefix}-{next(self._name_counter)}"

    def _put_objects(self, *items):
        self.objects |= {get_object_key(item): item for item in items}

    def _list_objects(self, *kinds):
        return [item for item in self.objects.values() if item["kind"] in kinds]

    def _remove_random_object(self, *kinds):
        if items := self._list_objects(*kinds):
            del self.objects[get_object_key(self._rng.choice(items))]

    def _mark_terminating(self, item):
        item["metadata"]["deletionTimestamp"] = True

    def _label_namespace(self, name):
        labels = pods.generate_labels(self._rng, pods.NAMESPACE_LABELS)
        self._put_objects({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})

    def _put_node(self, name):
        rng, strict = self._rng, self._strictness
        capacity = {
            "cpu": rng.choose_one("2", "4", "8", "16"),
            "memory": rng.choose_one("4Gi", "8Gi", "32Gi"),
        }
        if not strict:
            capacity = {"cpu": "16", "memory": "32Gi"}
        capacity["pods"] = rng.choose_one("2", "3") if rng.draw_boolean(0.15 * strict) else "110"
        capacity |= rng.sample_fields(
            0.6, **{pods.GPU: "2", "hugepages-2Mi": "4Mi", "ephemeral-storage": "6Gi"}
        )
        taints = [
            {"key": key, "effect": rng.choice(pods.EFFECTS)}
            | rng.sample_fields(0.6, value=rng.choose_one("yes", "no"))
            for key in rng.choose_subset(pods.TAINT_KEYS)
        ]
        spec = rng.sample_fields(0.3 * strict, taints=taints) | rng.sample_fields(
            0.12 * strict, unschedulable=True
        )
        labels = pods.generate_labels(rng, pods.NODE_LABELS, 0.85) | {pods.HOST: name}
        metadata, status = {"name": name, "labels": labels}, {"capacity": capacity, "allocatable": capacity}
        self._put_objects({"kind": "Node", "metadata": metadata, "spec": spec, "status": status})
        if rng.draw_boolean(0.7):
            self._put_objects(storage.generate_csi_node(rng, name))

    def _remove_node(self):
        """The node's pods remain, as they do until garbage collection."""
        if len(self._list_objects("Node")) > 2:
            self._remove_random_object("Node")

    def _add_volume(self):
        self._put_objects(storage.generate_volume(self._rng, self._generate_name("volume")))

    def _add_capacity(self):
        self._put_objects(storage.generate_storage_capacity(self._rng, self._generate_name("capacity")))

    def _add_attachment(self):
        volume = self._rng.choice(self._list_objects("PersistentVolume"))
        self._put_objects(storage.generate_attachment(self._rng, self._generate_name("attachment"), volume))

    def _add_pod(self):
        rng = self._rng
        pod = pods.generate_pod(rng, self._generate_name("placed"), is_bound=True)
        pod["spec"]["nodeName"] = rng.choice(self._list_objects("Node"))["metadata"]["name"]
        if rng.draw_boolean(0.3):
            storage.mount_claims(rng, pod)
        self._drop_taken_ports(pod)
        self._put_objects(pod)
        if rng.draw_boolean(0.3):
            self._change_pod(pod)

    def _drop_taken_ports(self, pod):
        """A kubelet would reject duplicates, and kube-scheduler frees a port when one of two users ends."""
        node_pods = [
            other
            for other in self._list_objects("Pod")
            if other["spec"]["nodeName"] == pod["spec"]["nodeName"]
        ]
        used_ports = {
            port["hostPort"]
            for other in node_pods
            for c in _list_containers(other)
            for port in c.get("ports", ())
        }
        for container in _list_containers(pod):
            container["ports"] = [
                port for port in container.get("ports", ()) if port["hostPort"] not in used_ports
            ]

    def _change_pod(self, pod=None):
        rng = self._rng
        if pod is None and not self._list_objects("Pod"):
            return
        pod = pod or rng.choice(self._list_objects("Pod"))
        if "status" in pod or "deletionTimestamp" in pod["metadata"]:
            return
        match rng.choose_one("relabel", "resize", "terminate", "finish"):
            case "relabel":
                pod["metadata"]["labels"] = pods.generate_labels(rng, pods.POD_LABELS)
            case "resize":
                pod["status"] = pods.generate_resize_status(rng, pod["spec"])
            case "terminate":
                self._mark_terminating(pod)
            case "finish":
                pod["status"] = {"phase": rng.choose_one("Succeeded", "Failed")}
