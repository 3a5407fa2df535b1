"""Pods and PodGroups with the labels and annotations that the job tools give them."""

import json

from tests.support.kube import build_pod_object

YUNIKORN_PREFIX = "yunikorn.apache.org/"
VOLCANO, PLUGINS = "scheduling.volcano.sh/v1beta1", "scheduling.x-k8s.io/v1alpha1"


def set_annotations(pod, annotations):
    pod["metadata"]["annotations"] = annotations
    return pod


def build_task_group(name, members, cpu="1", **fields):
    return {"name": name, "minMember": members, "minResource": {"cpu": cpu}} | fields


def build_spark_pod(app, role, index="", dialect=None):
    """Return a driver that requests 1 cpu, or one of its two executors, which request 2 cpu."""
    labels = {"spark-app-selector": f"spark-{app}", "spark-role": role, "queue": "root.q"}
    pod = build_pod_object(f"{app}-{role}{index}", cpu=1 if role == "driver" else 2, labels=labels)
    if dialect:
        return join_pod_group(pod, dialect, f"{app}-pg")
    annotations = {YUNIKORN_PREFIX + "task-group-name": f"spark-{role}"}
    if role == "driver":
        groups = [build_task_group("spark-driver", 1), build_task_group("spark-executor", 2, "2")]
        annotations[YUNIKORN_PREFIX + "task-groups"] = json.dumps(groups)
    return set_annotations(pod, annotations)


def join_pod_group(pod, dialect, group):
    if dialect == VOLCANO:
        return set_annotations(pod, {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": "worker"})
    pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = group
    return pod


def build_pod_group(dialect, name, namespace="default", **spec):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": dialect, "kind": "PodGroup", "metadata": metadata, "spec": spec}
