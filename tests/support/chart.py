"""The Helm chart, rendered or installed."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.support.kube import find_binary

CHART = Path(__file__).parents[2] / "docker" / "helm" / "playhead"


def run_helm(*arguments, values=None):
    command = [find_binary("helm"), *arguments, *(() if values is None else ("--values", "-"))]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=90)


def render_chart(namespace="default", **values):
    result = run_helm("template", "playhead", CHART, "--namespace", namespace, values=values)
    assert result.returncode == 0, result.stderr
    return [item for item in yaml.safe_load_all(result.stdout) if item]


def find_object(items, kind, name="playhead"):
    [item] = (item for item in items if (item["kind"], item["metadata"]["name"]) == (kind, name))
    return item


def render_rbac_objects(**values):
    """Return the scheduler's ServiceAccount, roles and role bindings, by kind."""
    items = render_chart(admission={"enabled": False}, **values)
    return {
        item["kind"]: item for item in items if item["kind"] == "ServiceAccount" or "Role" in item["kind"]
    }


def grant_permissions(plane):
    """Create the chart's RBAC objects, and return a token for its service account."""
    for kind, item in render_rbac_objects().items():
        group = "/api" if kind == "ServiceAccount" else "/apis"
        scope = "" if kind.startswith("Cluster") else "namespaces/default/"
        plane.call_api("POST", f"{group}/{item['apiVersion']}/{scope}{kind.lower()}s", item)
    return create_account_token(plane, "default", "playhead")


def create_account_token(plane, namespace, name):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
    return plane.call_api("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]
