"""Queue files, ConfigMaps, gangs and PodGroups for tests on the real API server."""

import json
import subprocess

import yaml

from tests.support.kube import build_pod_object, find_binary
from tests.support.process import wait_until

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
POD_GROUPS = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def build_queue_file(node_order="fair", **maxima):
    """Return a queue file with one leaf queue per key of `maxima`, and no placement rules."""
    leaves = [{"name": name, "resources": {"max": maximum}} for name, maximum in maxima.items()]
    root = {"name": "root", "submitacl": "*", "queues": leaves}
    return yaml.safe_dump(
        {"partitions": [{"name": "default", "nodesortpolicy": {"type": node_order}, "queues": [root]}]}
    )


def put_config_map(kube, text, name="yunikorn-configs"):
    body = {"metadata": {"name": name}, "data": {"queues.yaml": text}}
    if kube.send_api_request("POST", CONFIG_MAPS, body).status != 201:
        kube.call_api("PUT", f"{CONFIG_MAPS}/{name}", body)


def build_gang_pod(name, app, members, queue="", parameters="", cpu=1, **group):
    pod = build_pod_object(name, cpu=cpu, app=app, labels={"queue": queue} if queue else {})
    groups = [{"name": "workers", "minMember": members, "minResource": {"cpu": str(cpu)}} | group]
    pod["metadata"]["annotations"] = {
        "yunikorn.apache.org/task-group-name": "workers",
        "yunikorn.apache.org/task-groups": json.dumps(groups),
        "yunikorn.apache.org/schedulingPolicyParameters": parameters,
    }
    return pod


def install_pod_groups(kube):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd = {
        "metadata": {
            "name": "podgroups.scheduling.x-k8s.io",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": "scheduling.x-k8s.io",
            "scope": "Namespaced",
            "names": {"plural": "podgroups", "kind": "PodGroup"},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        },
    }
    assert kube.send_api_request("POST", _CRDS, crd).status in (201, 409)
    wait_until(lambda: kube.send_api_request("GET", POD_GROUPS).status == 200)


def add_pod_group(kube, name, members):
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": name}}
    kube.call_api("POST", POD_GROUPS, group | {"spec": {"minMember": members}})


def list_pause_pods(kube):
    return [pod for pod in kube.list_pods() if "playhead/placeholder" in pod["metadata"].get("labels", {})]


def get_kubectl_statuses(kube):
    """Return the STATUS column of `kubectl get pods`, by pod name."""
    flags = [f"--kubeconfig={kube.kubeconfig}", f"--cache-dir={kube.directory / 'kubectl'}"]
    table = subprocess.check_output(
        [find_binary("kubectl"), *flags, "get", "pods", "--no-headers"], text=True
    )
    return {row[0]: row[2] for row in map(str.split, table.splitlines())}
